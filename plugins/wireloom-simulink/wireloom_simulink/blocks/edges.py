"""The edges of a signal that trigger a subsystem or reset a state."""

from typing import Literal

from wireloom_blocks import Accumulator, Crossing, SampleHold, UnitDelay
from wireloom_simulink.errors import Refusal
from wireloom_simulink.signals import SCALAR, Clock, Rate, Signal
from wireloom_simulink.translation import Translation

_DIRECTIONS: dict[str, Literal["up", "down", "both"]] = {"rising": "up", "falling": "down", "either": "both"}
_SHORTEST_REST = 1e-10
"""As a part of the run. A signal that is at 0 for less than this has passed through, which is one edge and not two."""
_NO_SIGN_YET = 2.0
"""The sign before the first sample, which is never an edge."""


def edge_clock(b: Translation, u: Signal) -> Clock | None:
    """Return the clock at whose samples Simulink looks for a signal's edges, or None if it locates them."""
    if u.size != SCALAR:
        raise Refusal("a trigger or a reset that is not a scalar is not supported")
    rate = b.at_fixed_steps(u.rate)
    return rate if isinstance(rate, Clock) else None


def edge_guard(b: Translation, u: Signal, kind: str) -> str:
    """Return a formula that rises through 0 at each "rising", "falling" or "either" edge of a scalar.

    It fires only after the samples of that instant, and until then is above 0.
    """
    if rate := edge_clock(b, u):
        is_edge = sampled_edges(b, u, kind, rate)
        count = f"{b.helper('edges', Accumulator(), is_edge, rate=rate)} + {is_edge}"
    else:
        # Arriving at 0 is an edge, and so is leaving it.
        sides = [f"({u} > 0) - 0.5"] if u.type == "boolean" else [f"({u} > 0) - 0.5", f"({u} >= 0) - 0.5"]
        count = " + ".join(b.helper("edges", Crossing(direction=_DIRECTIONS[kind]), side) for side in sides)
    # The guard rises when the count moves on, and falls back as the hold catches up. So it fires after the events
    # that caused the edge, as Simulink's does: a ball has landed on its limit before its speed is reset.
    seen = b.new_name("edges_seen")
    guard = f"{count} - {seen} - 0.5"
    b.add(seen, SampleHold(initial=0.0), count, guard)
    if rate or u.type == "boolean":
        return guard
    solver = b.conversion.solver
    last = b.helper("edge_time", SampleHold(initial=solver.start - solver.duration), "t", guard)
    return f"({count} > {seen} and t > {last} + {_SHORTEST_REST * solver.duration:.3g}) - 0.5"


def sampled_edges(b: Translation, u: Signal, kind: str, rate: Rate) -> str:
    """Add a signal that is 1 at the samples with an edge. Arriving at 0 is one, and leaving it at once is no other."""
    now = b.helper("sign", f"sign({u})", rate=rate)
    last = b.helper("last_sign", UnitDelay(initial=_NO_SIGN_YET), now, rate=rate)
    earlier = b.helper("earlier_sign", UnitDelay(initial=_NO_SIGN_YET), last, rate=rate)
    rising = f"{last} == -1 and {now} >= 0 or {last} == 0 and {now} > 0 and {earlier} != -1"
    falling = f"{last} == 1 and {now} <= 0 or {last} == 0 and {now} < 0 and {earlier} != 1"
    formulas = {"rising": rising, "falling": falling, "either": f"{rising} or {falling}"}
    return b.helper("edge", formulas[kind], rate=rate)


def sampled_reset(b: Translation, u: Signal, kind: str, rate: Rate) -> str:
    """Add a signal that is 1 at the samples at which a discrete block is reset."""
    if u.size != SCALAR:
        raise Refusal("a reset that is not a scalar is not supported")
    if kind in ("sampled level", "level hold"):
        return b.helper("reset", f"{u} != 0", rate=rate)
    last = b.helper("last_sign", UnitDelay(initial=_NO_SIGN_YET), f"sign({u})", rate=rate)
    rising = f"{u} > 0 and {last} <= 0"
    falling = f"{u} <= 0 and {last} == 1"
    formulas = {
        "rising": rising,
        "falling": falling,
        "either": f"{rising} or {falling}",
        "level": f"{u} != 0 or abs({last}) == 1",
    }
    return b.helper("reset", formulas[kind], rate=rate)
