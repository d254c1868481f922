from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_pipelining as scenarios
from tinylog_raft.replication.fetch_server import FetchServer
from tinylog_raft.replication.fetch_session import FetchSession
from tinylog_raft.replication.follower import Follower

_SLOW = "a write takes one round trip"

MUTANTS = [
    Mutant(
        "a leader goes on from where its last answer ended",
        [Edit(FetchServer._answer, {"fetch.number > 0": "False"})],
        scenarios.test_a_write_takes_one_round_trip_to_a_distant_follower,
        _SLOW,
    ),
    Mutant(
        "a response that is held back is sent by a timer",
        [Edit(FetchSession._may_pipeline, {"if wait_s > 0:": "if False:"})],
        scenarios.test_a_write_takes_one_round_trip_to_a_distant_follower,
        _SLOW,
    ),
    Mutant(
        "what did not fit in a response follows it",
        [Edit(FetchServer._answer_from_log, {"self.sessions[node].wake(partition_id)": "pass"})],
        scenarios.test_a_burst_of_more_than_one_response_takes_one_round_trip,
        _SLOW,
    ),
    Mutant(
        "responses in flight are paced",
        [Edit(FetchSession._may_pipeline, {" + PIPELINE_S": ""})],
        scenarios.test_a_burst_of_writes_shares_responses,
        "writes share responses",
    ),
    Mutant(
        "responses in flight fit in the window",
        [Edit(FetchSession.flush, {" - self._in_flight_bytes": ""})],
        scenarios.test_a_stalled_follower_is_sent_one_window,
        "the bytes in flight are bounded",
    ),
    Mutant(
        "a follower ignores the answers to a position that it has replaced",
        [Edit(Follower.on_data, {"data.fetch_number not in (0, self._fetch_number)": "False"})],
        scenarios.test_a_follower_that_could_not_store_a_response_is_sent_the_rest_once_more,
        "records are sent again only once",
    ),
    Mutant(
        "a follower with a full disk is not pipelined",
        [Edit(Follower.next_fetch, {" if self._disk is _WRITABLE else 0": ""})],
        scenarios.test_a_follower_with_a_full_disk_is_not_sent_its_backlog_at_each_retry,
        "a retry brings one answer",
    ),
    Mutant(
        "only a replica in sync is pipelined",
        [Edit(FetchServer._answer, {" and node in leader.partition.isr": ""})],
        scenarios.test_a_replica_that_is_catching_up_has_one_response_in_flight,
        "a backlog does not fill the window",
    ),
]
