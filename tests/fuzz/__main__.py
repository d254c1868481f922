"""python -m tests.fuzz TARGET [--seconds N] [--corpus DIR]; see docs/fuzzing.md."""

import argparse
import importlib.util
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz import sanitizer

TARGETS = ("batches", "codec", "kafka", "peers", "recovery")
FINDINGS = Path(__file__).parent / "findings"
NEEDED = ("atheris", "Cython")
_IN_CHILD = "FUZZ_DIRECTORY"


def fuzz(options, directory):
    import atheris

    logging.disable(logging.CRITICAL)
    with atheris.instrument_imports(include=["tinylog_raft"]):
        target = importlib.import_module(f"tests.fuzz.{options.target}")
    corpus = Path(options.corpus or directory / "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    FINDINGS.mkdir(exist_ok=True)
    flags = {
        "max_total_time": options.seconds,
        "max_len": 4096,
        "len_control": 0,
        "timeout": 20,
        "rss_limit_mb": 1500,
        "artifact_prefix": f"{FINDINGS}/{options.target}-",
        "print_final_stats": 1,
    }
    arguments = [sys.argv[0], *(f"-{name}={value}" for name, value in flags.items()), str(corpus)]
    if options.target == "codec":
        # The plain twin gives the coverage that steers the compiled one.
        checker = target.checker(sanitizer.load(directory), instrument=atheris.instrument_func)
    else:
        checker = target.checker()
    with checker as check:
        atheris.Setup(arguments, check)
        atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--corpus", metavar="DIR", help="keep inputs here, to go on from later")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    for module in NEEDED:
        if not importlib.util.find_spec(module):
            sys.exit(f"{module} is not installed; run `pip install atheris cython`")
    if _IN_CHILD in os.environ:
        fuzz(options, Path(os.environ[_IN_CHILD]))
    # libFuzzer ends its process without cleaning up, and a sanitizer has to be loaded first.
    with tempfile.TemporaryDirectory(prefix="tinylog-fuzz-") as directory:
        variables = os.environ | {_IN_CHILD: directory, "TMPDIR": directory}
        if options.target == "codec":
            variables |= sanitizer.build(Path(directory))
        command = [sys.executable, "-m", "tests.fuzz", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=variables).returncode)


if __name__ == "__main__":
    main()
