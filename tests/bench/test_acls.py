import pytest


@pytest.mark.long
def test_a_quick_run_writes_with_and_without_acls(tinylog):
    rows = [line.split() for line in tinylog("bench", "acls", "--quick").stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == ["0", "1,000"]
    assert all(float(row[1]) > 0 for row in rows)
