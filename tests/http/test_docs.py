"""Runs the examples of docs/http.md, docs/python.md and the README."""

import os
import re
import subprocess
import sys
from pathlib import Path


def blocks(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert {kind for kind, _ in found} == {language}, "an example would not be run"
    return "".join(code for _, code in found)


def test_the_examples_do_as_they_say(cluster):
    address = cluster.addresses[0]
    env = os.environ | {"TINYLOG_BROKERS": address, "no_proxy": "*"}

    def run(*command):
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    lines = blocks("http.md", "console").replace("localhost:9092", address).splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    expected = [line for line in lines if not line.startswith("$ ")]
    for found, shown in zip(run("sh", "-ec", script).stdout.splitlines(), expected, strict=True):
        assert re.fullmatch(re.escape(shown).replace(re.escape("..."), ".*"), found), found

    cluster.admin.delete_topic("orders")
    program = blocks("python.md", "python").replace("127.0.0.1:9092", address)
    assert run(sys.executable, "-W", "default::ResourceWarning", "-c", program).stderr == ""


def test_the_readmes_python_example_prints_its_record(make_cluster):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    [program] = re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
    program = program.replace("127.0.0.1:9092", make_cluster(size=1).brokers)
    assert "value=b'one'" in subprocess.check_output([sys.executable, "-c", program], text=True)
