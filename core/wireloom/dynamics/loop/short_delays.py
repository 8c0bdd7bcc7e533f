"""Steps that are far longer than a delay.

Such a step reads a past that lies within itself. Carrying the history on would feed each step's error back through the
delay, magnified, and a stiff loop would hold the steps to the delay. So the output is taken to be the present input,
which a stiff solver sees in its Jacobian, less the input's change over the delay. Only that small change is carried on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wireloom.dynamics.solvers.stepping import work_in
from wireloom.dynamics.solvers.vector_math import smaller
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Delayed, System
from wireloom.ir.node import Node, constant, rewrite
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.movement import concatenate, full
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Variable, assign
from wireloom.ir.transforms.derivatives import push_forward

LEAST_RATIO = 16.0
"""A step must be allowed so many delays, or the change that is carried on could feed back and grow."""
FIRST_SPACING = 32.0
"""Until the trend is in use, its points are so many delays apart, or it would show only the errors of short steps."""
MOST_GROWTH = 4.0
"""A step is at most so many times the last, since the estimate of its error may be near 0 by chance."""
POINTS = 4
"""The ends of steps that it takes to fit a parabola and to judge it."""
MOST_IN_SERIES = 3
"""Each look at a delay computes the inputs of all that feed it, so longer chains are left to their histories."""
SURELY_CHEAP = 32
"""With up to so many states, no further coupling makes a Jacobian much dearer."""


class InputTrend:
    """The parabola through a delay's input at the ends of the last steps, in divided differences."""

    def __init__(self, names: StateNames, size: int) -> None:
        self._times = [names.hint(f"times.{back}") for back in range(POINTS - 1)]
        self._differences = [names.hint(f"differences.{order}", (size,)) for order in range(POINTS - 1)]
        self._count = names.hint("count")
        """The points since the last jump."""
        self.longest_step = names.hint("longest_step")
        """The longest step for which the trend serves, or 0 if it is not in use."""

    def forget(self) -> None:
        """Start again, after a jump."""
        assign({self._count: 0.0, self.longest_step: 0.0})

    def wants_point(self, t: Node, delay: Node) -> Node:
        """Tell whether the end of a step at this time should be a point."""
        spacing = where(self.longest_step.get() > 0, 0.0, FIRST_SPACING * delay)
        return (self._count.get() == 0) | (t > self._times[0].get() + spacing)

    def add(self, t: Node, value: Node, delay: Node, tolerance: Node) -> None:
        """Take in the input at the end of a step, and find how long the next step may be."""
        times, count = [time.get() for time in self._times], self._count.get()
        new = [value]
        for order, (time, old) in enumerate(zip(times, self._differences, strict=True)):
            new.append(where(count > order, (new[-1] - old.get()) / (t - time), 0.0))
        # A step of h ahead, the parabola's slope is off by about 12 h**2 times the third difference.
        accurate = np.sqrt(reduce("min", tolerance / (12 * delay * abs(new[-1]) + 1e-300)))
        longest = smaller(MOST_GROWTH * (t - times[0]), accurate)
        serves = (count >= POINTS - 1) & (longest >= LEAST_RATIO * delay)
        assign(dict(zip(self._times, [t, *times], strict=False)) | dict(zip(self._differences, new, strict=False)))
        assign({self._count: smaller(count + 1, float(POINTS)), self.longest_step: where(serves, longest, 0.0)})

    def change(self, t: Node, delay: Node) -> Node:
        """Return by how much the input has changed over the delay before a time."""
        _, slope, curvature = (difference.get() for difference in self._differences)
        return delay * fma(curvature, (t - self._times[0].get()) + (t - self._times[1].get()) - delay, slope)


def may_be_short(system: System) -> list[bool]:
    """Tell for each delay whether its input can be computed at every stage of a step, at little cost."""
    affordable = work_in(system.derivative.values) + 100
    present: dict[Node, Node] = {}
    symbols = {line.symbol for line in system.delays}
    for _ in range(MOST_IN_SERIES):
        waiting = [line for line in system.delays if line.symbol not in present]
        ready = [line for line in waiting if symbols.intersection(line.signal.symbols) <= present.keys()]
        inputs = {line.symbol: rewrite(line.signal.values, dict(present))[0] for line in ready}
        present |= {symbol: value for symbol, value in inputs.items() if work_in([value]) <= affordable}
    if system.state.size > SURELY_CHEAP and present and _fills_jacobian(system, present):
        present = {}
    return [line.symbol in present for line in system.delays]


def _fills_jacobian(system: System, present: dict[Node, Node]) -> bool:
    """Tell whether the loops through the delays would make a sparse Jacobian far fuller."""
    from wireloom.dynamics.linalg.sparsity import jacobian_pattern

    (slope,), most_entries = system.derivative.values, 100 * system.state.size
    alone = jacobian_pattern(slope, system.x, most_entries)
    if alone is None:
        return False
    closed = jacobian_pattern(rewrite([slope], dict(present))[0], system.x, most_entries)
    return closed is None or len(closed.columns) > 4 * (len(alone.columns) + system.state.size)


@dataclass(frozen=True)
class ShortLine:
    """A delay at the start of a step. `scale` is its tolerance if its trend is in use, and else 0."""

    delayed: Delayed
    output: Node
    delay: Node
    scale: Node


def may_oscillate(system: System, lines: Sequence[ShortLine], t: Node) -> Node:
    """Tell whether the delays may make a loop unstable, which long steps would not show.

    In x' = -a x - g x(t - delay), that takes g > a and g*delay > 1. Here a and g are the rates at which the delays'
    inputs answer to a nudge of their outputs.
    """
    x = Variable.holding(system.state.get()).get()
    outputs = {line.delayed.symbol: Variable.holding(line.output).get() for line in lines}
    (slope,) = system.evaluate(system.derivative, t, x, outputs).values
    inputs = concatenate([system.evaluate(line.delayed.signal, t, x, outputs).values[0] for line in lines])
    scales = concatenate([line.scale for line in lines])
    delays = concatenate([full(line.scale.shape, line.delay) for line in lines])

    def product(root: Node, tangents: dict[Node, Node]) -> Node:
        (tangent,) = push_forward([root], tangents)
        return full(root.shape, 0.0) if tangent is None else tangent

    def in_inputs(change: Node) -> Node:
        return where(scales > 0, product(inputs, {x: change}) / scales, 0.0)

    def nudge(line: ShortLine) -> Node:
        # Equal nudges could cancel, as they do in diffusion.
        return line.scale * constant(np.sign(np.sin(np.arange(1.0, 1 + line.scale.size) ** 2)))

    push = product(slope, {outputs[line.delayed.symbol]: nudge(line) for line in lines})
    gains, decays = in_inputs(push), in_inputs(product(slope, {x: push}))
    own_rate = -dot_along(gains, decays, 0) / dot_along(gains, gains, 0)
    return reduce("any", (abs(gains) * delays > 1) & (abs(gains) > own_rate))
