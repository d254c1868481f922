"""Starts Spark quietly for our commands, and reports a missing requirement in one line."""

import atexit
import contextlib
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark import register

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_JAVA_MIN = 17
_EVERYWHERE = {
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
_LOCALLY = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "4",
}
# These loggers print each error that Spark also raises.
_LOGGERS = ("py4j", "SQLQueryContextLogger", "DataFrameQueryContextLogger")


def start_session(
    master: str = "local[*]", name: str = "tinylog", conf: Mapping[str, str] | None = None
) -> "SparkSession":
    """Start a session with our format registered.

    Spark's output goes to the file TINYLOG_SPARK_LOG, if that is set.
    """
    check_installed()
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    scratch = Path(tempfile.mkdtemp(prefix="tinylog-spark-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    settings = dict(_EVERYWHERE)
    if master.startswith("local"):
        settings |= _LOCALLY | {"spark.sql.warehouse.dir": str(scratch / "warehouse")}
        _prepare_this_machine(scratch)
    builder = SparkSession.builder.master(master).appName(name)
    builder = builder.config(map=settings | dict(conf or {}))
    log = Path(os.environ.get("TINYLOG_SPARK_LOG") or scratch / "spark.log")
    try:
        with _output_to(log):
            spark = builder.getOrCreate()
    except (PySparkException, _java_error()) as error:
        cause = _first_failure(f"{error}\n{log.read_text(errors='replace')}")
        raise TinylogError(f"Spark did not start on {master!r}: {cause}") from error
    for logger in _LOGGERS:
        logging.getLogger(logger).setLevel(logging.CRITICAL + 1)
    register(spark)
    return spark


def check_installed() -> None:
    if not all(map(find_spec, ("pyspark", "pyarrow", "chardet"))):
        raise TinylogError("Spark is not installed; run `pip install 'tinylog-raft[spark]'`")
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    advice = f"Spark needs Java {_JAVA_MIN} or later, such as Debian's default-jre-headless"
    if java is None:
        raise TinylogError(f"there is no java {'in JAVA_HOME' if home else 'on PATH'}; {advice}")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "((\d+)[^"]*)"', banner)
    if not version or int(version[2]) < _JAVA_MIN:
        what = f"is version {version[1]}" if version else "does not run"
        raise TinylogError(f"{java} {what}; {advice}")


def _prepare_this_machine(scratch: Path) -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    # This interpreter has tinylog installed.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_SCALA_VERSION", "2.13")
    if "SPARK_HOME" not in os.environ:
        import pyspark

        # Give Spark a temporary home, because separate executors write into it. This home also
        # lacks the zipped copy of pyspark, which every Python worker would compile again.
        home = scratch / "home"
        home.mkdir()
        for part in ("bin", "jars"):
            (home / part).symlink_to(Path(pyspark.__file__).with_name(part))
        os.environ["SPARK_HOME"] = str(home)


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Redirect stdout and stderr to the log for a while.

    The JVM and its children keep the stdout and stderr that they start with.
    """
    with contextlib.ExitStack() as undo:
        try:
            file = undo.enter_context(log.open("ab"))
        except OSError as error:
            raise TinylogError(f"cannot write Spark's log to {log}: {error.strerror}") from None
        for stream, number in ((sys.stdout, 1), (sys.stderr, 2)):
            stream.flush()
            saved = os.dup(number)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, number)
            os.dup2(file.fileno(), number)
        yield


def _java_error() -> type[Exception]:
    from py4j.protocol import Py4JError

    kind: type[Exception] = Py4JError
    return kind


def _first_failure(said: str) -> str:
    found = re.search(r"(?:Exception|Error): (.+)", said)
    return (found[1] if found else said.strip().partition("\n")[0])[:400]
