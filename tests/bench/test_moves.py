import pytest


@pytest.mark.long
def test_a_quick_join_ends_even_in_both_modes(tinylog):
    lines = tinylog("bench", "moves", "--quick", timeout=170).stdout.splitlines()
    assert [line.split()[:9] for line in lines[1:]] == [
        [commit, *"9999", *"3333"] for commit in ("isr", "majority")
    ]
