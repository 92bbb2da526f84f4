"""One interface to tables with typed columns: NumPy's arrays, Arrow's tables, and the frames of pandas and polars."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.tabular.reading import Place, row_place
from nbgraph.io.tabular.rows import Fields, padded
from nbgraph.io.tabular.sample import SAMPLE_ROWS, Content, Sample
from nbgraph.nodes import is_exact_whole
from nbgraph.system.blocks import slices

_NAME_RULE = "a name is text or a whole number"
_FLOATS = "halffloat", "float", "double"  # Arrow's types
_MISSING = "None", "nan", "<NA>", "NaT"  # how the missing values of Python, NumPy and pandas print


class Table(NamedTuple):
    """A table that is read a part at a time. A part of a column is a NumPy or an Arrow array."""

    header: Sequence[str] | None
    width: int
    height: int
    parts: Callable[[Sequence[int], int], Iterator[list[Any]]]  # given columns and a count of rows, yields the parts
    declared: Mapping[int, Content] = {}

    @classmethod
    def of_columns(cls, header: Sequence[str] | None, columns: Sequence[Any], **more: Any) -> "Table":
        def parts(chosen: Sequence[int], size: int) -> Iterator[list[Any]]:
            return ([_plain(columns[at], part) for at in chosen] for part in slices(len(columns[0]), size))

        return cls(header, len(columns), len(columns[0]) if len(columns) else 0, parts, **more)

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]], convert: Callable[[Any], Any] = np.asarray) -> "Table":
        """Make a table with a column for each key. A column is built when read, as each row may have its own keys."""
        header = list(dict.fromkeys(chain.from_iterable(records)))

        def parts(chosen: Sequence[int], size: int) -> Iterator[list[Any]]:
            for rows in (records[part] for part in slices(len(records), size)):
                yield [convert(np.fromiter((row.get(header[at]) for row in rows), object)) for at in chosen]

        return cls(header, len(header), len(records) if header else 0, parts)

    @classmethod
    def of_frame(cls, frame: Any) -> "Table":
        if hasattr(frame, "column_names"):
            return cls.of_columns(frame.column_names, frame.columns)
        if not hasattr(frame, "iloc"):
            return cls.of_columns(frame.columns, frame.get_columns())
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(named) if named else frame
        header = None if list(frame.columns) == list(range(frame.shape[1])) else list(map(str, frame.columns))
        return cls.of_columns(header, [frame.iloc[:, at] for at in range(frame.shape[1])])

    def sample(self) -> Sample:
        def cells(column: int) -> list[str]:
            parts = (texts_in(values) for (values,) in self.parts([column], SAMPLE_ROWS))
            return list(islice(chain.from_iterable(parts), SAMPLE_ROWS))

        return Sample(self.header, self.width, cells, self.declared)

    def located_parts(self, file: str, columns: Sequence[int], size: int) -> Iterator[tuple[list[Any], Place]]:
        """Yield each of the `parts` with a function that gives a row's file and position, for error messages."""
        start = 0
        for part in self.parts(columns, size):
            yield part, row_place(file, start)
            start += len(part[0])

    def names_in(self, values: Any, label: str, place: Place) -> Fields:
        """Convert a part of the column headed `label` to names, or raise if one is missing or is no valid name."""
        if (missing := is_missing(values)).any():
            raise InputError(f"{place(int(missing.argmax()))}: column {label} has no value. Fill it or remove the row.")
        if not isinstance(values, np.ndarray):
            if str(values.type) not in _FLOATS:
                return _arrow_names(values, label, place).filled(place)
            values = values.to_numpy()
        if values.dtype.kind == "f":  # as ids are in a column that had gaps, or in an array that also holds weights
            if not (exact := is_exact_whole(values)).all():
                cause = f"column {label} holds floats, and {values[exact.argmin()]} is no whole number that"
                raise InputError(f"{place(int(exact.argmin()))}: {cause} {values.dtype} holds exactly. Save integers.")
            values = values.astype(np.int64)
        if values.dtype.kind in "iu":
            return Fields.from_integers(values)
        if values.dtype.kind not in "SUTO":
            raise InputError(f"{place(0)}: column {label} holds {values.dtype}, but {_NAME_RULE}. Convert it.")
        names = values.tolist()
        for row in [] if {*map(type, names)} == {str} else range(len(names)):
            names[row] = _name(names[row], place(row))
        return Fields.from_strings(names).filled(place)


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "shape")


def is_missing(values: Any) -> np.ndarray:
    if not isinstance(values, np.ndarray):
        return values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if values.dtype != object:
        return np.isnan(values) if values.dtype.kind in "fmM" else np.zeros(len(values), bool)
    if {*map(type, values)} == {str}:
        return np.zeros(len(values), bool)
    return np.array([not isinstance(each, str) and str(each) in _MISSING for each in values], bool)


def texts_in(values: Any) -> list[str]:
    """Return the values as a text file would have them; missing ones are empty."""
    if not isinstance(values, np.ndarray):
        with suppress(ValueError, NotImplementedError):  # lists and the like have no text
            return [text or "" for text in _whole_if_decimal(values).cast("large_string").to_pylist()]
        return [""] * len(values)
    listed = values.astype(str).tolist() if values.dtype.kind in "mM" else values.tolist()
    return ["" if missing else _text(value) for value, missing in zip(listed, is_missing(values), strict=True)]


def numbers_in(values: Any) -> np.ndarray | Fields:
    """Return a column of numbers as an array, with NaN for missing ones, and a column of text as fields to parse."""
    is_numpy = isinstance(values, np.ndarray)
    if values.dtype.kind in "SUTO" if is_numpy else "string" in str(values.type):
        return Fields.from_strings(texts_in(values))
    return values if is_numpy else values.cast("float64", safe=False).to_numpy(zero_copy_only=False)


def times_in(values: Any) -> np.ndarray:
    """Return a column of times as a NumPy array. Arrow's timestamps are in UTC, whatever their zone."""
    return values if isinstance(values, np.ndarray) else values.to_numpy(zero_copy_only=False)


def _plain(column: Any, part: slice) -> Any:
    """Return a slice of a column as a NumPy array or an unchunked Arrow array."""
    rows = getattr(column, "iloc", column)[part]
    if hasattr(rows, "combine_chunks") or hasattr(rows, "buffers"):
        return decoded(rows.combine_chunks() if hasattr(rows, "combine_chunks") else rows)
    if getattr(rows.dtype, "tz", None):  # for which pandas would make an object of each value
        rows = rows.dt.tz_convert(None)
    return rows if isinstance(rows, np.ndarray) else rows.to_numpy()


def decoded(values: Any) -> Any:
    """Return an Arrow array in a basic type. Most of pyarrow's functions take no categories, views or extensions."""
    import pyarrow

    if hasattr(values, "dictionary"):
        return decoded(values.dictionary).take(values.indices)
    if values.type == pyarrow.uuid():
        return pyarrow.array([each and str(each) for each in values.to_pylist()], "large_string")
    if (kind := str(values.type)) in ("string_view", "binary_view"):
        return values.cast("large_" + kind.removesuffix("_view"))
    return decoded(values.storage) if hasattr(values, "storage") else values


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _name(value: Any, place: str) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError as error:
            raise InputError(f"{place}: a name is not valid UTF-8 ({error}).") from error
    is_whole = isinstance(value, int | np.integer) or (hasattr(value, "as_tuple") and value == value.to_integral())
    is_whole = is_whole or (isinstance(value, float | np.floating) and is_exact_whole(value))
    if isinstance(value, bool) or not (isinstance(value, str) or is_whole or type(value).__name__ == "UUID"):
        raise InputError(f"{place}: found {value!r}, but {_NAME_RULE}. Convert it.")
    return str(int(value) if is_whole else value)


def _whole_if_decimal(values: Any) -> Any:
    """Cast whole decimals to scale 0. Databases export ids as decimals, which would print as 7.000 or 0E-10."""
    if str(values.type) in _FLOATS:  # which would print as 1e+10
        with suppress(ValueError):
            return values.cast("int64")
    if str(values.type).startswith("decimal"):
        import pyarrow

        with suppress(ValueError):  # there are fractions
            return values.cast(pyarrow.decimal256(76, values.type.scale)).cast(pyarrow.decimal256(76, 0))
    return values


def _arrow_names(values: Any, label: str, place: Place) -> Fields:
    """Convert an Arrow array to names through its buffers, without a Python object for each."""
    values = _whole_if_decimal(values)
    if str(values.type) in _FLOATS or getattr(values.type, "scale", False):
        raise InputError(f"{place(0)}: column {label} holds floats, but {_NAME_RULE}. Convert it.")
    try:
        values = values.cast("large_string")
        values.validate(full=True)  # that it is UTF-8
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"{place(0)} or below: column {label} cannot be read as text ({error}).") from error
    _, offsets, data = values.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    return Fields.from_offsets(padded(data or b""), offsets)
