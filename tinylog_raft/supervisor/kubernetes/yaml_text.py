"""Writes just enough YAML for manifests. Strings are quoted, so none becomes a number or a key."""

import json
from collections.abc import Iterator, Sequence
from typing import Any


def to_yaml(documents: Sequence[dict[str, Any]]) -> str:
    return "---\n".join("".join(f"{line}\n" for line in _lines(one)) for one in documents)


def _lines(value: object) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            if isinstance(item, dict | list) and item:
                yield f"{key}:"
                yield from (f"  {line}" for line in _lines(item))
            else:
                yield f"{key}: {_scalar(item)}"
    elif isinstance(value, list) and value:
        for item in value:
            for number, line in enumerate(_lines(item)):
                yield f"  {line}" if number else f"- {line}"
    else:
        yield _scalar(value)


def _scalar(value: object) -> str:
    # JSON escapes a character beyond 16 bits as a pair of surrogates, which YAML refuses.
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if " " <= char <= "~" else f"\\U{ord(char):08x}" for char in text)
