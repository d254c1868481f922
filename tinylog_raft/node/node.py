"""Wiring a node together, running it, and stopping it cleanly."""

import asyncio
import contextlib
import gc
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from aiohttp import web
from msgspec.structs import replace

from tinylog_raft.broker import status
from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.disk_meter import TimedDisk
from tinylog_raft.broker.groups import Groups
from tinylog_raft.broker.join_handler import JoinHandler
from tinylog_raft.consensus.store import RaftStore
from tinylog_raft.errors import StartupError, TinylogError, UnavailableError
from tinylog_raft.http.app import URL_BYTES_MAX, create_app
from tinylog_raft.http.connection import HttpConnection
from tinylog_raft.kafka.connection import KafkaConnection
from tinylog_raft.kafka.registry import ApiRegistry
from tinylog_raft.kafka.topics import Topics
from tinylog_raft.net import descriptors
from tinylog_raft.net.memory_pool import SMALL_BYTES, MemoryPool
from tinylog_raft.node import machine_time, write_behind
from tinylog_raft.node.bootstrap import Bootstrap
from tinylog_raft.node.config import Config
from tinylog_raft.node.port import Port, bind
from tinylog_raft.node.signals import stop_signals
from tinylog_raft.peers.handshake import Answer, Hello
from tinylog_raft.peers.links import Inbound
from tinylog_raft.replication.context import NodeSettings
from tinylog_raft.security.policy import load_security
from tinylog_raft.storage import spare
from tinylog_raft.storage.directory import DataDirectory
from tinylog_raft.storage.store import LogStore
from tinylog_raft.util.address import split_address

logger = logging.getLogger(__name__)

T = TypeVar("T")

_RECHECK_PEERS_S = 0.5
_CLOSING_S = 0.5


class Node:
    """One process. It binds the ports, finds its cluster, and wires up the front ends."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._security = load_security(
            tls_cert=config.tls_cert,
            tls_key=config.tls_key,
            tls_ca=config.tls_ca,
            users_file=config.users_file,
            cluster_secret_file=config.cluster_secret_file,
            old_cluster_secret_file=config.old_cluster_secret_file,
        )
        if self._security.users:
            self._security.users.in_cluster = lambda: (
                self._broker.cluster.access.users() if self._broker else None
            )
        if config.exposed and not (config.users_file or config.insecure):
            logger.warning("with no --users-file, anyone at %s may do anything", config.exposed)
        # The second, if any, is external.
        self._listeners = [bind(at) for at in (config.listen, config.external_listen) if at]
        try:
            self._directory = DataDirectory(Path(config.data_dir))
            self._raft_store = RaftStore(self._directory.root / "raft")
            self._bootstrap = Bootstrap(config, self._directory, self._raft_store, self._security)
        except OSError as error:
            raise StartupError(f"cannot use {config.data_dir}: {error}") from None
        self._clients: WeakSet[KafkaConnection] = WeakSet()
        self._pool = MemoryPool()
        self._broker: Broker | None = None
        self._admin: ClusterAdmin | None = None
        self._groups: Groups | None = None
        self._join_handler: JoinHandler | None = None

    def status(
        self, is_external: bool = False, is_shown: Callable[[str], bool] = bool
    ) -> dict[str, object]:
        if self._broker is None or self._admin is None:
            return status.status_before_bootstrap(self._bootstrap.waiting_for)
        return status.status(self._broker.core, is_external, is_shown)

    def admin(self) -> ClusterAdmin:
        return self._once_bootstrapped(self._admin)

    def broker(self) -> Broker:
        return self._once_bootstrapped(self._broker)

    def groups(self) -> Groups:
        return self._once_bootstrapped(self._groups)

    def _once_bootstrapped(self, part: T | None) -> T:
        if part is None or self._admin is None:
            raise UnavailableError(f"there is no cluster yet: {self._bootstrap.waiting_for}")
        return part

    def _greet(self, link: Inbound, hello: Hello) -> Answer:
        broker, answer = self._broker, self._bootstrap.answer
        wants_link = hello.lane in ("control", "records")
        if broker is None or self._join_handler is None or broker.has_ended:
            self._bootstrap.on_hello(hello)
            return answer("" if wants_link else None)  # An empty refusal is not logged.
        if broker.links.is_removed(hello):
            return replace(answer("this node was removed" if wants_link else None), is_removed=True)
        if wants_link:
            return answer(broker.links.admit(link, hello))
        if hello.lane == "join":
            return replace(answer(None), welcome=self._join_handler.welcome(hello))
        if hello.cluster_id == broker.core.state.cluster_id:
            # It may have moved, and know of no member that is still here.
            broker.links.on_found(hello.identity, hello.address)
        return answer(None)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        runners, ports = [], []
        for number, listener in enumerate(self._listeners):
            runners.append(runner := await self._http_runner(is_external=bool(number)))
            assert runner.server
            peer = None if number else partial(Inbound, self._greet)
            http = partial(HttpConnection, runner.server, self._pool)
            ports.append(Port(listener, peer, http, self._security))
        logger.debug("listening on %s", self._config.listen)
        try:
            async with asyncio.TaskGroup() as tasks:
                listening = [tasks.create_task(port.run()) for port in ports]
                listening.append(tasks.create_task(self._pool.run()))
                serving = tasks.create_task(self._serve(ports))
                stop_signals.listen(lambda: loop.call_soon_threadsafe(self._stop, serving))
                serving.add_done_callback(lambda _: [task.cancel() for task in listening])
        except* TinylogError as refusals:
            raise _first(refusals) from None
        finally:
            stop_signals.ignore()
            for listener in self._listeners:
                listener.close()
            await self._close_clients()
            for runner in runners:
                await runner.cleanup()
        if self._broker and not serving.cancelled():
            # This comes last, since it can take long, and a connected client would wait for it.
            self._close_logs(self._broker, serving.result())

    async def _http_runner(self, is_external: bool) -> web.AppRunner:
        config = self._config
        own_host, _ = split_address(config.external_address if is_external else config.address)
        hosts = [own_host, *config.allowed_hosts]
        app = create_app(self, hosts, config.auto_create_topics, self._security, is_external)
        runner = web.AppRunner(
            app,
            access_log=None,
            shutdown_timeout=0.1,
            max_line_size=URL_BYTES_MAX,
            read_bufsize=SMALL_BYTES,
        )
        await runner.setup()
        return runner

    async def _close_clients(self) -> None:
        clients = [client for client in self._clients if client.is_open]
        for client in clients:
            client.half_close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_S):
                for client in clients:
                    await client.closed.wait()

    def _stop(self, serving: asyncio.Task[LogStore]) -> None:
        logger.info("stopping")
        if self._broker:
            self._broker.stop()
        else:
            serving.cancel()

    async def _serve(self, ports: list[Port]) -> LogStore:
        config = self._config
        me = await self._bootstrap.join_or_bootstrap()
        if self._bootstrap.is_alone:  # A lone node would be serving before any later check.
            await self._bootstrap.check_peers()
        logs = self._open_logs()
        settings = NodeSettings(
            config.rack, config.external_address, config.rebuild_after, config.move_rate
        )
        broker = self._broker = Broker(
            me, config.address, self._raft_store, logs, self._security, settings
        )
        await broker.load()
        self._admin = ClusterAdmin(broker)
        self._join_handler = JoinHandler(broker.core, self._admin, self._security)
        topics = Topics(broker.cluster, self._admin, self._config.auto_create_topics)
        groups = self._groups = Groups(broker)
        registry = ApiRegistry(broker, self._admin, topics, groups, self._security.users)

        def new_client(is_external: bool) -> KafkaConnection:
            self._clients.add(client := KafkaConnection(broker, registry, self._pool, is_external))
            return client

        for number, port in enumerate(ports):
            port.kafka = partial(new_client, bool(number))
        gc.freeze()  # Otherwise each full collection would walk every imported module.
        checking = asyncio.create_task(self._watch_peers(broker))
        try:
            await broker.run()
        finally:
            checking.cancel()
            groups.close()
        return logs

    def _close_logs(self, broker: Broker, logs: LogStore) -> None:
        if logs.close():
            self._directory.remove_page()
        if broker.is_removed:
            if broker.core.replicas is None or not self._was_drained(broker):
                raise self._bootstrap.removal()
            logger.info("this node has left its cluster; %s can be deleted", self._config.data_dir)
        logger.info("stopped")

    @staticmethod
    def _was_drained(broker: Broker) -> bool:
        member = broker.core.state.members.get(broker.core.context.me)
        return member is None or member.leaving

    def _open_logs(self) -> LogStore:
        descriptors.raise_limit()
        start_writing = write_behind.system_call()
        disk = TimedDisk(
            str(self._directory.root),
            open_files_max=descriptors.segments_max(),
            on_write=write_behind.WriteBehind(start_writing).note if start_writing else None,
        )
        page = self._directory.open_page(Path(self._config.runtime_dir))
        try:
            logs = LogStore(disk, str(self._directory.root), page, machine_time.read)
        except OSError as error:
            raise StartupError(f"cannot use {self._config.data_dir}: {error}") from None
        spare.set_aside(self._directory.root)
        return logs

    async def _watch_peers(self, broker: Broker) -> None:
        try:
            while broker.core.replicas is None:
                # If all have moved at once, only --peers says where they are.
                for identity, address in (await self._bootstrap.check_peers()).items():
                    broker.links.on_found(identity, address)
                await asyncio.sleep(_RECHECK_PEERS_S)
        except StartupError as error:
            broker.fail(error)
        if set(self._config.peers) <= {self._config.address}:
            while len(broker.core.state.members) == 1:
                await asyncio.sleep(_RECHECK_PEERS_S)
            logger.warning(
                "this cluster has grown; add --peers with another member's address to this "
                "node's command, so that it can rejoin if its disk is ever lost"
            )


def _first(group: BaseException) -> BaseException:
    while isinstance(group, BaseExceptionGroup):
        group = group.exceptions[0]
    return group
