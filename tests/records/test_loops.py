from hypothesis import given, settings
from hypothesis import strategies as st

from tests.records.strategies import quick, record_lists
from tinylog_raft.errors import InvalidBatchError

int64 = st.integers(-(2**63), 2**63 - 1)
edits = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 2), st.binary(max_size=11)))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except InvalidBatchError as error:
        return str(error)


@settings(quick, max_examples=300)
@given(records=record_lists(), edits=edits, offset=int64, timestamp=int64)
def test_compiled_and_plain_agree_on_any_input(
    compiled_loops, plain_loops, records, edits, offset, timestamp
):
    body = plain_loops.write_records(records, records[0].timestamp)
    assert compiled_loops.write_records(records, records[0].timestamp) == body
    for at, length, replacement in edits:
        body[at : at + length] = replacement
    compiled, plain = (
        (
            outcome(loops.check_records, body, len(records), timestamp),
            outcome(loops.read_records, bytes(body), len(records), offset, timestamp),
        )
        for loops in (compiled_loops, plain_loops)
    )
    assert compiled == plain
