"""A simulated machine that hosts the production `Core`."""

import random
from collections import deque

from tests.simulation.disk import SimulatedDisk
from tinylog_raft.core.core import TICK_S, Core
from tinylog_raft.replication.disk_times import DiskUse, Probe
from tinylog_raft.storage.clock import MachineTime
from tinylog_raft.storage.log_end_page import PAGE_BYTES
from tinylog_raft.storage.store import LogStore

ROOT = "/data"


class _Killed(BaseException):
    """Unwinds the process from the middle of a change to its disk."""


class _TimedDisk(SimulatedDisk):
    """Adds up what is written, and the time for which that blocks the node."""

    write_delay_s = blocked_s = longest_write_s = 0.0
    written_bytes = 0

    def write(self, path, at, data):
        self.written_bytes += len(data)
        if self.write_delay_s:
            self.blocked_s += self.write_delay_s
            self.longest_write_s = self.write_delay_s
        super().write(path, at, data)


class Node:
    def __init__(self, sim, node_id, raft_rows, address=None):
        """A joiner has no `raft_rows`, and cannot start, until a member has welcomed it."""
        self.id = node_id
        self.address = address or f"node{node_id}:9092"
        self.profile = sim.profile
        self.is_gone = False  # Removed, or destroyed.
        self.disk = _TimedDisk(random.Random(sim.rng.getrandbits(32)))
        self.disk.make_directory(ROOT)
        self.page = bytearray(PAGE_BYTES)
        self.raft_rows = dict(raft_rows)
        self.core = self.store = None
        self.has_power = True
        self.clock_rate = 1.0
        self.date_error_s = 0.0
        self.disk_delay_s = 0.002
        self.sync_delay_s = 0.0  # Each piece of work in the background takes this much longer.
        self.cpu_wait_s = 0.0  # A probe waits this long for a CPU after each call.
        self.disk_is_hung = False  # No work in the background ends while it is.
        self.may_have_lost_data = False  # Since it last started.
        self._sim, self._clock = sim, sim.clock
        self.booted_at = -1000.0 * node_id
        self._life = 0
        self.is_paused = False
        self._is_blocked = False  # In slow writes.
        self._backlog = deque()  # What has arrived while it was paused or blocked.
        self._longest_sync_s = 0.0
        self._doom = None

    def __repr__(self):
        return f"node {self.id}"

    def __lt__(self, other):
        return self.id < other.id

    # What happens to it.

    def start(self):
        if self.core or self.is_gone or not self.raft_rows:
            return
        self.has_power, self._sim.stepping = True, self
        rng = random.Random(self._sim.rng.getrandbits(32))
        try:
            start = rng.getrandbits(62) + 1
            self.store = LogStore(self.disk, ROOT, self.page, self._machine_time, start)
        except _Killed:
            self._doom()
            self._clock.after(0.3, self.start)
            return
        except OSError:
            if not self.disk.is_full:
                raise
            self._clock.after(0.3, self.start)
            return
        self.core = Core(self.id, self.address, self.raft_rows, self.store, self, rng, self.profile)
        self._sim.checker.on_start(self)
        self.may_have_lost_data = False
        self.disk.blocked_s = 0.0
        self.take_disk_use()
        self._later(TICK_S * rng.random(), self._tick, self._clock.now)
        for other in self._sim.nodes:
            if other.core and other is not self and self._sim.network.is_open(other, self):
                other.step(other.core.on_connected, self.id)

    def crash(self):
        """SIGKILL: the kernel keeps its cache and the log-end page, and refuses connections."""
        self.core = self.store = self._doom = self.disk.before_change = None
        self.is_paused = self._is_blocked = False
        self._backlog.clear()
        self._life += 1
        for other in self._sim.nodes:
            self._clock.after(0.001, other.notice_refusal, self)

    def lose_power(self, survival=None):
        self.has_power, self.booted_at = False, self._clock.now
        self.crash()
        self.disk.lose_power(survival)
        self.page = bytearray(PAGE_BYTES)
        self.may_have_lost_data = True

    def retire(self):
        self.is_gone = True
        self.crash()

    def destroy(self):
        self.is_gone = True
        self.lose_power()

    def die_within(self, changes, death):
        """Call `death` just before a later change to the disk, wherever the code then is."""
        remaining = iter(range(changes))

        def count_down():
            if next(remaining, None) is None:
                self.disk.before_change = None
                raise _Killed

        self._doom, self.disk.before_change = death, count_down

    def spare(self):
        self.disk.before_change = None

    def stop(self):
        """SIGTERM."""
        if self.core:
            self.step(self.core.begin_stopping)

    def pause(self):
        self.is_paused = bool(self.core)

    def resume(self):
        if self.is_paused:
            self.is_paused = False
            self._clock.after(0, self._catch_up)

    def notice_refusal(self, other):
        network = self._sim.network
        refuses = other.has_power and not other.core
        if self.core and refuses and network.is_open(self, other) and network.is_open(other, self):
            self.step(self.core.on_refused, other.id)

    # Running it.

    def step(self, action, *args):
        if self.is_paused or self._is_blocked or self._backlog:
            self._backlog.append((action, args))
        else:
            self._step(action, args)

    def _catch_up(self):
        if self._backlog and not (self.is_paused or self._is_blocked):
            self._step(*self._backlog.popleft())
            self._clock.after(0, self._catch_up)

    def _unblock(self, life):
        if life == self._life:
            self._is_blocked = False
            self._catch_up()

    def _step(self, action, args):
        core, self._sim.stepping = self.core, self
        try:
            # Until it is registered, it serves nobody, and may wait for its disk.
            run = self.disk.on_loop if core.replicas else self.disk.off_loop
            run(action, *args)
            run(core.flush)
            self._sim.checker.after_step(self)
            if core.metadata_log.is_removed:
                self.retire()
            elif core.shutdown and core.shutdown.is_over:
                if self.store.close():
                    self.page = bytearray(PAGE_BYTES)
                self.crash()
            elif self.disk.blocked_s:
                self._clock.after(self.disk.blocked_s, self._unblock, self._life)
                self._is_blocked, self.disk.blocked_s = True, 0.0
        except _Killed:
            self._sim.checker.after_step(self, completed=False)
            self._doom()

    def _later(self, delay, action, *args):
        self._clock.after(delay, self._step_in_life, self._life, action, args)

    def _step_in_life(self, life, action, args):
        if life == self._life:
            self.step(action, *args)

    def _tick(self, last):
        self._later(TICK_S / self.clock_rate, self._tick, self._clock.now)
        self.disk.now += TICK_S
        self.core.tick((self._clock.now - last) * self.clock_rate, self._wall_ms)

    @property
    def _wall_ms(self):
        return round((1e9 + self._clock.now + self.date_error_s) * 1000)

    def _machine_time(self):
        uptime_ms = round((self._clock.now - self.booted_at) * 1000)
        return MachineTime(f"booted at {self.booted_at}", uptime_ms, self._wall_ms)

    # What the core asks of its host.

    def send(self, to, message):
        # A node may know of a joiner before the simulation does, if it crashed as it applied that.
        if to <= len(self._sim.nodes):
            self._sim.network.send(self, self._sim.nodes[to - 1], message, self.disk.blocked_s)

    def after(self, delay_s, done):
        began = self._clock.now
        self._later(
            delay_s / self.clock_rate, lambda: done((self._clock.now - began) * self.clock_rate)
        )

    def _disk_delay(self):
        return self.disk_delay_s * self._sim.rng.random()

    def _sync_delay(self):
        self._longest_sync_s = max(self._longest_sync_s, self.sync_delay_s)
        return self._disk_delay() + self.sync_delay_s

    def _after_disk(self, action):
        if self.disk_is_hung:
            self._later(0.1, self._after_disk, action)
        else:
            action()

    def in_background(self, job, done):
        def run():
            try:
                self.disk.off_loop(job)
            except OSError as error:
                done(error)
            else:
                self._later(self._disk_delay(), done, None)

        self._later(self._sync_delay(), self._after_disk, run)

    def clock_s(self):
        return self._clock.now + self.disk.blocked_s

    def take_disk_use(self):
        disk = self.disk
        use = DiskUse(disk.written_bytes, disk.longest_write_s, self._longest_sync_s)
        disk.written_bytes, disk.longest_write_s, self._longest_sync_s = 0, 0.0, 0.0
        return use

    def probe_disk(self, done):
        """It runs on a thread, so its times do not include any wait for the node."""
        life, wait_s = self._life, self.cpu_wait_s
        write_s = self.disk.write_delay_s + wait_s

        def finish(sync_s):
            if self.disk_is_hung:
                self._clock.after(0.1, finish, sync_s + 0.1)
            else:
                self._step_in_life(life, done, [Probe(write_s, sync_s, wait_s)])

        sync_s = self._disk_delay() + self._disk_delay() + self.sync_delay_s + wait_s
        self._clock.after(write_s + sync_s + wait_s, finish, sync_s)

    def save_raft(self, writes, done):
        def commit():
            for key, value in writes.items():
                if value is None:
                    self.raft_rows.pop(key, None)
                else:
                    self.raft_rows[key] = value
            self._later(self._disk_delay(), done)

        self._later(self._disk_delay() + self.sync_delay_s, self._after_disk, commit)
