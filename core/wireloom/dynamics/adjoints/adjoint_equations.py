"""The way back along adaptive steps: the adjoint equations a' = -(df/dx)' a, integrated by the run's own solver.

The steps of the run suit its states, but not their slopes: at rest, they are far too long. So the adjoints get steps
of their own, and read the states from the interpolants on the tape. A stiff solver then needs no transposed form.

The slopes by everything else that f reads are integrals along the way. Those of small arrays are further states. A
large array has only one, an arbitrary sum of its elements, to show step control how fast they change. Its elements
are integrated by Gauss's rule.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from wireloom.dynamics.adjoints.adjoint_values import AdjointChange, Adjoints
from wireloom.dynamics.adjoints.operations import Operations
from wireloom.dynamics.adjoints.outer_products import outer_factors
from wireloom.dynamics.failures import Failures
from wireloom.dynamics.loop.tracking import ADAPTIVE_INTERVALS, point_in_step
from wireloom.dynamics.solvers.solver import Solver
from wireloom.dynamics.solvers.step_control import FEWEST_STEPS
from wireloom.dynamics.solvers.stepping import Interpolant, Problem, StepAttempt, polynomial_at
from wireloom.dynamics.solvers.tolerances import NOT_GIVEN
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Part
from wireloom.ir.node import Node, constant, rewrite, symbol
from wireloom.ir.primitives.elementwise import fma, where
from wireloom.ir.primitives.movement import full, pack, ravel, take, unpack
from wireloom.ir.primitives.reductions import dot_along, reduce
from wireloom.ir.program import Variable, assign, loop, repeat, when
from wireloom.ir.transforms.transposing import total

MOST_INTEGRALS = 24
"""So many slopes at most are states, since each makes a stiff solver's matrix larger."""
GAUSS_POINTS = 3
"""With three points, Gauss's rule has the sixth order."""


class AdjointEquations:
    """Goes back over one step at a time. The solver sees the time negated, so that it runs forward."""

    def __init__(
        self,
        operations: Operations,
        solver: Solver | None,
        adjoints: Adjoints,
        sources: Mapping[Node, Node],
        failures: Failures,
    ) -> None:
        self._system = system = operations.system
        self._operations = operations
        self._solver = solver if system.x in adjoints.variables else None
        self._adjoints = adjoints
        self._failures = failures
        self.polynomial = [symbol(system.x.shape) for _ in range(solver.degree + 1 if solver else 1)]
        """The symbols of the coefficients of the states along a step."""
        self._moment = symbol()
        """A time in the step. The system's own time is the step's start."""
        fraction = (self._moment - system.time) / (operations.step_end - system.time)
        self._in_step = {system.time: self._moment, system.x: polynomial_at(self.polynomial, fraction)}

        self._tracked = [node for node in operations.tracks if node in adjoints.variables]
        self._track_values: dict[Node, Node] = {}
        self._before_tracks: dict[Node, Node] = {}
        if system.tracks and self._tracked:
            part = system.tracks.along_steps
            nodes = [operations.tangents.symbols[target] for target in part.targets]
            self._track_values = self._along_step(dict(zip(nodes, part.values, strict=True)))
            self._before_tracks = self._along_step(
                adjoints.change(adjoints.terms_of(operations.tracks), operations.tracks).new
            )
        rates = self._lay_out_states(sources) if self._solver else []
        roots = [*rates, *self._track_values, *self._track_values.values(), *self._before_tracks.values()]
        read = [system.time, operations.step_reached, *Part(roots).symbols]
        self.needed = [node for node in dict.fromkeys(read) if node is not self._moment]
        """The symbols that the way back over a step reads."""

    def _along_step(self, values: Mapping[Node, Node]) -> dict[Node, Node]:
        return dict(zip(values, rewrite(values.values(), self._in_step), strict=True))

    def _lay_out_states(self, sources: Mapping[Node, Node]) -> list[Node]:
        """Choose the states of the adjoint equations. Return all that is integrated."""
        x, adjoints = self._system.x, self._adjoints
        terms = adjoints.terms([(self._operations.slope[x], adjoints.symbols[x])])
        own = total(terms.pop(x)) if x in terms else full(x.shape, 0.0)
        self._integrals: list[Node] = []
        rates, sums, self._by_gauss = [own], [], {}
        numbers = np.random.default_rng(0)
        for node in sorted(terms, key=lambda node: node.size):
            wanted = sources.get(node, constant(True))
            if node.size + sum(each.size for each in self._integrals) <= MOST_INTEGRALS:
                self._integrals.append(node)
                rates.append(where(wanted, total(terms[node]), 0.0))
            else:
                sums.append(total([_arbitrary_sum(where(wanted, term, 0.0), numbers) for term in terms[node]]))
                self._by_gauss[node] = total(terms[node])
        self._by_gauss = self._along_step(self._by_gauss)
        sums = [total(sums[start::MOST_INTEGRALS]) for start in range(min(len(sums), MOST_INTEGRALS))]
        (self._rate,) = rewrite([pack([*rates, *sums])], self._in_step)
        return [self._rate, *self._by_gauss.values()]

    def prepare(self, taped: Sequence[Node], rtol: Node, horizon: Node) -> None:
        """Make the solver's stepper, given which symbols each step has on the tape. This comes before `undo_step`."""
        if not self._solver:
            return
        system, names = self._system, StateNames()
        self._held = {node: Variable(node.shape, node.kind) for node in taped}
        """The values of the present step."""
        self._states = Variable(self._rate.shape)
        self._has_restarted = Variable((), "b")
        states, negated_time, start = symbol(self._rate.shape), symbol(), Variable()
        start.set(-horizon)
        own = {self._moment: -negated_time, self._adjoints.symbols[system.x]: states[: system.x.size]}
        inputs = {node: variable for node, variable in system.variables.items() if node not in self._held}
        backward = replace(
            system,
            time=negated_time,
            t_start=start,
            variables={states: self._states, **inputs, **self._held},
            state=self._states,
            modes=None,
            derivative=Part(rewrite([self._rate], own)),
            **dict.fromkeys(["state_code", "solver_code", "chatter_code", "stiffness_code"], 1),  # type: ignore[arg-type]
        )
        t_start = system.t_start.get()
        problem = Problem(
            system=backward,
            names=names.within("solver"),
            failures=self._failures,
            rtol=rtol,
            atol=None,
            state_atols=full(states.shape, NOT_GIVEN),
            largest_step=(horizon - t_start) / FEWEST_STEPS,
            horizon=-t_start,
        )
        self._stepper = self._solver.stepper(problem)
        self._interpolant = Interpolant(names.within("last_step"), states.size, self._solver.degree)

    def undo_step(self, known: Mapping[Node, Node]) -> None:
        """Take the adjoints from the end of a step to its start. `known` has the values of the symbols in `needed`."""
        start, reached = known[self._system.time], known[self._operations.step_reached]
        if self._solver:
            self._load(known)
        if not self._tracked:
            self._integrate(known, Variable.holding(reached), start)
            return
        before = self._states_before_points(known)
        now = Variable.holding(reached)
        x = self._system.x
        # The last turn has no point, and goes the rest of the way.
        with repeat(ADAPTIVE_INTERVALS + 2) as turn:
            point = ADAPTIVE_INTERVALS - turn
            time = where(point < 0, start, point_in_step(start, reached, point, ADAPTIVE_INTERVALS))
            kick = Variable.holding(full(x.shape, 0.0))
            with when(point >= 0):
                at_point = {**known, self._moment: time} | {node: own.at(point) for node, own in before.items()}
                self._undo_point(at_point, kick)
            if self._solver:
                with when((point < 0) | reduce("any", kick.get() != 0)):
                    self._integrate(known, now, time)
                    own = self._adjoints.variables[x]
                    own.set(own.get() + kick.get())

    def _states_before_points(self, known: Mapping[Node, Node]) -> dict[Node, Variable]:
        """Follow the tracked states along the step again, and return what they are before each point."""
        start, reached = known[self._system.time], known[self._operations.step_reached]
        states = {node: Variable.holding(known[node]) for node in self._track_values}
        before = {node: Variable.local((ADAPTIVE_INTERVALS + 1, *node.shape)) for node in states}
        with repeat(ADAPTIVE_INTERVALS + 1) as point:
            at_point = {node: state.get() for node, state in states.items()}
            for node, value in at_point.items():
                before[node].put(point, value)
            at_point[self._moment] = point_in_step(start, reached, point, ADAPTIVE_INTERVALS)
            assign(dict(zip(states.values(), rewrite(self._track_values.values(), {**known, **at_point}), strict=True)))
        return before

    def _undo_point(self, known: Mapping[Node, Node], kick: Variable) -> None:
        """Go back over one update of the tracked states. What it adds to the adjoint of x is left in `kick`."""
        adjoints, x = self._adjoints, self._system.x
        new = dict(self._before_tracks)
        if x in new:
            present = {own: adjoints.variables[node].get() for node, own in adjoints.symbols.items()}
            kick.set(rewrite([new.pop(x)], {**known, **present, adjoints.symbols[x]: full(x.shape, 0.0)})[0])
        adjoints.apply(AdjointChange(new, {}), known)

    def _load(self, known: Mapping[Node, Node]) -> None:
        """Hand a step's values to the solver. It must restart if the equations have changed since the later step."""
        of_step = {self._system.time, self._operations.step_end, self._operations.step_reached, *self.polynomial}
        is_same = self._has_restarted.get()
        for node, variable in self._held.items():
            if node not in of_step and node not in self._track_values:
                is_same = is_same & reduce("all", variable.get() == known[node])
        assign({self._has_restarted: is_same} | {variable: known[node] for node, variable in self._held.items()})

    def _integrate(self, known: Mapping[Node, Node], now: Variable, until: Node) -> None:
        """Take the adjoints from the time `now` back to an earlier time."""
        if not self._solver:
            return
        size = self._system.x.size
        own, states = self._adjoints.variables[self._system.x], self._states
        has_jumped = ~self._has_restarted.get() | reduce("any", states.get()[:size] != own.get())
        with when(has_jumped):
            states.set(pack([own.get(), states.get()[size:]]))
            self._stepper.restart(-now.get(), states.get(), -until)
        self._has_restarted.set(True)
        at_first = Variable.holding(states.get())
        with loop(lambda: (now.get() > until) & (self._failures.code.get() == 0)):
            t = -now.get()
            step = self._stepper.attempt(t, states.get(), -until)
            with when(step.accepted):
                self._apply_gauss(known, t, step)
                assign({now: -step.end, states: step.x, **step.kept})
        own.set(states.get()[:size])
        gains = unpack((states.get() - at_first.get())[size:], [node.shape for node in self._integrals])
        for node, gain in zip(self._integrals, gains, strict=True):
            variable = self._adjoints.variables[node]
            variable.set(variable.get() + gain)

    def _apply_gauss(self, known: Mapping[Node, Node], t: Node, step: StepAttempt) -> None:
        if not self._by_gauss:
            return
        points, weights = np.polynomial.legendre.leggauss(GAUSS_POINTS)
        x, length = self._system.x, step.end - t
        self._interpolant.keep(t, step)
        with repeat(GAUSS_POINTS) as point:
            time = fma(take(constant((points + 1) / 2), point), length, t)
            weighted = self._interpolant.at(time)[: x.size] * (take(constant(weights / 2), point) * length)
            at_point = {**known, self._moment: -time, self._adjoints.symbols[x]: weighted}
            gains = rewrite(self._by_gauss.values(), at_point)
            variables = [self._adjoints.variables[node] for node in self._by_gauss]
            assign({own: total([own.get(), gain]) for own, gain in zip(variables, gains, strict=True)})


def _arbitrary_sum(term: Node, numbers: np.random.Generator) -> Node:
    """Return a sum of an array's elements with arbitrary weights. An outer product is summed without being made."""

    def weighted(vector: Node) -> Node:
        return dot_along(ravel(vector), constant(numbers.uniform(1, 2, vector.size)), 0)

    factors = outer_factors(term)
    return weighted(factors[0]) * weighted(factors[1]) if factors else weighted(term)
