"""tinylog verify"""

import random
import shutil
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from tinylog_cli.options import duration
from tinylog_cli.output import count, print_line, print_table, remark
from tinylog_raft.errors import TinylogError
from tinylog_raft.testing import verification
from tinylog_raft.testing.verdict import Verdict

# The duration is capped because the history file and the checker's memory grow with every record.
DURATION_MAX_S = 6 * 3600


@click.command()
@click.option(
    "--workload",
    type=click.Choice(["records", "transactions"]),
    default="records",
    show_default=True,
    help="With transactions, workers also copy each record to a second topic exactly once, while "
    "they are killed and paused.",
)
@click.option(
    "--commit",
    type=click.Choice(["isr", "majority"]),
    default="isr",
    show_default=True,
    help="The commit mode of the test topic.",
)
@click.option(
    "--duration",
    "duration_s",
    type=duration,
    metavar="DURATION",
    default="1m",
    show_default=True,
    help="How long to inject faults, up to 6h.",
)
@click.option(
    "--seed",
    type=int,
    help="The random seed that selects the faults and their order.  [default: random]",
)
@click.option(
    "--nodes",
    type=click.IntRange(1, 7),
    metavar="N",
    default=3,
    show_default=True,
    help="The number of nodes. Each one holds a replica of every partition.",
)
@click.option(
    "--fsync",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    show_default=True,
    help="The fsync setting of the test topic.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="A new or empty directory in which to keep the clients' history, the logs and the "
    "data.  [default: a temporary directory, kept only if the run fails]",
)
def verify(
    workload: str,
    commit: str,
    duration_s: float,
    seed: int | None,
    nodes: int,
    fsync: str,
    out: Path | None,
) -> None:
    """Inject faults into a test cluster, and check for lost records.

    The command starts its own nodes on free loopback ports, and touches no other cluster. While
    Kafka clients produce and consume, it kills, pauses and replaces nodes, cuts the network between
    them, stalls their disks, steps their dates, and damages their files. Then it reports the
    longest gap in service for each kind of fault. It checks what the clients saw, and exits 0 only
    if no guarantee was violated.
    """
    if duration_s > DURATION_MAX_S:
        raise click.BadParameter("at most 6h", param_hint="'--duration'")
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise TinylogError(f"{out} is not empty; give --out a new directory")
    seed = random.randrange(1 << 32) if seed is None else seed
    plan = verification.Plan(commit, fsync, nodes, duration_s, seed, workload)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = out or Path(tempfile.mkdtemp(prefix="tinylog-verify-"))
    keep = out is not None
    try:
        remark(
            f"Verifying {count(nodes, 'node')} for {duration_s:g}s: "
            f"--workload {workload} --commit {commit} --fsync {fsync} --seed {seed}"
        )
        verdict = verification.verify(plan, directory, remark)
        keep |= not verdict.passed
    finally:
        if not keep:
            shutil.rmtree(directory)

    _print_verdict(verdict)
    if not verdict.passed:
        raise TinylogError(f"verification failed; the history and logs are in {directory}")


def _print_verdict(verdict: Verdict) -> None:
    kinds = ", ".join(f"{kind} {number}" for kind, number in sorted(verdict.faults.items()))
    print_table(
        [
            ("Faults", f"{verdict.faults.total():,}" + (f" ({kinds})" if kinds else "")),
            ("Sent", f"{verdict.sent:,}"),
            ("Acknowledged", f"{verdict.acknowledged:,}"),
            ("Refused", f"{verdict.refused:,}"),
            ("Outcome unknown", f"{verdict.unknown:,}"),
            ("Reads checked", f"{verdict.read:,}"),
            ("In the final log", f"{verdict.stored:,}"),
            *(_transaction_counts(verdict) if verdict.committed else ()),
        ]
    )
    print_line()
    if verdict.faults and not verdict.committed:
        _print_gaps(verdict)
        print_line()
    if verdict.passed:
        print_line("PASSED: no record was lost, doubled, reordered or wrongly visible.")
        if verdict.committed:
            print_line("Each input is in the output exactly once, and every transaction ended.")
    for violation, number in verdict.violations.items():
        print_line(f"FAILED: {violation.value} ({count(number, 'time')})")
        for example in verdict.examples[violation]:
            print_line(f"  {example}")


def _transaction_counts(verdict: Verdict) -> list[tuple[str, str]]:
    return [
        ("Transactions committed", f"{verdict.committed:,}"),
        ("Transactions aborted", f"{verdict.aborted:,}"),
        ("In the final output", f"{verdict.outputs:,}"),
        ("Checkpoints", f"{verdict.checkpoints:,}"),
    ]


def _print_gaps(verdict: Verdict) -> None:
    rows: list[Sequence[object]] = []
    for kind, number in sorted(verdict.faults.items()):
        gaps = verdict.gaps.get(kind, [])
        write = _longest([gap.write_s for gap in gaps])
        read = _longest([gap.read_s for gap in gaps])
        notes = "; ".join(sorted({note for gap in gaps for note in gap.notes}))
        rows.append((kind, number, len(gaps), write, read, notes))
    print_table([("FAULT", "COUNT", "MEASURED", "WRITE GAP", "READ GAP", "NOTES"), *rows])


def _longest(gaps_s: list[float]) -> str | None:
    return f"{max(gaps_s):.1f}s" if gaps_s else None
