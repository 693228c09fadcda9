"""Recognising dates, as people and programs write them."""

import datetime
import re
from typing import NamedTuple

ORDERS = ("dmy", "mdy", "ymd")
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)

_TIME = re.compile(
    r"[ T,]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|gmt)?([-+]\d\d:?(?:\d\d)?)?$",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_QUARTER = re.compile(r"(?P<y>\d{4})[-/ ]?q(?P<q>[1-4])|q(?P<r>[1-4])[-/ ]?(?P<z>\d{4})")
_WEEK = re.compile(r"(\d{4})-?w(\d\d?)")


class Moment(NamedTuple):
    """When a date or period starts, and its ISO spelling."""

    start: datetime.datetime
    name: str


def month_number(word: str) -> int | None:
    """1 for 'Jan' or 'January', and so on."""
    word = word.lower().removesuffix(".")
    found = (i for i, month in enumerate(MONTHS, 1) if len(word) > 2 and month.startswith(word))
    return next(found, None)


def parse(text: str, order: str, *, stated: bool = False) -> Moment | None:
    """A date, month, quarter or week. `order` says how to take the likes of 01/02/2024.

    Unless the user `stated` the order, points imply that the day is first, and a two-digit year
    comes first only before dashes.
    """
    if len(text) > 60:
        return None
    clock = _TIME.search(text)
    text = _WEEKDAY.sub("", (text[: clock.start()] if clock else text).lower())
    try:
        moment = _period(text) or _day(text, order, stated)
        return _at_time(moment, clock) if moment and clock else moment
    except (ValueError, OverflowError):
        return None


def _period(text: str) -> Moment | None:
    if match := _QUARTER.fullmatch(text):
        year, quarter = int(match["y"] or match["z"]), int(match["q"] or match["r"])
        return Moment(datetime.datetime(year, 3 * quarter - 2, 1), f"{year}-Q{quarter}")
    if match := _WEEK.fullmatch(text):
        year, week = int(match[1]), int(match[2])
        return Moment(datetime.datetime.fromisocalendar(year, week, 1), f"{year}-W{week:02}")
    parts = re.split(r"[-/., ]+", text)
    if len(parts) != 2:
        return None
    year_text, month_text = parts if parts[0].isdigit() and len(parts[0]) == 4 else parts[::-1]
    month = month_number(month_text)
    if month is None and len(year_text) == 4 and len(month_text) <= 2 and "," not in text:
        month = int(month_text)
    if month is None or not 1800 < _year(year_text) < 2200:
        return None
    start = datetime.datetime(_year(year_text), month, 1)
    return Moment(start, f"{start:%Y-%m}")


def _day(text: str, order: str, stated: bool) -> Moment | None:
    parts = re.split(r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    if len(parts) != 3:
        return None
    named = [month_number(part) for part in parts]
    if len(parts[0]) == 4 and not named[0]:
        order = "ymd"
    elif any(named):
        order = "mdy" if named[0] else "ymd" if stated and order == "ymd" else "dmy"
    elif not stated and "." in text:
        order = "dmy"
        if len(parts[2]) == 2 and len(text) != 8:  # 1.2.10 is a version
            return None
    elif not stated and order == "ymd" and "-" not in text:
        return None
    fields = dict(zip(order, parts, strict=True))
    if len(fields["d"]) > 2:
        return None
    month = month_number(fields["m"]) or int(fields["m"])
    start = datetime.datetime(_year(fields["y"]), month, int(fields["d"]))
    return Moment(start, start.date().isoformat())


def _year(text: str) -> int:
    if len(text) not in (2, 4):
        raise ValueError(f"{text} is not a year")
    return int(text) if len(text) == 4 else int(text) + (2000 if int(text) < 69 else 1900)


def _at_time(day: Moment, clock: re.Match[str]) -> Moment:
    hour, minute, second, half, offset = clock.groups()
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    local = day.start.replace(hour=hours, minute=int(minute))
    local += datetime.timedelta(seconds=float(second or 0))
    name = local.isoformat(" ").removesuffix(" 00:00:00")
    if not offset:
        return Moment(local, name)
    digits = offset[1:].replace(":", "")
    ahead = datetime.timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return Moment(local - ahead if offset[0] == "+" else local + ahead, name + offset)
