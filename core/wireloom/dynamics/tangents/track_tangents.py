"""The tangents of tracked states, such as a running maximum.

A peak between events has the tangent that its signal had at that time. A peak at an event moves with the event, and so
also gains the signal's rate times the event's shift.
"""

import math

from wireloom.dynamics.rewriting import stored
from wireloom.dynamics.system import Part, Tracks
from wireloom.dynamics.tangents.rules import Rule, Tangents, rates
from wireloom.ir.node import Node, constant, rewrite, symbol
from wireloom.ir.primitives.elementwise import where


class TrackTangents:
    """The rules for the tangents of tracked states. What happens within `window` of an event belongs to it."""

    def __init__(self, tangents: Tangents, tracks: Tracks, window: Node, along_path: dict[Node, Node]) -> None:
        self._along_path = along_path
        self._tangents = tangents
        self._window = window
        self._system = tangents.system
        self._along_steps = tracks.along_steps
        self._event_time = symbol()
        tangents.carry(self._event_time)
        self._last_event_time = tangents.add_variable()

    def at_start(self) -> dict[Node, Node]:
        """Return the first value of the variable that remembers the last event."""
        return {self._last_event_time: constant(-math.inf)}

    def rule(self, part: Part) -> Rule:
        """Return the tangents of what a part stores. Right after an event, they are taken along with the event."""
        system, seeds = self._system, self._tangents.seeds
        is_at_event = system.time - self._last_event_time <= self._window
        moved = self._rates(part, {}, 0.0)
        # The leans are departures at a fixed time, and so cannot decide a tie that moves with the event.
        unleaned = stored(part, self._tangents.symbols, rates(part.values, seeds))
        return {
            node: where(is_at_event, unleaned[node] + moved[node] * seeds[self._event_time], tangent)
            for node, tangent in self._tangents.rule(part).items()
        }

    def at_resets(self, shift: Node) -> tuple[Rule, dict[Node, Node]]:
        """Return the rule for a round of resets with this shift, and what to remember of it."""
        return self._at_event(self._rates(self._along_steps, {}, 1.0), shift)

    def at_jumps(self, old: dict[Node, Node], new: dict[Node, Node], shift: Node) -> tuple[Rule, dict[Node, Node]]:
        """Return the rule for symbols that jump from `old` to `new` values, where those are not their present ones.

        The instant has been observed, so a peak may already lie after the jump.
        """
        before = self._rates(self._along_steps, old, 1.0)
        after = self._rates(self._along_steps, new, -1.0)
        return self._at_event({node: where(rate != 0, rate, after[node]) for node, rate in before.items()}, shift)

    def _at_event(self, peak_rates: dict[Node, Node], shift: Node) -> tuple[Rule, dict[Node, Node]]:
        seeds = self._tangents.seeds
        rule = {node: seeds[node] + rate * shift for node, rate in peak_rates.items() if node in seeds}
        return rule | {self._event_time: shift}, {self._last_event_time: self._system.time}

    def _rates(self, part: Part, sides: dict[Node, Node], windows: float) -> dict[Node, Node]:
        """Return how fast the tracked states would change some `windows` ahead, which is 0 unless they follow there."""
        moving = rates(part.values, self._along_path)
        if windows:
            step = windows * self._window
            moving = rewrite(moving, {node: node + step * rate for node, rate in self._along_path.items()})
        finite = [where(abs(rate) < math.inf, rate, 0.0) for rate in rewrite(moving, sides)]
        return stored(part, self._tangents.symbols, finite)
