"""How far a decay is followed, which depends on whether the state may grow again.

Near 0, a slope is the states times some gains. While those gains stay as they are, what has decayed goes on decaying.
A population comes back only because something else, such as the time or its prey, has changed its rate of growth.
"""

import numpy as np

from wireloom.dynamics.solvers.stepping import Problem
from wireloom.dynamics.solvers.trials import StepSpan, Trial
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import System
from wireloom.ir.node import Node, dependents, walk
from wireloom.ir.primitives.callbacks import CALL
from wireloom.ir.primitives.elementwise import ADD, FMA, MAXIMUM, MINIMUM, SUBTRACT, where
from wireloom.ir.primitives.movement import CONCATENATE, SCATTER_ADD
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, when

DECAY_SHARE = 1e-30
"""A decay is followed down to this share of its peak. That takes about 250 steps."""
REGROWTH_SHARE = 1e-280
"""The same for a state that may grow again, which is followed nearly to the end of float64's range."""
STEADY_SHARE = 1e-4
"""A decay is steady if its rate changes by less than this share in a step. Then it hides no mode that grows."""

_WITHOUT_GAIN = ADD, SUBTRACT, MINIMUM, MAXIMUM, CONCATENATE, SCATTER_ADD
"""The operations in which no argument scales another."""


class DecayDepths:
    """Chooses for each state the share of its peak down to which it is followed."""

    def __init__(self, problem: Problem, names: StateNames) -> None:
        may_regrow = _may_regrow(problem.system)
        self._problem = problem
        self._shares = np.where(may_regrow, REGROWTH_SHARE, DECAY_SHARE)
        may_settle = may_regrow.any() and _is_autonomous(problem)
        self._has_settled = names.hint("has_settled", kind="b") if may_settle else None
        """Whether every state rests or has died away, so that nothing is left to change a gain."""

    def shares(self) -> Node | np.ndarray:
        """Return the shares for the next step."""
        return where(self._has_settled.get(), DECAY_SHARE, self._shares) if self._has_settled else self._shares

    def after_trial(self, step: StepSpan, x: Node, slope: Node, trial: Trial, peak: Node) -> dict[Variable, Node]:
        """Return the values for some variables if a trial from x is accepted."""
        if not self._has_settled:
            return {}
        problem = self._problem
        is_deep = abs(trial.x) < DECAY_SHARE * peak
        has_settled = Variable.holding(False)
        with when(reduce("any", is_deep), rare=True):
            steps_left = (problem.horizon - step.start) / step.length
            rests = abs(trial.x - x) * steps_left <= problem.rtol * abs(x)
            rate = trial.slope / trial.x
            decays_steadily = abs(rate - slope / x) < -STEADY_SHARE * rate
            has_died = is_deep & (decays_steadily | self._has_settled.get())
            has_settled.set(~reduce("any", ~(rests | has_died)))
        return {self._has_settled: has_settled.get()}


def _is_autonomous(problem: Problem) -> bool:
    """Tell whether nothing but the continuous states can change the slope, and nothing else can change them."""
    system = problem.system
    has_events = system.clocks or system.guards or system.jumps or system.countdowns or system.entities
    return not (has_events or problem.reads_time)


def _may_regrow(system: System) -> np.ndarray:
    """Tell for each state whether its slope has a gain that may change. The answer is the same throughout a block."""
    (slope,) = system.derivative.values
    order = walk([slope])
    affected = dependents(order, _changing_gains(system, order))
    blocks = slope.args if slope.op is CONCATENATE else [slope]
    return np.concatenate([np.full(block.size, block in affected) for block in blocks])


def _changing_gains(system: System, order: list[Node]) -> list[Node]:
    """Return the nodes in which a function of the states is scaled, or switched, by another signal."""
    of_states = dependents(order, [system.x, *system.functions])
    stored = [symbol for symbol, variable in system.variables.items() if variable.storage not in ("shared", "own")]
    # Each node that may change has an origin: the one signal of which it is an elementwise function, or else itself.
    origins = {symbol: symbol for symbol in (system.time, *system.functions, *stored)}
    gains = []
    for node in order:
        sources = {origins[arg] for arg in node.args if arg in origins}
        if not sources:
            continue
        origins[node] = sources.pop() if node.op.elementwise and len(sources) == 1 else node
        factors = [] if node.op in _WITHOUT_GAIN else node.args[:2] if node.op is FMA else node.args
        is_scaled = len({origins[factor] for factor in factors if factor in origins}) > 1
        if node.kind == "f" and (is_scaled or node.op is CALL) and not of_states.isdisjoint(factors):
            gains.append(node)
    return gains
