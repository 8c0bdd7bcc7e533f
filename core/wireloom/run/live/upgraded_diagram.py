"""Writes out what the diagram in a checkpoint of format 1 meant, where the same text now means something else."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.flattening import flatten_adapted
from wireloom.compiler.flatten.unused_fields import needs_clock
from wireloom.model.blocks.block import Block, Composite
from wireloom.model.diagram import Diagram
from wireloom.model.exact_time import simplest_fraction
from wireloom.model.values import same
from wireloom.run.live.snapshots import NamedArrays


def diagram_from_format_1(diagram: Diagram) -> Diagram:
    """Return a copy that goes on as the diagram did in format 1.

    The changes are overrides of fields in its setting `parameters`, since those also reach into a subsystem's file.
    """
    saved_overrides = diagram.settings.get("parameters") or {}
    upgrade = _Upgrade()
    flat, unused = flatten_adapted(diagram, saved_overrides, upgrade.adapt)
    for path, name, _ in unused:
        upgrade.clear(path, name)
    clocked = upgrade.hand_down_clocks(flat)
    upgraded = diagram.copy()
    if upgrade.overrides:
        upgraded.settings["parameters"] = {**saved_overrides, **upgrade.overrides}
    _write_default_period(upgraded.settings, flat, clocked)
    _write_default_solver(upgraded.settings, flat)
    return upgraded


class _Upgrade:
    """Collects the overrides that keep the meaning of each block."""

    def __init__(self) -> None:
        self.overrides: dict[str, Any] = {}
        self._blocks: dict[str, Block] = {}
        self._composite_clocks: dict[str, tuple[float | None, float]] = {}
        """The period and the offset that each composite had, by path."""

    def adapt(self, path: str, block: Block, wired: frozenset[str]) -> Block:
        """Return a block with its meaning written out. A composite's clock is kept for `hand_down_clocks`."""
        upgraded = type(block).upgraded(block, 1, wired)
        if isinstance(block, Composite):
            self._composite_clocks[path] = vars(block)["period"], vars(block)["offset"]
            upgraded = Block.replace(upgraded, period=None, offset=0.0)
        self._blocks[path] = upgraded
        for name, value in vars(upgraded).items():
            if not same(value, vars(block)[name]):
                self.overrides[f"{path}.{name}"] = value
        return upgraded

    def clear(self, path: str, name: str) -> None:
        """Give a field that had no effect its default."""
        block = self._blocks[path]
        spec = type(block).spec
        self.overrides[f"{path}.{name}"] = spec.fields[name].default
        for state_name, state in spec.states.items():
            if state.starts_from == name:  # The override would otherwise drop the state's own first value.
                self.overrides[f"{path}.{state_name}"] = vars(block)[state_name]

    def hand_down_clocks(self, flat: Flat) -> set[str]:
        """Give each block the clock that it took from a composite, and return the paths of those blocks.

        In format 1 that was every block that needs a clock, white noise too, and no other.
        """
        clocked = set()
        for path, entry in flat.blocks.items():
            if entry.period is not None or not needs_clock(entry.block):
                continue
            offset = entry.offset
            outer = path
            while outer := outer.rpartition(".")[0]:
                period, shift = self._composite_clocks[outer]
                offset += simplest_fraction(shift)
                if period is not None:
                    self.overrides |= {f"{path}.period": period, f"{path}.offset": float(offset)}
                    clocked.add(path)
                    break
        return clocked


def _write_default_period(settings: dict[str, Any], flat: Flat, clocked: set[str]) -> None:
    """Remove a setting `period` that no block took. Where nothing else gave a period, it was 1, whatever `dt` was."""
    blocks = flat.blocks
    if not any(entry.period is None and needs_clock(entry.block) for p, entry in blocks.items() if p not in clocked):
        settings.pop("period", None)
        return
    states = [state for entry in blocks.values() for state in type(entry.block).spec.states.values()]
    is_continuous = any(state.derivative or state.history for state in states)
    has_periods = bool(clocked) or any(entry.period for entry in blocks.values())
    if not is_continuous and not has_periods and settings.get("dt"):
        settings.setdefault("period", 1)


def _write_default_solver(settings: dict[str, Any], flat: Flat) -> None:
    """Write out that `atol` was 1e-9, and that `dt` meant a fixed step whatever the tolerances were."""
    settings.setdefault("atol", 1e-9)
    states = [state for entry in flat.blocks.values() for state in type(entry.block).spec.states.values()]
    if settings.get("dt") and any(state.derivative for state in states):
        settings.setdefault("solver", "rk4")


def with_clocks_renumbered(arrays: NamedArrays, timings: Iterable[tuple[Fraction, Fraction]]) -> NamedArrays:
    """Number the saved clocks as the upgraded diagram does, which has no clock for a period that had no effect.

    `timings` has the period and the offset of each of its clocks, in order.
    """
    counts = [name.split()[1:] for name in arrays if name.startswith("count ")]
    saved = sorted((Fraction(period), Fraction(offset)) for period, offset in counts)
    renumbered = {name: array for name, array in arrays.items() if not name.startswith("clocks.")}
    for number, timing in enumerate(timings):
        if timing in saved:
            renumbered[f"clocks.{number}.next"] = arrays[f"clocks.{saved.index(timing)}.next"]
    return renumbered
