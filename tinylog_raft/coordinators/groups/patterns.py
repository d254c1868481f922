"""Subscriptions by regular expression, in RE2's syntax, as in Kafka.

RE2 never backtracks, so a match takes at most the size of the compiled pattern times the length of
the name. The limits here bound that, and the time that compiling takes.
"""

import re
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from tinylog_raft.coordinators.groups.cluster import Topics
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError

LENGTH_MAX = 4096
REPETITIONS_MAX = 32
INSTRUCTIONS_MAX = 5000
_INTERNAL = "__"
_MEMORY_BYTES = 256 << 10
_COUNTED_REPETITION = re.compile(r"\{\d")


class Matches(NamedTuple):
    names: frozenset[str]
    among: Topics


def check(pattern: str) -> None:
    """Raises RefusedError unless a member may subscribe with this pattern."""
    if len(pattern) > LENGTH_MAX:
        raise _invalid(f"it has over {LENGTH_MAX} characters")
    if "\\p" in pattern.lower():  # RE2 takes up to 10 ms to compile each.
        raise _invalid("it has a Unicode class, and topics' names are ASCII")
    if len(_COUNTED_REPETITION.findall(pattern)) > REPETITIONS_MAX:
        raise _invalid(f"it has over {REPETITIONS_MAX} counted repetitions")
    if _compile(pattern).programsize > INSTRUCTIONS_MAX:
        raise _invalid("it is too complex")


def match(pattern: str, topics: Topics, earlier: Matches | None) -> Generator[int, None, Matches]:
    """Find the topics whose whole names match. It yields the work that it does, as assignors do."""
    known, names = earlier.among.sizes if earlier else {}, set(earlier.names if earlier else ())
    names &= topics.sizes.keys()
    new = [name for name in topics.sizes if name not in known and not name.startswith(_INTERNAL)]
    yield len(topics.sizes) // 4
    if new:
        compiled = _compile(pattern)
        yield compiled.programsize + 500 * len(_COUNTED_REPETITION.findall(pattern))
        for name in new:
            if compiled.fullmatch(name.encode()):
                names.add(name)
            yield 8 + compiled.programsize * len(name) // 128
    return Matches(frozenset(names), topics)


def matcher(pattern: str | None) -> Callable[[str], bool]:
    """Return a test for whole names. Every name passes it if there is no pattern."""
    if not pattern:
        return lambda _: True
    check(pattern)
    compiled = _compile(pattern)
    return lambda name: bool(compiled.fullmatch(name.encode()))


def _compile(pattern: str) -> Any:
    import re2  # Most nodes never see a pattern, and are spared the library's memory.

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem, options.never_capture, options.log_errors = _MEMORY_BYTES, True, False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise _invalid(error.args[0][:200].decode(errors="replace")) from None


def _invalid(why: str) -> RefusedError:
    return RefusedError(Code.INVALID_REGULAR_EXPRESSION, f"the pattern is refused: {why}")
