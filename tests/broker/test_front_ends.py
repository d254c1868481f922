"""What the import contracts cannot see: a front end that reaches the core by an attribute."""

import ast
from pathlib import Path

import pytest

import tinylog_raft


@pytest.mark.parametrize("package", ["kafka", "http"])
def test_a_front_end_uses_only_the_client_api(package):
    paths = list(Path(tinylog_raft.__file__).with_name(package).glob("*.py"))
    assert paths
    uses = [
        f"{path.name}:{node.lineno}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in ("core", "links")
    ]
    assert uses == []
