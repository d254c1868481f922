import http
from pathlib import Path

import kafka

TESTS = Path(__file__).parents[1]


def test_these_directories_cannot_shadow_the_modules_they_are_named_after():
    # A directory without this file loses to a real package, wherever it is on the path.
    assert list(TESTS.glob("*/__init__.py")) == []
    assert not any(Path(module.__file__).is_relative_to(TESTS) for module in (http, kafka))
