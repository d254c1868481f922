"""Work that has to wait until the core is no longer in the middle of a change."""

from collections.abc import Callable
from functools import partial


class Deferred:
    """A leader calls its watchers in the middle of a commit, when they must not append to it.

    They add their work here, and the core runs it before the same step ends.
    """

    __slots__ = ("actions",)

    def __init__(self) -> None:
        self.actions: list[Callable[[], object]] = []

    def add(self, action: Callable[..., object], *args: object) -> None:
        self.actions.append(partial(action, *args))

    def run(self) -> None:
        actions, self.actions = self.actions, []
        for action in actions:
            action()
