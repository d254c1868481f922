"""A disk in memory that promises only what POSIX does: nothing is durable until it is synced.

It also models the page cache, and fails a run whose event loop waits for the disk.
"""

import errno
import math
import os

from tests.simulation.history import require

SECTOR = 512


class _File:
    def __init__(self):
        self.cached = bytearray()  # What a running kernel shows.
        self.durable = b""
        self.unsynced = []  # (at, bytes) for a write, (size, None) for a truncation.
        self.in_memory_until = {}  # By sector, once the disk evicts pages.


class _Directory:
    def __init__(self):
        self.cached = {}
        self.durable = {}


def _apply(content, at, data):
    if data is None:
        del content[at:]
    content.extend(bytes(max(0, at - len(content))))
    if data:
        content[at : at + len(data)] = data


class SimulatedDisk:
    def __init__(self, rng):
        self.rng = rng
        self.is_full = False
        self.failing_syncs = 0  # This many syncs of segment files will fail.
        self.failed_syncs = []
        self.before_change = None  # Called before each change; may raise, to crash just there.
        self.now = 0.0  # The time that its node has run.
        self.load_count = 0
        self._is_on_loop = False
        self._written_s = self._loaded_s = self._all_in_memory_until = math.inf
        self._root = _Directory()
        self._files = {}  # A cache of paths.

    def evict_pages(self, written_s, loaded_s):
        """From now on, a page stays in memory only so long after it is written, or loaded."""
        self._written_s, self._loaded_s = written_s, loaded_s
        self._all_in_memory_until = self.now + written_s

    def on_loop(self, action, *args):
        return self._run(True, action, args)

    def off_loop(self, action, *args):
        return self._run(False, action, args)

    def _run(self, is_on_loop, action, args):
        before, self._is_on_loop = self._is_on_loop, is_on_loop
        try:
            return action(*args)
        finally:
            self._is_on_loop = before

    def _keep_in_memory(self, file, at, size, seconds):
        if seconds != math.inf:
            until = file.in_memory_until
            for sector in _sectors(at, size):
                until[sector] = max(until.get(sector, 0), self.now + seconds)

    def _would_stall_loop(self, file, at, size):
        if not self._is_on_loop or self.now < self._all_in_memory_until:
            return False
        sectors = _sectors(at, min(size, len(file.cached) - at))
        return any(file.in_memory_until.get(sector, 0) <= self.now for sector in sectors)

    def _parent(self, path):
        *names, last = path.strip("/").split("/")
        directory = self._root
        for name in names:
            directory = directory.cached.get(name)
            if directory is None:
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        return directory, last

    def _find(self, path, create=False):
        if path in self._files:
            return self._files[path]
        parent, name = self._parent(path)
        if name not in parent.cached:
            if not create:
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
            self._need_room()
            parent.cached[name] = _File()
        self._files[path] = parent.cached[name]
        return self._files[path]

    def _need_room(self):
        if self.is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _changing(self):
        if self.before_change:
            self.before_change()

    def _change(self, file, at, data):
        self._keep_in_memory(file, at, len(data or b""), self._written_s)
        _apply(file.cached, at, data)
        file.unsynced.append((at, data))

    def read(self, path, at, size):
        file = self._find(path)
        is_stall = self._would_stall_loop(file, at, size)
        require(not is_stall, "the event loop reads only what is in memory", path, at, size)
        return bytes(file.cached[at : at + size])

    def read_cached(self, path, at, size):
        file = self._find(path)
        if at + size > len(file.cached) or self._would_stall_loop(file, at, size):
            return None
        return self.read(path, at, size)

    def load(self, path, at, size):
        self.load_count += 1
        data = self.read(path, at, size)
        self._keep_in_memory(self._find(path), at, len(data), self._loaded_s)
        return data

    def write(self, path, at, data):
        self._changing()
        file = self._find(path, create=True)
        data = bytes(data)
        room = -(-len(file.cached) // SECTOR) * SECTOR - at  # Its last block is already its own.
        if self.is_full and len(data) > room:
            if room > 0:
                self._change(file, at, data[:room])
            self._need_room()
        self._change(file, at, data)

    def size(self, path):
        try:
            return len(self._find(path).cached)
        except FileNotFoundError:
            return 0

    def truncate(self, path, size):
        self._changing()
        self._change(self._find(path, create=True), size, None)

    def sync(self, path):
        require(not self._is_on_loop, "the event loop never syncs", path)
        self._changing()
        target = self._find(path)
        if isinstance(target, _Directory):
            target.durable = dict(target.cached)
            return
        unsynced, target.unsynced = target.unsynced, []
        if self.failing_syncs and unsynced and path.endswith(".log"):
            # As on Linux, the pages are dropped but still shown, and the next sync succeeds.
            self.failing_syncs -= 1
            self.failed_syncs.append(path)
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if unsynced:
            content = bytearray(target.durable)
            for at, data in unsynced:
                _apply(content, at, data)
            target.durable = bytes(content)

    def remove(self, path):
        self._changing()
        parent, name = self._parent(path)
        parent.cached.pop(name, None)
        self._files.clear()

    remove_tree = remove

    def names(self, directory):
        return sorted(self._find(directory).cached)

    def make_directory(self, path):
        self._changing()
        directory = self._root
        for name in path.strip("/").split("/"):
            if name not in directory.cached:
                self._need_room()
                directory.cached[name] = _Directory()
            directory = directory.cached[name]
        self._root.durable = dict(self._root.cached)  # The data directory is made durably.

    def shrink_tree(self, path, most_bytes):
        self.remove_tree(path)
        return True

    def rename(self, path, new_path):
        self._changing()
        target = self._find(path)
        parent, name = self._parent(path)
        new_parent, new_name = self._parent(new_path)
        del parent.cached[name]
        new_parent.cached[new_name] = target
        self._files.clear()

    def flip(self, path, at, bit=0):
        file = self._find(path)
        file.cached[at] ^= 1 << bit
        if at < len(file.durable):
            durable = bytearray(file.durable)
            durable[at] ^= 1 << bit
            file.durable = bytes(durable)

    def lose_power(self, survival=None):
        """Each unsynced sector and name survives with this chance; by default a random one."""
        if survival is None:
            survival = self.rng.choice([0.0, 0.0, 0.5, 0.9, 1.0])
        self._files.clear()
        self._settle(self._root, survival, set())

    def _settle(self, target, survival, settled):
        if id(target) in settled:
            return
        settled.add(id(target))
        if isinstance(target, _File):
            self._settle_file(target, survival)
            return
        names = {}
        for name in sorted({*target.cached, *target.durable}):
            old, new = target.durable.get(name), target.cached.get(name)
            kept = new if old is new or self.rng.random() < survival else old
            if any(kept is other for other in names.values()):
                kept = old  # The rename was lost. It is atomic, so the file that it replaced stays.
            if kept is not None and all(kept is not other for other in names.values()):
                names[name] = kept
                self._settle(kept, survival, settled)
        target.cached, target.durable = names, dict(names)

    def _settle_file(self, file, survival):
        content = bytearray(file.durable)
        in_order = self.rng.random() < 0.5  # Some file systems only ever lose a tail.
        cached = bytearray(file.durable)
        for at, data in _by_sector(file.unsynced):
            _apply(cached, at, data)
            if self.rng.random() < survival:
                # A sector is written whole, as the kernel had it at that moment.
                start = at if data is None else at - at % SECTOR
                _apply(content, start, data and cached[start : start + SECTOR])
            elif in_order:
                break
        file.cached, file.durable, file.unsynced = content, bytes(content), []


def _sectors(at, size):
    return range(at // SECTOR, -(-(at + size) // SECTOR)) if size > 0 else ()


def _by_sector(changes):
    for at, data in changes:
        if data is None:
            yield at, None
        while data:
            size = SECTOR - at % SECTOR
            yield at, data[:size]
            at, data = at + size, data[size:]
