"""tinylog pipeline query"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tinylog_cli.output import print_table
from tinylog_cli.pipeline_options import (
    id_option,
    isolation_option,
    place,
    skip_option,
    topic_schema_option,
    with_job,
)

if TYPE_CHECKING:
    from tinylog_raft.spark.pipeline.job import Job
    from tinylog_raft.spark.pipeline.storage import Place

_FORMATS = {"csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "parquet": "parquet"}


@click.command()
@click.argument("sql")
@click.option(
    "-o",
    "--output",
    type=place,
    metavar="FILE",
    help="Write the result to this file, instead of printing it.",
)
@click.option(
    "--format",
    type=click.Choice(["table", "csv", "jsonl", "parquet"]),
    help="The format of the result.  [default: table, or chosen by the file's extension]",
)
@click.option(
    "--exact-text",
    is_flag=True,
    help="In CSV, put no apostrophe before text that a spreadsheet would take for a formula or "
    "a number.",
)
@click.option("--to", "topic", metavar="TOPIC", help="Write the result to this topic.")
@click.option("--key", metavar="COLUMN", help="With --to, the column to use as each record's key.")
@id_option
@topic_schema_option
@skip_option
@isolation_option
@with_job
def query(
    job: "Job",
    sql: str,
    output: "Place | None",
    format: str | None,
    exact_text: bool,
    topic: str | None,
    key: str | None,
    label: str,
    topic_schemas: tuple[tuple[str, str], ...],
    on_bad: str,
) -> bool:
    """Run a SQL query over whole topics.

    The query names topics as its tables, and their columns are the fields of their JSON values.
    """
    from tinylog_raft.spark.pipeline import results
    from tinylog_raft.spark.pipeline.batch_query import Question, answered, query_to_topic
    from tinylog_raft.spark.pipeline.outgoing import OnBad
    from tinylog_raft.spark.pipeline.storage import replacing

    question = Question(sql, dict(topic_schemas), OnBad(on_bad))
    if topic is not None:
        if output or format:
            raise click.UsageError("--to writes a topic, so it takes no --output or --format.")
        query_to_topic(job, question, topic, key, label)
        return False
    if key or label:
        raise click.UsageError("--key and --id need --to.")
    format = _format(format, output)
    writers: dict[str, Callable[..., int]] = {
        "csv": functools.partial(results.write_csv, is_for_spreadsheets=not exact_text),
        "jsonl": results.write_json_lines,
        "parquet": results.write_parquet,
    }
    with answered(job, question) as (result, _):
        if output:
            with replacing(output) as file:
                job.counts.written = writers[format](result, file)
        elif format == "table":
            rows = list(results.cells(result))
            print_table([result.columns, *rows])
            job.counts.written = len(rows)
        else:
            job.counts.written = writers[format](result, sys.stdout.buffer)
    return not output


def _format(given: str | None, output: "Place | None") -> str:
    if not output:
        if given == "parquet":
            raise click.UsageError("--format parquet needs --output.")
        return given or ("jsonl" if click.get_current_context().params["as_json"] else "table")
    format = given or _FORMATS.get(output.name.lower().rpartition(".")[2])
    if format is None or format == "table":
        raise click.UsageError("Name a .csv, .jsonl or .parquet file, or pass such a --format.")
    if output.is_dir() or (isinstance(output, Path) and not output.parent.is_dir()):
        raise click.UsageError(f"--output {output} is not a file in a directory that exists.")
    if isinstance(output, Path) and output.exists() and not output.is_file():
        raise click.UsageError("--output replaces a file; for a pipe, pass --format without it.")
    return format
