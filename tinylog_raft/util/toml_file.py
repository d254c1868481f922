"""Reads a TOML file in any of the Unicode encodings that editors save."""

import codecs
import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tinylog_raft.errors import InvalidSettingError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return tomllib.loads(data.decode("utf-16" if is_wide else "utf-8-sig"))
    except OSError as error:
        raise InvalidSettingError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidSettingError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InvalidSettingError(f"{path} is not valid TOML: {error}") from None


def check_key(path: Path, key: str, known: Collection[str]) -> None:
    if key not in known:
        close = difflib.get_close_matches(key.lower(), known, 1)
        hint = f"did you mean {close[0]}?" if close else "there are " + ", ".join(known)
        raise InvalidSettingError(f"{path}: there is no setting {key!r}; {hint}")
