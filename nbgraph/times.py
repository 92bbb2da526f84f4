"""Turns the times of edges into float64, and back into text.

Dates and Unix times become seconds since 1970, in UTC and to the microsecond. Other numbers stay as they are.
"""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from math import nan
from typing import Any

import numpy as np

from nbgraph.errors import InputError
from nbgraph.system.blocks import row_blocks

LONGEST = 64  # bytes of a time's text that are read
_DAY = 86_400
_UNIX = 1e8, 4.3e9  # seconds that are plainly a date: from 1973 to 2106
_SAMPLED, _STRAY_SHARE = 1 << 16, 0.01
_EMPTY = np.array([*b"NA N/A n/a #N/A <NA> null NULL None NaN nan NaT \\N ? -".split(), b""])
_CLOCK = re.compile(rb"(?<![\d+-])([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?= ?([aApP])\.?[mM]|)")
_YEAR_LAST = re.compile(r"(?<![\d/.-])(\d\d?)([-/. ])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_ZONES = {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "CET": 1, "CEST": 2}


class TimeColumn:
    """Parses one column, a part at a time. The unit of its numbers and the order of its days and months are those of
    the whole column, so the values are right only after `finish`.
    """

    def __init__(self, day_first: bool | None = None) -> None:
        self.day_first = day_first
        self.are_dates: bool | None = None
        self.doubt = ""  # the first date whose day and month could be either way round
        self._count = 0
        self._shifts: list[tuple[int, np.ndarray]] = []  # for a part's start, the days to add if the day is first

    @property
    def is_ambiguous(self) -> bool:
        return bool(self.doubt) and self.day_first is None

    def read(self, values: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        """Parse the next part, in which an empty time becomes NaN. `place` says where a row is, for a message."""
        if values.dtype.kind == "M":
            self.are_dates, empty, times = True, np.isnat(values), _seconds(values)
        elif values.dtype.kind in "iuf" and not self.are_dates:
            empty = np.isnan(times := values.astype(np.float64))
            self.are_dates = self.are_dates if empty.all() else False
        else:
            if values.dtype.kind != "S":
                values = np.array([str(each).strip().encode(errors="replace")[:LONGEST] for each in values], "S")
            empty, times = np.isin(values, _EMPTY), np.full(len(values), nan)
            if len(rows := np.flatnonzero(~empty)):
                if self.are_dates is None:
                    self.are_dates = bool(np.isnan(_number(values[rows[0]])))
                texts = values[rows]
                times[rows] = self._dates(texts, rows, place(rows[0])) if self.are_dates else _numbers(texts)
        if (bad := ~empty & ~np.isfinite(times)).any():
            order = {None: "", True: " with the day first", False: " with the month first"}[self.day_first]
            value, kind = values[bad.argmax()], f"date{order}" if self.are_dates else "finite number"
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            raise InputError(f"{place(int(bad.argmax()))}: the time {text!r} is no {kind}.")
        self._count += len(times)
        return times

    def finish(self, times: np.ndarray) -> None:
        """Correct, in place, all that `read` returned."""
        for start, days in self._shifts if self.day_first else ():
            own = times[start : start + len(days)]
            own[:] = np.rint(own * 1e6 + days * (_DAY * 1e6)) / 1e6
        if self.are_dates is not False:
            return
        usual = _usual(times)
        if all(_are_packed_dates(times[part], usual) for part in row_blocks(times)):
            self.are_dates = True
            for part in row_blocks(times):
                times[part] = _unpacked(times[part], usual)
        elif unit := next((unit for unit in (1e3, 1e6, 1e9) if _UNIX[0] <= usual / unit < _UNIX[1]), None):
            for part in row_blocks(times):
                times[part] = np.rint(times[part] * (1e6 / unit)) / 1e6

    def _dates(self, texts: np.ndarray, rows: np.ndarray, place: str) -> np.ndarray:
        if (np.strings.find(texts, b"-") == len("2024")).all():  # NumPy is ten times faster, but reads only ISO 8601
            with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # it warns of converting a zone
                return _seconds(np.strings.replace(texts, b" UTC", b"").astype("datetime64[us]"))
        listed = texts.tolist()
        parsed = {text: _both_ways(text) for text in dict.fromkeys(listed)}
        if self.day_first is None and _may_start_with_years(listed[:: len(listed) // 1000 + 1]):
            cause = f"{place}: dates such as {listed[0].decode(errors='replace')!r} may have the year first."
            raise InputError(f"{cause} If it is last, pass --day-first or --no-day-first.")
        by_month, by_day = np.array([parsed[text] for text in listed]).T / 1e6
        if self.day_first is None and (tells := np.isnan(by_month) != np.isnan(by_day)).any():
            self.day_first = bool(np.isnan(by_month[tells.argmax()]))
        if self.day_first is None and (differs := np.abs(by_day - by_month) > 0).any():
            self.doubt = self.doubt or listed[differs.argmax()].decode(errors="replace")
            days = np.zeros(rows[-1] + 1, np.int16)
            days[rows[differs]] = np.rint((by_day - by_month)[differs] / _DAY)
            self._shifts.append((self._count, days))
        return by_day if self.day_first else by_month


def _seconds(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _numbers(texts: np.ndarray) -> np.ndarray:
    with suppress(ValueError):
        return texts.astype(np.float64)
    return np.array(list(map(_number, texts.tolist())))


def _number(text: bytes) -> float:
    """Parse a number with a decimal point or comma. It is NaN if it is none, or if its comma may group thousands."""
    with suppress(ValueError):
        return nan if re.fullmatch(rb"[1-9]\d{0,2},\d{3}", text) else float(text.replace(b",", b"."))
    return nan


def _may_start_with_years(texts: list[bytes]) -> bool:
    """Say whether dates such as 24-03-21 vary most in their last part, as they would if that were the day."""
    found = [each for text in texts if (each := re.match(rb"(\d\d\W\d\d)\W(\d\d)(?!\d)", text))]
    return len({each[2] for each in found}) > len({each[1] for each in found})


def _both_ways(text: bytes) -> tuple[float, float]:
    """Return a date's microseconds if its month comes first, and if its day does. Either may be NaN.

    dateutil is slow, so it gets the date with its clock set to zero, of which a log has few.
    """
    if not (clock := _CLOCK.search(text)):
        return _parsed(text)
    hours, minutes, seconds, half = clock.groups(b"")
    since = (int(hours) % (12 if half else 24) * 3600 + int(minutes) * 60) * 1e6 + round(float(seconds or 0) * 1e6)
    by_month, by_day = _parsed(text[: clock.start()] + b"00:00" + text[clock.end() :])
    return by_month + since, by_day + since


@lru_cache(1 << 16)
def _parsed(written: bytes) -> tuple[float, float]:
    from dateutil.parser import parse

    def zone(name: str | None, offset: int | None) -> int | None:
        return offset if offset is not None or name is None else 3600 * _ZONES[name]

    def microseconds(day_first: bool) -> float:
        with suppress(ValueError, OverflowError, KeyError):
            date = parse(text, default=datetime.min, dayfirst=day_first, tzinfos=zone)
            if date.year > 1 and (not last or date.day == int(last[1 if day_first else 3])):  # dateutil may swap them
                return round(date.replace(tzinfo=date.tzinfo or UTC).timestamp() * 1e6)
        return nan

    # dateutil takes GMT+1 for an hour behind, as POSIX does and no log.
    text = re.sub(r"(GMT|UTC)(?=[+-])| \(.*|(?<=[+-]\d{4}) [A-Z]+$", "", written.decode(errors="replace"))
    text = re.sub(r"(?<=/\d{4}):", " ", text)  # as web servers join the clock to the date
    if not (last := _YEAR_LAST.search(text)) and not re.search(r"\d{4}\D|\D\d{4}|\d\W[A-Za-z]{3,}\W\d", text):
        return nan, nan  # dateutil would complete a number, or a clock, to a date
    return microseconds(False), microseconds(bool(last))


def _usual(times: np.ndarray) -> float:
    """Return the median of some of the times, so that a stray 0 or 9999-12-31 decides nothing."""
    some = times[:: len(times) // 1000 + 1]
    return float(np.nanquantile(some, 0.5, method="lower")) if np.isfinite(some).any() else nan


def _unpacked(numbers: np.ndarray, usual: float) -> np.ndarray:
    """Read numbers such as 20240331 or 20240331235959, all as long as `usual`. One that is no date becomes NaN."""
    rest = np.nan_to_num(numbers * 10 ** (14 - len(str(int(usual))))).clip(0, 1e14).astype(np.int64)
    year, (month, day, hour, minute, second) = rest // 10**10, (rest // 100**at % 100 for at in range(4, -1, -1))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    valid = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    valid &= (hour < 24) & (minute < 60) & (second < 60) & (numbers % 1 == 0)
    return np.where(valid, _seconds(days) + hour * 3600 + minute * 60 + second, nan)


def _are_packed_dates(numbers: np.ndarray, usual: float) -> bool:
    is_likely = re.fullmatch(r"(19|20)(\d\d){3,6}", f"{usual:.0f}")
    return bool(is_likely) and np.array_equal(np.isnan(_unpacked(numbers, usual)), np.isnan(numbers))


def times_of(values: np.ndarray, label: str, day_first: bool | None = None) -> np.ndarray:
    """Parse a whole array of numbers, dates or text, none of which may be empty."""
    column = TimeColumn(day_first)
    times = column.read(values, lambda at: f"{label}[{at}]" if len(values) > 1 else label)
    if column.is_ambiguous:
        cause = f"In {label}, the day and the month of {column.doubt!r} could be either way round."
        raise InputError(f"{cause} Write the year first, as in 2024-03-31.")
    if (empty := np.isnan(times)).any():
        raise InputError(f"{label}[{empty.argmax()}] is empty. Fill it in.")
    column.finish(times)
    return times


def time_range(times: np.ndarray) -> tuple[float, float]:
    """Return the earliest time and the latest, ignoring NaN."""
    ends = np.array([(np.fmin.reduce(times[part]), np.fmax.reduce(times[part])) for part in row_blocks(times)])
    return float(np.fmin.reduce(ends[:, 0])), float(np.fmax.reduce(ends[:, 1]))


def usual_range(times: np.ndarray) -> tuple[float, float]:
    """Like `time_range`, but ignoring a few times that lie far from all the rest, such as 1970 or 9999 for unknown."""
    sample = np.concatenate([times[part][:: len(times) // _SAMPLED + 1].copy() for part in row_blocks(times)])
    low, high = np.quantile(sample, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
    if low == high:
        return time_range(times)
    first, last = low, high
    for own in (times[part] for part in row_blocks(times)):
        is_near = (own >= 2 * low - high) & (own <= 2 * high - low)
        first, last = own.min(where=is_near, initial=first), own.max(where=is_near, initial=last)
    return float(first), float(last)


def fill_times(times: np.ndarray, time: float) -> None:
    for part in row_blocks(times):
        times[part][np.isnan(times[part])] = time


def are_unix(times: np.ndarray) -> bool:
    return _UNIX[0] <= _usual(times) < _UNIX[1]


def check_comparable(these: np.ndarray, those: np.ndarray, both: str) -> None:
    """Raise if one array has dates and the other has steps or years, which cannot be put in one order."""
    low, high = sorted(abs(_usual(each)) for each in (these, those))
    if low < _UNIX[0] / 100 and high >= _UNIX[0]:
        cause = f"The times of {both} do not compare: some are dates, and some are numbers such as {low:g}."
        raise InputError(f"{cause} Write them alike, or pass --time-column none.")


def time_writer(times: np.ndarray, as_dates: bool) -> Callable[[np.ndarray], Any]:
    """Return a function that turns any of these times into a list of dates or numbers, all in one exact form."""

    def are_multiples(step: int) -> bool:
        return not any((times[part] % step).any() for part in row_blocks(times))

    if not as_dates:
        kind = np.int64 if are_multiples(1) and np.abs(times).max(initial=0) < 2**63 else np.float64
        return lambda some: some.astype(kind).tolist()
    unit = "D" if are_multiples(_DAY) else "s" if are_multiples(1) else "us"
    return lambda some: np.rint(some * 1e6).astype("datetime64[us]").astype(f"datetime64[{unit}]").astype(str).tolist()
