"""Runs a job as real processes, which a test can freeze and kill."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

JOB = "from tinylog_cli.main import main; main()"
_PATIENCE_S = 500


class Driver:
    """One `tinylog pipeline` process, with its JVM and its Python workers."""

    def __init__(self, directory, args, command=(sys.executable, "-c", JOB), env=None):
        self.log = directory / f"spark-{time.monotonic_ns()}.log"
        ours = {"TINYLOG_SPARK_LOG": str(self.log), "XDG_DATA_HOME": str(directory / "xdg")}
        ours |= {"TMPDIR": str(directory), "SPARK_LOCAL_DIRS": str(directory)}
        ours["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
        self._outputs = [self.log.with_suffix(suffix) for suffix in (".out", ".err")]
        with self._outputs[0].open("w") as out, self._outputs[1].open("w") as err:
            self.process = psutil.Popen(
                [*command, "pipeline", *map(str, args)],
                cwd=directory,
                env=os.environ | ours | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self._family = {self.process}

    def wait_until(self, condition):
        """Poll the condition often, because it may hold only for a moment."""
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            assert self.process.poll() is None, f"it ended too soon: {self._said()}"
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def finish(self, returncode=0):
        """Wait for the job to end, and return its stdout and stderr."""
        assert self.process.wait(_PATIENCE_S) == returncode, self._said()
        return self._said()

    @contextmanager
    def frozen(self):
        self._each(psutil.Process.suspend)
        try:
            yield
        finally:
            self._each(psutil.Process.resume)

    def kill(self):
        """Kill the driver, its JVM and its workers, as a failure of their machine would."""
        self._each(psutil.Process.suspend)
        self._each(psutil.Process.kill)
        self.process.wait()

    def kill_workers(self):
        """Kill the Python processes that run tasks."""
        daemons = set()
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "pyspark.daemon" in process.cmdline():
                    daemons.add(process)
        workers = [process for process in daemons if process.parent() in daemons]
        assert workers
        for worker in workers:
            worker.kill()

    def _each(self, act):
        with suppress(psutil.NoSuchProcess):
            self._family.update(self.process.children(recursive=True))
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                act(process)

    def _said(self):
        return tuple(path.read_text() for path in self._outputs)
