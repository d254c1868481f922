"""`EmbeddedNode` runs a node for a program, in a child process.

On a thread, the node would share the program's GIL. One long call in the program would then stop
its heartbeats, and the cluster would declare it dead.
"""

import asyncio
import atexit
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

import msgspec

from tinylog_raft import errors
from tinylog_raft.node.config import Config, load_config
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.supervisor.waiting import STOP_TIMEOUT_S


class EmbeddedNode:
    """A full node that runs during a `with` or `async with` block, and ends with the program.

    The settings are those of `tinylog serve`, such as `listen` and `peers`. The data stays in
    `data_dir`. A node with no `peers` and no `listen` takes a free loopback port.
    """

    def __init__(self, data_dir: str | os.PathLike[str], **settings: object) -> None:
        if unknown := settings.keys() - set(Config.__struct_fields__):
            known = ", ".join(Config.__struct_fields__)
            raise TypeError(f"{min(unknown)!r} is not a node setting; they are {known}")
        given = {"data_dir": data_dir, "log_level": "warning", **settings}
        flags = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
        self._config = load_config(flags, {}, None)
        self._takes_free_port = not (flags.get("listen") or self._config.advertise)
        if self._config.peers and not flags.get("listen"):
            raise errors.InvalidSettingError("with peers, give listen: this node's own host:port")
        self._process: subprocess.Popen[bytes] | None = None
        self._failure: errors.TinylogError | None = None
        self._resources = ExitStack()
        self._pid = 0

    @property
    def address(self) -> str:
        """The node's `host:port`, for `Client`, for Kafka clients and for HTTP."""
        if not self._pid and self._takes_free_port:
            raise RuntimeError("the node has no port yet; start it with `with`")
        return self._config.address

    def __enter__(self) -> Self:
        with self._starting() as process:
            self._wait_until_ready(process)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    async def __aenter__(self) -> Self:
        with self._starting() as process:
            await asyncio.to_thread(self._wait_until_ready, process)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._stop)

    def check(self) -> None:
        """If the node has failed, raise a TinylogError that says why, as the block's end does."""
        if self._process and self._process.poll() is not None:
            self._failure = self._failure or _failure_of(self._process)
            raise self._failure

    @contextmanager
    def _starting(self) -> Iterator[subprocess.Popen[bytes]]:
        if self._process:
            raise RuntimeError("the node is already running")
        try:
            yield self._spawn()
        except BaseException:
            self._abandon()
            raise

    def _spawn(self) -> subprocess.Popen[bytes]:
        self._pid, self._failure = os.getpid(), None
        if self._takes_free_port:
            [port] = self._resources.enter_context(reserve_ports(1))
            self._config = msgspec.structs.replace(self._config, listen=f"{HOST}:{port}")
        settings = json.dumps(msgspec.structs.asdict(self._config))
        self._process = self._resources.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", "-m", "tinylog_raft.node.child", str(self._pid), settings],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                # Ctrl-C goes to the program alone, which may need the node while it shuts down.
                start_new_session=True,
            )
        )
        atexit.register(self._stop)
        self._resources.callback(atexit.unregister, self._stop)
        return self._process

    @staticmethod
    def _wait_until_ready(process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        if (line := process.stdout.readline()) != b"\n":
            raise _failure_of(process, line)

    def _stop(self) -> None:
        """Stop the node as SIGTERM does, so that it first transfers its leaderships."""
        if self._process is None or os.getpid() != self._pid:  # A fork does not own the node.
            return
        try:
            self.check()
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_TIMEOUT_S)
            self._process.kill()
            if self._process.wait():
                self.check()
        finally:
            self._abandon()

    def _abandon(self) -> None:
        if self._process:
            self._process.kill()
        self._process = None
        self._resources.close()


def _failure_of(process: subprocess.Popen[bytes], line: bytes = b"") -> errors.TinylogError:
    """Return the error that the node reported as it ended, or else describe its exit."""
    assert process.stdout
    if line := line or process.stdout.readline():
        with suppress(ValueError):
            fields = json.loads(line)
            return errors.from_json(fields) or errors.TinylogError(fields["message"])
    code = process.wait()
    how = (
        f"was ended by a signal ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
    )
    return errors.TinylogError(f"the embedded node {how}; its log is on standard error")
