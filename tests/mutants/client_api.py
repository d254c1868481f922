"""Mutants of the rules in the core's client API."""

from tests.mutants.guards import FALSE_ACKNOWLEDGEMENT
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_producers as stories
from tinylog_raft.core import partitions

MUTANTS = [
    Mutant(
        "a failed append is not answered with an offset",
        [Edit(partitions.append, {"done(UnknownOutcomeError(": "done(0 and UnknownOutcomeError("})],
        stories.test_a_disk_error_is_never_reported_as_success,
        FALSE_ACKNOWLEDGEMENT,
    ),
    Mutant(
        "a fetch returns at least one whole batch",
        [
            Edit(
                partitions.read,
                {
                    "return leader.read(offset, max_bytes)": (
                        "return data if len(data := leader.read(offset, max_bytes)) <= max_bytes "
                        "else b''"
                    )
                },
            )
        ],
        stories.test_a_fetch_returns_one_whole_batch_whatever_its_limit,
        "a size limit hides no record",
    ),
]
