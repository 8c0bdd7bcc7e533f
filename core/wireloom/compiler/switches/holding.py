"""Joins the sliding switches and the bodies at rest, which all hold a gap at 0, into one set of equations.

All nodes here are written over the symbols of the switches' sides and of the multipliers.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.switches.blending import Blender, Weights
from wireloom.compiler.switches.constraints import Constraint, Solution, choice_for, slope_by, solve_constraints
from wireloom.compiler.switches.corners import TWO_CONTACTS, Contacts, depths_of_contacts
from wireloom.compiler.switches.impacts import Impact
from wireloom.compiler.switches.modes import HOLD, SLIDING, GapMotion, JumpWatch, SwitchMode, next_stair, waiting
from wireloom.compiler.switches.numbering import traced
from wireloom.compiler.switches.rest import AfterResets, Rest, Scales, slowest_flight
from wireloom.compiler.switches.sides import SideRewriter
from wireloom.dynamics.faults import Fault
from wireloom.dynamics.timebase import ROUNDING
from wireloom.ir.checks import collecting_checks
from wireloom.ir.node import CONSTANT, Node, Substitution, constant, rewrite, symbol, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.movement import broadcast_to, full, zeros_for
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.transforms.derivatives import push_forward
from wireloom.ir.transforms.rounding import size_of_terms

MOMENT = 1e-9
"""A gap that passes 0 within this share of the run so far is on its surface."""
_SAME_SLOPE = 1e-9
"""A slope that changes by less than this share with another switch's side does so only by rounding."""
_NOT_UNIQUE = (
    "its {} has no unique solution, since {}. Leave out one of them, or smooth it, as tanh does for sign"
).format
_REDUNDANT = "it is held together with other switches or contacts that already hold the same motion"
_TWO_WAYS = (
    "it comes to rest on its guard {!r}, and block {!r} has a guard on the same contact that is written in another "
    "way. Give both the same formula or the same signal, so that their resets are known to act together"
).format


@dataclass
class ModeChange:
    """A guard that fires while it is not below 0, with its reset and the variables that it keeps, by name."""

    block: FlatBlock
    guard: Node
    fired: Node
    reset: dict[Node, Node]
    variables: dict[str, Node]
    checks: list[tuple[Node, Fault]] = field(default_factory=list)


class Holding:
    """Making one works out the derivatives, the multipliers, and the changes of all modes."""

    def __init__(
        self,
        time: Node,
        t_start: Node,
        slopes: dict[Node, Node],
        sides: SideRewriter,
        blend: Blender,
        weights: dict[Node, Weights],
        modes: Sequence[SwitchMode],
        impacts: Sequence[Impact],
    ) -> None:
        self.changes: list[ModeChange] = []
        self.after_steps: dict[Node, Node] = {}
        self.after_jumps: dict[Node, Node] = {}
        self._time = time
        self._elapsed = time - t_start
        self._rewrite = lambda node: blend(sides.rewrite([node]))[0]
        with_sides = dict(zip(slopes, sides.rewrite(slopes.values()), strict=True))
        free = dict(zip(slopes, blend(with_sides.values()), strict=True))
        # Only what the derivatives read decides whether a switch can slide.
        unblended, entangled = set(blend.unblended), list(blend.entangled)

        self.rests = [rest for impact in impacts if (rest := self._rest(impact, free))]
        self._slopes = dict(free)
        for rest in self.rests:
            force = e.where(rest.constraint.is_active, rest.constraint.multiplier, 0.0)
            self._slopes |= {leaf: self._slopes[leaf] + force * push for leaf, push in rest.push.items()}
        self.slopes = dict(self._slopes)
        """The derivatives, which are exactly 0 for a state that is itself being held."""
        self._moment = MOMENT * self._elapsed + 64 * ROUNDING * abs(time)
        self._later = [
            Substitution({leaf: leaf + wait * f for leaf, f in self._slopes.items()} | {time: time + wait})
            for wait in (self._moment, 2 * self._moment)
        ]
        self._sizes = {node: abs(node) for node in (*slopes, time)}

        self._gaps = {mode: self._motion(self._rewrite(mode.switch.gap)) for mode in modes}
        constraints = {
            mode: Constraint(self._gaps[mode].now, own.mean_side, own.is_sliding)
            for mode in modes
            if (own := weights.get(mode.switch.side))
        }
        self.flags = {each.is_active: mode.is_sliding for mode, each in constraints.items()}
        self.flags |= {rest.constraint.is_active: rest.is_held for rest in self.rests}
        """The values of the symbols that tell whether each constraint is active."""
        everything = [*constraints.values(), *(rest.constraint for rest in self.rests)]
        solvable = [each for mode, each in constraints.items() if mode.switch.side not in unblended]
        self._solutions = self._solved([*solvable, *(rest.constraint for rest in self.rests)], everything)
        self.multipliers = {
            each.multiplier: self._solutions[each].multiplier if each in self._solutions else full(each.gap.shape, 0.0)
            for each in everything
        }
        """The values of the multipliers' symbols."""

        self.single_flags = {each.is_active for each, solution in self._solutions.items() if solution.group.is_single}
        """Of `flags`, those of the constraints that are solved for alone."""

        self._sliders = {mode: each for mode, each in constraints.items() if each in self._solutions}
        reading: dict[Node, dict[Node, None]] = defaultdict(dict)
        for leaf, slope in with_sides.items():
            for side in blend.sides_of(slope) if entangled else ():
                reading[side][leaf] = None
        self._add_sliders(self._ambiguities(entangled, reading))
        for mode in modes:
            self._add_switch(mode)
        self.rests = [rest for rest in self.rests if rest.constraint in self._solutions]
        self._add_rests()

    def _rest(self, impact: Impact, slopes: dict[Node, Node]) -> Rest | None:
        resets = self._resets(impact.resets)
        return Rest.of(impact, self._rewrite(impact.depth), resets, slopes, self._time)

    def _resets(self, values: dict[Node, Node]) -> dict[Node, Node]:
        return {leaf: broadcast_to(self._rewrite(new), leaf.shape) for leaf, new in values.items()}

    def _solved(self, constraints: list[Constraint], everything: list[Constraint]) -> dict[Constraint, Solution]:
        """Solve for the multipliers. A constraint that cannot be solved for is never active."""
        solutions = solve_constraints(constraints, {**self._slopes, self._time: constant(1.0)})
        idle = Substitution({c.multiplier: full(c.gap.shape, 0.0) for c in everything if c not in solutions})
        return {c: s._replace(multiplier=idle([s.multiplier])[0]) for c, s in solutions.items()}

    def _rounding(self, node: Node) -> Node:
        with collecting_checks():
            return ROUNDING * size_of_terms(node, {n: self._sizes[n] for n in walk([node]) if n in self._sizes})

    def _motion(self, gap: Node) -> GapMotion:
        soon, later = (ahead([gap])[0] for ahead in self._later)
        return GapMotion(gap, soon, abs(later - soon), self._rounding(gap))

    def _ambiguities(
        self, pairs: list[tuple[Node, Node]], reading: dict[Node, dict[Node, None]]
    ) -> dict[SwitchMode, list[tuple[Node, SwitchMode]]]:
        """Tell where two switches slide whose effects do not add up, so that the motion depends on how they chatter."""
        by_side = {mode.switch.side: mode for mode in self._sliders}
        found = defaultdict(list)
        for one, other in ((by_side[a], by_side[b]) for a, b in pairs if a in by_side and b in by_side):
            first, second = self._sliders[one], self._sliders[other]
            both_hold = [c.is_active & (abs(c.multiplier) < HOLD) for c in (first, second)]
            if first.gap.shape != second.gap.shape:
                both_hold = [reduce("any", holds) for holds in both_hold]
            interacts = constant(False)
            for leaf in (leaf for leaf in reading[one.switch.side] if leaf in reading[other.switch.side]):
                slope = slope_by(self._slopes[leaf], first.multiplier)
                changes = abs(slope_by(slope, second.multiplier)) > _SAME_SLOPE * abs(slope)
                interacts = interacts | (changes if changes.shape == both_hold[0].shape else reduce("any", changes))
            found[one].append((both_hold[0] & both_hold[1] & interacts, other))
        return found

    def _held_state(self, signal: Node, level: Node) -> Node | None:
        """Return the state that a gap is, but for a level which does not move. It can then be held exactly."""
        state = traced(signal)
        return state if state in self._slopes and self._sizes.keys().isdisjoint(walk([level])) else None

    def _add_sliders(self, ambiguities: dict[SwitchMode, list[tuple[Node, SwitchMode]]]) -> None:
        """Add the changes of the switches that can slide."""
        watches, is_knocked, wishes = {}, {}, {}
        groups = defaultdict(list)
        for mode, constraint in self._sliders.items():
            gap, solution = self._gaps[mode], self._solutions[constraint]
            state = self._held_state(mode.switch.signal, mode.switch.level)
            if state is not None and state.shape == gap.now.shape:
                is_knocked[mode] = gap.now != 0
            else:
                watch = watches[mode] = JumpWatch(gap.now.shape)
                is_knocked[mode] = (watch.moved != 0) & ~(abs(gap.now) <= gap.rounding)
                self.after_steps[watch.last] = gap.now
                self.after_jumps |= watch.after_jump(gap.now, gap.rounding)
            wishes[mode] = mode.wishes(gap, solution, is_knocked[mode])
            groups[id(solution.group)].append(mode)
        for members in groups.values():
            group = self._solutions[self._sliders[members[0]]].group
            waits = [constant(False)]
            if not group.is_single:
                waits = waiting([wishes[mode] for mode in members], group.is_elementwise)
            for mode, must_wait in zip(members, waits, strict=True):
                gap, solution = self._gaps[mode], self._solutions[self._sliders[mode]]
                faults = [(solution.is_singular & mode.is_sliding, _REDUNDANT)] * (not group.is_single)
                faults += [(fails, _interacting(other)) for fails, other in ambiguities.get(mode, ())]
                is_upset = is_knocked[mode]
                for fails, _ in faults:
                    is_upset = is_upset | fails
                reset = mode.decided(gap, solution, wishes[mode], must_wait)
                change = self._change_of(mode, mode.guard(gap.now, solution, is_upset), reset)
                change.checks = [
                    (reduce("any", fails & ~is_knocked[mode]), Fault(change.block.path, _NOT_UNIQUE("sliding", why)))
                    for fails, why in faults
                ]
                if mode in watches:
                    watch = watches[mode]
                    change.reset |= watch.cleared((mode.fired != 0) & ~must_wait)
                    change.variables |= {"last gap": watch.last, "moved": watch.moved}
                else:
                    state = traced(mode.switch.signal)
                    enters = (reset[mode.mode] == SLIDING) & ~mode.is_sliding
                    change.reset[state] = e.where(enters, self._rewrite(mode.switch.level), state)
                    self.slopes[state] = e.where(mode.is_sliding, 0.0, self.slopes[state])

    def _change_of(self, mode: SwitchMode, guard: Node, reset: dict[Node, Node]) -> ModeChange:
        self.changes.append(
            ModeChange(mode.switch.block, guard, mode.fired, reset, {"mode": mode.mode, "slack": mode.slack})
        )
        return self.changes[-1]

    def _add_switch(self, mode: SwitchMode) -> None:
        """Add what every switch with a mode needs, and the change of one that cannot slide."""
        switch, gap = mode.switch, self._gaps[mode]
        self.after_steps |= mode.after_step(gap.now)
        if mode not in self._sliders:
            self._change_of(mode, mode.guard(gap.now, None, constant(False)), mode.crossed(gap))
        if switch.is_staircase:
            fired = symbol(gap.now.shape, label="fired")
            guard, reset = next_stair(switch, self._rewrite(switch.signal), fired)
            self.changes.append(ModeChange(switch.block, guard, fired, reset, {"stair": switch.level}))

    def _after_resets(self, rest: Rest) -> AfterResets:
        speeds, others = self._resets(rest.impact.resets), self._resets(rest.impact.other_resets)
        return AfterResets(*rewrite([rest.depth], others), *rewrite([rest.constraint.gap], speeds))

    def _has_stepped(self, node: Node, rate: Node) -> Node:
        """Tell whether a node has just jumped with the time, which no `JumpWatch` has seen yet."""
        (before,) = rewrite([node], {self._time: self._time - self._moment})
        if before is node:
            return constant(False)
        return abs(node - before) > JumpWatch.SIGNIFICANT * (self._rounding(node) + abs(rate) * self._moment)

    def _contacts(self, rest: Rest) -> Contacts | None:
        if (depths := depths_of_contacts(rest.impact.depth, self._slopes)) is None:
            return None
        depths = self._rewrite(depths)
        speeds = self._free_rate(depths, rest)
        (speeds_after,) = rewrite([speeds], self._resets(rest.impact.resets))
        return Contacts(depths, speeds, speeds_after, self._free_rate(speeds, rest))

    def _free_rate(self, node: Node, rest: Rest) -> Node:
        """Return the rate of a node without the force of one rest."""
        with collecting_checks():
            rate = zeros_for(push_forward([node], {**self._slopes, self._time: constant(1.0)}), [node])
        return rewrite(rate, {rest.constraint.multiplier: full(rest.depth.shape, 0.0)})[0]

    def _shared_surfaces(self, rest: Rest) -> list[tuple[Node, Fault]]:
        """Return the checks that a contact has no second guard, whose share of its force would be unknown."""
        checks = []
        for other in self._rests_by_states[self._states_of(rest)]:
            if other.push.keys() != rest.push.keys():
                fails = rest.shares_surface(other, self._motion(other.depth), self._slopes)
                own, second = (next(iter(each.impact.guards)) for each in (rest, other))
                checks.append((reduce("any", fails), Fault(own.block.path, _TWO_WAYS(own.name, second.block.path))))
        return checks

    def _states_of(self, rest: Rest) -> Hashable:
        return rest.depth.shape, frozenset(node for node in walk([rest.depth]) if node in self._slopes)

    @cached_property
    def _rests_by_states(self) -> dict[Hashable, list[Rest]]:
        found = defaultdict(list)
        for rest in self.rests:
            found[self._states_of(rest)].append(rest)
        return found

    def _add_rests(self) -> None:
        """Add the changes of the bodies that can come to rest."""
        for rest in self.rests:
            solution, speed = self._solutions[rest.constraint], rest.constraint.gap
            depth = self._motion(rest.depth)
            acceleration = self._free_rate(speed, rest)
            load = e.maximum(abs(acceleration), rest.load)
            scales = Scales(
                slowest=slowest_flight(load, depth.rounding, self._elapsed, self._time),
                speed=self._rounding(speed) / ROUNDING + load * self._elapsed,
                acceleration=self._rounding(acceleration) / ROUNDING + load,
            )
            after, contacts = self._after_resets(rest), self._contacts(rest)
            has_stepped = self._has_stepped(depth.now, speed) | self._has_stepped(speed, acceleration)
            is_placed = e.where(rest.is_new, rest.starts_on_guard(depth, after, contacts, scales), ~has_stepped)
            reset = rest.decided(depth, solution, after.speed, is_placed, scales)
            for leaf, push in rest.push.items():
                reset[leaf] = choice_for(solution)(rest.is_landing(), leaf + solution.impulse * push, leaf)
            if (state := _bare(speed)) in rest.push and state.shape == speed.shape:
                reset[state] = e.where(rest.is_landing(), 0.0, state)
                self.slopes[state] = e.where(rest.is_held, 0.0, self.slopes[state])
            variables = {"rest": rest.mode, "slack": rest.slack}
            for name, watch in ("depth", rest.depth_watch), ("speed", rest.speed_watch):
                variables |= {f"last {name}": watch.last, f"moved {name}": watch.moved}
            guard = rest.guard(solution, acceleration, scales)
            first_guard = next(iter(rest.impact.guards))
            block = first_guard.block
            fails = reduce("any", broadcast_to(solution.is_singular, speed.shape) & rest.is_held)
            checks = [(fails, Fault(block.path, _NOT_UNIQUE("rest", _REDUNDANT)))] * (not solution.group.is_single)
            if contacts:
                is_wedged = rest.is_wedged(contacts, depth, scales)
                guard = e.where(is_wedged, 1.0, guard)
                fails = is_wedged | rest.misses_a_bounce(contacts, depth, self._moment, scales)
                checks.append((reduce("any", fails), Fault(block.path, TWO_CONTACTS(first_guard.name))))
            checks += self._shared_surfaces(rest)
            self.changes.append(ModeChange(block, guard, rest.fired, reset, variables, checks))
            self.after_steps |= rest.after_step(depth.now, speed)
            self.after_jumps |= rest.after_jump(depth, self._rounding(speed))


def _interacting(other: SwitchMode) -> str:
    return f"a switch in {other.switch.block.path!r} slides at the same time, and their effects do not add up"


def _bare(node: Node) -> Node:
    """Return a node without its sign and its constant factors."""
    node = traced(node)
    if node.op is e.NEGATIVE:
        return _bare(node.args[0])
    if node.op is e.MULTIPLY and CONSTANT in (node.args[0].op, node.args[1].op):
        return _bare(node.args[node.args[0].op is CONSTANT])
    return node
