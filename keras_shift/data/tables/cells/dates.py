"""Recognising dates. dateutil finds one in any number, so it gets only text of a date's shape."""

import datetime
import re
from typing import NamedTuple

from dateutil import parser

ORDERS = ("dmy", "mdy", "ymd")

_SHAPE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<date>(?:\d+(?:st|nd|rd|th)?|[a-z]+)(?:[-/., ]+(?:\d+(?:st|nd|rd|th)?|[a-z]+)){1,2}?)"
    r"(?:[ t,]+(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)?) ?(?:z|utc|gmt)?"
    r"(?P<offset>[-+]\d\d:?(?:\d\d)?)?)?"
)
_QUARTER = re.compile(r"(?P<y>\d{4})[-/ ]?q(?P<q>[1-4])|q(?P<r>[1-4])[-/ ]?(?P<z>\d{4})")
_WEEK = re.compile(r"(\d{4})-?w(\d\d?)")


class Moment(NamedTuple):
    """When a date or period starts, and its ISO spelling."""

    start: datetime.datetime
    name: str


def month_number(word: str) -> int | None:
    """1 for 'Jan' or 'January', and so on."""
    return parser.DEFAULTPARSER.info.month(word.removesuffix("."))


def parse(text: str, order: str, *, stated: bool = False) -> Moment | None:
    """A date, month, quarter or week. `order` says how to take the likes of 01/02/2024.

    Unless the user `stated` the order, points imply that the day is first, and a two-digit year
    comes first only before dashes.
    """
    if len(text) > 60:
        return None
    text = text.lower()
    try:
        if match := _QUARTER.fullmatch(text):
            year, quarter = int(match["y"] or match["z"]), int(match["q"] or match["r"])
            return Moment(datetime.datetime(year, 3 * quarter - 2, 1), f"{year}-Q{quarter}")
        if match := _WEEK.fullmatch(text):
            name = f"{match[1]}-W{match[2]:0>2}"
            return Moment(parser.isoparse(name), name)
        if match := _SHAPE.fullmatch(text):
            parts = re.split(r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", match["date"]))
            if len(parts) == 3:
                return _day(parts, match, order, stated)
            return None if match["clock"] else _month(parts, text)
    except (ValueError, OverflowError):
        pass
    return None


def _month(parts: list[str], text: str) -> Moment | None:
    year, month = parts if parts[0].isdigit() and len(parts[0]) == 4 else parts[::-1]
    if month.isdigit() and (len(year) != 4 or "," in text):
        return None
    start = _read(year, month, "1")
    return Moment(start, f"{start:%Y-%m}") if 1800 < start.year < 2200 else None


def _day(parts: list[str], match: re.Match[str], order: str, stated: bool) -> Moment | None:
    date = match["date"]
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif any(map(month_number, parts)):
        order = "mdy" if month_number(parts[0]) else "ymd" if stated and order == "ymd" else "dmy"
    elif not stated and "." in date:
        order = "dmy"
        if len(parts[2]) == 2 and len(date) != 8:  # 1.2.10 is a version
            return None
    elif not stated and order == "ymd" and "-" not in date:
        return None
    year, month, day = (parts[order.index(field)] for field in "ymd")
    offset = match["offset"] or ""
    when = _read(year, month, day, f"{match['clock'] or ''} {offset}")
    local = when.replace(tzinfo=None)
    name = local.isoformat(" ").removesuffix(" 00:00:00") + offset
    return Moment(local - (when.utcoffset() or datetime.timedelta()), name)


def _read(year: str, month: str, day: str, time: str = "") -> datetime.datetime:
    """Given the whole date, dateutil would swap a month above 12 for the day in silence."""
    number = month_number(month) or int(month)
    if len(year) not in (2, 4) or len(day) > 2 or (month.isdigit() and len(month) > 2):
        raise ValueError("not a date")
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    start = datetime.datetime(century + int(year), number, int(day))
    return parser.parse(time, default=start) if time.strip() else start
