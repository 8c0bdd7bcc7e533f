"""A lazy mapping from the names that users write to the arrays of a result."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

from wireloom.errors import WireloomError, did_you_mean

Value = TypeVar("Value")
NewValue = TypeVar("NewValue")


class UnknownNameError(WireloomError, KeyError):
    """A name that a result does not have."""

    def __str__(self) -> str:
        return str(self.args[0])  # A KeyError would put the message in quotes.


class Named(Mapping[str, Value]):
    """A mapping in which a value may have several names, such as "x" and "x.y", and is computed on first use.

    `names` maps the one name under which each value is listed to the value's key. `aliases` maps every name that finds
    a value to its key. `fetch(key)` computes the value. `missing` is the error message for an unknown name, with {}
    where the name goes.
    """

    def __init__(
        self,
        names: Mapping[str, Hashable],
        aliases: Mapping[str, Hashable],
        fetch: Callable[[Any], Value],
        missing: str,
    ) -> None:
        self._names = names
        self._aliases = aliases
        self._fetch = fetch
        self._missing = missing
        self._cache: dict[Hashable, Value] = {}

    def key_of(self, name: str) -> Any:
        """Return the key of a value, which is the same for all its names."""
        key = self._names.get(name) or self._aliases.get(name)
        if key is None:
            raise UnknownNameError(self._missing.format(repr(name)) + did_you_mean(str(name), self._aliases))
        return key

    def __getitem__(self, name: str) -> Value:
        key = self.key_of(name)
        value = self._cache.get(key)
        if value is None:
            value = self._cache[key] = self._fetch(key)
        return value

    def mapped(self, change: Callable[[Value], NewValue]) -> "Named[NewValue]":
        """Return a mapping with the same names, whose values are `change(value)`."""
        return self.computed(lambda name: change(self[name]))

    def computed(self, compute: Callable[[str], NewValue]) -> "Named[NewValue]":
        """Return a mapping with the same names, whose values are `compute(name)`."""
        name_of = {key: name for name, key in (*self._aliases.items(), *self._names.items())}
        return Named(self._names, self._aliases, lambda key: compute(name_of[key]), self._missing)

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self._aliases

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[object, ...]:
        # `fetch` may be a closure over a compiled model, so a pickle holds the values themselves.
        values = {key: self[name] for name, key in (*self._names.items(), *self._aliases.items())}
        return Named, (dict(self._names), dict(self._aliases), values.get, self._missing)

    def __repr__(self) -> str:
        return repr(dict(self))
