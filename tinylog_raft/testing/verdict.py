"""What the checkers of a verify run conclude."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum

from tinylog_raft.testing.history import Gap

EXAMPLES_MAX = 5


class Violation(Enum):
    LOST = "an acknowledged record was lost"
    DOUBLED = "a record was stored twice"
    REORDERED = "a producer's records changed order"
    FAILED_WRITE_READ = "a write that definitely failed was read"
    UNSENT_READ = "a record that nobody sent there was read"
    TWO_VALUES = "one offset held two records"
    VANISHED = "a record was read and later gone"
    HOLE = "a reader's offsets were not consecutive"
    INPUT_LOST = "an input is not in the output"
    INPUT_DOUBLED = "an input is in the output twice"
    WRONG_OUTPUT = "an output does not match its input"
    ABORTED_READ = "a record of an aborted transaction was read"
    COMMIT_LOST = "a committed transaction is not whole in the output"
    OUTPUT_DIFFERS = "a reader of the output disagreed with the final output"
    OFFSETS_DISAGREE = "the group's offsets and the output disagreed"
    HANGING = "a transaction did not end"
    NO_PROGRESS = "nothing was acknowledged"
    NOT_RECOVERED = "the cluster did not recover"
    PROBLEM = "a node or client broke down"


@dataclass
class Verdict:
    sent: int = 0
    acknowledged: int = 0
    refused: int = 0
    read: int = 0
    stored: int = 0
    committed: int = 0
    aborted: int = 0
    outputs: int = 0
    checkpoints: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    gaps: dict[str, list[Gap]] = field(default_factory=dict)  # By the kind of fault.
    violations: Counter[Violation] = field(default_factory=Counter)
    examples: dict[Violation, list[str]] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.violations

    @property
    def unknown(self) -> int:
        return self.sent - self.acknowledged - self.refused

    def flag(self, violation: Violation, example: str) -> None:
        self.violations[violation] += 1
        if self.violations[violation] <= EXAMPLES_MAX:
            self.examples.setdefault(violation, []).append(example)
