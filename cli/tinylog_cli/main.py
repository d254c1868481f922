"""The entry point: finds a command, runs it, and turns any failure into one line."""

import importlib
import os
import sys
from typing import NoReturn

import click

from tinylog_raft.errors import TinylogError

# Each command is defined in tinylog_cli.<name>. The summaries are repeated here, so that
# `tinylog --help` does not have to import those modules.
COMMANDS = {
    "cluster": "Start and stop a cluster on this machine.",
    "produce": "Write each line of input to a topic as a record.",
    "consume": "Print a topic's records, and wait for new ones.",
    "search": "Find a topic's records by key, text or time, the newest first.",
    "topic": "Create, inspect, change and delete topics.",
    "group": "Inspect, reset and delete consumer groups.",
    "transaction": "List and inspect transactions.",
    "status": "Show the cluster's nodes and any problems.",
    "node": "List, remove and recover nodes.",
    "apply": "Make topics and ACLs match a TOML file.",
    "backup": "Back up topics and consumer group offsets to a directory.",
    "restore": "Restore a backup into an empty cluster.",
    "pipeline": "Load, archive, transform and replay records with Spark.",
    "serve": "Run one node in the foreground.",
    "user": "Manage users and their roles.",
    "acl": "Manage users' rights on topics and groups.",
    "k8s": "Generate Kubernetes manifests for a cluster.",
    "dump": "Inspect a stopped node's data directory for damage.",
    "bench": "Measure throughput and latency.",
    "verify": "Inject faults into a test cluster, and check for lost records.",
}

# The exit codes that a shell reports for a process killed by SIGINT or SIGPIPE.
EXIT_INTERRUPTED = 130
EXIT_PIPE_CLOSED = 141


class LazyGroup(click.Group):
    """A command group that imports a command's module only when that command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"tinylog_cli.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            guess = "".join(
                f" Did you mean {c!r}?" for c in get_close_matches(args[0], COMMANDS, 1)
            )
            ctx.fail(f"No such command {args[0]!r}.{guess}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> None:
        # Left to click, Ctrl-C would print a blank line, and a closed pipe would exit 1.
        try:
            try:
                super().invoke(ctx)
            finally:
                if sys.stdout is not None:
                    sys.stdout.flush()
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            _discard_stdout()
            ctx.exit(EXIT_PIPE_CLOSED)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tinylog-raft", message="tinylog %(version)s")
def tinylog() -> None:
    """A replicated log that speaks the Kafka protocol.

    \b
      tinylog cluster up
      echo hello | tinylog produce
      tinylog consume -e
    """


def main() -> NoReturn:
    try:
        sys.exit(tinylog.main(prog_name="tinylog", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        message = error.format_message()
        stop = "" if message.endswith((".", "?", "?)")) else "."
        command = error.ctx.command_path if error.ctx else "tinylog"
        _fail(f"{message}{stop} See '{command} --help'.", error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)
    except TinylogError as error:
        _fail(str(error), 1)
    except OSError as error:
        _discard_stdout()
        subject = f"{error.filename}: " if error.filename else ""
        _fail(f"{subject}{error.strerror or error}", 1)


def _fail(message: str, exit_code: int) -> NoReturn:
    from tinylog_cli.output import printable

    line = " ".join(part.strip() for part in message.split("\n"))
    click.echo(f"tinylog: {printable(line)}", err=True)
    sys.exit(exit_code)


def _discard_stdout() -> None:
    """Redirect stdout to /dev/null, so that Python's flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
