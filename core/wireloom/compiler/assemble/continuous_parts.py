"""The parts of a system that act between instants: derivatives with their time events, delays, guards and resets."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from wireloom.compiler.assemble.guards import DIRECTIONS, as_guard
from wireloom.compiler.assemble.storage import Location, Store
from wireloom.compiler.assemble.storage_layout import StorageLayout, by_symbol, checks_of, upstream
from wireloom.compiler.schedule.tasks import Task
from wireloom.compiler.switches.switching import AddedGuard
from wireloom.dynamics.faults import Fault
from wireloom.dynamics.system import Ceilings, Countdowns, Guards, Jumps, Kinks, Modes, Part
from wireloom.dynamics.timebase import TINY_TIME, time_tolerance, whole
from wireloom.ir.node import Node, constant, dependents, rewrite, symbol, walk
from wireloom.ir.primitives.elementwise import maximum, rarely, where
from wireloom.ir.primitives.movement import broadcast_to
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable
from wireloom.ir.transforms.bounds import Bounds, bounds_of
from wireloom.ir.transforms.function_bounds import FUNCTION_RULES
from wireloom.ir.transforms.fusing import fuse_last_sums
from wireloom.ir.transforms.interning import Interner, without_repeated_calls
from wireloom.ir.transforms.uneven_sums import tabulate_uneven_sums
from wireloom.ir.trees import leaves

_NEGLIGIBLE_RESET = 1e-6
"""A reset that moves a state by less than this share of another reset's move only puts it onto its located guard."""
_FOR_CHATTER = "Give a switch hysteresis, or end the run with a Stop before the motion dies away"
_FOR_COMPARISON = (
    "It draws the state in but cannot slide, as in a twisting controller. Set 'dt' for a fixed step, smooth the "
    "switch (tanh in place of sign), or give it hysteresis with a Relay"
)
_FOR_NOISE = (
    "It changes sides with no slope to carry it there, as rounding noise does when two equal values are compared. "
    "Give it a margin, as in a > b + 1e-9"
)


def split_stops(layout: StorageLayout) -> tuple[list[Task], list[Task]]:
    """Return the stops that are located as guards, and the stops that change only on clocks and are checked there."""
    signals, owners = layout.signals, layout.owners
    blocks = [block for block in layout.tasks.blocks if type(block.block).stops]
    stops = [layout.tasks.outputs[block.path, next(iter(type(block.block).spec.outputs))] for block in blocks]
    clocked = signals.clocks.timings
    updated = {leaf for leaf, state in owners.items() if state.spec.update and state.block.path in clocked}
    updated |= {leaf for leaf, state in owners.items() if state.spec.trainable and not state.is_continuous}
    order = walk(task.signal for task in stops)
    changes_on_clocks = dependents(order, [*signals.held, *updated])
    changes_between = dependents(order, [signals.time, *(owners.keys() - updated)])
    sampled = changes_on_clocks - changes_between
    return [task for task in stops if task.signal not in sampled], [task for task in stops if task.signal in sampled]


def guards_of(layout: StorageLayout, stops: list[Task]) -> tuple[Guards | None, list[tuple[Task, Location]]]:
    """Return the crossings, which end with the given stops, and where each guard lies in the vector of them all."""
    stores, switching = layout.stores, layout.switching
    added = {guard.task: guard for guard in switching.guards}
    declared = layout.tasks.with_role("guard")
    tasks = [*declared, *added]
    if not tasks and not stops:
        return None, []
    guards = [switching.guard_value(task, as_guard(task.value)) for task in declared] + [task.value for task in added]
    guards += [reduce("max", switching.guard_value(task, as_guard(task.signal))) for task in stops]
    flags = [task.signal for task in tasks] + [symbol() for _ in stops]
    fired = stores.add_vector(flags)
    owners = dict(zip(flags, [*tasks, *stops], strict=True))
    signs = _allocate_signs(layout, owners)

    def at_instant(nodes: Iterable[Node]) -> list[Node]:
        # A block's guards often compare one quantity with several levels, and a search writes their code many times.
        return list(map(Interner(), layout.at_instant(nodes)))

    values = stores.part([(fired, dict(zip(flags, guards, strict=True)))], checks_of(tasks), at_instant)
    ends = layout.instant_jumps.instant_ends
    places = [(task, fired.location(flag)) for flag, task in owners.items()]
    directions = np.ones(fired.variable.size)
    for task, place in places[: len(declared)]:
        direction = type(task.block.block).spec.crossings[task.name].direction if task.method else "both"
        directions[place.span] = DIRECTIONS[direction]

    def marked(holds: Callable[[Task], bool]) -> np.ndarray | None:
        marks = np.zeros(fired.variable.size, bool)
        for task, place in places[: len(tasks)]:
            marks[place.span] = holds(task)
        return marks if marks.any() else None

    def explain_endless_events(code: int) -> Fault:
        is_noise, position = divmod(code, len(directions))
        task = owners[fired.packing.key_at(position)]
        block = added[task].block if task in added else task.block
        guard = "a comparison in it" if task in added else f"its guard {task.name!r}"
        remedy = _FOR_NOISE if is_noise else _FOR_COMPARISON if task in added else _FOR_CHATTER
        return Fault(block.path, f"the events of {guard} pile up without end. {remedy}")

    def is_armed(task: Task) -> bool:
        return task.name in type(task.block.block).armed_guards

    def is_of_mode(task: Task) -> bool:
        return bool(added[task].reset) if task in added else task.name in type(task.block.block).mode_guards

    if (is_plain := marked(lambda task: task in added and not added[task].reset)) is not None:
        directions[is_plain] = DIRECTIONS["both"]
    return Guards(
        values=values,
        directions=directions,
        stops=np.array([place.span.start for _, place in places[len(tasks) :]], int),
        fired=fired.variable,
        resets=_resets(layout, {(task.block.path, task.name): task.signal for task in declared}, switching.guards),
        code=stores.faults.add(2 * len(directions), explain_endless_events),
        signs=signs,
        armed=marked(is_armed),
        of_modes=marked(is_of_mode),
        unlisted=marked(lambda task: task.role == "switch"),
        instant_end=Part([reduce("max", stores.vector(ends)[0].values[0])]) if ends else None,
    ), places


def allocate_modes(layout: StorageLayout) -> None:
    """Allocate the modes of switches and of rest. What changes along steps shares no variable with what does not."""
    switching = layout.switching
    groups = defaultdict(list)
    for node in switching.variables.values():
        groups[node in switching.after_steps, node in switching.after_jumps].append(node)
    for members in groups.values():
        layout.stores.add(members)
    layout.names |= switching.variables


def modes_of(layout: StorageLayout) -> Modes | None:
    """Return what the modes note outside their resets."""
    switching = layout.switching
    if not switching.variables:
        return None
    values = switching.after_steps, switching.after_jumps
    return Modes(*(layout.stores.part(each, rewrite=layout.within_step) for each in values))


def kinks_of(layout: StorageLayout) -> Kinks | None:
    """Return the signals at which the derivative has kinks."""
    if not (kinks := layout.switching.kinks):
        return None

    def vector(values: Iterable[Node | None], default: float = 0.0) -> Part:
        given = [constant(default) if value is None else value for value in values]
        shaped = [broadcast_to(value, kink.signal.shape) for value, kink in zip(given, kinks, strict=True)]
        return layout.stores.vector(shaped, rewrite=layout.within_step)[0]

    signals = vector(kink.signal for kink in kinks)
    if all(kink.limit is None for kink in kinks):
        return Kinks(signals)
    levels, limits = vector(kink.level for kink in kinks), vector((kink.limit for kink in kinks), np.inf)
    return Kinks(signals, Part([*levels.values, *limits.values]))


def countdowns_of(layout: StorageLayout) -> Countdowns | None:
    """Return the countdowns that need no solver."""
    if not (timers := layout.tasks.with_role("timer")):
        return None
    stores = layout.stores
    fired = stores.add_vector([task.signal for task in timers])
    values = stores.part([(fired, {task.signal: task.sets[0].value for task in timers})])
    thinned = thinned_timers(layout)
    rates = {task.signal: -task.sets[1].value if task in thinned else task.value for task in timers}
    steady = [task for task in timers if task not in thinned]
    slopes = stores.part([(fired, rates)], checks_of(upstream(steady)), layout.at_instant)
    resets = _resets(layout, {(task.block.path, task.name): task.signal for task in timers})
    return Countdowns(values, slopes, fired.variable, resets, _ceilings(layout, thinned) if thinned else None)


def thinned_timers(layout: StorageLayout) -> list[Task]:
    """Return the timers whose countdowns fall at a ceiling on their rates."""
    return [task for task in layout.tasks.with_role("timer") if len(task.sets) > 1]


def _ceilings(layout: StorageLayout, timers: list[Task]) -> Ceilings:
    stores, time = layout.stores, layout.signals.time
    window = layout.names["window of the ceilings"] = symbol((2,))
    store = stores.add_vector([window])
    spreads, values = [], {}
    for task, slope in zip(timers, layout.with_sides(task.value for task in timers), strict=True):
        low, high = bounds_of(-slope, {time: Bounds(*window)}, FUNCTION_RULES)
        spreads.append(high - low)
        # Only the shortest of windows has no finite bound. If the rate has no value there, its own check says so.
        (first,) = rewrite([-slope], {time: window[0]})
        values[task.sets[1].value] = rarely(~(high < np.inf), where(first < np.inf, first, 0.0), high)
    return Ceilings(store.variable, stores.vector(spreads)[0], stores.part(values))


def _allocate_signs(layout: StorageLayout, guards: dict[Node, Task]) -> Variable | None:
    """Return a variable for the signs that switches keep to during a step, laid out like the guards."""
    if not (kept := layout.switching.signs):
        return None
    signs = {f"sign {task.path}": kept.get(task, symbol(flag.shape)) for flag, task in guards.items()}
    layout.names |= signs
    return layout.stores.add_vector(list(signs.values())).variable


def _resets(layout: StorageLayout, flags: dict[tuple[str, str], Node], added: Sequence[AddedGuard] = ()) -> Part:
    """Return the part that applies the resets of the guards that fire. `flags` is by a block's path and a guard."""
    values: dict[Node, Node] = {}
    checks = []
    for task in layout.tasks.with_role("reset"):
        guard = task.foreign_guard or task
        if (guard.block.path, guard.name) not in flags:
            continue
        fired = flags[guard.block.path, guard.name] != 0
        any_fired = reduce("any", fired)
        if (firings := layout.signals.firings.get(task)) is not None:
            values[firings] = firings + any_fired
            count = whole(layout.stores.views[firings])
            layout.stores.resolve.new.update({draw.symbol: layout.draw_value(draw, count) for draw in task.draws})
        for name, value in task.value.items():
            for leaf, new in by_symbol(layout.tasks.states[task.block.path, name], value).items():
                applies = fired if fired.shape == leaf.shape else any_fired
                if leaf in values:
                    prevails, clashes = _compared_resets(leaf, *layout.as_symbols([values[leaf], new]))
                    checks.append((reduce("any", applies & clashes), Fault(task.block.path, _clash(name, task.name))))
                    applies = applies & prevails
                values[leaf] = where(applies, new, values.get(leaf, leaf))
        checks += [(fails & any_fired, fault) for fails, fault in checks_of([task])]
    for each in added:
        # A mode only puts a state exactly where it nearly is, so it gives way to a block's reset.
        values |= {leaf: _unless_reset(leaf, values.get(leaf), new) for leaf, new in each.reset.items()}
        checks += each.checks
    return layout.stores.part(values, checks, layout.at_instant)


def _unless_reset(before: Node, earlier: Node | None, new: Node) -> Node:
    return new if earlier is None else where(earlier == before, new, earlier)


def _compared_resets(before: Node, earlier: Node, new: Node) -> tuple[Node, Node]:
    """Return where a reset's `new` value replaces the value from `earlier` resets, and where the two clash.

    A reset that leaves a state as it was must not undo the change that another reset has made.
    """
    change = abs(new - before)
    earlier_change = abs(earlier - before)
    prevails = (new != before) & ~(change < _NEGLIGIBLE_RESET * earlier_change)
    gives_way = (earlier == before) | (earlier_change < _NEGLIGIBLE_RESET * change)
    agree = (new == earlier) | (abs(new - earlier) < _NEGLIGIBLE_RESET * change)
    return prevails, prevails & ~gives_way & ~agree


def _clash(state: str, guard: str) -> str:
    return (
        f"the resets of {guard!r} and of another guard give its state {state!r} different values at once. "
        "Let each guard reset a state of its own, or use one guard whose reset decides"
    )


def derivative_and_jumps(
    layout: StorageLayout, x: Store, guard_tasks: list[Task], delays: list[Node], is_adaptive: bool
) -> tuple[Part, Jumps | None, dict[Task, None]]:
    """Return the derivative of the continuous states `x`, the time events, and the tasks that the derivative checks."""
    stores, rewriter = layout.stores, layout.step_jumps
    tasks = layout.tasks.with_role("derivative")
    checked = upstream(tasks)
    switching = layout.switching
    checks = [(switching.unswitched(fails), fault) for fails, fault in checks_of(checked)]
    if layout.may_jump:
        # Find the time events of all that is computed during a step, since their sides need variables first.
        followers = [*layout.tasks.with_role("history"), *layout.tasks.with_role("track")]
        layout.with_sides(switching.slopes.values())
        guards = [task for task in guard_tasks if task.role != "switch"]
        layout.with_sides(leaf for task in (*followers, *guards) for leaf in leaves(task.value))
        layout.with_sides(fails for fails, _ in (*checks, *checks_of(upstream(followers))))
        layout.with_sides([*delays, *switching.watched, *(task.value for task in thinned_timers(layout))])
        stores.add(rewriter.sides)

    def within_step(nodes: Iterable[Node]) -> list[Node]:
        roots = without_repeated_calls(layout.within_step(nodes))
        # A fixed step has no Jacobian whose code tables would shorten, and in lanes they can cost it a fifth.
        return fuse_last_sums(tabulate_uneven_sums(roots) if is_adaptive else roots)

    derivative = stores.part([(x, switching.slopes)], checks, within_step)
    if not rewriter.sides:
        return derivative, None, checked
    times, _ = stores.vector([*rewriter.times, constant(np.inf)])
    t, t_start = layout.signals.time, stores.views[layout.t_start]
    # Rounding must not put the next jump at the present time, or the run would stand still.
    just_after_now = t + 4 * time_tolerance(t, t_start) + TINY_TIME
    soonest = maximum(reduce("min", times.values[0]), just_after_now)
    return derivative, Jumps(stores.part(rewriter.sides), Part([soonest])), checked
