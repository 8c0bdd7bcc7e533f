"""When to renew the Jacobian and the factors that Newton's method works with."""

from wireloom.dynamics.linalg.jacobians import Jacobian
from wireloom.dynamics.solvers.stepping import Problem
from wireloom.dynamics.solvers.trials import HeldTrial
from wireloom.ir.node import Node
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.program import Variable, assign, when

LARGEST_MISMATCH = 1.6
"""Factors serve for shifts within this factor of their own."""
CURABLE_SHARE = 0.4
"""About this share of the further iterations would be spared by new factors."""
OLDEST_JACOBIAN = 60.0
"""After so many steps a Jacobian is renewed anyway, since one that is far too stiff makes any guess look right."""


class KeptMatrix:
    """A Jacobian and the factors of shift*I less it, which last until they have wasted what new ones would cost."""

    def __init__(self, problem: Problem, jacobian: Jacobian, iteration_work: float) -> None:
        names, factoring = problem.names.within("matrix"), jacobian.factoring
        self._problem = problem
        self._jacobian = jacobian
        self._jacobian_cost = jacobian.work / iteration_work
        self._factoring_cost = factoring.work / iteration_work / CURABLE_SHARE
        self._products = names.hint("products", (factoring.product_count, problem.size))
        self._factors = names.hint("factors", factoring.shape)
        self.shift = names.hint("shift")
        self.diagonal = names.hint("diagonal", (problem.size,))
        self.age = names.hint("age")
        """The steps since the Jacobian was computed."""
        self._waste_by_jacobian = names.hint("waste_by_jacobian")
        self._waste_by_factors = names.hint("waste_by_factors")
        """The iterations beyond the first of each step, since the Jacobian was computed and since it was factored."""

    def prepare(self, t: Node, x: Node, shift: Node, is_exact: Node, held: HeldTrial) -> Node | None:
        """Renew what is due, or all if `is_exact`. Then `held` gets the slope at (t, x), and df/dt is returned."""
        ratio = shift / self.shift.get()
        is_off = (ratio > LARGEST_MISMATCH) | (ratio < 1 / LARGEST_MISMATCH)
        needs_factors = is_off | (self._waste_by_factors.get() > self._factoring_cost)
        has_paid = self._waste_by_jacobian.get() >= self._jacobian_cost
        needs_jacobian = is_exact | (self.age.get() >= OLDEST_JACOBIAN) | (needs_factors & has_paid)
        drift = Variable.local(x.shape) if self._problem.reads_time else None
        with when(needs_jacobian):
            found = self._jacobian.differentiate(t, x)
            assign({held.slope: found.slope.values[0], held.fails: found.slope.fails})
            assign({self._products: found.products, self.diagonal: found.diagonal})
            if drift and found.drift is not None:
                drift.set(found.drift)
            assign({self.age: 0.0, self._waste_by_jacobian: 0.0})
        with when(needs_jacobian | needs_factors):
            factors = self._jacobian.factoring.factor(self._products.get(), shift)
            assign({self._factors: factors, self.shift: shift, self._waste_by_factors: 0.0})
        return drift.get() if drift else None

    def solve(self, side: Node) -> Node:
        """Solve with the factors."""
        return self._jacobian.factoring.solve(self._factors.get(), side)

    def count_step(self, iterations: Node) -> None:
        """Count a step that has taken so many iterations."""
        wastes = self._waste_by_jacobian, self._waste_by_factors
        assign({self.age: self.age.get() + 1} | {waste: waste.get() + (iterations - 1) for waste in wastes})

    def expire(self, condition: Node) -> None:
        """If a condition holds, have the next step compute a new Jacobian."""
        self.age.set(where(condition, OLDEST_JACOBIAN, self.age.get()))
