"""The errors and warnings that users see."""

import re
import reprlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wireloom.results.result import Result

_LONGEST_QUOTE = 100
_OPENS_WITH_A_BLOCK = re.compile(r"Block '([^']+)'")


class WireloomError(Exception):
    """The base of every error that Wireloom raises on purpose."""


class DiagramError(WireloomError):
    """A mistake found before the run.

    `block` is the path of the block that has it, and `port` or `field` the place on that block, as far as that is
    known. A message that opens with "Block 'path'" needs no `block`.
    """

    def __init__(
        self, message: str = "", block: str | None = None, port: str | None = None, field: str | None = None
    ) -> None:
        super().__init__(message)
        opening = _OPENS_WITH_A_BLOCK.match(str(message))
        self.block = block or (opening[1] if opening else None)
        self.port = port
        self.field = field


def reworded(error: Exception, message: str) -> DiagramError:
    """Return an error with another message, and the place that `error` names, if any."""
    if not isinstance(error, DiagramError):
        return DiagramError(message)
    return DiagramError(message, error.block, error.port, error.field)


class SimulationError(WireloomError):
    """A run that failed.

    `block`, `time` and `replica` say where it failed, as far as that is known. `result` holds what was computed until
    then.
    """

    def __init__(
        self,
        message: str,
        block: str | None = None,
        time: float | None = None,
        replica: int | None = None,
        result: "Result | None" = None,
    ) -> None:
        super().__init__(message)
        self.block = block
        self.time = time
        self.replica = replica
        self.result = result


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `result` holds what was computed until then, or the best that a search has found."""

    def __init__(self, result: Any = None) -> None:
        super().__init__("The run was interrupted. This exception's .result holds what was computed.")
        self.result = result


class FallbackWarning(UserWarning):
    """A block method cannot be compiled, and runs as Python."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" if one of the choices is near, else nothing."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    near = get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""


class _Shortener(reprlib.Repr):
    def repr_ndarray(self, array: Any, level: int) -> str:
        """Show a small array as the list or the number that the user wrote."""
        return self.repr1(array.tolist(), level) if array.size <= _LONGEST_QUOTE else self.repr_instance(array, level)


def quoted(value: object) -> str:
    """Return a user's value as it should stand in a message, shortened if long."""
    shortener = _Shortener()
    shortener.maxstring = _LONGEST_QUOTE
    shortener.maxother = _LONGEST_QUOTE
    return shortener.repr(str(value) if isinstance(value, str) else value)


def with_full_stop(cause: object) -> str:
    """Return the text of a cause so that it ends a sentence, whether or not it did so before."""
    text = str(cause).rstrip(".")
    return text if text.endswith("?") else f"{text}."
