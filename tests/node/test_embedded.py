import asyncio
import contextlib
import gc
import logging
import resource
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.programs import Program
from tinylog_raft import AsyncClient, Client, EmbeddedNode, InvalidRequestError, TinylogError
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.supervisor.ports import reserve_ports
from tinylog_raft.testing.waiting import wait_for

COUNTER = Path(__file__).parents[2] / "examples" / "counter.py"


@pytest.fixture
def python():
    with contextlib.closing(Program(sys.executable)) as program:
        yield program


@pytest.fixture
def peers():
    with reserve_ports(3) as ports:
        yield [f"127.0.0.1:{port}" for port in ports]


def program_state():
    return (
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)],
        (list(logging.root.handlers), logging.getLogger("tinylog_raft").level),
        (gc.get_threshold(), gc.get_freeze_count(), list(gc.callbacks)),
        resource.getrlimit(resource.RLIMIT_NOFILE),
        type(asyncio.get_event_loop_policy()),
    )


def node_process(data_dir, program=None):
    children = psutil.Process(program).children()
    [found] = [child for child in children if str(data_dir) in " ".join(child.cmdline())]
    return found


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_its_data_stays_and_the_program_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYLOG_PEERS", "not an address")
    before = program_state()
    with EmbeddedNode(tmp_path) as node, Client(node.address) as log:
        assert log.status()["healthy"]
        log.append("orders", "one")
        assert program_state() == before
        process = node_process(tmp_path)
    assert has_ended(process)
    assert program_state() == before

    async def again():
        async with EmbeddedNode(tmp_path) as node, AsyncClient(node.address) as log:
            await log.append("orders", "two")
            return [record.value for record in await log.read("orders")]

    assert asyncio.run(again()) == [b"one", b"two"]


def test_a_fatal_error_is_an_exception(tmp_path):
    with contextlib.ExitStack() as block:
        node = block.enter_context(EmbeddedNode(tmp_path))
        with pytest.raises(TinylogError, match="another node is running"), EmbeddedNode(tmp_path):
            pass
        with pytest.raises(RuntimeError, match="already running"), node:
            pass
        node.check()
        process = node_process(tmp_path)
        process.kill()
        wait_for(lambda: has_ended(process) and process.num_threads() == 1, "the node to end")
        for report in (node.check, block.close):
            with pytest.raises(TinylogError, match="Killed"):
                report()


def test_bad_settings_are_refused_before_anything_starts(tmp_path):
    with pytest.raises(TypeError, match="'pears' is not a node setting"):
        EmbeddedNode(tmp_path, pears=[])
    with pytest.raises(InvalidRequestError, match="give listen"):
        EmbeddedNode(tmp_path, peers=["127.0.0.1:1"])
    with pytest.raises(InvalidRequestError, match="a duration"):
        EmbeddedNode(tmp_path, rebuild_after="soon")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
def test_a_program_that_does_not_run_keeps_its_nodes_up(tmp_path, python, peers):
    source = f"""
import contextlib, os, signal
from tinylog_raft import EmbeddedNode
with contextlib.ExitStack() as nodes:
    for number, address in enumerate({peers}):
        nodes.enter_context(EmbeddedNode(f"{tmp_path}/{{number}}", listen=address, peers={peers}))
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
"""
    program = python.start("-c", source)
    program.stdout.readline()
    wait_for(lambda: psutil.Process(program.pid).status() == psutil.STATUS_STOPPED, "the pause")
    with Client(peers) as log:
        assert log.append("orders", "one").offset == 0
        wait_for(lambda: log.status()["healthy"], "a healthy cluster")
    program.send_signal(signal.SIGCONT)
    assert program.wait(120) == 0


@pytest.mark.long
def test_the_counter_example_loses_nothing_when_each_program_is_killed(tmp_path, python, peers):
    def start(number):
        with (tmp_path / f"{number}.out").open("ab") as output:
            arguments = tmp_path / f"data{number}", peers[number], ",".join(peers)
            return python.start(COUNTER, *arguments, stdout=output, stderr=None)

    def printed(number):
        return list(map(int, (tmp_path / f"{number}.out").read_text().split()))

    def wait_for_counting(numbers):
        before = {number: len(printed(number)) for number in numbers}
        wait_for(lambda: all(len(printed(n)) > before[n] + 3 for n in numbers), "more counting")

    programs = [start(number) for number in range(3)]
    for victim in range(3):
        wait_for_counting(range(3))
        wait_for(lambda: AdminClient(peers).status()["healthy"], "a healthy cluster")
        node = node_process(tmp_path, programs[victim].pid)
        programs[victim].kill()
        wait_for(lambda node=node: has_ended(node), "the node to end with its program")
        wait_for_counting({0, 1, 2} - {victim})
        programs[victim] = start(victim)
    wait_for_counting(range(3))

    counted = [value for number in range(3) for value in printed(number)]
    with Client(peers) as log:
        stored = [int(record.value) for record in log.read("counter")]
    assert stored == list(range(1, len(stored) + 1))
    assert len(set(counted)) == len(counted)
    assert max(counted) <= len(stored)
