"""The worked example, as the manual has it."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "pipeline.md").read_text()
EXAMPLE = MANUAL.partition("## A worked example")[2].partition("\n## ")[0]
STEP = re.compile(
    r"""^python -(?: > (\S+))? <<'END'\n(.*?)^END$|^tinylog pipeline ((?:"[^"]*"|[^"\n])+)""",
    re.MULTILINE | re.DOTALL,
)


@pytest.mark.long
def test_it_prints_what_the_manual_says(pipeline):
    script = "".join(re.findall(r"```sh\n(.*?)```", EXAMPLE, re.DOTALL))
    assert not STEP.sub("", script).strip()
    printed = ""
    for file, program, command in STEP.findall(script):
        if command:
            result = pipeline.run(*shlex.split(command))
            assert result.returncode == 0, result.stderr
            printed += result.stderr + result.stdout
        elif file:
            Path(file).write_bytes(subprocess.check_output([sys.executable, "-c", program]))
        else:
            printed += subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == re.search(r"```text\n(.*?)```", EXAMPLE, re.DOTALL)[1]
