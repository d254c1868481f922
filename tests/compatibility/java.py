"""Running the classes in Kafka's jars, and one Apache Kafka node."""

import socket
from contextlib import closing, contextmanager

from tests.programs import Program
from tinylog_bench.peers.kafka import java_command
from tinylog_bench.peers.processes import Processes
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.waiting import wait_for

# These JVMs are short-lived, so what counts is how soon they start.
OPTIONS = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Xmx768m",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]


class Java(Program):
    def __init__(self):
        path, *self.options = java_command(*OPTIONS)
        super().__init__(path)

    def __call__(self, *args, **options):
        return super().__call__(*self.options, *args, **{"timeout": 150} | options)


@contextmanager
def apache_kafka(directory, overrides=None):
    """Yields its address. Its settings are the defaults, but for what one node needs."""
    with reserve_ports(2) as (port, controller_port):
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{HOST}:{controller_port}",
            "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller_port}",
            "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": directory / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "group.initial.rebalance.delay.ms": 0,
        } | (overrides or {})
        config = directory / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        Java()("kafka.tools.StorageTool", "format", "-t", "c" * 21 + "A", "-c", config)
        with closing(
            Processes(directory, [java_command(*OPTIONS, "kafka.Kafka", str(config))])
        ) as node:
            node.start()

            def listens():
                node.check_none_exited()
                with socket.socket() as probe:
                    return probe.connect_ex((HOST, port)) == 0

            wait_for(listens, "Kafka to listen", 150)
            yield f"{HOST}:{port}"
