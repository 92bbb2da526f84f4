"""Lists and arrays that can be handed out without being copied, since they refuse to change."""

from typing import Any, NoReturn

import numpy as np


class ReadOnlyList(list[str]):
    """A list, since pandas and NumPy index by a tuple differently. Its copies, slices and sums are plain lists."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("This list is read-only. Change a copy of it, which list() or sorted() makes.")

    append = clear = extend = insert = pop = remove = reverse = sort = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return list, (list(self),)


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
