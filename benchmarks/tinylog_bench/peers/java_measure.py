"""Warms a system on one load of the Java client, and then measures its rate and its CPU time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tinylog_bench.peers.java_loads import JavaLoad
from tinylog_bench.peers.results import Sample
from tinylog_bench.peers.system import check_stored
from tinylog_bench.peers.turn import Turn
from tinylog_bench.peers.warm_up import WarmUp, Window, until_level
from tinylog_bench.table import figure
from tinylog_bench.usage import CpuMeter


def java_load(turn: Turn, load: JavaLoad) -> None:
    name = turn.kind.name
    with ExitStack() as topic:
        runner = _Runner(turn, load, topic)

        def warm() -> Window:
            window = runner.run()
            rate, cpu = figure(window.rate), figure(window.server_us)
            turn.announce(f"  {name}: warm-up: {rate} records/s, {cpu} µs of CPU a record")
            return window

        windows, is_level = until_level(warm, 2 * turn.warm_up_s, turn.effort.warm_up_bound_s)
        turn.warm_ups.append(WarmUp(name, load.label, windows, is_level))
        for _ in turn.repeats:
            window = runner.run()
            cores = window.client_s / window.elapsed_s, window.server_s / window.elapsed_s
            turn.record(Sample(name, load.rate_figure, window.rate, "records/s", *cores))
            turn.record(Sample(name, load.cpu_figure, window.server_us, "µs", *cores))


class _Runner:
    """Runs the windows of a load. It replaces a topic that is nearly full, to bound disk use."""

    def __init__(self, turn: Turn, load: JavaLoad, topic: ExitStack) -> None:
        self._system, self._java = turn.warm(), turn.java()
        self._load = load
        self._topic = topic
        self._window_s = 2 * turn.effort.duration_s
        self._topic_records = 2 * turn.effort.flood_bytes // load.record_bytes
        self._room = self._last_records = 0

    def run(self) -> Window:
        if self._room <= self._last_records:
            self._topic.close()
            self._topic.enter_context(self._checked_topic())
            self._room = self._topic_records
        meter = CpuMeter([*self._system.pids(), self._java.pid])
        elapsed_ns, records = self._java.ask(tuple[int, int], "run", self._window_s, self._room)
        *servers_s, client_s = meter.read()
        self._room -= records
        self._last_records = records
        return Window(elapsed_ns / 1e9, records, sum(servers_s), client_s)

    @contextmanager
    def _checked_topic(self) -> Iterator[None]:
        """Connect the clients to a new topic, and afterwards read all its records back."""
        load = self._load
        with self._system.freed_topic(load.partitions) as topic:
            where = topic.brokers, topic.name, topic.partitions
            what = load.style, load.record_bytes, load.producers, load.readers
            self._java.ask(type(None), "open", *where, *what)
            yield
            acknowledged, stored = self._java.ask(tuple[int, int], "close")
            check_stored(stored, acknowledged)
