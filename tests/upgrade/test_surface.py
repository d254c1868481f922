"""Names, signatures, flags, settings, routes and Kafka versions that programs rely on."""

import json

import click
import pytest

from tests.upgrade import describe, surface
from tests.upgrade.release import RELEASES, Release


@pytest.fixture(scope="module")
def today():
    return describe.surface()


def test_all_that_was_released_is_still_there(today):
    assert set(surface.releases()) == {f"release-{commit}" for commit in RELEASES}
    assert surface.broken_promises(today) == []


def test_every_change_to_the_surface_is_recorded(today):
    changed = surface.changes(surface.load(surface.CURRENT), today)
    advice = "If all this is meant for good, run `python -m tests.upgrade.surface --record`:"
    assert not changed, "\n".join([advice, *changed])


@pytest.mark.long
def test_the_records_of_releases_are_what_their_code_has(tmp_path):
    for name, recorded in surface.releases().items():
        release = Release(tmp_path / name, name.removeprefix("release-"))
        assert json.loads(release.python(describe.__file__)) == recorded


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda topic, offset=0, *, wait=1, more=None: None, True),
        (lambda topic="log", offset=0, wait=1: None, True),
        (lambda name, offset=0, *, wait=1: None, False),
        (lambda topic, limit=9, offset=0, *, wait=1: None, False),
        (lambda topic, *, offset=0, wait=1: None, False),
        (lambda topic, /, offset=0, *, wait=1: None, False),
        (lambda topic, offset=1, *, wait=1: None, False),
        (lambda topic, offset=0: None, False),
        (lambda topic, offset=0, *, wait=1, user: None, False),
    ],
)
def test_which_changes_to_a_signature_break_a_caller(changed, is_compatible):
    old = {"read": describe.callable_facts(lambda topic, offset=0, *, wait=1: None)}
    assert (surface.breaks(old, {"read": describe.callable_facts(changed)}) == []) is is_compatible


@pytest.mark.parametrize(
    ("parameters", "is_compatible"),
    [
        ([click.Option(["-n", "--count"]), click.Option(["--json"], is_flag=True)], True),
        ([click.Option(["-n", "--count"]), click.Argument(["topic"])], False),
        ([click.Option(["-n", "--count"], is_flag=True)], False),
        ([click.Option(["--count"]), click.Option(["-n", "--name"])], False),
    ],
)
def test_which_changes_to_a_command_break_a_script(parameters, is_compatible):
    old = dict(describe.commands(click.Command("c", params=[click.Option(["-n", "--count"])])))
    new = dict(describe.commands(click.Command("c", params=parameters)))
    assert (surface.breaks(old, new) == []) is is_compatible
    assert surface.breaks(old, {}) == ["command tinylog is gone"]
