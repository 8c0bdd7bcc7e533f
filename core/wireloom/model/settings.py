"""The settings of a run.

Each function that checks a setting returns the value to keep, or raises a `ValueError` that says what was expected.
"""

# ruff: noqa: RUF009 (_setting returns a dataclass field)

import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from fractions import Fraction
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from wireloom.errors import DiagramError, did_you_mean, quoted, with_full_stop
from wireloom.model.blocks.fields import FieldType
from wireloom.model.exact_time import simplest_fraction
from wireloom.model.values import as_array, as_formula, freeze

DEFAULT_RTOL = 1e-6
AbsoluteTolerance = float | Mapping[str, float | np.ndarray]


def _real(value: Any) -> float:
    if type(value) is not float:
        if isinstance(value, str):
            formula = as_formula(value)
            if formula.names:
                raise ValueError('a number, or a fraction such as "1/120"')
            value = formula.evaluate(lambda name: None)
        if isinstance(value, bool) or not (isinstance(value, numbers.Real) or np.shape(value) == ()):
            raise ValueError("a number")
        value = float(value)
    if not math.isfinite(value):
        raise ValueError("a finite number")
    return value


def _positive(value: Any) -> float:
    if (value := _real(value)) <= 0:
        raise ValueError("a number above 0")
    return value


def _tolerance(value: Any) -> float:
    if (value := _real(value)) < 0:
        raise ValueError("a number, 0 or above")
    return value


def _absolute_tolerance(value: Any) -> AbsoluteTolerance:
    if not isinstance(value, Mapping):
        return _tolerance(value)
    table: dict[str, float | np.ndarray] = {}
    for name, given in _table(value).items():
        if isinstance(given, Mapping):  # TOML reads plant.x = 1 as a table in a table.
            table |= {f"{name}.{inner}": each for inner, each in _absolute_tolerance(given).items()}  # type: ignore[union-attr]
        else:
            table[name] = np.vectorize(_tolerance, [float])(given) if np.ndim(given) else _tolerance(given)
    return freeze(table)


def _interval(value: Any) -> Fraction:
    number = _positive(value)
    return value if isinstance(value, Fraction) else simplest_fraction(number)


def _whole(least: int, most: float = 2**53) -> FieldType:
    """Return the check of a whole number between two limits."""

    def convert(value: Any) -> int:
        is_whole = isinstance(value, int | np.integer) or (isinstance(value, float) and value.is_integer())
        if not is_whole or isinstance(value, bool) or value < least:
            raise ValueError(f"a whole number, {least} or above")
        if value > most:
            raise ValueError(f"at most {most:,}")
        return int(value)

    return FieldType(convert, {"type": "integer", "minimum": least})


_WHOLE_SEED = _whole(0, math.inf)


def _seed(value: Any) -> int:
    if isinstance(value, np.random.SeedSequence | np.random.Generator | list | tuple):
        return int.from_bytes(np.random.default_rng(value).bytes(16))
    return _WHOLE_SEED.convert(value)


def _instance(kinds: Any, wanted: str, schema: dict[str, Any]) -> FieldType:
    """Return the check of a value that must be an instance of `kinds`. `wanted` describes it for the error."""

    def convert(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise ValueError(wanted)
        return value.item() if isinstance(value, np.generic) else value

    return FieldType(convert, schema)


def _names(value: Any) -> tuple[str, ...] | Literal["all"]:
    if isinstance(value, str):
        return "all" if value == "all" else (value,)
    if not isinstance(value, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in value):
        raise ValueError('a list of names, or "all"')
    return tuple(sorted(value) if isinstance(value, set | frozenset) else dict.fromkeys(value))


def _times(value: Any) -> tuple[float, ...] | Literal["steps"]:
    if isinstance(value, str) and value == "steps":
        return "steps"
    wanted = 'a list of rising times, or "steps"'
    if isinstance(value, str | Mapping | set) or np.ndim(value) > 1:
        raise ValueError(wanted)
    times = tuple(map(_real, value if isinstance(value, list | tuple) else np.atleast_1d(value).tolist()))
    if not times or any(later <= earlier for earlier, later in pairwise(times)):
        raise ValueError(wanted)
    return times


def _table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise ValueError("a table of values by name")
    return freeze(dict(value))


def _guesses(value: Any) -> dict[str, np.ndarray]:
    return {name: as_array(guess) for name, guess in _table(value).items()}


def _on_failure(value: Any) -> str:
    if not isinstance(value, str) or value not in ("raise", "drop"):
        raise ValueError('"raise" or "drop"')
    return value


def _sampling(value: Any) -> str:
    if not isinstance(value, str) or value not in ("random", "sobol", "latin"):
        raise ValueError('"random", "sobol" or "latin"')
    return value


def _device(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(_DEVICE_PATTERN, value):
        raise ValueError('"cpu", "gpu", or a GPU with its number, such as "gpu:1"')
    return value


def _executor(value: Any) -> Any:
    if not hasattr(value, "submit"):
        raise ValueError("a dask.distributed.Client or a concurrent.futures.Executor")
    return value


_NUMBER = {"type": ["number", "string"]}
_TIME = FieldType(_real, _NUMBER)
_INTERVAL = FieldType(_interval, _NUMBER | {"exclusiveMinimum": 0})
_DEVICE_PATTERN = "cpu|gpu(:[0-9]{1,4})?"
_DEVICE = FieldType(_device, {"type": "string", "pattern": f"^({_DEVICE_PATTERN})$"})
_FLAG = _instance(bool | np.bool_, "true or false", {"type": "boolean"})
_PROGRESS = _instance((bool, np.bool_, Callable), "true or false, or a function of the fraction done", _FLAG.schema)


def _setting(default: Any, check: FieldType, meaning: str) -> Any:
    """Return a field of `Settings`. Its `meaning` describes it in the JSON Schema."""
    return field(default_factory=lambda: default, metadata={"check": check, "meaning": meaning})


@dataclass(frozen=True, eq=False)
class Settings:
    """Checked settings. Start from `Settings()` and call `updated`. None leaves the choice to the run."""

    t_start: float = _setting(0.0, _TIME, "When the run starts")
    t_end: float | None = _setting(None, _TIME, "When the run ends")
    warmup: float | None = _setting(
        None, FieldType(_tolerance, _NUMBER), "How long after the start the statistics of entities and along time begin"
    )
    solver: str | None = _setting(None, _instance(str, "a solver's name", {"type": "string"}), "The solver's name")
    dt: Fraction | None = _setting(None, _INTERVAL, "The fixed step; for an adaptive solver, the largest")
    rtol: float | None = _setting(None, FieldType(_tolerance, _NUMBER), "An adaptive solver's relative tolerance")
    atol: AbsoluteTolerance | None = _setting(
        None,
        FieldType(_absolute_tolerance, {"type": ["number", "string", "object"]}),
        "An adaptive solver's absolute tolerance: one number, or a table by name",
    )
    period: Fraction | None = _setting(None, _INTERVAL, "For sampled blocks that neither have nor inherit one")
    record: tuple[str, ...] | Literal["all"] | None = _setting(
        None, FieldType(_names, {"type": ["array", "string"], "items": {"type": "string"}}), 'Names to record, or "all"'
    )
    record_every: Fraction | None = _setting(None, _INTERVAL, "The recording interval")
    record_at: tuple[float, ...] | Literal["steps"] | None = _setting(
        None,
        FieldType(_times, {"type": ["array", "string"], "items": _NUMBER}),
        'The recording times, or "steps" for every step and both sides of every event',
    )
    envelope: bool = _setting(True, _FLAG, "In a single run, keep the recorded signals' extremes between the rows")
    replicas: int | None = _setting(None, _whole(1), "The size of the ensemble")
    sampling: Literal["random", "sobol", "latin"] = _setting(
        "random", FieldType(_sampling, {"enum": ["random", "sobol", "latin"]}), "How random parameters are spread"
    )
    threads: int | None = _setting(None, _whole(1, 4096), "The most threads that a run uses")
    device: str = _setting("cpu", _DEVICE, 'What runs the replicas: "cpu", "gpu", or "gpu:1" for the second GPU')
    replica: int | None = _setting(None, _whole(0), "Replay this one replica as a single run")
    seed: int | None = _setting(None, FieldType(_seed, _WHOLE_SEED.schema), "The seed of every random number")
    parameters: Mapping[str, Any] = _setting(
        freeze({}), FieldType(_table, {"type": "object"}), "Overrides of diagram parameters, or of a block's field"
    )
    keep_final: bool = _setting(True, _FLAG, "Keep each replica's final values")
    on_failure: Literal["raise", "drop"] = _setting(
        "raise", FieldType(_on_failure, {"enum": ["raise", "drop"]}), "Raise when a replica fails, or drop it"
    )
    debug: bool = _setting(False, _FLAG, "Call every block method as plain Python")
    guesses: Mapping[str, np.ndarray] = _setting(
        freeze({}), FieldType(_guesses, {"type": "object"}), "Where the solution of an algebraic loop starts, by name"
    )
    epochs: float | None = _setting(None, FieldType(_positive, _NUMBER), "End after this many passes of the Patterns")
    progress: bool | Callable[[float], object] | None = _setting(None, _PROGRESS, "Show a progress bar")
    executor: Any = _setting(None, FieldType(_executor, {}), "Where the replicas run")
    setup: Callable[[Any], Any] | None = _setting(
        None, _instance(Callable, "a function of the live run", {}), "Called before each replica starts"
    )

    @property
    def relative_tolerance(self) -> float:
        """The `rtol` that was given, or else the default."""
        return DEFAULT_RTOL if self.rtol is None else self.rtol

    @property
    def warm_at(self) -> float | None:
        """The time at which the warm-up is over, or None if there is none."""
        return self.t_start + self.warmup if self.warmup else None

    def updated(self, /, **overrides: Any) -> "Settings":
        """Return a copy with these settings checked and changed.

        None restores a default. `parameters` and `guesses` add to the tables that are already here.
        `record_every` and `record_at` replace each other.
        """
        copy = object.__new__(Settings)
        values = vars(copy)
        values.update(vars(self))
        if overrides.get("record_at") is not None or overrides.get("record_every") is not None:
            if overrides.get("record_at") is not None and overrides.get("record_every") is not None:
                raise DiagramError("Both 'record_every' and 'record_at' say when to record. Give one of them.")
            values.update(record_at=None, record_every=None)
        for name, value in overrides.items():
            if name not in CHECKS:
                hint = did_you_mean(name, CHECKS) or " A diagram parameter goes in 'parameters'."
                raise DiagramError(f"There is no setting {name!r}.{hint}")
            try:
                checked = _DEFAULTS[name] if value is None else CHECKS[name].convert(value)
            except (ValueError, TypeError, LookupError, OverflowError) as error:
                wanted = f"Expected {error}" if str(error).startswith(("a ", "at ", "true", '"')) else str(error)
                raise DiagramError(
                    f"The setting {name!r} cannot be {quoted(value)}. {with_full_stop(wanted)}"
                ) from None
            merges = value is not None and name in ("parameters", "guesses")
            values[name] = {**values[name], **checked} if merges else checked
        return copy


CHECKS: dict[str, FieldType] = {setting.name: setting.metadata["check"] for setting in fields(Settings)}
PYTHON_ONLY = ("executor", "setup")
"""The settings that hold code, which a file therefore cannot set."""
_DEFAULTS = vars(Settings())
