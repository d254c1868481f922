"""Wiring a node together, running it, and stopping it cleanly."""

import asyncio
import contextlib
import gc
import logging
import resource
import socket
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from aiohttp import web

from tinylog_raft.address import split_address
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.errors import StartupError, TinylogError, UnavailableError
from tinylog_raft.groups.service import Groups
from tinylog_raft.http.app import URL_BYTES_MAX, create_app
from tinylog_raft.kafka.connection import KafkaConnection
from tinylog_raft.kafka.served import Served
from tinylog_raft.kafka.topics import Topics
from tinylog_raft.node.config import Config
from tinylog_raft.node.founding import Founder
from tinylog_raft.node.port import Port, bind
from tinylog_raft.node.signals import stop_signals
from tinylog_raft.security.policy import load_security
from tinylog_raft.service import status
from tinylog_raft.service.admin import Admin
from tinylog_raft.service.handshake import Answer, Hello
from tinylog_raft.service.links import Inbound
from tinylog_raft.service.service import Service
from tinylog_raft.storage.directory import DataDirectory
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.storage.store import LogStore

logger = logging.getLogger(__name__)

T = TypeVar("T")

_OPEN_FILES_WANTED = 65_536
_RECHECK_PEERS_S = 0.5
_GOODBYE_S = 0.5


class Node:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._security = load_security(
            tls_cert=config.tls_cert,
            tls_key=config.tls_key,
            tls_ca=config.tls_ca,
            users_file=config.users_file,
            cluster_secret_file=config.cluster_secret_file,
        )
        if config.exposed and not (config.users_file or config.insecure):
            logger.warning("with no --users-file, anyone at %s may do anything", config.exposed)
        self._listener: socket.socket = bind(config.listen)
        try:
            self._directory = DataDirectory(Path(config.data_dir))
            self._raft_store = RaftStore(self._directory.root / "raft")
            self._founder = Founder(config, self._directory, self._raft_store, self._security)
        except OSError as error:
            raise StartupError(f"cannot use {config.data_dir}: {error}") from None
        self._clients: WeakSet[KafkaConnection] = WeakSet()
        self._service: Service | None = None
        self._admin: Admin | None = None
        self._groups: Groups | None = None

    def status(self) -> dict[str, object]:
        if self._service is None or self._admin is None:
            return status.status_before_founding(self._founder.waiting_for)
        return status.status(self._service.core)

    def admin(self) -> Admin:
        return self._once_founded(self._admin)

    def service(self) -> Service:
        return self._once_founded(self._service)

    def groups(self) -> Groups:
        return self._once_founded(self._groups)

    def _once_founded(self, part: T | None) -> T:
        if part is None or self._admin is None:
            raise UnavailableError(f"there is no cluster yet: {self._founder.waiting_for}")
        return part

    def _greet(self, link: Inbound, hello: Hello) -> Answer:
        if hello.lane == "probe":
            return self._founder.answer(None)
        if self._service is None or self._admin is None or self._service.has_ended:
            self._founder.on_call(hello)
            return self._founder.answer("")  # Not now, which is nothing to report.
        return self._founder.answer(self._service.links.admit(link, hello))

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        own_host = split_address(self._config.address)[0]
        app = create_app(self, own_host, self._config.auto_create_topics, self._security)
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, max_line_size=URL_BYTES_MAX
        )
        await runner.setup()
        assert runner.server
        port = Port(self._listener, lambda: Inbound(self._greet), runner.server, self._security)
        logger.debug("listening on %s", self._config.listen)
        try:
            async with asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(port.run())
                serving = tasks.create_task(self._serve(port))
                stop_signals.listen(lambda: loop.call_soon_threadsafe(self._stop, serving))
                serving.add_done_callback(lambda _: listening.cancel())
        except* TinylogError as refusals:
            raise _first(refusals) from None
        finally:
            stop_signals.ignore()
            self._listener.close()
            await self._see_clients_off()
            await runner.cleanup()

    async def _see_clients_off(self) -> None:
        clients = [client for client in self._clients if client.is_open]
        for client in clients:
            client.say_goodbye()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_S):
                for client in clients:
                    await client.closed.wait()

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
        service = self._service = Service(
            me, self._config.address, self._raft_store, logs, self._security
        )
        await service.load()
        self._admin = Admin(service)
        topics = Topics(service.core, self._admin, self._config.auto_create_topics)
        groups = self._groups = Groups(service)
        served = Served(service, self._admin, topics, groups, self._security.users)

        def new_client() -> KafkaConnection:
            self._clients.add(client := KafkaConnection(service, served))
            return client

        port.kafka = new_client
        gc.freeze()  # Or each full collection would walk every imported module.
        checking = asyncio.create_task(self._check_peers_until_joined(service))
        coordinating = asyncio.create_task(groups.run())
        try:
            await service.run()
        finally:
            checking.cancel()
            coordinating.cancel()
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
                # If all have moved at once, only --peers says where they are.
                for identity, address in (await self._founder.check_peers()).items():
                    service.links.on_found(identity, address)
                await asyncio.sleep(_RECHECK_PEERS_S)
        except StartupError as error:
            service.fail(error)


def _first(group: BaseException) -> BaseException:
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group
