"""The measures that compare tinylog with a plain copy, or with a smaller load on itself."""

import random
import time
from contextlib import closing
from statistics import median
from time import perf_counter

from tinylog_bench.peers.kafka_client import KafkaClient
from tinylog_bench.peers.kafka_wire import Connection
from tinylog_bench.peers.plain_copy import copies_cpu_s
from tinylog_bench.peers.system import NODES, TIMEOUT_S, check_stored
from tinylog_bench.peers.tinylog import Tinylog
from tinylog_bench.peers.turn import Turn
from tinylog_bench.topics import BenchError, Topic, leaders
from tinylog_bench.usage import CpuMeter, largest_resident_mib

# The batches are small, so that any memory that a node keeps for each batch shows.
_STORED_BATCH_BYTES = 16 << 10
_RANDOM_READS = 1000


def cpu(turn: Turn) -> None:
    system = turn.warm()
    for _ in turn.repeats:
        with system.client(1) as client:
            meter = CpuMeter(system.pids())
            size = 1000 * client.flood(1000, turn.effort.duration_s, turn.effort.flood_bytes)
            servers_s = sum(meter.read())
            check_stored(client.stored(), client.written)
        turn.note("CPU, replicating", servers_s / size * 1e9, "s/GB")
        copies_s = copies_cpu_s(system.directory, NODES, size)
        turn.note("CPU, plain copies", copies_s / size * 1e9, "s/GB")


def partitions(turn: Turn) -> None:
    with turn.cold(Tinylog) as system:
        system.start()
        for _ in turn.repeats:
            with system.topic(1) as topic:
                turn.note("write gap, 1 partition", system.write_gap_s(topic), "s")
                system.start()
        # Each repeat has a new topic, so that the killed node leads a full third of it.
        for _ in turn.repeats:
            with system.topic(1000) as topic:
                system.connect(topic).close()
                time.sleep(turn.effort.duration_s / 2)
                meter, started = CpuMeter(system.pids()), perf_counter()
                time.sleep(turn.effort.duration_s)
                busiest = max(meter.read()) / (perf_counter() - started)
                turn.note("idle CPU, 1,000 partitions", 100 * busiest, "% of a core")
                turn.note("write gap, 1,000 partitions", system.write_gap_s(topic), "s")
                system.start()


def stored_data(turn: Turn) -> None:
    for name, size in ("1x", turn.effort.flood_bytes // 10), ("10x", turn.effort.flood_bytes):
        with turn.cold(Tinylog) as system:
            system.start()
            with system.topic(1) as topic:
                with closing(KafkaClient(topic, _STORED_BATCH_BYTES)) as client:
                    client.flood(1000, TIMEOUT_S, size)
                    check_stored(client.stored(), client.written)
                for _ in turn.repeats:
                    system.stop()
                    started = perf_counter()
                    system.start()
                    system.connect(topic).close()
                    turn.note(f"restart, {name} data", perf_counter() - started, "s")
                    read_ms = _random_read_ms(topic, client.written)
                    turn.note(f"random read, {name} data", read_ms, "ms")
                    turn.note(f"memory, {name} data", largest_resident_mib(system.pids()), "MiB")


def _random_read_ms(topic: Topic, end_offset: int) -> float:
    """Return the median time to fetch the one batch that holds a random offset."""
    times_s = []
    with closing(Connection(leaders(topic)[0], topic.name)) as connection:
        for offset in random.Random(0).choices(range(end_offset), k=_RANDOM_READS):
            started = perf_counter()
            [(_, _, batch)] = connection.fetch({0: offset}, partition_bytes=1)
            times_s.append(perf_counter() - started)
            if not batch:
                raise BenchError(f"offset {offset} is missing after a restart")
    return median(times_s) * 1000
