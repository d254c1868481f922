"""Parses times and dates. It refuses a number that may not count milliseconds."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECONDS = "%s"  # This format stands for seconds since 1970, as in `date`.

_YEAR_FIRST = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})(?![0-9])")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_COMPACT = re.compile(r"(19|20)[0-9]{6}(([0-9]{2}){2,3})?")
# Seconds since 1970 stay below this until 2286. As milliseconds, it is April 1970.
_SECONDS_MAX = 10**10


class TimeError(ValueError):
    """The message completes a sentence that begins with the value."""


def parse_time(value: object, form: str | None = None) -> datetime:
    """Parse a time, which is in UTC unless it has a zone.

    It is in the strptime format `form`, or has its year first, or is milliseconds since 1970.
    """
    if isinstance(value, bool) or not isinstance(value, str | int | Decimal):
        raise TimeError("not a time like 2026-01-31T09:00Z")
    text = str(value).strip()
    if form == SECONDS and _NUMBER.fullmatch(text) and abs(Decimal(text)) < _SECONDS_MAX:
        return EPOCH + timedelta(microseconds=int(Decimal(text) * 10**6))
    if form and form != SECONDS:
        with suppress(ValueError):
            return _in_utc(datetime.strptime(text, form))
    if _NUMBER.fullmatch(text):
        return _from_number(text)
    try:
        return _in_utc(datetime.fromisoformat(_with_dashes(text)))
    except ValueError:
        raise TimeError(f"not a time like {form or '2026-01-31T09:00Z'}") from None


def parse_date(value: object, form: str | None = None) -> date:
    text = str(value).strip()
    if form and form != SECONDS:
        with suppress(ValueError):
            moment = datetime.strptime(text, form)
            if moment.time() == datetime.min.time():
                return moment.date()
    try:
        return date.fromisoformat(_with_dashes(text))
    except ValueError:
        raise TimeError(f"not a date like {form or '2026-01-31'}") from None


def milliseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(milliseconds=1)


def _from_number(text: str) -> datetime:
    if _COMPACT.fullmatch(text):
        try:
            moment = datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}Z")
        except ValueError:
            pass
        else:
            if len(text) == 8:
                return moment
            raise TimeError("which could be milliseconds or the digits of a date and a time")
    count = Decimal(text)
    if 0 < abs(count) < _SECONDS_MAX:
        raise TimeError("which looks like seconds or days; a time is in milliseconds since 1970")
    try:
        return EPOCH + timedelta(microseconds=int(count * 1000))
    except OverflowError:
        raise TimeError("which is too large; a time is in milliseconds since 1970") from None


def _with_dashes(text: str) -> str:
    if found := _YEAR_FIRST.match(text):
        return f"{found[1]}-{found[3]:0>2}-{found[4]:0>2}{text[found.end() :]}"
    return text


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
