"""Wiring a node together, running it, and stopping it cleanly."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
from pathlib import Path

from aiohttp import web

from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.errors import StartupError, TinylogError, UnavailableError
from tinylog_raft.http.app import create_app
from tinylog_raft.kafka.connection import KafkaConnection
from tinylog_raft.kafka.topics import Topics
from tinylog_raft.node.config import Config
from tinylog_raft.node.founding import Founder
from tinylog_raft.node.port import Port, bind
from tinylog_raft.service import status
from tinylog_raft.service.admin import Admin
from tinylog_raft.service.handshake import Answer, Hello
from tinylog_raft.service.links import Inbound
from tinylog_raft.service.service import Service
from tinylog_raft.storage.directory import DataDirectory
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.storage.store import LogStore

logger = logging.getLogger(__name__)

_OPEN_FILES_WANTED = 65_536
_RECHECK_PEERS_S = 1.0


class Node:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._listener: socket.socket = bind(config.listen)
        try:
            self._directory = DataDirectory(Path(config.data_dir))
            self._raft_store = RaftStore(self._directory.root / "raft")
        except OSError as error:
            raise StartupError(f"cannot use {config.data_dir}: {error}") from None
        self._founder = Founder(config, self._directory, self._raft_store)
        self._service: Service | None = None
        self._admin: Admin | None = None

    def status(self) -> dict[str, object]:
        if self._service is None:
            return status.status_before_founding(self._founder.waiting_for)
        return status.status(self._service.core)

    def admin(self) -> Admin:
        if self._admin is None:
            raise UnavailableError(f"there is no cluster yet: {self._founder.waiting_for}")
        return self._admin

    def _greet(self, link: Inbound, hello: Hello) -> Answer:
        if hello.lane == "probe":
            return self._founder.answer(None)
        if self._service is None:
            return self._founder.answer("")  # Not yet, which is nothing to report.
        return self._founder.answer(self._service.links.admit(link, hello))

    async def run(self) -> None:
        runner = web.AppRunner(create_app(self), access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        assert runner.server
        port = Port(self._listener, lambda: Inbound(self._greet), runner.server)
        logger.debug("listening on %s", self._config.listen)
        try:
            async with asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(port.run())
                serving = tasks.create_task(self._serve(port))
                for stop_signal in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(stop_signal, self._stop, serving)
                serving.add_done_callback(lambda _: listening.cancel())
        except* TinylogError as refusals:
            raise _first(refusals) from None
        finally:
            self._listener.close()
            await runner.cleanup()

    def _stop(self, serving: asyncio.Task[None]) -> None:
        logger.info("stopping")
        if self._service:
            self._service.stop()
        else:
            serving.cancel()

    async def _serve(self, port: Port) -> None:
        me = await self._founder.settle()
        if self._founder.is_alone:  # It would be serving before any later check.
            await self._founder.check_peers()
        logs = self._open_logs()
        service = self._service = Service(me, self._config.address, self._raft_store, logs)
        self._admin = Admin(service)
        topics = Topics(service.core, self._admin, self._config.auto_create_topics)
        port.kafka = lambda: KafkaConnection(service, topics)
        gc.freeze()  # Or each full collection would walk every imported module.
        checking = asyncio.create_task(self._check_peers_until_joined(service))
        try:
            await service.run()
        finally:
            checking.cancel()
        if logs.close():
            self._directory.remove_page()
        logger.info("stopped")

    def _open_logs(self) -> LogStore:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            wanted = min(_OPEN_FILES_WANTED, most if most > 0 else _OPEN_FILES_WANTED)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
        disk = LocalDisk(open_files_max=resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        page = self._directory.open_page(Path(self._config.runtime_dir))
        try:
            return LogStore(disk, str(self._directory.root), page)
        except OSError as error:
            raise StartupError(f"cannot use {self._config.data_dir}: {error}") from None

    async def _check_peers_until_joined(self, service: Service) -> None:
        try:
            while service.core.replicas is None:
                await self._founder.check_peers()
                await asyncio.sleep(_RECHECK_PEERS_S)
        except StartupError as error:
            service.fail(error)


def _first(group: BaseException) -> BaseException:
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group
