"""Runs three Apache Kafka nodes. Each is both a broker and a KRaft controller."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path

from tinylog_bench.kafka_proxy import KafkaProxy
from tinylog_bench.network import Network
from tinylog_bench.peers.kafka_protocol import KafkaProtocolSystem
from tinylog_bench.peers.processes import Processes
from tinylog_bench.peers.system import NODES, TIMEOUT_S, NotInstalledError
from tinylog_bench.topics import BenchError, metadata
from tinylog_raft.errors import UnavailableError
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.util.address import split_address

VERSION = "4.4.0"
_JAVA_MIN = 17
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
# The heap and the collector are as Kafka's own start scripts set them.
_JVM_OPTIONS = [
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]
_TUNING = {
    # The default buffer sizes, 100 KiB and less, turn off the kernel's own sizing.
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "replica.socket.receive.buffer.bytes": -1,
    "replica.fetch.max.bytes": 8 << 20,
    # These let a deleted topic free its disk space before the next topic is filled.
    "log.segment.delete.delay.ms": 500,
    "log.initial.task.delay.ms": 500,
}


class Kafka(KafkaProtocolSystem):
    """An Apache Kafka cluster, run from jars that Maven fetches into the user's cache."""

    name = "kafka"
    warm_up_s = 24.0

    def __init__(self, directory: Path, is_proxied: bool = False, is_delayed: bool = False) -> None:
        super().__init__(directory)
        with ExitStack() as resources:
            ports_each = 4 if is_proxied or is_delayed else 2
            ports = resources.enter_context(reserve_ports(ports_each * NODES))
            reserved = [f"{HOST}:{port}" for port in ports]
            advertised, listens = reserved[: 2 * NODES], reserved[-2 * NODES :]
            self.addresses, self._controllers = advertised[:NODES], advertised[NODES:]
            self.listens = dict(zip(advertised, listens, strict=True))
            if is_delayed:
                network = Network(self.listens, self.addresses)
                self.network = resources.enter_context(closing(network))
            elif is_proxied:
                self._proxy = resources.enter_context(KafkaProxy(self.listens, self.addresses))
            configs = [self._configure(node) for node in range(NODES)]
            cluster_id = "c" + secrets.token_hex(10) + "A"  # Kafka wants 16 bytes in base64.
            with ThreadPoolExecutor() as pool:
                list(pool.map(_format_storage, configs, [cluster_id] * NODES))
            commands = [java_command(*_JVM_OPTIONS, "kafka.Kafka", config) for config in configs]
            self._processes = Processes(directory, commands)
            resources.callback(self._processes.close)
            self._resources = resources.pop_all()

    @classmethod
    def install(cls) -> str:
        if not shutil.which("java"):
            raise NotInstalledError(f"java is not on PATH; install Java {_JAVA_MIN} or later")
        banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
        java = re.search(r'version "((\d+)[^"]*)"', banner)
        if not java or int(java[2]) < _JAVA_MIN:
            raise NotInstalledError(f"the java on PATH is not Java {_JAVA_MIN} or later")
        if not _jars().is_dir():
            _download_jars()
        return f"{VERSION} on Java {java[1]}"

    def start(self) -> None:
        self._processes.start()
        wait_for(self._all_serve, "three Kafka brokers", TIMEOUT_S)

    def pids(self) -> list[int]:
        return self._processes.pids()

    def controller(self) -> int:
        """Read the active controller from the quorum's state, since Metadata names any broker."""
        state = self.directory / "node0" / "__cluster_metadata-0" / "quorum-state"
        if (node := int(json.loads(state.read_text())["leaderId"])) < 0:
            raise UnavailableError("Kafka has no active controller")
        return node

    def pause(self, node: int) -> None:
        self._processes.pause(node)

    def kill(self, node: int) -> None:
        self._processes.kill(node)

    def close(self) -> None:
        self._resources.close()

    def _endpoints(self, node: int) -> list[str]:
        return [self.addresses[node], self._controllers[node]]

    def _all_serve(self) -> bool:
        self._processes.check_none_exited()
        # Check the ports first. Otherwise librdkafka's pause between attempts would count against
        # Kafka.
        return all(_is_listening(self.listens[address]) for address in self.addresses) and all(
            len(metadata(address).brokers) == NODES for address in self.addresses
        )

    def _configure(self, node: int) -> str:
        listeners = "PLAINTEXT://{},CONTROLLER://{}"
        voters = [f"{voter}@{address}" for voter, address in enumerate(self._controllers)]
        settings = {
            "process.roles": "broker,controller",
            "node.id": node,
            "controller.quorum.voters": ",".join(voters),
            "listeners": listeners.format(*map(self.listens.get, self._endpoints(node))),
            "advertised.listeners": listeners.format(*self._endpoints(node)),
            "controller.listener.names": "CONTROLLER",
            "log.dirs": self.directory / f"node{node}",
        } | _TUNING
        path = self.directory / f"node{node}.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return str(path)


def _jars() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "tinylog" / f"kafka-{VERSION}"


def java_command(*arguments: str) -> list[str]:
    return ["java", "-cp", f"{_jars()}/*", *arguments]


def _download_jars() -> None:
    if not shutil.which("mvn"):
        raise NotInstalledError("mvn is not on PATH; install Maven, which fetches Kafka's jars")
    _jars().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_jars().parent) as draft:
        Path(draft, "pom.xml").write_bytes(files(__package__).joinpath("pom.xml").read_bytes())
        options = [f"-Dkafka.version={VERSION}", "-DoutputDirectory=jars", "-DincludeScope=runtime"]
        if problem := _failure_of(["mvn", "--batch-mode", "-q", _COPY_JARS, *options], draft):
            raise NotInstalledError(f"Maven could not fetch Kafka {VERSION}: {problem}")
        Path(draft, "jars").rename(_jars())


def _format_storage(config: str, cluster_id: str) -> None:
    tool = java_command("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool")
    if problem := _failure_of([*tool, "format", "-t", cluster_id, "-c", config]):
        raise BenchError(f"Kafka could not format its storage: {problem}")


def _failure_of(command: list[str], directory: str | None = None) -> str | None:
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    said = " ".join((done.stdout + done.stderr).split())[:400]
    return f"exit {done.returncode}: {said}" if done.returncode else None


def _is_listening(address: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(split_address(address)) == 0
