"""Running an executable as a user would, with stdout and stderr apart."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass

import pytest


def give_up(why):
    """Skip a test that lacks something from outside. In CI that is a failure."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)


def require(program):
    """Return the program's path."""
    return shutil.which(program) or give_up(f"{program} is not installed")


@dataclass
class Result:
    returncode: int
    stdout_bytes: bytes
    stderr: str

    @property
    def stdout(self):
        return self.stdout_bytes.decode()

    def json(self):
        return json.loads(self.stdout_bytes)

    def error_line(self, returncode=1):
        """Check that it failed with one line on stderr, and return that line."""
        assert self.returncode == returncode, self
        assert len(self.stderr.splitlines()) == 1, self.stderr
        return self.stderr.strip()


class Program:
    def __init__(self, path):
        self.path = path
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TINYLOG_")}
        self._started = []

    def __call__(self, *args, input=b"", env=None, check=True, timeout=90):
        """Run it to its end. With `check`, it has to exit 0."""
        done = subprocess.run(
            [self.path, *map(str, args)],
            input=input.encode() if isinstance(input, str) else input,
            env=self.env | (env or {}),
            capture_output=True,
            timeout=timeout,
        )
        result = Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
        assert not check or result.returncode == 0, f"exit {result.returncode}: {result.stderr}"
        return result

    def fails(self, *args, returncode=1, **options):
        """Run it, expecting one line on stderr; returns the line."""
        return self(*args, check=False, **options).error_line(returncode)

    def start(self, *args, env=None, **options):
        """A Popen with three pipes, unless `options` say otherwise. It ends with the test."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            [self.path, *map(str, args)], env=self.env | (env or {}), **pipes | options
        )
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
