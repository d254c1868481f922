"""Decodes backslash escapes in arguments, for bytes that are hard to type."""

import os
import re

_ESCAPE = re.compile(rb"\\(x[0-9A-Fa-f]{2}|.?)", re.DOTALL)
_BYTES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"\\": b"\\"}


def unescape(text: str) -> bytes:
    return _ESCAPE.sub(_byte, os.fsencode(text))


def _byte(escape: re.Match[bytes]) -> bytes:
    if len(escape[1]) == 3:
        return bytes([int(escape[1][1:], 16)])
    if escape[1] not in _BYTES:
        raise ValueError(rf"{os.fsdecode(escape[0])} is not an escape; use \n, \r, \t, \xNN or \\")
    return _BYTES[escape[1]]
