"""Each fuzz target, briefly: its seeds, all that it has ever found, and seeded mutations."""

import importlib.util
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fuzz.__main__ import FINDINGS, NEEDED, TARGETS
from tests.programs import give_up
from tests.records.conftest import compiled_loops  # noqa: F401

EXAMPLES = {"batches": 500, "codec": 500, "kafka": 300, "peers": 400, "recovery": 200}

edges = st.sampled_from([b"\xff" * 4, b"\x7f\xff\xff\xff", b"\x80\0\0\0", bytes(4), b"\x91" * 2000])
# Where, how many bytes go, and what takes their place. None keeps the length.
changes = st.tuples(
    st.integers(0, 999), st.none() | st.integers(0, 8), st.binary(min_size=1, max_size=8) | edges
)


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_findings_and_mutations(name, request):
    if name == "codec":
        request.getfixturevalue("compiled_loops")
    target = importlib.import_module(f"tests.fuzz.{name}")
    seeds = [bytes(seed) for seed in target.seeds()]
    with target.checker() as check:
        for data in [*seeds, *(path.read_bytes() for path in sorted(FINDINGS.glob(f"{name}-*")))]:
            check(data)

        @settings(
            max_examples=EXAMPLES[name],
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(st.sampled_from(seeds), st.lists(changes, min_size=1, max_size=3))
        def check_changed(seed, edits):
            data = bytearray(seed)
            for place, removed, new in edits:
                at = place % (len(data) + 1)
                data[at : at + (len(new) if removed is None else removed)] = new
            check(bytes(data))

        check_changed()


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzzer_runs(name):
    for module in NEEDED:
        if not importlib.util.find_spec(module):
            give_up(f"{module} is not installed; it comes with the extra `fuzz`")
    command = [sys.executable, "-m", "tests.fuzz", name, "--seconds", "3"]
    ran = subprocess.run(command, cwd=FINDINGS.parents[2], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-3000:]
    assert "DONE" in ran.stderr
