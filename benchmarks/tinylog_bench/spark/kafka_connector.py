"""Installs Spark's own Kafka connector, which Maven copies into the user's cache."""

import os
import shutil
import subprocess
import tempfile
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from tinylog_bench.peers.system import NotInstalledError
from tinylog_raft.spark.session import check_installed

_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def install() -> Path:
    """Return the directory of the jars. They are fetched once for each version of Spark."""
    check_installed()
    spark = version("pyspark")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tinylog")
    jars = cache / f"spark-kafka-{spark}"
    if jars.is_dir():
        return jars
    if not shutil.which("mvn"):
        raise NotInstalledError("mvn is not on PATH; install Maven, which fetches the connector")
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as draft:
        Path(draft, "pom.xml").write_bytes(files(__package__).joinpath("pom.xml").read_bytes())
        options = [f"-Dspark.version={spark}", "-DoutputDirectory=jars", "-DincludeScope=runtime"]
        command = ["mvn", "--batch-mode", "-q", _COPY_JARS, *options]
        done = subprocess.run(command, cwd=draft, capture_output=True, text=True)
        if done.returncode:
            said = " ".join((done.stdout + done.stderr).split())[:400]
            raise NotInstalledError(f"Maven could not fetch Spark's Kafka connector: {said}")
        try:
            Path(draft, "jars").rename(jars)
        except OSError:
            if not jars.is_dir():  # If it exists, another process has fetched the jars meanwhile.
                raise
    return jars


def settings() -> dict[str, str]:
    """Return the settings that give a local session `format("kafka")`."""
    return {"spark.driver.extraClassPath": f"{install()}/*"}
