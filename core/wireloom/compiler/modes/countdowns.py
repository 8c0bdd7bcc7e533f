"""Takes a block's `countdowns` away from the solver, where they fall at a rate that changes only at instants.

Such a state is a line in time, so the time loop can work out when it reaches 0, with no steps and no search. A block
that names a ceiling gets the same for a rate that follows the time: its countdown then falls at a bound on that rate.
"""

from dataclasses import replace

from wireloom.compiler.assemble.time_events import JumpRewriter
from wireloom.compiler.schedule.signals import Signals
from wireloom.errors import DiagramError
from wireloom.ir.node import Node, dependents, rebuild, rewrite, symbol, walk
from wireloom.ir.primitives.callbacks import LIKE
from wireloom.ir.transforms.bounds import has_bounds
from wireloom.ir.transforms.function_bounds import FUNCTION_RULES
from wireloom.ir.trees import leaves


def make_timers(signals: Signals) -> None:
    """Turn each such countdown's guard into a task with the role "timer", whose value is the state's derivative.

    The task sets the countdown, and after that its ceiling, if the derivative follows the time.
    """
    tasks = signals.tasks
    guards = {
        (block.path, state): tasks.guards[block.path, guard]
        for block in tasks.blocks
        for guard, state in type(block.block).countdowns.items()
    }
    if not guards:
        return
    rates = [task for task in tasks.with_role("derivative") if (task.block.path, task.name) in guards]
    changing = [state for state in tasks.states.values() if state.is_continuous]
    changing += [task.sets[0] for task in tasks.with_role("track")]
    order = walk(task.value for task in rates)
    follows_states = dependents(order, [leaf for state in changing for leaf in leaves(state.value)])
    follows_time = dependents(order, [signals.time])
    for rate in rates:
        (state,) = rate.sets
        if state.value.shape:
            raise DiagramError(f"Block {rate.block.path!r}: Its countdown {state.name!r} must be one number.")
        if rate.value in follows_states:
            continue
        value, sets = rate.value, [state]
        if value in follows_time:
            ceiling, value = type(rate.block.block).ceilings.get(state.name), _without_python(value)
            if ceiling is None or not _has_bounds_between_time_events(value, signals.time):
                continue
            sets.append(tasks.states[rate.block.path, ceiling])
        timer = guards[rate.block.path, rate.name]
        timer.role = "timer"
        timer.value, timer.checks, timer.needs, timer.sets = value, rate.checks, rate.needs, sets
        state.spec = replace(state.spec, derivative=None)
        tasks.all.remove(rate)
        signals.order.remove(rate)


def _without_python(value: Node) -> Node:
    """Return a value with each call of Python that `debug` has made replaced by its trace."""
    return rewrite([value], {}, lambda node, args: args[1] if node.op is LIKE else rebuild(node, args))[0]


def _has_bounds_between_time_events(value: Node, time: Node) -> bool:
    (with_sides,) = JumpRewriter(time, symbol(), [], in_steps=True).rewrite([value])
    return has_bounds(with_sides, [time], FUNCTION_RULES)


def refuse_random_times(signals: Signals) -> None:
    """For a study that needs slopes or means: refuse the countdowns that are drawn at random."""
    for task in signals.tasks.with_role("reset"):
        if task.draws and task.name in type(task.block.block).countdowns:
            raise DiagramError(
                f"Block {task.block.path!r} jumps at random times, so a run of it has no slopes and no typical path. "
                "Study its differential equations, or make a plain run with replicas."
            )
