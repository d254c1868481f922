"""Wiring a node together, running it, and stopping it cleanly."""

import asyncio
import contextlib
import gc
import logging
import resource
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from aiohttp import web
from msgspec.structs import replace

from tinylog_raft.address import split_address
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.errors import StartupError, TinylogError, UnavailableError
from tinylog_raft.groups.service import Groups
from tinylog_raft.http.app import URL_BYTES_MAX, create_app
from tinylog_raft.http.connection import HttpConnection
from tinylog_raft.kafka.connection import KafkaConnection
from tinylog_raft.kafka.served import Served
from tinylog_raft.kafka.topics import Topics
from tinylog_raft.node import write_behind
from tinylog_raft.node.config import Config
from tinylog_raft.node.founding import Founder
from tinylog_raft.node.port import Port, bind
from tinylog_raft.node.signals import stop_signals
from tinylog_raft.replication.context import Profile
from tinylog_raft.security.policy import load_security
from tinylog_raft.service import status
from tinylog_raft.service.admin import Admin
from tinylog_raft.service.handshake import Answer, Hello
from tinylog_raft.service.links import Inbound
from tinylog_raft.service.room import SMALL_BYTES, Room
from tinylog_raft.service.service import Service
from tinylog_raft.service.sponsor import Sponsor
from tinylog_raft.storage import spare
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
        # The second, if any, is external.
        self._listeners = [bind(at) for at in (config.listen, config.external_listen) if at]
        try:
            self._directory = DataDirectory(Path(config.data_dir))
            self._raft_store = RaftStore(self._directory.root / "raft")
            self._founder = Founder(config, self._directory, self._raft_store, self._security)
        except OSError as error:
            raise StartupError(f"cannot use {config.data_dir}: {error}") from None
        self._clients: WeakSet[KafkaConnection] = WeakSet()
        self._room = Room()
        self._service: Service | None = None
        self._admin: Admin | None = None
        self._groups: Groups | None = None
        self._sponsor: Sponsor | None = None

    def status(self, is_external: bool = False) -> dict[str, object]:
        if self._service is None or self._admin is None:
            return status.status_before_founding(self._founder.waiting_for)
        return status.status(self._service.core, is_external)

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
        service, answer = self._service, self._founder.answer
        wants_link = hello.lane in ("control", "records")
        if service is None or self._sponsor is None or service.has_ended:
            self._founder.on_call(hello)
            return answer("" if wants_link else None)  # Not now, which is nothing to report.
        if service.links.is_removed(hello):
            return replace(answer("this node was removed" if wants_link else None), is_removed=True)
        if wants_link:
            return answer(service.links.admit(link, hello))
        if hello.lane == "join":
            return replace(answer(None), welcome=self._sponsor.welcome(hello))
        if hello.cluster_id == service.core.state.cluster_id:
            # It may have moved, and know of no member that is still here.
            service.links.on_found(hello.identity, hello.address)
        return answer(None)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        runners, ports = [], []
        for number, listener in enumerate(self._listeners):
            runners.append(runner := await self._http_runner(is_external=bool(number)))
            assert runner.server
            peer = None if number else partial(Inbound, self._greet)
            http = partial(HttpConnection, runner.server, self._room)
            ports.append(Port(listener, peer, http, self._security))
        logger.debug("listening on %s", self._config.listen)
        try:
            async with asyncio.TaskGroup() as tasks:
                listening = [tasks.create_task(port.run()) for port in ports]
                listening.append(tasks.create_task(self._room.run()))
                serving = tasks.create_task(self._serve(ports))
                stop_signals.listen(lambda: loop.call_soon_threadsafe(self._stop, serving))
                serving.add_done_callback(lambda _: [task.cancel() for task in listening])
        except* TinylogError as refusals:
            raise _first(refusals) from None
        finally:
            stop_signals.ignore()
            for listener in self._listeners:
                listener.close()
            await self._see_clients_off()
            for runner in runners:
                await runner.cleanup()

    async def _http_runner(self, is_external: bool) -> web.AppRunner:
        config = self._config
        own_host, _ = split_address(config.external_address if is_external else config.address)
        app = create_app(self, own_host, config.auto_create_topics, self._security, is_external)
        runner = web.AppRunner(
            app,
            access_log=None,
            shutdown_timeout=0.1,
            max_line_size=URL_BYTES_MAX,
            read_bufsize=SMALL_BYTES,
        )
        await runner.setup()
        return runner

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

    async def _serve(self, ports: list[Port]) -> None:
        config = self._config
        me = await self._founder.settle()
        if self._founder.is_alone:  # It would be serving before any later check.
            await self._founder.check_peers()
        logs = self._open_logs()
        profile = Profile(
            config.rack, config.external_address, config.rebuild_after, config.move_rate
        )
        service = self._service = Service(
            me, config.address, self._raft_store, logs, self._security, profile
        )
        await service.load()
        self._admin = Admin(service)
        self._sponsor = Sponsor(service.core, self._admin, self._security)
        topics = Topics(service.core, self._admin, self._config.auto_create_topics)
        groups = self._groups = Groups(service)
        served = Served(service, self._admin, topics, groups, self._security.users)

        def new_client(is_external: bool) -> KafkaConnection:
            self._clients.add(client := KafkaConnection(service, served, self._room, is_external))
            return client

        for number, port in enumerate(ports):
            port.kafka = partial(new_client, bool(number))
        gc.freeze()  # Or each full collection would walk every imported module.
        checking = asyncio.create_task(self._mind_peers(service))
        coordinating = asyncio.create_task(groups.run())
        try:
            await service.run()
        finally:
            checking.cancel()
            coordinating.cancel()
        if logs.close():
            self._directory.remove_page()
        if service.is_removed:
            if service.core.replicas is None or not self._was_drained(service):
                raise self._founder.removal()
            logger.info("this node has left its cluster; %s can be deleted", config.data_dir)
        logger.info("stopped")

    @staticmethod
    def _was_drained(service: Service) -> bool:
        member = service.core.state.members.get(service.core.context.me)
        return member is None or member.leaving

    def _open_logs(self) -> LogStore:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            wanted = min(_OPEN_FILES_WANTED, most if most > 0 else _OPEN_FILES_WANTED)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
        start_writing = write_behind.system_call()
        disk = LocalDisk(
            open_files_max=resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4,
            on_write=write_behind.WriteBehind(start_writing).note if start_writing else None,
        )
        page = self._directory.open_page(Path(self._config.runtime_dir))
        try:
            logs = LogStore(disk, str(self._directory.root), page)
        except OSError as error:
            raise StartupError(f"cannot use {self._config.data_dir}: {error}") from None
        spare.set_aside(self._directory.root)
        return logs

    async def _mind_peers(self, service: Service) -> None:
        try:
            while service.core.replicas is None:
                # If all have moved at once, only --peers says where they are.
                for identity, address in (await self._founder.check_peers()).items():
                    service.links.on_found(identity, address)
                await asyncio.sleep(_RECHECK_PEERS_S)
        except StartupError as error:
            service.fail(error)
        if set(self._config.peers) <= {self._config.address}:
            while len(service.core.state.members) == 1:
                await asyncio.sleep(_RECHECK_PEERS_S)
            logger.warning(
                "this cluster has grown; add --peers with another member's address to this "
                "node's command, so that it can rejoin if its disk is ever lost"
            )


def _first(group: BaseException) -> BaseException:
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group
