"""Runs a Java program that uses Kafka's client, and that answers each line with a line of JSON."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import as_file
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TypeVar

import msgspec

from tinylog_bench.peers.kafka import java_command
from tinylog_bench.topics import BenchError

T = TypeVar("T")


class JavaProcess:
    def __init__(self, process: subprocess.Popen[str], log_path: Path) -> None:
        self.pid = process.pid
        self._process = process
        self._log_path = log_path

    def ask(self, kind: type[T], *words: object) -> T:
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):
            print(*words, file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return msgspec.json.decode(answer, type=kind)
        lines = self._log_path.read_text(errors="replace").splitlines()
        causes = [line for line in lines if line and not line[0].isspace()]
        raise BenchError(f"the Java client failed: {' '.join(causes[-2:])[:500]}")


@contextmanager
def java_process(source: Traversable, log_path: Path, *arguments: object) -> Iterator[JavaProcess]:
    with as_file(source) as path, log_path.open("w") as log:
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        command, pipe = java_command(quiet, str(path), *map(str, arguments)), subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True)
        try:
            yield JavaProcess(process, log_path)
        finally:
            process.kill()
            process.communicate()
