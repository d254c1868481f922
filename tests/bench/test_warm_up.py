import math

import pytest

from tinylog_bench.peers.results import Effort, PeersResults
from tinylog_bench.peers.warm_up import WarmUp, Window, until_level

STEADY = Window(4.0, 1000, 2.0, 1.0)


def improving(figure, windows):
    """One cost falls by a tenth in each of so many windows, and then stays."""
    for number in range(200):
        costs = {"elapsed_s": 4.0, "server_s": 2.0, "client_s": 1.0}
        costs[figure] *= 0.9 ** min(number, windows)
        yield Window(records=1000, **costs)


def test_a_steady_load_is_level_after_five_windows():
    assert until_level(lambda: STEADY, 0, math.inf) == ([STEADY] * 5, True)


def test_a_steady_load_still_runs_for_the_least_time():
    assert until_level(lambda: STEADY, 48, math.inf) == ([STEADY] * 12, True)


@pytest.mark.parametrize("figure", ["elapsed_s", "server_s", "client_s"])
def test_the_warm_up_outlasts_a_gain_in_any_figure(figure):
    windows, is_level = until_level(improving(figure, 15).__next__, 0, math.inf)
    assert is_level
    assert len(windows) > 20


def test_one_slow_window_does_not_end_the_warm_up():
    script = list(improving("server_s", 15))
    script[3] = script[0]
    windows, _ = until_level(iter(script).__next__, 0, math.inf)
    assert len(windows) > 20


def test_the_bound_ends_a_warm_up_that_is_not_level():
    assert until_level(lambda: STEADY, 0, 0) == ([STEADY], False)


def test_the_results_say_how_long_each_warm_up_was_and_whether_it_levelled_off():
    windows = [STEADY, Window(4.0, 2000, 2.0, 1.0)]
    warm_ups = [WarmUp("tinylog", "a", windows, True), WarmUp("kafka", "a", windows, False)]
    [table] = PeersResults({}, Effort(1, warm_up_bound_s=7), [], {}, [], warm_ups).tables()
    assert table.rows == [
        ["a", "tinylog", "yes", "8.00", "250", "500", "2,000", "1,000"],
        ["a", "kafka", "not within 7 s", "8.00", "250", "500", "2,000", "1,000"],
    ]
