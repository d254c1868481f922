from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_members as scenarios
from tinylog_raft.metadata.voters import next_voters

MUTANTS = [
    Mutant(
        "the voters are spread over the racks",
        [Edit(next_voters, {"crowding(best) < max(map(crowding, keepers))": "False"})],
        scenarios.test_the_voters_are_spread_so_that_any_one_rack_can_fail,
        "no rack has a majority of the voters",
    ),
]
