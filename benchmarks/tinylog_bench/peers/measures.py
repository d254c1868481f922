"""The measures that are taken on every system."""

import itertools
import struct
import time
from bisect import bisect
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from time import perf_counter

from tinylog_bench.latency import Latencies
from tinylog_bench.load import sleep_until
from tinylog_bench.peers.kafka_protocol import KafkaProtocolSystem
from tinylog_bench.peers.results import Sample
from tinylog_bench.peers.system import Client, System, check_stored
from tinylog_bench.peers.targets import shape
from tinylog_bench.peers.turn import Turn
from tinylog_bench.usage import CpuMeter, largest_resident_mib

_DELIVERY_RATE = 1000
_SMALL_RECORD_BYTES = 100
_DUE = struct.Struct(f"d{_SMALL_RECORD_BYTES - 8}x")


class _Stopwatch:
    """Measures elapsed time, and the CPU of the client and the servers, from now until `stop`."""

    def __init__(self, system: System) -> None:
        self._system = system.name
        self._servers = CpuMeter(system.pids())
        self._client_before_s = time.process_time()
        self._started = perf_counter()

    def stop(self) -> float:
        elapsed_s = perf_counter() - self._started
        self._client_cores = (time.process_time() - self._client_before_s) / elapsed_s
        self._server_cores = sum(self._servers.read()) / elapsed_s
        return elapsed_s

    def sample(self, figure: str, value: float, unit: str) -> Sample:
        return Sample(self._system, figure, value, unit, self._client_cores, self._server_cores)


def throughput(turn: Turn, record_bytes: int, partitions: int) -> None:
    system, name = turn.warm(), shape(record_bytes, partitions)
    for _ in turn.repeats:
        with system.client(partitions) as client:
            watch = _Stopwatch(system)
            records = client.flood(record_bytes, turn.effort.duration_s, turn.effort.flood_bytes)
            megabytes = records * record_bytes / 1e6
            produced = watch.sample(f"produce, {name}", megabytes / watch.stop(), "MB/s")
            watch = _Stopwatch(system)
            check_stored(client.stored(), client.written)
            consumed = watch.sample(f"consume, {name}", megabytes / watch.stop(), "MB/s")
        turn.record(produced)
        if isinstance(system, KafkaProtocolSystem):  # JetStream is only asked for its count.
            turn.record(consumed)


def write_latency(turn: Turn) -> None:
    system = turn.warm()
    with system.client(1) as client:
        _write_one_at_a_time(client, turn.warm_up_s)
        for _ in turn.repeats:
            watch = _Stopwatch(system)
            latencies = _write_one_at_a_time(client, turn.effort.duration_s)
            watch.stop()
            summary = latencies.summary()
            turn.record(watch.sample("one write at a time, p50", summary.p50_ms, "ms"))
            turn.record(watch.sample("one write at a time, p99", summary.p99_ms, "ms"))
        check_stored(client.stored(), client.written)


def _write_one_at_a_time(client: Client, duration_s: float) -> Latencies:
    latencies, value = Latencies(), bytes(_SMALL_RECORD_BYTES)
    deadline = perf_counter() + duration_s
    while (started := perf_counter()) < deadline:
        client.write([value])
        latencies.record(perf_counter() - started)
    return latencies


def delivery_latency(turn: Turn) -> None:
    system = turn.warm()
    with system.client(1) as client:
        arrivals = client.follow()
        deadline = perf_counter() + turn.warm_up_s
        while perf_counter() < deadline:
            client.write([bytes(_SMALL_RECORD_BYTES)])
            next(arrivals)
        count = round(1.5 * turn.effort.duration_s * _DELIVERY_RATE)
        for _ in turn.repeats:
            watch = _Stopwatch(system)
            pool = ThreadPoolExecutor(1)
            reader = pool.submit(_time_arrivals, itertools.islice(arrivals, count))
            pool.shutdown(wait=False)  # If a write fails, the reader ends when the nodes stop.
            _write_on_schedule(client, count)
            watch.stop()
            p99_ms = reader.result().summary().p99_ms
            turn.record(watch.sample("produce to consume, p99", p99_ms, "ms"))


def _write_on_schedule(client: Client, count: int) -> None:
    """Write at a fixed rate.

    Records that fall due during one write go together in the next, as they do in a real client.
    """
    zero = perf_counter() + 0.01
    schedule = [zero + number / _DELIVERY_RATE for number in range(count)]
    sent = 0
    while sent < count:
        sleep_until(schedule[sent])
        overdue = schedule[sent : bisect(schedule, perf_counter(), lo=sent + 1)]
        client.write([_DUE.pack(due) for due in overdue])
        sent += len(overdue)


def _time_arrivals(values: Iterator[bytes]) -> Latencies:
    latencies = Latencies()
    for value in values:
        latencies.record(perf_counter() - _DUE.unpack(value)[0])
    return latencies


def failover(turn: Turn) -> None:
    system = turn.warm()
    for _ in turn.repeats:
        with system.topic(1) as topic:
            turn.note("write gap", system.write_gap_s(topic), "s")
            system.start()


def startup(turn: Turn) -> None:
    for _ in turn.repeats:
        with turn.cold(turn.kind) as system:
            started = perf_counter()
            system.start()
            with system.topic(1) as topic, closing(system.connect(topic)):
                turn.note("start to first write", perf_counter() - started, "s")


def memory(turn: Turn) -> None:
    with turn.cold(turn.kind) as system:
        system.start()
        with system.client(1):
            time.sleep(turn.effort.duration_s)
            turn.note("memory, idle", largest_resident_mib(system.pids()), "MiB")
        peak_mib = 0.0
        # All repeats give one figure, because a heap grows from each repeat to the next.
        for _ in turn.repeats:
            with system.client(12) as client, ThreadPoolExecutor(1) as pool:
                load = pool.submit(_flood_and_read, turn, client)
                while True:
                    peak_mib = max(peak_mib, largest_resident_mib(system.pids()))
                    if wait([load], 0.05).done:
                        break
                load.result()
        turn.note("memory, loaded", peak_mib, "MiB")


def _flood_and_read(turn: Turn, client: Client) -> None:
    client.flood(1000, turn.effort.duration_s, turn.effort.flood_bytes)
    check_stored(client.stored(), client.written)
