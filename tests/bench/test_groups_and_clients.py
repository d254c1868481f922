import pytest

"""For correctness only: each benchmark checks its own records, and exits 1 if one is missing."""


@pytest.mark.long
def test_the_groups_benchmark_fails_over_at_each_size(tinylog):
    results = tinylog("bench", "groups", "--quick", timeout=170).json()
    assert results["stability"]["records"] > 0
    assert [len(each["kills"]) for each in results["failovers"]] == [1, 1]


@pytest.mark.long
def test_the_clients_benchmark_reports_both_methods_and_the_idle_polls(tinylog):
    lines = tinylog("bench", "clients", "--quick", timeout=170).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["append_many,", "read_arrow,", "30"]


def test_the_clients_benchmark_asks_for_pyarrow_in_one_line(tinylog, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pyarrow'] = None")
    line = tinylog.fails("bench", "clients", "--quick", env={"PYTHONPATH": str(tmp_path)})
    assert "pip install pyarrow" in line
