"""Simulated time: a queue of things that will happen."""

import heapq
import itertools


class Clock:
    def __init__(self):
        self.now = 0.0
        self.steps = 0
        self._events = []
        self._order = itertools.count()

    def after(self, delay, action, *args):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action, args))

    def run(self, seconds, until=None):
        """False if the time ran out before `until` held."""
        deadline, events = self.now + seconds, self._events
        while not (until and until()):
            if not events or events[0][0] > deadline:
                self.now = deadline
                return False
            self.now, _, action, args = heapq.heappop(events)
            self.steps += 1
            action(*args)
        return True
