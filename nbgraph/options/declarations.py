"""How an option is declared and checked. Nothing here imports NumPy, because `--help` reads it."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from nbgraph.errors import OptionError, suggest


@dataclass(frozen=True)
class Option:
    """An option's type, default, help and allowed values."""

    kind: type  # int, float, bool or str
    default: Any
    help: str
    group: str  # the heading under which --help lists it
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    words: tuple[str, ...] = ()  # for str, the only choices; for a number, words allowed besides
    aliases: Mapping[str, str] = field(default_factory=dict)  # other spellings of words
    methods: tuple[str, ...] = ()  # those of its family's methods that it applies to; empty for all
    listed: bool = False  # text that may also be given as a list, which commas then join
    repeated: bool = False  # several such lists, which semicolons then join
    table: bool = False  # a path, in place of which Python may give a frame

    @property
    def description(self) -> str:
        """The help, with any choices, and with the default unless the help states it."""
        choices = f" One of: {', '.join(self.words)}." if self.words and self.kind is str else ""
        is_shown = self.default is not None and self.default is not False and "Default:" not in self.help
        return self.help + choices + (f" Default: {self.default}." if is_shown else "")

    def applies_to(self, method: str) -> bool:
        return not self.methods or method in self.methods

    def check(self, name: str, value: Any) -> Any:
        """Return the value as a plain Python one, or raise an error that says what is allowed."""
        for word in self.words if isinstance(value, str) else ():
            if self.aliases.get(value, value).replace("-", "_") == word.replace("-", "_"):
                return word
        if self.table and (isinstance(value, os.PathLike) or hasattr(value, "columns")):
            return os.fspath(value) if isinstance(value, os.PathLike) else value
        value = value.item() if getattr(value, "shape", None) == () else value  # a NumPy scalar
        if self.repeated and isinstance(value, list | tuple):
            are_lists = any(isinstance(each, list | tuple) or "," in str(each) for each in value)
            lists = value if are_lists else [value]
            value = ";".join(each if isinstance(each, str) else ",".join(map(str, each)) for each in lists)
        if self.listed and (isinstance(value, list | tuple) or hasattr(value, "shape")):
            value = ",".join(map(str, value))
        if self.kind is str and not self.words and isinstance(value, str | int) and not isinstance(value, bool):
            return str(value)
        if self.kind is bool and isinstance(value, bool):
            return value
        if self.kind in (int, float) and self._is_in_range(value):
            return self.kind(value)
        raise OptionError(f"{flag(name)} must be {self.allowed}, not {value!r}.")

    def _is_in_range(self, value: Any) -> bool:
        number: bool = isinstance(value, Integral if self.kind is int else Real) and not isinstance(value, bool)
        if not (number and abs(value) <= sys.float_info.max):
            return False
        high_enough = (self.at_least is None or value >= self.at_least) and (self.above is None or value > self.above)
        return high_enough and (self.at_most is None or value <= self.at_most)

    @property
    def allowed(self) -> str:
        """The allowed values, in words for an error message."""
        if self.kind is str:
            return f"one of {', '.join(self.words)}" if self.words else "text"
        if self.kind is bool:
            return "true or false"
        bounds = {"at least": self.at_least, "above": self.above, "at most": self.at_most}
        limits = " and ".join(f"{word} {bound:,}" for word, bound in bounds.items() if bound is not None)
        number = "a whole number" if self.kind is int else "a number"
        return " or ".join([f"{number} {limits}".strip(), *map(repr, self.words)])


def under(group: str) -> Callable[..., Any]:
    """Return a function that declares an option as a dataclass's field, for `--help` to list under this heading."""

    def option(kind: type, default: Any, help: str, *, within: tuple[float, ...] = (), **limits: Any) -> Any:
        limits |= dict(zip(("at_least", "at_most"), within, strict=False))
        return field(default=default, metadata={"option": Option(kind, default, help, group, **limits)})

    return option


def declared(holder: type) -> dict[str, Option]:
    """Return the options that a dataclass declares, by name."""
    return {each.name: each.metadata["option"] for each in fields(holder) if "option" in each.metadata}


def list_options(function: Callable[..., Any], options: Mapping[str, Option]) -> None:
    """Add the options that a function takes to its docstring, so that `help` shows them."""
    lines = (f"    {name}: {option.description}" for name, option in options.items())
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])


def flag(name: str) -> str:
    """Spell an option as the command line does. A setting inside a config's table keeps its dotted path."""
    return name if "." in name else "--" + name.replace("_", "-")


def checked(holder: type | Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that were given, each checked. None means not given."""
    known = declared(holder) if isinstance(holder, type) else holder
    for name in given:
        if name not in known:
            raise OptionError(f"There is no option {name!r}.{suggest(name, known)}")
    return {name: known[name].check(name, value) for name, value in given.items() if value is not None}
