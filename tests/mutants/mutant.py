"""Taking a rule out of the running code, and seeing what notices."""

import inspect
import traceback
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import CodeType

import pytest

from tests.scenarios.stage import Stage
from tests.simulation.scenario import Scenario, failure_of

# Any other exception is a fault of the edit, and proves nothing about the rule.
_FAILED_CHECK = (AssertionError, pytest.fail.Exception)


class StaleEditError(Exception):
    pass


class Edit:
    """Replaces pieces of one function's source, each of which has to occur exactly once."""

    def __init__(self, function, replacements):
        self._function = function.fget if isinstance(function, property) else function
        self._replacements = replacements
        # Read now, since the file may be edited during a long run.
        self._lines, self._first_line = inspect.getsourcelines(self._function)

    def _compile(self):
        original = self._function.__code__
        source = "".join(self._lines)
        for old, new in self._replacements.items():
            if (count := source.count(old)) != 1:
                raise StaleEditError(f"{original.co_qualname} has {old!r} {count} times, not once")
            source = source.replace(old, new)
        opening = "if True:\n" if source.startswith(" ") else "\n"  # A method keeps its indent.
        source = "\n" * (self._first_line - 2) + opening + source
        module = compile(source, original.co_filename, "exec")
        codes = (constant for constant in module.co_consts if isinstance(constant, CodeType))
        return next(code for code in codes if code.co_name == original.co_name)

    @contextmanager
    def applied(self):
        # Swapping the code, not the name, also reaches modules that imported the function.
        original, self._function.__code__ = self._function.__code__, self._compile()
        try:
            yield
        finally:
            self._function.__code__ = original


@dataclass(frozen=True)
class Mutant:
    rule: str
    edits: list[Edit]  # More than one where several guards each uphold the rule.
    scenario: Callable
    symptom: str  # Part of the message that the scenario has to fail with.
    arguments: tuple = ()  # For the scenario, after its seed.

    @property
    def scenario_name(self):
        names = [getattr(argument, "__name__", str(argument)) for argument in self.arguments]
        return self.scenario.__name__ + (f"[{'-'.join(names)}]" if names else "")

    @contextmanager
    def applied(self):
        with ExitStack() as stack:
            for edit in self.edits:
                stack.enter_context(edit.applied())
            yield

    def scenario_failure(self, seed):
        """The message that the scenario fails with, or None if the mutant survives it."""
        try:
            with self.applied():
                self.scenario(seed, *self.arguments)
        except _FAILED_CHECK as failure:
            return _describe(failure)
        return None

    def first_random_failure(self, seeds):
        """A seed and its message. A seed that fails with the rule in place does not count."""
        for seed in range(seeds):
            random_run = Scenario.from_seed(seed)
            with self.applied():
                error = failure_of(random_run)
            if error and not failure_of(random_run):
                return seed, str(error) if isinstance(error, _FAILED_CHECK) else f"crash: {error!r}"
        return None


def _describe(failure):
    frames = [frame for frame, _ in traceback.walk_tb(failure.__traceback__)]
    if any(frame.f_code is Stage.__init__.__code__ for frame in frames):
        return "the cluster broke before the scenario began"
    # Outside pytest a bare `assert` has no message, so its source stands in.
    return str(failure).removesuffix(": ") or traceback.extract_tb(failure.__traceback__)[-1].line
