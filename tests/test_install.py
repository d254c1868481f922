"""tinylog as users get it: installed by pip, and run far from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tinylog_raft.supervisor.ports import HOST, reserve_ports

CHECKOUT = Path(__file__).parent.parent
PACKAGES = ("tinylog_raft", "cli/tinylog_cli", "benchmarks/tinylog_bench")

pytestmark = pytest.mark.timeout(600)


def require(program):
    if not shutil.which(program):
        assert os.environ.get("CI") != "true", f"{program} is not installed"
        pytest.skip(f"{program} is not installed")


def environment(**extra):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "PYTHONPATH" and not name.startswith(("TINYLOG_", "GIT_"))
    }
    return inherited | extra


def run(*command, cwd, stdin="", **variables):
    done = subprocess.run(
        command, cwd=cwd, env=environment(**variables), input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new git repository, so that uncommitted changes are tested too."""
    require("git")
    copy = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in listing.splitlines():
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", *settings, "commit", "--no-gpg-sign", "--no-verify", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def sdist(repository, tmp_path_factory):
    out = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", out, cwd=repository)
    return next(out.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def shared_venv(tmp_path_factory):
    """One for all tests, since the dependencies take longest to install."""
    venv = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", venv, cwd=venv)
    return venv


@pytest.fixture
def venv(shared_venv):
    yield shared_venv
    pip(shared_venv, "uninstall", "--yes", "tinylog-raft")


@pytest.fixture
def codec(request, monkeypatch):
    if request.param == "compiled":
        require("cc")
        monkeypatch.setenv("CFLAGS", "-O0 -g0")  # Quicker to build, and speed is not the question.
    else:
        monkeypatch.setenv("CC", "false")
    return request.param


def pip(venv, *arguments):
    run(venv / "bin/pip", "--disable-pip-version-check", *arguments, cwd=venv)


def install(venv, source):
    pip(venv, "install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", source)


@contextmanager
def one_node(tinylog, directory):
    with reserve_ports(1) as (port,):
        address = f"{HOST}:{port}"
        command = [tinylog, "serve", "--data-dir", "data", "--listen", address]
        variables = environment(TINYLOG_RUNTIME_DIR=str(directory))
        with subprocess.Popen(command, cwd=directory, env=variables) as node:
            try:
                yield address
            finally:
                node.terminate()


def assert_works(venv, directory, codec):
    tinylog = venv / "bin/tinylog"
    with one_node(tinylog, directory) as address:

        def client(*arguments, stdin=""):
            return run(tinylog, *arguments, "-b", address, cwd=directory, stdin=stdin)

        assert json.loads(client("status", "--wait", "60", "--json"))["codec"] == codec
        client("produce", "-z", "zstd", stdin="one\ntwo\n")
        assert client("consume", "-e") == "one\ntwo\n"


@pytest.mark.long
@pytest.mark.parametrize("codec", ["compiled", "python"], indirect=True)
def test_a_wheel_built_from_the_sdist_is_whole_and_works(repository, sdist, venv, codec, tmp_path):
    pip(venv, "wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", tmp_path, sdist)
    wheel = next(tmp_path.glob("*.whl"))
    with zipfile.ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
    for package in (repository / name for name in PACKAGES):
        files = (path for path in package.rglob("*") if path.is_file())
        assert {path.relative_to(package.parent).as_posix() for path in files} <= shipped
    install(venv, wheel)
    assert_works(venv, tmp_path, codec)


@pytest.mark.long
@pytest.mark.parametrize("codec", ["compiled", "python"], indirect=True)
def test_an_install_from_a_git_url_works(repository, venv, codec, tmp_path):
    install(venv, f"git+{repository.as_uri()}")
    assert_works(venv, tmp_path, codec)


@pytest.mark.long
@pytest.mark.parametrize("codec", ["python"], indirect=True)
def test_every_dependency_works_at_its_floor_with_no_compiler(repository, codec, tmp_path):
    required = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    floors = [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in required]
    assert all("==" in floor for floor in floors)
    run(sys.executable, "-m", "venv", venv := tmp_path / "venv", cwd=tmp_path)
    pip(venv, "install", "--no-compile", *floors, repository)
    assert_works(venv, tmp_path, codec)
    tinylog = venv / "bin/tinylog"
    with one_node(tinylog, tmp_path) as address:
        run(tinylog, "status", "--wait", "60", "-b", address, cwd=tmp_path)
        bench = run(
            tinylog, "bench", "run", "--duration", "1s", "--json", "-b", address, cwd=tmp_path
        )
        assert json.loads(bench)["latency"]["p50_ms"] > 0
        script = Path(__file__).with_name("use_dependencies.py")
        run(venv / "bin/python", script, address, cwd=tmp_path, no_proxy="*")


class Make:
    """Runs the real Makefile with a stand-in for Python, which records what pip would install."""

    CODEC = "tinylog_raft/records/_loops"
    INPUTS = ("pyproject.toml", "constraints.txt", "setup.py", f"{CODEC}.py", f"{CODEC}.pxd")

    def __init__(self, directory):
        self.directory = directory
        self.compiled_codec = directory / f"{self.CODEC}.test.so"
        self.compiled_codec.parent.mkdir(parents=True)
        shutil.copy(CHECKOUT / "Makefile", directory)
        for name in self.INPUTS:
            (directory / name).touch()
        (directory / ".venv/bin").mkdir(parents=True)
        for name in ("python", "pip", "ruff", "mypy", "lint-imports"):
            program = directory / ".venv/bin" / name
            program.write_text('#!/bin/sh\necho "$@"\n[ "$2" != pip ] || [ ! -e broken ]\n')
            program.chmod(0o755)

    def installs(self, target):
        """The requirements that `make TARGET` installs."""
        # An outer `make test` would pass its own flags down through MAKEFLAGS.
        output = run(
            "make", "-s", target, "VENV=.venv", cwd=self.directory, MAKEFLAGS="", LC_ALL="C"
        )
        calls = [line for line in output.splitlines() if line.startswith("-m pip install")]
        assert all("--constraint constraints.txt" in call for call in calls)
        return [call.split()[-1] for call in calls]

    def edit(self, name):
        """Make this file newer than every other, whatever the resolution of their timestamps."""
        for path in self.directory.rglob("*"):
            os.utime(path, (1000, 1000))
        os.utime(self.directory / name, (2000, 2000))


@pytest.fixture
def make(tmp_path):
    require("make")
    return Make(tmp_path)


@pytest.mark.parametrize("target", ["test", "test-long", "lint", "install"])
def test_make_demo_leaves_the_dev_extra_to_the_targets_that_need_it(make, target):
    assert make.installs("demo") == ["."]
    assert make.installs("demo") == []
    assert make.installs(target) == [".[dev]"]
    assert make.installs(target) == []


def test_make_demo_installs_nothing_after_make_install(make):
    assert make.installs("install") == [".[dev]"]
    assert make.installs("demo") == []


@pytest.mark.parametrize("name", Make.INPUTS)
@pytest.mark.parametrize(("target", "requirement"), [("demo", "."), ("test", ".[dev]")])
def test_make_rebuilds_a_stale_codec(make, target, requirement, name):
    make.installs("install")
    make.compiled_codec.touch()
    make.edit(name)
    assert make.installs(target) == [requirement]
    assert not make.compiled_codec.exists()


def test_make_demo_rebuilds_the_codec_that_a_failed_install_removed(make):
    make.installs("demo")
    (make.directory / "broken").touch()
    with pytest.raises(AssertionError, match="Error 1"):
        make.installs("install")
    (make.directory / "broken").unlink()
    assert make.installs("demo") == ["."]
