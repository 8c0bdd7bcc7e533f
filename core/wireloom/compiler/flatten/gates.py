"""The hidden blocks that watch a subsystem's `enable` and `trigger`, and what may not be inside such a subsystem.

The blocks inside only note the paths of their gates. `compiler/modes` makes them obey.
"""

from typing import NamedTuple

import numpy as np

from wireloom.errors import DiagramError
from wireloom.ir.checks import check
from wireloom.model.blocks.block import Block
from wireloom.model.blocks.declarations import Input, State, crossing, output
from wireloom.model.blocks.entities import EntityBlock
from wireloom.model.blocks.signal import Signal
from wireloom.tracer.tracing import unwrap


class Gates(NamedTuple):
    """The gates that a block is behind, by their paths."""

    enables: tuple[str, ...] = ()
    """The outermost first."""
    trigger: str = ""
    """The innermost one, which samples the block."""


NO_GATES = Gates()


def gate_path(subsystem: str, field: str) -> str:
    """Return the path of the gate for a subsystem's `enable` or `trigger`. No name that a user chooses equals it."""
    return f"{subsystem}.in.{field}"


def prefix_behind(gate: str) -> str:
    """Return what the paths of the blocks behind a gate start with."""
    return gate.rsplit(".", 2)[0] + "."


class SubsystemGate(Block):
    """The base of gates. The state `born` is the time at which the run started."""

    u = Input()
    born = State()

    @born.initial
    def start_time(self, t: Signal) -> Signal:
        return t

    def checked(self, u: Signal) -> Signal:
        """Return u, which must be one number."""
        if np.size(u) != 1:
            raise DiagramError(f"Its input has the shape {np.shape(u)}, but must be one number. Use max or min.")
        check(unwrap(np.isnan(u)), ArithmeticError("Its formula is NaN"))
        return np.reshape(u, ())


class Enable(SubsystemGate):
    """The base of the gates for `enable`. The output `live` is 1 while u is above 0, and the state `on` follows it."""

    restart: bool = False

    on = State()

    @output(name="_live")
    def live(self, u: Signal) -> Signal:
        return self.checked(u) > 0


class LocatedEnable(Enable):
    """An `enable` in continuous time."""

    armed_guards = ("rise", "fall")

    @crossing("up")
    def rise(self, _live: Signal, on: Signal) -> Signal:
        return (_live > 0) & (on == 0)

    @rise.reset
    def turn_on(self) -> dict[str, Signal]:
        return {"on": 1.0}

    @crossing("up")
    def fall(self, _live: Signal, on: Signal) -> Signal:
        return (_live == 0) & (on != 0)

    @fall.reset
    def turn_off(self) -> dict[str, Signal]:
        return {"on": 0.0}


class SampledEnable(Enable):
    """An `enable` inside a triggered subsystem."""

    @Enable.on.update
    def keep(self, _live: Signal) -> Signal:
        return _live


class Trigger(SubsystemGate):
    """The gate for `trigger` in both directions."""

    edge_guards = ("fires",)

    @crossing("both")
    def fires(self, u: Signal) -> Signal:
        return self.checked(u)


class _RisingTrigger(Trigger):
    @crossing("up")
    def fires(self, u: Signal) -> Signal:
        return self.checked(u)


class _FallingTrigger(Trigger):
    @crossing("down")
    def fires(self, u: Signal) -> Signal:
        return self.checked(u)


TRIGGERS = {"up": _RisingTrigger, "down": _FallingTrigger, "both": Trigger}


def refuse_own_clock(block: Block) -> None:
    """Refuse a period or an offset in a block of a triggered subsystem."""
    for name in (name for name in ("period", "offset") if vars(block)[name]):
        raise DiagramError(f"It is sampled by its subsystem's 'trigger', so it takes no {name!r}. Remove that.")


def refuse_unstoppable(block: Block, gates: Gates, restarts: bool) -> None:
    """Refuse a specialized block that cannot obey its gates. `restarts` says whether any of them restarts it."""
    spec = type(block).spec
    kind = "a triggered" if gates.trigger else "an enabled"
    if isinstance(block, EntityBlock):
        raise DiagramError(
            f"It moves entities, whose timers cannot be held, so it cannot be in {kind} subsystem. Move it outside, "
            "and hold entities with a Gate, or with a Station's 'release'."
        )
    if spec.processes:
        raise DiagramError(
            f"It runs on SimPy, whose events cannot be held, so it cannot be in {kind} subsystem. Move it outside."
        )
    methods = [*spec.outputs.values(), *(m for s in spec.states.values() for m in (s.derivative, s.update) if m)]
    if any("workspace" in method.arguments for method in methods):
        raise DiagramError(
            f"It keeps state in Python, which cannot be held, so it cannot be in {kind} subsystem. Move it outside."
        )
    for name, state in spec.states.items():
        if gates.trigger and (state.derivative or state.history):
            raise DiagramError(
                f"Its state {name!r} is continuous, but a triggered subsystem runs only at its trigger. "
                "Move the block outside, or use 'enable'."
            )
        if restarts and state.history:
            raise DiagramError(
                "The history of a delay cannot be restarted. Move the block out of the subsystem, or leave out "
                "'restart'."
            )
