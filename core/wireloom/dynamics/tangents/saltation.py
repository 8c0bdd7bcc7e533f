"""What events do to tangents.

An event at g(t, x) = 0 comes later by dT = -dg/g', its *shift*. Meanwhile the path follows the equations from before
the event, so after a reset R the tangent at a fixed time is dR + (R' - f_after) dT, where R' is the rate of R along the
old path. Events that coincide on the nominal path may part, so they are taken one after another, each with its own dT.
"""

import numpy as np

from wireloom.dynamics.failures import first_true
from wireloom.dynamics.rewriting import stored
from wireloom.dynamics.system import Guards, Jumps, Part
from wireloom.dynamics.tangents.delayed_events import DelayedEvents
from wireloom.dynamics.tangents.kinks import piece_at
from wireloom.dynamics.tangents.rules import Rule, Tangents, rates
from wireloom.dynamics.tangents.track_tangents import TrackTangents
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.node import Node, constant, dependents, rebuild, rewrite, symbol, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.movement import broadcast_to, full, pack, repeat_last, take, unpack
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.transforms.derivatives import batch, push_forward

EVENT_WINDOW = 2.0**-26
"""What crosses 0 within this part of the run so far belongs to the event: far above rounding, far below a step."""
SAME_SHIFT = 1e-6
"""Two shifts that agree to this relative tolerance, for an arbitrary departure, belong to the same event."""

Sides = dict[Node, tuple[Node, Node]]
"""For some comparisons, where each flips now, and the value to take for it there."""


def _with_sides(root: Node, sides: Sides) -> Node:
    def decided(node: Node, args: list[Node]) -> Node:
        return e.where(*sides[node], rebuild(node, args)) if node in sides else rebuild(node, args)

    return rewrite([root], {}, decided)[0]


def _first(chosen: Node, values: Node) -> Node:
    """Return the first of the values that are chosen, or 0."""
    return take(pack([values, constant(0.0)]), e.cast(first_true(chosen), "i"))


def _weighted_steps(columns: Node, shifts: Node) -> Node:
    """Return the sum of each step from one column to the next, times its shift."""
    steps = columns[..., 1:] - columns[..., :-1]
    return dot_along(e.where(steps == steps, steps, 0.0), shifts, -1)


class Saltation:
    """The rules for the tangents at a system's crossings and time events.

    Each rule comes with new values for some variables in which this class remembers the last event. `side_ends` has the
    time until which each side of a time event holds.
    """

    def __init__(self, tangents: Tangents, side_ends: Part) -> None:
        system = tangents.system
        self.tangents = tangents
        self._side_ends = side_ends
        self._t = system.time
        self._x = system.x
        (self._f,) = system.derivative.values
        self._elapsed = self._t - tangents.symbols[system.t_start]
        self.window = EVENT_WINDOW * self._elapsed + 64 * ROUNDING * abs(self._t)
        self.delayed = DelayedEvents(tangents, bool(system.delays) and self._delays_meet_events(), self.window)
        self._along_path = self._along(self._f)
        """The tangents that give a node's rate of change along the nominal path."""
        self._just_before = {node: node - self.window * rate for node, rate in self._along_path.items()}
        self._integrals = [self._x, *(tally.entering for tally in self.delayed.tallies.values())]
        self._integrands = pack([self._f, *self.delayed.signals])
        """The symbols whose tangents gain from the shift of a jump in their integrands, and a vector of those."""
        self._last_event_time = tangents.add_variable()
        self._stopped = tangents.add_variable()
        self._slope_after_event = tangents.add_variable(self._x.shape)
        self._last_shift: Node = constant(0.0)
        if system.guards:
            self._event_time = symbol()
            tangents.carry(self._event_time)
            self._last_shift = tangents.seeds[self._event_time]
        self._has_stops = bool(system.guards and system.guards.stops.size)
        tracks = system.tracks
        self.tracks = TrackTangents(tangents, tracks, self.window, self._along_path) if tracks else None

    def _delays_meet_events(self) -> bool:
        """Tell whether more is needed than that a jump with a fixed time leaves a longer delay later."""
        system = self.tangents.system
        if system.guards or (system.jumps and self.moving_sides(system.jumps)):
            return True
        shifts = push_forward([line.delay.values[0] for line in system.delays], self.tangents.seeds)
        is_chained = any(not set(line.signal.symbols).isdisjoint(self.tangents.delayed) for line in system.delays)
        return any(shift is not None for shift in shifts) and (is_chained or system.tracks is not None)

    def _along(self, slope: Node) -> dict[Node, Node]:
        """Return the rates of the time, the states and the delayed signals, while the states move with `slope`."""
        return {self._t: constant(1.0), self._x: slope, **self.delayed.rates_at(slope)}

    def _gains(self, columns: Node, shifts: Node) -> Rule:
        """Return what the tangents of the integrals gain, if their integrands go from column to column."""
        gains = unpack(-_weighted_steps(columns, shifts), [node.shape for node in self._integrals])
        return dict(zip(self._integrals, gains, strict=True))

    def _follows_an_event(self) -> Node:
        return self._t - self._last_event_time <= self.window

    def observed(self, nodes: list[Node]) -> list[Node]:
        """Return the tangents of signals: at a fixed time, or once a `Stop` has fired, at that event."""
        seeds = dict(self.tangents.seeds)
        if self._has_stops:
            seeds[self._t] = self._stopped * self._last_shift
            for node, rate in self._along(self._slope_after_event).items():
                if node is not self._t:
                    seeds[node] = seeds[node] + rate * seeds[self._t]
        return self.tangents.moved_by(nodes, seeds)

    def _comparisons(self, roots: list[Node]) -> dict[Node, Node]:
        """Return the comparisons that change along a step, each with a gap that is above 0 where it holds.

        A gap goes on as it was just before now, so that it passes through 0 even if a limit holds it there.
        """
        order = walk(roots)
        changing = dependents(order, self._along_path)
        found = [node for node in order if node.op in (e.LESS, e.LESS_EQUAL) and node in changing]
        gaps = [e.cast(node.args[1], "f") - node.args[0] for node in found]
        return dict(zip(found, piece_at(gaps, self._just_before), strict=True))

    def _one_sided(self, root: Node, has_flipped: dict[Node, Node] | None = None) -> Node:
        """Return a node with each comparison that flips now taken just before its flip, or after if `has_flipped`."""
        return _with_sides(root, self._sides(root, has_flipped))

    def _sides(self, root: Node, has_flipped: dict[Node, Node] | None = None) -> Sides:
        gaps = self._comparisons([root])
        sides = {}
        for (node, gap), rate in zip(gaps.items(), rates(list(gaps.values()), self._along_path), strict=True):
            side = e.where(has_flipped[node], rate > 0, rate < 0) if has_flipped else rate < 0
            flips_now = abs(gap) < self.window * abs(rate)
            sides[node] = flips_now, side
        return sides

    def _shifts(self, gaps: Node, slope: Node, tangents: Tangents) -> tuple[Node, Node]:
        """Return which of some gaps are passing through 0 while the states move with `slope`, and their shifts."""
        (rate,) = rates([gaps], self._along(slope))
        (tangent,) = tangents.of([gaps])
        passing = abs(gaps) < self.window * abs(rate)
        return passing, e.where(passing, -tangent / rate, 0.0)

    def _guard_shifts(self, guards: Guards, slope: Node, tangents: Tangents) -> Node:
        """A guard that jumps across 0 moves with the event before it, or with what makes it jump."""
        (values,) = guards.values.values
        own_cause = constant(0.0)
        if gaps := list(self._comparisons([values]).values()):
            own_cause = _first(*self._shifts(pack(gaps), slope, tangents))
        inherited = e.where(self._follows_an_event(), self._last_shift, own_cause)
        if self.delayed.lines:
            (before,) = rewrite([values], self.delayed.before)
            inherited = e.where(before != values, _first(self.delayed.is_jump, self.delayed.shifts), inherited)
        # The nominal path decides the sides. As symbols they have no ties, whose formulas would be most of the rule.
        sides = self._sides(values)
        unknown = {node: (symbol(node.shape, "b"), symbol(node.shape, "b")) for node in sides}
        found = self._shifts(_with_sides(values, unknown), slope, tangents)
        known = {
            own: broadcast_to(new, own.shape)
            for node in sides
            for own, new in zip(unknown[node], sides[node], strict=True)
        }
        passing, shifts = rewrite(found, known)
        return e.where(passing, shifts, inherited)

    def _fingerprints(self, shifts: list[Node]) -> list[Node]:
        """Return the shifts for one arbitrary departure, by which shifts of the same event can be recognised."""
        numbers = np.random.default_rng(0)
        departure = {seed: constant(numbers.uniform(1, 2, seed.shape)) for seed in self.tangents.seeds.values()}
        no_leans = {lean: full(lean.shape, 0.0) for lean in self.tangents.leans.values()}
        return rewrite(shifts, departure | no_leans)

    def at_resets(self, guards: Guards) -> tuple[Rule, dict[Node, Node]]:
        """Return the rule for one round of resets, and what to remember of it."""
        tangents = self.tangents
        count = guards.directions.size
        positions = np.arange(float(count))
        flags = tangents.symbols[guards.fired]
        fired = flags != 0
        slope = self._one_sided(self._f)
        shifts = e.where(fired, self._guard_shifts(guards, slope, tangents), 0.0)

        # A comparison in the derivative flips with the first guard that has the same shift,
        # unless it flipped in an earlier round.
        gaps = self._comparisons([self._integrands])
        # Fingerprints have no leans, so they need none of the long formulas that decide ties.
        plain = tangents.without_ties()
        of_gaps = self._shifts(pack(list(gaps.values())), slope, plain)[1]
        prints, of_gaps = self._fingerprints([e.where(fired, self._guard_shifts(guards, slope, plain), 0.0), of_gaps])
        gap_prints = unpack(of_gaps, [gap.shape for gap in gaps.values()])
        remembered_prints = tangents.add_variable((count,))
        earlier_prints = e.where(self._follows_an_event(), remembered_prints, np.nan)
        column = symbol()
        """The guards fire one after another. In column i, the first i have fired."""
        has_flipped = {}
        for node, gap_print in zip(gaps, gap_prints, strict=True):
            own = repeat_last(gap_print, count)
            with_earlier, with_present = (
                abs(own - other) <= SAME_SHIFT * abs(own) for other in (earlier_prints, prints)
            )
            flips_with = e.where(with_earlier, -1.0, e.where(with_present & fired, positions, np.inf))
            has_flipped[node] = reduce("min", flips_with, -1) < column

        reset = {self._x: self._x} | stored(guards.resets, tangents.symbols)
        flags_so_far = {flags: e.where(positions < column, flags, 0.0)}
        reset_so_far = dict(zip(reset, rewrite(reset.values(), flags_so_far), strict=True))
        terms = self._saltation_terms(reset_so_far, has_flipped, column)
        *columns, integrands = batch(terms, {column: constant(np.arange(count + 1.0))}, count + 1)
        rule = {
            node: tangent + _weighted_steps(term, shifts)
            for node, tangent, term in zip(reset, tangents.of(list(reset.values())), columns, strict=True)
        }
        rule |= {
            node: tangents.seeds[node] + gain
            for node, gain in self._gains(integrands, shifts).items()
            if node is not self._x
        }

        stopping = fired & np.isin(positions, guards.stops)
        stops = reduce("any", stopping)
        own_shift = _first(e.where(stops, stopping, fired), shifts)
        rule[self._event_time] = e.where(self._stopped > 0, self._last_shift, own_shift)
        remembered = {
            self._last_event_time: self._t,
            remembered_prints: e.where(fired, prints, earlier_prints),
            self._stopped: e.where(stops, 1.0, self._stopped),
            self._slope_after_event: integrands[: self._x.size, count],
        }
        if self.tracks:
            of_peaks, of_event = self.tracks.at_resets(rule[self._event_time])
            return rule | of_peaks, remembered | of_event
        return rule, remembered

    def _saltation_terms(self, reset: dict[Node, Node], has_flipped: dict[Node, Node], column: Node) -> list[Node]:
        """Return R' - f_after for each value of a reset, with the continuous states first, and then all integrands.

        A jump that leaves a delay at this instant has its own rule, which comes later.
        """
        sides = {node: symbol(node.shape, "b") for node in has_flipped}
        (f,) = rewrite([self._one_sided(self._integrands, sides)], self.delayed.before)
        size = self._x.size
        flipped_before = rewrite(has_flipped.values(), {column: constant(0.0)})
        (f_before,) = rewrite([f], dict(zip(sides.values(), flipped_before, strict=True)))
        (f_after,) = rewrite([f], reset | dict(zip(sides.values(), has_flipped.values(), strict=True)))
        of_continuous, *of_others = rates(list(reset.values()), self._along(f_before[:size]))
        return [of_continuous - f_after[:size], *of_others, f_after]

    def at_start(self) -> dict[Node, Node]:
        """Return the first values of the variables that remember the last event."""
        times = [self._last_event_time, *([self.delayed.last_jump_time] if self.delayed.lines else [])]
        return dict.fromkeys(times, constant(-np.inf)) | (self.tracks.at_start() if self.tracks else {})

    def moving_sides(self, jumps: Jumps) -> list[Node]:
        """Return the symbols of the sides whose time events can shift."""
        moving = dependents(walk([*jumps.sides.values, *self._side_ends.values]), self.tangents.seeds)
        sides = zip(jumps.sides.targets, jumps.sides.values, self._side_ends.values, strict=True)
        return [self.tangents.symbols[target] for target, value, end in sides if value in moving or end in moving]

    def at_jumps(self, jumps: Jumps) -> tuple[Rule, dict[Node, Node]]:
        """Return the rule for the time events at one instant, and what to remember of them."""
        tangents = self.tangents
        moving = self.moving_sides(jumps)
        if not moving or not (self._integrands.size or self.tracks):
            return {}, {}
        new_sides = stored(jumps.sides, tangents.symbols)
        end_of = stored(jumps.sides, tangents.symbols, self._side_ends.values)
        elapsed_when_set = tangents.add_variable()
        time_when_set = self._t - self._elapsed + elapsed_when_set
        (ends,) = rewrite([pack([end_of[side] for side in moving])], {self._t: time_when_set})
        ends_now = abs(ends - self._t) <= 8 * ROUNDING * (abs(self._t) + self._elapsed)
        (own_shifts,) = tangents.of([ends])
        # A side that flips before its own end does so because of another event, and shifts with that event.
        inherited = e.where(self._follows_an_event(), self._last_shift, _first(ends_now, own_shifts))
        shifts = e.where(ends_now, own_shifts, inherited)

        # The sides flip one after another. In column i, the first i have flipped.
        column = symbol()
        count = ends.size
        mixed = e.where(np.arange(float(count)) < column, pack([new_sides[side] for side in moving]), pack(moving))
        sides_so_far = dict(zip(moving, unpack(mixed, [side.shape for side in moving]), strict=True))
        (f,) = rewrite([self._integrands], new_sides | sides_so_far)
        (columns,) = batch([f], {column: constant(np.arange(count + 1.0))}, count + 1)
        gains = self._gains(columns, shifts)
        rule = {node: tangents.seeds[node] + e.where(self._elapsed > 0, gain, 0.0) for node, gain in gains.items()}
        remembered = {elapsed_when_set: self._elapsed}
        if self.tracks:
            flips = (pack([new_sides[side] for side in moving]) != pack(moving)) & (self._elapsed > 0)
            of_peaks, of_event = self.tracks.at_jumps(
                {}, new_sides, _first(flips & (self._fingerprints([shifts])[0] != 0), shifts)
            )
            return rule | of_peaks, remembered | of_event
        return rule, remembered

    def at_delayed_jumps(self) -> tuple[Rule, dict[Node, Node]]:
        """Return the rule for the jumps that leave the delays at an instant, and what to remember of them."""
        delayed, seeds = self.delayed, self.tangents.seeds
        has_jumped = reduce("any", delayed.is_jump)
        # The elements jump one after another. In column i, the first i have jumped.
        column, count = symbol(), delayed.is_jump.size
        mixed = e.where(np.arange(float(count)) < column, pack(list(delayed.before)), pack([*delayed.before.values()]))
        so_far = dict(zip(delayed.before, unpack(mixed, [node.shape for node in delayed.before]), strict=True))
        (columns,) = batch(rewrite([self._integrands], so_far), {column: constant(np.arange(count + 1.0))}, count + 1)
        rule = {node: seeds[node] + gain for node, gain in self._gains(columns, delayed.shifts).items()}
        remembered = {delayed.last_jump_time: self._t}
        if self.tracks:
            shift = _first(self._fingerprints([delayed.shifts])[0] != 0, delayed.shifts)
            of_peaks, of_event = self.tracks.at_jumps(delayed.before, {}, shift)
            rule, remembered = rule | of_peaks, remembered | of_event
        return (
            {node: e.rarely(has_jumped, new, seeds[node]) for node, new in rule.items()},
            {node: e.where(has_jumped, new, node) for node, new in remembered.items()},
        )
