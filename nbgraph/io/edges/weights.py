"""Reads and checks the weights in a file."""

from collections.abc import Callable

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.tabular.decimals import DecimalMarks
from nbgraph.io.tabular.fields import Fields
from nbgraph.io.tabular.reading import Place

_FLOAT32 = np.finfo(np.float32)
_CURE = "Correct it, or pass --weight-column none to read no weights."


def checked(values: np.ndarray, place: Place, spelling: Callable[[int], str] | None = None) -> np.ndarray:
    """The values as float32, if all are zero or positive and within its range."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{place(0)}: the weights are {values.dtype}, not real numbers. {_CURE}")
    good = (values == 0) | ((values >= _FLOAT32.tiny) & (values <= _FLOAT32.max))
    if not good.all():
        edge = int(good.argmin())
        value, written = values[edge], spelling(edge) if spelling else str(values[edge])
        fault = "is negative" if value < 0 else f"is outside {_FLOAT32.tiny:.1e} to {_FLOAT32.max:.1e}"
        fault = fault if np.isfinite(value) else "is not a finite number"
        raise InputError(
            f"{place(edge)}: the weight {f'{written[:40]!r} {fault}' if written else 'is missing'}. {_CURE}"
        )
    return values.astype(np.float32)


class WeightParser(DecimalMarks):
    def parse(self, fields: Fields, place: Place) -> np.ndarray:
        values, marks = fields.numbers()
        weights = checked(values, place, fields.__getitem__)
        self.watch(fields, marks, place)
        return weights
