"""Reads the column of times of each file, and settles what only whole files show: the unit, the order of day and
month, and what an edge with no time gets.

A column that only its heading chose is left unused if it cannot be read, since the user may have no use for it.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.tabular.reading import NONE, Place, Reading
from nbgraph.io.tabular.rows import Fields
from nbgraph.system.blocks import row_blocks
from nbgraph.times import LONGEST, check_comparable, fill_times, time_range


def times_from(reading: Reading, found: Fields | np.ndarray, place: Place) -> np.ndarray | None:
    """Parse the next part of a file's times. Return None once they have been given up."""
    if reading.time_faults:
        return None
    if isinstance(found, Fields):
        numbers, marks = found.numbers()  # much the fastest, but exact only for whole numbers
        are_exact = not (reading.times.are_dates or marks.any()) and (np.abs(numbers) < 2**53).all()
        found = numbers if are_exact else found.array(LONGEST)
    if reading.missing and found.dtype.kind in "SO":
        found = np.where(found == np.array(reading.missing, found.dtype.kind), np.array("", found.dtype.kind), found)
    try:
        return reading.times.read(found, place)
    except InputError as error:
        _give_up(reading, str(error))
        return None


def _give_up(reading: Reading, cause: str) -> None:
    if reading.needs_times:
        raise InputError(f"{cause} Write numbers, or dates such as 2024-03-31; or pass --time-column none.")
    reading.time_faults.append(cause.removesuffix("."))


def settled_times(times: np.ndarray | None, readings: Sequence[Reading]) -> np.ndarray | None:
    """Finish the times of all the files, whose edges are in the order of `readings`. Return None if none are usable."""
    first, timed = readings[0], [each for each in readings if each.roles.get("time") is not None]
    if first.names_times and not timed:
        files = ", ".join(each.file for each in readings)
        raise OptionError(f"--time-column {first.options.time_column} names no column of {files}. Leave it out.")
    orders = {each.times.day_first for each in timed} - {None}
    orders = orders or {each.get("day_first") for each in first.headers} - {None}
    starts = accumulate((each.edges for each in readings), initial=0)
    parts = []
    for reading, start in zip(readings, starts, strict=False) if times is not None else ():
        own = np.asarray(times)[start : start + reading.edges]
        if reading.roles.get("time") is None:
            reading.remarks.append("it has no times, so its edges count as the earliest")
        elif not reading.time_faults:
            if reading.times.is_ambiguous and len(orders) == 1:
                reading.times.day_first = next(iter(orders))
            _finish(reading, own)
            parts.append(own)
    if times is None or any(each.time_faults for each in timed):
        for reading in timed:
            reading.remarks.append(f"the times are left unused ({''.join(reading.time_faults) or 'as in the others'})")
            reading.roles["time"] = None
        return None
    for own in parts[1:]:
        check_comparable(parts[0], own, "these files")
    fill_times(times, time_range(times)[0])
    return times


def _finish(reading: Reading, times: np.ndarray) -> None:
    if reading.times.is_ambiguous:
        cause = f"the day and the month of {reading.times.doubt!r} could be either way round"
        if reading.uses_times:
            raise InputError(
                f"{reading.file} can be read in more than one way: {cause}.\nPass the flags of the reading that you "
                "mean:\n  --day-first    (03/04 is 3 April)\n  --no-day-first    (03/04 is March 4)\n"
                f"  --time-column {NONE}    (the edges have no times)"
            )
        reading.time_faults.append(f"{cause}; --day-first or --no-day-first would say")
    reading.times.finish(times)
    empty = sum(int(np.count_nonzero(np.isnan(times[part]))) for part in row_blocks(times))
    if empty == len(times) or (2 * empty > len(times) and not reading.needs_times):
        _give_up(reading, f"In {reading.file}, {empty:,} of {len(times):,} times are empty.")
    elif empty:
        reading.remarks.append(f"rows with an empty time count as the earliest: {empty:,}")
