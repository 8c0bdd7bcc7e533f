"""Rosenbrock methods: linearly implicit, so a step is one Jacobian, one factorisation and no iteration."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial import polynomial as polynomials

from wireloom.dynamics.failures import not_finite
from wireloom.dynamics.linalg.factoring import Solve
from wireloom.dynamics.linalg.jacobians import Jacobian
from wireloom.dynamics.solvers.stepping import Problem
from wireloom.dynamics.solvers.trials import HeldTrial, Scheme, StepSpan, Trial
from wireloom.dynamics.solvers.vector_math import larger
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.movement import take
from wireloom.ir.primitives.reductions import dot_along
from wireloom.ir.program import Variable, assign, repeat

CHECKED_AT = 0.4
"""The fraction of the step at which the interpolant is tested."""


def _numbers(rows: Sequence[str], width: int) -> np.ndarray:
    return np.array([np.pad(terms, (0, width - len(terms))) for terms in (np.array(r.split(), float) for r in rows)])


class Rosenbrock:
    """A stiffly accurate method, in the form of Hairer and Wanner's RODAS. With J = df/dx, stage i solves

        (I/(gamma h) - J) k[i] = f(t + nodes[i] h, x + a[i] @ k) + c[i] @ k/h + drifts[i] h df/dt.

    The new state is the last stage's plus its k, which is also the error estimate. At the fraction s of the step, the
    interpolant is the straight line plus s (1 - s) times the polynomial in s whose coefficients are `dense @ k`.
    """

    def __init__(self, gamma: float, a: Sequence[str], c: Sequence[str], dense: Sequence[str], order: int) -> None:
        count = len(a)
        states, couplings, bulge = (_numbers(rows, count) for rows in (a, c, dense))
        b = states[-1] + np.eye(count)[-1]
        drifts = np.linalg.solve(np.eye(count) / gamma - couplings, np.ones(count))
        self.gamma = gamma
        self.order = order
        self.degree = len(bulge) + 1
        self.dense = np.diff(np.vstack([-b, bulge, 0 * b]), axis=0)
        # Where a stiff state follows a slow input, both results of a step are right however long it is, and only the
        # interpolant is wrong. So one more stage takes the interpolant's defect, and solves for the error behind it.
        powers = np.vstack([0 * b, self.dense])
        inside, rate = (polynomials.polyval(CHECKED_AT, p) for p in (powers, polynomials.polyder(powers)))
        # A last row, for the new state, has a slope but no stage.
        self.a = np.pad(np.vstack([states, inside, b]), ((0, 0), (0, 1)))
        self.c = np.pad(np.vstack([couplings, -rate, 0 * b]), ((0, 0), (0, 1)))
        self.nodes = self.a[:, :count] @ drifts
        self.drifts = np.pad(drifts, (0, 2))
        self.nodes[abs(self.nodes - 1) < 1e-12] = 1


class ImplicitScheme(Scheme):
    """The trials of a stiff solver, with what is needed to weigh them against explicit ones."""

    handles_stiffness = True
    outlasts_branch = False
    """Whether a trial's `polynomial` and `memory` read only variables that outlast the branch that made the trial."""
    jacobian: Jacobian
    work: float
    """Roughly how many operations it takes to go as far as a one-step method does in a step."""

    def held_trial(self, step: StepSpan, x: Node, slope: Node, held: HeldTrial) -> Trial:
        """Make a trial, and leave its values in some variables."""
        trial = self.trial(step, x, slope)
        held.keep(trial)
        held.broken.set(trial.broken())
        return trial

    def take_over(self, h: Node, patience: Node) -> None:
        """Called when explicit steps of length h end. A mode that they kept ringing gets `patience` steps to die."""

    def one_step_length(self, h: Node) -> Node:
        """Return the step that a one-step method would take where the last trial took h."""
        return h


class RosenbrockScheme(ImplicitScheme):
    """The stages are a loop, so the derivative and the linear solver are compiled once for all of them."""

    def __init__(self, method: Rosenbrock, problem: Problem, jacobian: Jacobian) -> None:
        stages, factoring = len(method.a), jacobian.factoring
        self.method = method
        self.problem = problem
        self.jacobian = jacobian
        stage_work = problem.work + factoring.solving_work + 2 * stages * problem.size
        self.work = jacobian.work + factoring.work + stages * stage_work

    def shift(self, h: Node) -> Node:
        """Return the number whose multiple of I, less the Jacobian, a step solves with."""
        return (1 / h) * (1 / self.method.gamma)

    def trial(self, step: StepSpan, x: Node, slope: Node) -> Trial:
        factoring, held = self.jacobian.factoring, HeldTrial(self.problem)
        first, products, drift, diagonal = self.jacobian.differentiate(step.start, x)
        assign({held.slope: first.values[0], held.fails: first.fails})
        factors = Variable.holding(factoring.factor(products, self.shift(step.length))).get()
        coefficients = self.take_stages(step, x, lambda side: factoring.solve(factors, side), drift, held)
        return held.trial(lambda: [x, *coefficients], lambda: 1 / (1 / step.length + abs(diagonal)))

    def take_stages(self, step: StepSpan, x: Node, solve: Solve, drift: Node | None, held: HeldTrial) -> Node:
        """Write a trial into variables that hold the slope at its start. Return its interpolant, from power 1 up."""
        method = self.method
        t, end, h = step
        count = len(method.a) - 1
        right_side, state, fails, broken = held.slope, held.x, held.fails, held.broken
        k = Variable.local((count, *x.shape))
        coupling = Variable.local(x.shape)
        broken.set(where(not_finite(right_side.get()), 1.0, 0.0))
        a, c, nodes, drifts = map(constant, (method.a.ravel(), method.c.ravel(), method.nodes, method.drifts))
        rate = Variable.holding(1 / h).get()
        with repeat(count) as i:
            k.put(i, solve(right_side.get() if drift is None else fma(take(drifts, i) * h, drift, right_side.get())))
            assign({state: 0.0, coupling: 0.0})
            with repeat(i + 1) as j:
                at, stage = (i + 1) * count + j, k.at(j)
                sums = {state: take(a, at), coupling: take(c, at)}
                assign({total: fma(weight, stage, total.get()) for total, weight in sums.items()})
            state.set(x + state.get())
            node = take(nodes, i + 1)
            part = self.problem.shared_slope(where(node == 1, end, fma(node, h, t)), state.get())
            assign(
                {
                    right_side: fma(coupling.get(), rate, part.values[0]),
                    fails: fails.get() | part.fails,
                    broken: 2 * broken.get() + where(not_finite(part.values[0]), 1.0, 0.0),
                }
            )
        stages = k.get()
        # The slope at the end enters no stage, but a step must not end where there is none.
        assign({held.error: fma(right_side.get(), 0.0, larger(abs(stages[-2]), abs(stages[-1]))), held.unit: 1.0})
        return dot_along(method.dense[:, :, None], stages[:-1], 1)


_SIXTH = "-7.502846399306121 2.561846144803919 -11.627539656261098 -0.18268767659942256 0.030198172008377946"
RODAS5P = Rosenbrock(  # Steinebach (2023)
    gamma=0.21193756319429014,
    a=[
        "",
        "3",
        "2.849394379747939 0.45842242204463923",
        "-6.954028509809101 2.489845061869568 -10.358996098473584",
        "2.8029986275628964 0.5072464736228206 -0.3988312541770524 -0.04721187230404641",
        _SIXTH,
        f"{_SIXTH} 1",
        f"{_SIXTH} 1 1",
    ],
    c=[
        "",
        "-14.155112264123755",
        "-17.97296035885952 -2.859693295451294",
        "147.12150275711716 -1.41221402718213 71.68940251302358",
        "165.43517024871676 -0.4592823456491126 42.90938336958603 -5.961986721573306",
        "24.854864614690072 -3.0009227002832186 47.4931110020768 5.5814197821558125 -0.6610691825249471",
        "30.91273214028599 -3.1208243349937974 77.79954646070892 34.28646028294783 -19.097331116725623 "
        "-28.087943162872662",
        "37.80277123390563 -3.2571969029072276 112.26918849496327 66.9347231244047 -40.06618937091002 "
        "-54.66780262877968 -9.48861652309627",
    ],
    dense=[
        "25.948786856663858 -2.5579724845846235 10.433815404888879 -2.3679251022685204 0.524948541321073 "
        "1.1241088310450404 0.4272876194431874 -0.17202221070155493",
        "-9.91568850695171 -0.9689944594115154 3.0438037242978453 -24.495224566215796 20.176138334709044 "
        "15.98066361424651 -6.789040303419874 -6.710236069923372",
        "11.419903575922262 2.8879645146136994 72.92137995996029 80.12511834622643 -52.072871366152654 "
        "-59.78993625266729 -0.15582684282751913 4.883087185713722",
    ],
    order=5,
)
