"""A misspelt or renamed private name would silently become a new attribute, and do nothing."""

import inspect
import random
import re

import pytest
from pysyncobj import SyncObj, SyncObjConf, syncobj
from pysyncobj.journal import Journal as LibraryJournal
from pysyncobj.node import Node
from pysyncobj.serializer import Serializer
from pysyncobj.transport import Transport
from pysyncobj.version import VERSION

from tests.consensus.cluster import Cluster
from tinylog_raft.consensus import library
from tinylog_raft.consensus.journal import Journal
from tinylog_raft.consensus.rows import NO_OP

MANGLED = sorted(set(re.findall(r"\b_SyncObj__\w+", inspect.getsource(library))))
UNMANGLED = ["_poller", "_isLeader", "_getLeader", "_applyCommand", "_checkCommandsToApply"]
REPLACED = [name for name in vars(library.Library) if name.startswith("_SyncObj__")]


@pytest.fixture(scope="module")
def bare():
    conf = SyncObjConf(autoTick=False)
    return SyncObj(Node("a"), [], conf, transport=Transport(None, None, ()))


def test_the_version_is_the_one_that_the_guards_were_written_for():
    assert VERSION == "0.3.17"
    assert syncobj._bchr(syncobj._COMMAND_TYPE.NO_OP) == NO_OP


@pytest.mark.parametrize("name", MANGLED + UNMANGLED)
def test_private_name_exists(bare, name):
    assert hasattr(bare, name)


@pytest.mark.parametrize("name", REPLACED)
def test_replaced_method_takes_the_same_arguments(name):
    ours, theirs = getattr(library.Library, name), getattr(SyncObj, name)
    assert ours.__code__.co_argcount == theirs.__code__.co_argcount


@pytest.mark.parametrize(
    ("ours", "theirs"), [(Journal, LibraryJournal), (library._Stubs, Serializer)]
)
def test_stand_in_methods_have_the_names_that_the_library_calls(ours, theirs):
    camel_case = {name for name in vars(ours) if name != name.lower()}
    assert camel_case
    assert camel_case <= vars(theirs).keys()


def test_the_real_clock_and_dice_are_neither_used_nor_left_replaced(monkeypatch):
    def real_clock():
        pytest.fail("read the real clock")

    monkeypatch.setattr(syncobj, "monotonicTime", real_clock)
    dice = random.getstate()
    cluster = Cluster()
    cluster.commit(cluster.elect()[0], b"a")
    assert syncobj.monotonicTime is real_clock
    assert random.getstate() == dice
