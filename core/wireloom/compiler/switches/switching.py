"""All that a diagram's switches add to its system: guards, modes, and the equations that keep to those modes.

A node is rewritten in three passes. Each jump becomes a function of its switch's side (`SideRewriter`), the sides of
sliding switches give way to their means (`Blender`), and the symbols of these get their values, which differ between a
step and an instant.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce as fold
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wireloom import later
from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Task
from wireloom.compiler.switches.blending import Blender, Weights
from wireloom.compiler.switches.finding import SwitchFinder
from wireloom.compiler.switches.impacts import find_impacts
from wireloom.compiler.switches.modes import SwitchMode
from wireloom.compiler.switches.numbering import ValueNumbering
from wireloom.compiler.switches.rest import Rest
from wireloom.compiler.switches.sides import SideRewriter
from wireloom.compiler.switches.switch import COMPARISONS, Switch
from wireloom.dynamics.faults import Fault
from wireloom.ir.node import Node, Substitution, rebuild, symbol
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.movement import broadcast_to

if TYPE_CHECKING:
    from wireloom.compiler.switches.holding import Holding

TINY = 1e-150
"""Stands for a gap of 0, with the sign of the side that 0 belongs to."""


class Policy(NamedTuple):
    """What a system does about its switches."""

    locates_all: bool
    """Every jump is located, and not only `friction` and those that a block declares."""
    sees_kinks: bool
    keeps_sides: bool
    """A step keeps each comparison's result. A pass needs the comparison itself, to find how its time moves."""
    has_modes: bool
    """Switches slide and bodies rest. A pass that evaluates the equations away from their path needs them plain."""


@dataclass(eq=False)
class AddedGuard:
    """A guard that no block has declared. One with a `reset` belongs to a mode, and fires while it is not below 0."""

    task: Task
    block: FlatBlock
    """The block that errors name."""
    reset: dict[Node, Node] = field(default_factory=dict)
    checks: list[tuple[Node, Fault]] = field(default_factory=list)


class Switching:
    """The switches of one diagram. `slopes` has the derivative of each integrated state."""

    def __init__(
        self,
        signals: Signals,
        slopes: dict[Node, Node],
        delayed: list[Node],
        t_start: Node,
        reads_time: bool,
        policy: Policy,
        reset_values: Callable[[Task], dict[Node, Node]],
    ) -> None:
        self.slopes = slopes
        """The derivatives, to be rewritten by `within_step`."""
        self.guards: list[AddedGuard] = []
        self.signs: dict[Task, Node] = {}
        """For the guards whose sign at its start a step keeps to, the symbols of those signs."""
        self.variables: dict[str, Node] = {}
        """The symbols of the modes, by name. They start at 0, and the first look at the guards gives them values."""
        self.after_steps: dict[Node, Node] = {}
        self.after_jumps: dict[Node, Node] = {}
        """New values for some variables, to be rewritten by `within_step`."""
        self._number = ValueNumbering()
        self._counts: dict[str, int] = defaultdict(int)
        self._rests: dict[Task, Rest] = {}
        self._modes: list[SwitchMode] = []
        self._frozen: list[Switch] = []

        found = SwitchFinder(signals, slopes, delayed, reads_time, self._number).find(
            policy.locates_all, in_histories=not policy.keeps_sides
        )
        self.kinks = found.kinks if policy.sees_kinks else []
        kept_sides: dict[Node, Node] = {}
        for switch in (switch for switch in found.switches if switch.uses):
            if policy.has_modes and (switch.may_slide or switch.is_staircase or switch.enters_delay):
                self._modes.append(SwitchMode(switch))
            elif not switch.is_staircase:
                guard, factor = switch.guard or (self._add_plain_guard(switch, policy.keeps_sides), None)
                if policy.keeps_sides:
                    sign = self.signs.setdefault(guard, symbol(guard.value.shape))
                    kept_sides[switch.side] = sign if factor is None else sign * factor
                    self._frozen.append(switch)
        impacts = find_impacts(signals.tasks, slopes, reset_values, self._number) if policy.has_modes else []
        self._is_plain = not (self._frozen or self._modes or impacts)
        self._has_modes = bool(self._modes or impacts)
        if self._is_plain:
            return

        sliding = [mode.switch for mode in self._modes if mode.switch.may_slide]
        weights = {s.side: Weights(*(symbol(s.side.shape, kind) for kind in "bff")) for s in sliding}
        switches = [*self._frozen, *(mode.switch for mode in self._modes)]
        self._sides = SideRewriter(switches, weights, found.moving)
        self._blend = Blender(weights)
        self._in_step = Substitution(kept_sides)
        if self._has_modes:
            holding = later.holding.Holding(
                signals.time, t_start, slopes, self._sides, self._blend, weights, self._modes, impacts
            )
            self._give_values(holding, weights, found.switches)
            self._add_modes(holding)

    @property
    def watched(self) -> list[Node]:
        """All that is computed during a step for the switches and the kinks, beside the derivatives."""
        gaps = [guard.task.value for guard in self.guards if not guard.reset]
        kinks = [node for kink in self.kinks for node in kink if node is not None]
        return [*gaps, *kinks, *self.after_steps.values(), *self.after_jumps.values()]

    def _symbolic(self, nodes: Iterable[Node]) -> list[Node]:
        return self._blend(self._sides.rewrite(nodes))

    def within_step(self, nodes: Iterable[Node]) -> list[Node]:
        """Return the nodes as they are during a step, in which no switch changes sides."""
        return list(nodes) if self._is_plain else self._in_step(self._symbolic(nodes))

    def at_instant(self, nodes: Iterable[Node]) -> list[Node]:
        """Return the nodes as they are at an instant: with the sides of their signals, unless those slide."""
        return self._in_instant(self._symbolic(nodes)) if self._has_modes else list(nodes)

    def unswitched(self, node: Node) -> Node:
        """Return a node that even `within_step` takes as at an instant. A check must not see past a switch."""
        if self._is_plain or self._sides.rewrite([node])[0] is node:
            return node
        return self._standing_for(self.at_instant([node])[0], self._in_step)

    def guard_value(self, task: Task, value: Node) -> Node:
        """Return the value of a block's guard, in which a gap that slides is exactly 0 and does not flicker."""
        if not self._has_modes:
            return value
        (value,) = self._pin_gaps([value])
        return rest.user_guard(task, value) if (rest := self._rests.get(task)) else value

    def _standing_for(self, value: Node, rewriting: Substitution) -> Node:
        """Return a symbol that a rewriting replaces by a value which has been rewritten already."""
        stand_in = symbol(value.shape, value.kind)
        rewriting.new[stand_in] = value
        return stand_in

    def _task(self, block: FlatBlock, value: Node, fired: Node) -> Task:
        self._counts[block.path] += 1
        return Task(block, "switch", f"switch {self._counts[block.path]}", None, value=value, signal=fired)

    def _add_plain_guard(self, switch: Switch, keeps_sides: bool) -> Task:
        """Add the guard of a switch without a mode. Those of curves in time list their events under "t"."""
        gap = switch.gap
        comparison = next((node for node in switch.uses if node.op in COMPARISONS and node.shape == gap.shape), None)
        if comparison is not None and not keeps_sides:
            # A limit may hold the gap at exactly 0, and the guard must still cross.
            gap = e.where(gap == 0, e.where(comparison, TINY, -TINY) * switch.uses[comparison], gap)
        task = self._task(switch.block, gap, symbol(gap.shape))
        if not switch.reads_states:
            name = f"switch{sum(added.task.role == 'guard' for added in self.guards)}"
            task = Task(replace(switch.block, path="t"), "guard", name, None, value=gap, signal=task.signal)
        self.guards.append(AddedGuard(task, switch.block))
        return task

    def _give_values(self, holding: "Holding", weights: dict[Node, Weights], in_order: list[Switch]) -> None:
        """Give the symbols of sides and multipliers their values: in a step, in the modes' rules, at an instant."""
        kept = dict(self._in_step.new)
        of_modes = dict(holding.flags)
        for mode in self._modes:
            side = mode.switch.side
            of_modes[side] = mode.side(mode.switch.gap)
            if side in weights:
                of_modes[weights[side].plain_side] = of_modes[side]
        # The modes are judged before the guards' signs are brought up to date, so they read the signals themselves.
        present = {s.side: e.where(s.gap == 0, kept[s.side], np.sign(s.gap)) for s in self._frozen}

        skippable = set(holding.single_flags)

        def skipping_idle(node: Node, args: list[Node]) -> Node:
            """Make a branch of the first choice on each flag. Every further branch would repeat the multiplier."""
            if node.op is not e.WHERE or node.args[0] not in skippable or node.shape:
                return rebuild(node, args)
            skippable.remove(node.args[0])
            return e.rarely(*args)

        self._in_step = Substitution(kept | of_modes, skipping_idle)
        self._in_rules = Substitution(present | of_modes)
        multipliers = holding.multipliers
        self._in_step.new |= zip(multipliers, Substitution(kept | of_modes)(multipliers.values()), strict=True)
        self._in_rules.new |= zip(multipliers, self._in_rules(multipliers.values()), strict=True)

        self._in_instant = Substitution(holding.flags | {node: self._in_rules.new[node] for node in multipliers})
        modes = {mode.switch: mode for mode in self._modes}
        for switch in (switch for switch in in_order if switch in modes or switch.side in kept):
            (gap,) = self.at_instant([switch.gap])
            side = modes[switch].side_at_instant(gap) if switch in modes else np.sign(gap)
            self._in_instant.new[switch.side] = side
            if switch.side in weights:
                self._in_instant.new[weights[switch.side].plain_side] = side

    def _add_modes(self, holding: "Holding") -> None:
        def ruled(node: Node) -> Node:
            return self._standing_for(self._in_rules([node])[0], self._in_instant)

        def stepped(values: dict[Node, Node]) -> dict[Node, Node]:
            rewritten = self._in_step(values.values())
            return {key: self._standing_for(new, self._in_step) for key, new in zip(values, rewritten, strict=True)}

        for change in holding.changes:
            task = self._task(change.block, ruled(broadcast_to(change.guard, change.fired.shape)), change.fired)
            reset = {target: ruled(value) for target, value in change.reset.items()}
            checks = [(ruled(fails), fault) for fails, fault in change.checks]
            self.guards.append(AddedGuard(task, change.block, reset, checks))
            self.variables |= {f"{name} of {task.path}": node for name, node in change.variables.items()}
        self.slopes = stepped(holding.slopes)
        self.after_steps = stepped(holding.after_steps)
        self.after_jumps = stepped(holding.after_jumps)
        for rest in holding.rests:
            self._rests |= dict.fromkeys(rest.impact.guards, rest)

        sliding = defaultdict(list)
        for mode in (mode for mode in self._modes if mode.switch.may_slide and not mode.switch.is_staircase):
            sliding[frozenset(map(self._number, (mode.switch.signal, mode.switch.level)))].append(mode.is_sliding)
        self._sliding_on = {surface: fold(e.bit_or, flags) for surface, flags in sliding.items()}
        self._zero = self._number(e.cast(0.0, "f"))
        self._pin_gaps = Substitution({node: node for s in self._all_switches() for node in s.uses}, self._pinned)

    def _all_switches(self) -> list[Switch]:
        return [*self._frozen, *(mode.switch for mode in self._modes)]

    def _pinned(self, node: Node, args: list[Node]) -> Node:
        """Rewrite a difference, or a comparison that no derivative reads, to what it is on its sliding surface."""
        new = rebuild(node, args)
        is_pair = node.op in (e.SUBTRACT, *COMPARISONS)
        surface = frozenset(map(self._number, node.args) if is_pair else (self._number(node), self._zero))
        if (is_sliding := self._sliding_on.get(surface)) is None:
            return new
        return e.where(is_sliding, 0.0 if node.kind == "f" else node.op is e.LESS_EQUAL, new)
