"""Time events: comparisons, rounding and searches of what is piecewise linear in time.

Between two of its jumps such a value is a + b*t, so the time of the next jump follows from a and b.
"""

from collections.abc import Iterable
from functools import reduce as fold
from typing import NamedTuple

import numpy as np

from wireloom.compiler.schedule.white_noise import is_linear
from wireloom.dynamics.timebase import ROUNDING, time_tolerance
from wireloom.ir.elementary.powers import POWER
from wireloom.ir.elementary.remainders import FLOOR_DIVIDE, FMOD, REMAINDER
from wireloom.ir.node import Node, Substitution, constant, rebuild, symbol
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.algorithms import SEARCHSORTED
from wireloom.ir.primitives.callbacks import LIKE
from wireloom.ir.primitives.movement import broadcast_to, full, move_axis, take
from wireloom.ir.primitives.reductions import REDUCE

MOST_CANDIDATES = 32
"""The longest axis along which the largest or smallest element is followed."""
PARTIAL = {"sqrt", "power", "log", "log2", "log10", "log1p", "arcsin", "arccos", "arccosh", "arctanh", "root", "call"}
"""The names of the primitives that are NaN for some numbers."""
_PAST_SLACK = 1.25
"""So many slacks after a jump, the time is no longer on it, however that sum is rounded."""


class LinearInTime(NamedTuple):
    """A value as the graph computes it, and as a + b*t. `b` is None for a value that is constant between jumps."""

    value: Node
    a: Node
    b: Node | None

    @property
    def slope(self) -> Node:
        return full(self.a.shape, 0.0) if self.b is None else self.b

    def minus(self, other: "LinearInTime") -> "LinearInTime":
        return LinearInTime(self.value - other.value, self.a - other.a, self.slope - other.slope)

    def over(self, other: "LinearInTime") -> "LinearInTime":
        return LinearInTime(self.value / other.value, self.a / other.a, self.slope / other.a)


def _level(value: Node) -> LinearInTime:
    """Return the line of a value that is constant between jumps."""
    return LinearInTime(value, value, None)


def _either(condition: LinearInTime, yes: LinearInTime, no: LinearInTime) -> LinearInTime:
    slope = None if yes.b is None and no.b is None else e.where(condition.a, yes.slope, no.slope)
    return LinearInTime(e.where(condition.value, yes.value, no.value), e.where(condition.a, yes.a, no.a), slope)


def _negated(line: LinearInTime) -> LinearInTime:
    return LinearInTime(-line.value, -line.a, None if line.b is None else -line.b)


class JumpRewriter:
    """Rewrites nodes so that each jump takes the right side.

    At an instant, a jump within rounding of it lies on it. For the solver (`in_steps`), each jump becomes a symbol,
    its side, so that no stage of a step sees the far side of the jump.
    """

    def __init__(self, time: Node, start: Node, continuous: Iterable[Node], in_steps: bool) -> None:
        self.sides: dict[Node, Node] = {}
        """The symbol of each side, with the value that it takes from just after the present time on."""
        self.ends: dict[Node, Node] = {}
        """The time until which each side holds."""
        self.instant_ends: list[Node] = []
        """For each jump that lies on the present instant, a time that is just too late for that. Otherwise -inf."""
        self._t = time
        self._in_steps = in_steps
        self._slack = self._own_slack = 2 * time_tolerance(time, start)
        """Times that differ by no more than the slack are the same time."""
        self._shifts: dict[Node, Node] = {}
        self._curved = set(continuous)
        """The nodes that change during a step, and not along a line."""
        self._lines = {time: LinearInTime(time, constant(0.0), constant(1.0))}
        self._jumping: set[Node] = set()
        """The nodes that depend on a jump."""
        self._partial: set[Node] = set()
        """The nodes that move, and may have no value at some times."""
        self.rewrite = Substitution({}, self._rule_with_values if in_steps else self._rule)

    @property
    def times(self) -> list[Node]:
        """The times at which the sides end."""
        return list(self.ends.values())

    def is_curved(self, node: Node) -> bool:
        """Tell whether a node that has been rewritten moves during a step, and not along a line."""
        return node in self._curved

    def _rule_with_values(self, node: Node, args: list[Node]) -> Node:
        """Rewrite one node so that it has a value at the very ends of a side, where stages lie too."""
        if node.op in (e.SQRT, POWER) and node.args[0] in self._jumping and node.args[0] in self._lines:
            # The root of t % 0.1 must not see that start a rounding below 0.
            rounding = abs(self._lines[node.args[0]].slope) * self._slack
            args = [e.where((args[0] < 0) & (args[0] >= -rounding), 0.0, args[0]), *args[1:]]
        new = self._rule(node, args)
        if self._is_partial(node):
            self._partial.add(node)
            if node.op is e.WHERE and node.kind == "f" and args[0] is not node.args[0]:
                # As in "sin(t)/t if t > 0 else 1", a condition may be there to spare its branch the time of the jump.
                return e.where(abs(new) < np.inf, new, node)
        return new

    def _is_partial(self, node: Node) -> bool:
        if node.op is e.DIVIDE and (node.args[1] in self._curved or node.args[1] in self._lines):
            return node in self._curved
        return (node.op.name in PARTIAL and node in self._curved) or not self._partial.isdisjoint(node.args)

    def _rule(self, node: Node, args: list[Node]) -> Node:
        """Rewrite one node, whose arguments have become `args`, and note how it depends on time."""
        originals = node.args
        if not self._jumping.isdisjoint(originals):
            self._jumping.add(node)
        if node.op is LIKE and (originals[1] in self._lines or originals[1] in self._jumping):
            # Python would be called with the plain time, and could take the wrong side of a jump.
            if originals[1] in self._lines:
                self._lines[node] = self._lines[originals[1]]
            else:
                self._curved.add(node)
            return args[1] if originals[1] in self._jumping else rebuild(node, args)
        new = rebuild(node, args)
        if not self._curved.isdisjoint(originals):
            self._curved.add(node)
        elif not self._lines.keys().isdisjoint(originals):
            lines = [self._lines.get(old) or _level(arg) for old, arg in zip(originals, args, strict=True)]
            moves = [line.b is not None for line in lines]
            if not self._in_steps:
                self._allow_for_shifts(node, lines)
            if not any(moves) or is_linear(node, moves):
                line: LinearInTime | None = self._linear(node, new, lines)
            else:
                line = self._jump(node, new, lines)
                self._jumping.add(node)
            if line is None:
                self._curved.add(node)
            else:
                self._lines[node] = line
                return line.value
        return new

    def _allow_for_shifts(self, node: Node, lines: list[LinearInTime]) -> None:
        """Widen the slack by the shifts of time on the way here, since (t + 100) % 0.1 is rounded as 100 is."""
        self._slack = self._own_slack
        if node.op.elementwise:
            shifts = [self._shifts[arg] for arg in node.args if arg in self._shifts]
            own = [abs(line.a / line.b) for line in lines if line.b is not None]
            shifts += [e.where(shift < np.inf, shift, 0.0) for shift in own]
            if shifts:
                self._shifts[node] = shift = fold(e.maximum, shifts)
                self._slack = self._own_slack + ROUNDING * shift

    def _linear(self, node: Node, new: Node, lines: list[LinearInTime]) -> LinearInTime:
        """Return the line of a node that is an affine function of the arguments that have a slope."""
        starts = [line.a for line in lines]
        if all(line.b is None for line in lines):
            return LinearInTime(new, rebuild(node, starts), None)
        slopes = [None if line.b is None else broadcast_to(line.b, line.a.shape) for line in lines]
        unsimplified = Node(node.op, tuple(starts), node.attr, node.shape, node.kind)
        slope = node.op.derivative(unsimplified, slopes) if node.op.derivative else slopes[0]
        return LinearInTime(new, rebuild(node, starts), slope)

    def _jump(self, node: Node, new: Node, lines: list[LinearInTime]) -> LinearInTime | None:
        """Return the line of a node that has jumps or kinks, or None if the node is not piecewise linear."""
        op, first, last = node.op, lines[0], lines[-1]
        if op in (e.LESS, e.LESS_EQUAL):
            return self._positive(last.minus(first), new, on_zero=op is e.LESS_EQUAL)
        if op in (e.EQUAL, e.NOT_EQUAL):
            gap = last.minus(first)
            root = -gap.a / gap.slope
            always = (gap.slope == 0) & (gap.a == 0)
            equal = always if self._in_steps else (first.value == last.value) | self._near(root)
            return self._add_side(
                equal if op is e.EQUAL else ~equal, e.where(root > self._t + self._slack, root, np.inf)
            )
        if op in (e.ABSOLUTE, e.MINIMUM, e.MAXIMUM):
            other = _negated(first) if op is e.ABSOLUTE else last
            return self._extreme(first, other, op is e.MINIMUM)._replace(value=new)
        if op is REDUCE and node.attr[0] in ("min", "max") and first.a.shape[node.attr[1]] <= MOST_CANDIDATES:
            parts = [move_axis(part, node.attr[1], 0) for part in (first.value, first.a, first.slope)]
            best, *others = map(LinearInTime, *parts)
            for candidate in others:
                best = self._extreme(best, candidate, node.attr[0] == "min")
            return best._replace(value=new)
        if op is e.FLOOR:
            return self._floor(first)
        if op is e.CEIL:
            return _negated(self._floor(_negated(first)))
        if op is e.RINT:
            return self._floor(first.minus(_level(constant(-0.5)))) if self._in_steps else _level(new)
        if op in (e.TRUNC, e.TO_INT):
            whole = self._trunc(first)
            return LinearInTime(e.cast(whole.value, node.kind), e.cast(whole.a, node.kind), None)
        if op in (FLOOR_DIVIDE, REMAINDER, FMOD) and last.b is None:
            ratio = first.over(last)
            whole = self._trunc(ratio) if op is FMOD else self._floor(ratio)
            if op is FLOOR_DIVIDE:
                return whole
            on_jump = self._near((np.rint(ratio.value) - ratio.a) / ratio.slope)
            value = first.value - whole.value * last.value if self._in_steps else e.where(on_jump, 0.0, new)
            return LinearInTime(value, first.a - whole.a * last.a, broadcast_to(first.slope, node.shape))
        return self._search(node, first, last) if op is SEARCHSORTED and first.b is None else None

    def _extreme(self, first: LinearInTime, other: LinearInTime, smallest: bool) -> LinearInTime:
        gap = other.minus(first) if smallest else first.minus(other)
        return _either(self._positive(gap, gap.value > 0, on_zero=False), first, other)

    def _near(self, time: Node) -> Node:
        is_near = abs(self._t - time) <= self._slack
        self.instant_ends.append(e.where(is_near, time + _PAST_SLACK * self._slack, -np.inf))
        return is_near

    def _add_side(self, value: Node, end: Node) -> LinearInTime:
        """Return a value that is constant until the time `end`."""
        if not self._in_steps:
            return _level(value)
        side = symbol(value.shape, label="side")
        self.sides[side] = e.cast(value, "f")
        self.ends[side] = e.where(end == end, end, np.inf)
        return LinearInTime(e.cast(side, value.kind), value, None)

    def _positive(self, gap: LinearInTime, plainly: Node, on_zero: bool) -> LinearInTime:
        """Return whether a gap is above 0. `plainly` is the answer away from its root, and `on_zero` at the root."""
        root = -gap.a / gap.slope
        if not self._in_steps:
            return _level(e.where(self._near(root), on_zero, plainly))
        passed = root <= self._t + self._slack
        crosses = (gap.slope != 0) & (root == root)
        steady = gap.a >= 0 if on_zero else gap.a > 0
        time = e.where(crosses & ~passed, root, np.inf)
        return self._add_side(e.where(crosses, ~(passed ^ (gap.slope > 0)), steady), time)

    def _floor(self, line: LinearInTime) -> LinearInTime:
        a, b = line.a, line.slope
        nearest = np.rint(a + b * self._t)
        root = (nearest - a) / b
        if not self._in_steps:
            return _level(e.where(self._near(root), nearest, np.floor(line.value)))
        passed = e.where(root <= self._t + self._slack, 1.0, 0.0)
        whole = e.where(b > 0, nearest - 1 + passed, e.where(b < 0, nearest - passed, np.floor(a)))
        return self._add_side(whole, e.where(b == 0, np.inf, (e.where(b > 0, whole + 1, whole) - a) / b))

    def _trunc(self, line: LinearInTime) -> LinearInTime:
        down, up = self._floor(line), _negated(self._floor(_negated(line)))
        return LinearInTime(e.where(down.value < 0, up.value, down.value), e.where(down.a < 0, up.a, down.a), None)

    def _search(self, node: Node, grid: LinearInTime, query: LinearInTime) -> LinearInTime:
        """Return the line of `searchsorted` in a constant grid, which jumps as the query passes each knot."""
        a, b = query.a, query.slope
        if not self._in_steps:
            nudge = abs(b) * self._slack
            return _level(rebuild(node, [grid.value, query.value + (nudge if node.attr == "right" else -nudge)]))
        ahead = a + b * (self._t + self._slack + 1e-300)
        index = rebuild(node, [grid.a, ahead])
        knot = e.where(b > 0, index, index - 1)
        exists = (b != 0) & (knot >= 0) & (knot < len(grid.a))
        return self._add_side(index, e.where(exists, (take(grid.a, knot) - a) / b, np.inf))
