"""Running the code of a release, which comes from the repository's history."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock

RELEASES = ("2e0492e", "9f08dd3")  # The oldest comes first.
ROOT = Path(__file__).parents[2]


class Release:
    def __init__(self, directory, commit, built=False):
        """Unless it is `built`, its record codec is not compiled."""
        self.directory = Path(directory)
        command = ["git", "-C", ROOT, "archive", commit]
        archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(self.directory, filter="data")
        roots = (self.directory / name for name in ("", "cli", "benchmarks"))
        if built:
            roots = [self.directory / "site"]
            install = "-m", "pip", "install", "--quiet", "--no-deps", "--target", roots[0]
            subprocess.run([sys.executable, *install, self.directory], check=True)
        self._variables = {"PYTHONPATH": os.pathsep.join(map(str, roots))}
        for package in ("tinylog_raft", "tinylog_cli"):
            found = self.python("-c", f"import {package}; print({package}.__file__)")
            assert Path(found).is_relative_to(self.directory), f"{found} is not the release's"

    def python(self, *arguments):
        """What it prints. -P keeps the checkout off its import path, as for a node."""
        return subprocess.run(
            [sys.executable, "-P", *arguments],
            env=os.environ | self._variables,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            timeout=120,
        ).stdout.strip()

    def in_use(self):
        """Within this context, each process that is started runs the release."""
        return mock.patch.dict(os.environ, self._variables)

    def start(self, *nodes):
        with self.in_use():
            for node in nodes:
                node.start()


def runs_release(node):
    """By its own word: a release is unpacked but not built, so it has no compiled codec."""
    return node.admin.status()["codec"] == "python"
