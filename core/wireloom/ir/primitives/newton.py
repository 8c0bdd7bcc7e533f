"""The primitive that solves z = f(z, known) by Newton's method."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wireloom.ir.checks import collecting_checks
from wireloom.ir.node import CONSTANT, Node, Primitive, constant, dependents, rewrite, symbol, walk
from wireloom.ir.primitives.callbacks import like
from wireloom.ir.primitives.elementwise import ADD, SUBTRACT, cast, where
from wireloom.ir.primitives.linear_solve import lu_factor, lu_solve
from wireloom.ir.primitives.movement import full, move_axis, pack, ravel, reshape, transpose, unpack
from wireloom.ir.primitives.reductions import reduce
from wireloom.ir.program import Variable, assign, loop, repeat, when
from wireloom.ir.transforms.derivatives import batch, jacobian, pull_back, push_forward
from wireloom.ir.transforms.likeness import like_graphs
from wireloom.ir.transforms.merging import merge

MOST_STEPS = 300
"""How many Newton steps one solution may take."""
MOST_TRIES = 3000
"""How many evaluations of the residual one solution may take."""
TOLERANCE = 1e-13
"""A residual that no step lowers is accepted if it is below this fraction of the terms that it sums."""
_CONVERGED_STEP = 1e-9
_CONVERGED_RESIDUAL = 1e-6
"""The iteration has converged when the step and the residual are below these fractions of the unknowns."""
_USUAL_HALVINGS = 12
_MOST_HALVINGS = 200
_NEAR_BEST = 1.01
"""After the usual halvings, a line search gives up if the residual is within this factor of the best.

Far up an exponential, or outside the domain, the residual is still much larger, and more halvings are worth while.
"""


@dataclass(frozen=True, eq=False)
class RootEquations:
    """residual(unknown, known) = 0, over two vector symbols."""

    unknown: Node
    known: Node
    residual: Node
    slopes: Node
    """The Jacobian of the residual by the unknowns, or only its diagonal."""
    as_given: tuple[list[Node], list[Node]]
    """The symbols, and the values that they must equal, before they were packed into vectors."""

    def at(self, unknown: Node, known: Node) -> list[Node]:
        """Return the residual and its Jacobian at a point."""
        return rewrite([self.residual, self.slopes], {self.unknown: unknown, self.known: known})

    def size_of_terms(self, unknown: Node, known: Node) -> Node:
        """Return the size of the terms that the residual sums. Its rounding error is proportional to this size."""
        sizes = {self.unknown: abs(self.unknown)}
        for node in walk([self.residual]):
            if node.kind == "f" and node.op.derivative and any(arg in sizes for arg in node.args):
                if node.op in (ADD, SUBTRACT):
                    sizes[node] = sum((sizes.get(arg, 0.0) + abs(arg) for arg in node.args), full(node.shape, 0.0))
                elif (size := node.op.derivative(node, [sizes.get(arg) for arg in node.args])) is not None:
                    sizes[node] = abs(size)
        (size,) = rewrite([sizes.get(self.residual, self.unknown)], {self.unknown: unknown, self.known: known})
        return reduce("max", where(size < np.inf, size, 0.0))


def fixed_point(unknowns: list[Node], values: list[Node], guesses: list[Node]) -> list[Node]:
    """Solve unknowns = values for the symbols `unknowns`. The solution is NaN where Newton's method fails."""
    order = walk(values)
    dependent = dependents(order, unknowns)
    used = [*(arg for node in order if node in dependent for arg in node.args), *values]
    independent = list(dict.fromkeys(node for node in used if node not in dependent and node.op is not CONSTANT))
    shapes = [unknown.shape for unknown in unknowns]
    given = pack([cast(node, "f") for node in independent])
    z = symbol(pack(unknowns).shape)
    known = symbol(given.shape)
    pieces = [
        cast(new, old.kind) for new, old in zip(unpack(known, [n.shape for n in independent]), independent, strict=True)
    ]
    replaced = dict(zip([*unknowns, *independent], [*unpack(z, shapes), *pieces], strict=True))
    residual = reshape(merge([[pack(rewrite(values, replaced)) - z]])[0], z.shape)
    equations = RootEquations(z, known, residual, _slopes(residual, z), (unknowns, values))
    return unpack(_root(equations, pack(guesses), given), shapes)


def residuals_at_roots(order: Iterable[Node]) -> list[Node]:
    """Return the equations of each `ROOT` among some nodes, at its solution. That shows what they compute inside."""
    roots = (node for node in order if node.op is ROOT)
    return [rewrite([r.attr.residual], {r.attr.unknown: r, r.attr.known: r.args[1]})[0] for r in roots]


def _slopes(residual: Node, z: Node) -> Node:
    """Return the Jacobian, or only its diagonal if each element has an equation of its own."""
    if all(node.op.elementwise for node in dependents(walk([residual]), [z]) if node is not z):
        (diagonal,) = push_forward([residual], {z: full(z.shape, 1.0)})
        return full(z.shape, 0.0) if diagonal is None else diagonal
    return jacobian(residual, z)


def _solve_linear(vector: Node, slopes: Node) -> Node:
    return vector / slopes if slopes.ndim == 1 else np.linalg.solve(slopes, vector)  # type: ignore


def _root(equations: RootEquations, guess: Node, known: Node) -> Node:
    return Node(ROOT, (guess, known), equations, guess.shape, "f")


def _newton(equations: RootEquations, guess: Node, known: Node) -> Node:
    """Write Newton's method with a backtracking line search, and return the root, or NaN.

    A step that does not lower the residual is halved. Without a usable Jacobian, the step is that of a fixed-point
    iteration. At a local minimum that is no root, or outside the domain, the search restarts further off, on alternate
    sides.
    """
    z = Variable.holding(guess)
    best = Variable.holding(guess)
    step = Variable.holding(full(guess.shape, 0.0))
    lowest = Variable.holding(np.inf)
    restart_factor = Variable.holding(1.0)
    solved = Variable.holding(False)
    tries = Variable.holding(0)
    steps = Variable.holding(0)
    halvings = Variable.holding(0)
    has_slope = Variable.holding(False)
    with loop(lambda: ~solved.get() & (tries.get() < MOST_TRIES) & (steps.get() < MOST_STEPS)):
        here = z.get()
        residual, slopes = equations.at(here, known)
        size = reduce("max", abs(residual))
        advances = size < lowest.get()
        with when(~advances):
            best_point = best.get()
            best_size = lowest.get()
            halved = halvings.get()
            done = has_slope.get() & (best_size < TOLERANCE * equations.size_of_terms(best_point, known))
            has_no_start = best_size == np.inf
            is_at_minimum = (halved > _USUAL_HALVINGS) & (size < _NEAR_BEST * best_size)
            stuck = has_no_start | is_at_minimum | (halved > _MOST_HALVINGS)
            restart = best_point + restart_factor.get() * (where(best_size < np.inf, best_size, 1.0) + abs(best_point))
            assign(
                {
                    solved: done,
                    z: where(done, best_point, where(stuck, restart, best_point + step.get() / 2)),
                    step: step.get() / 2,
                    halvings: halved + 1,
                    lowest: where(stuck, np.inf, best_size),
                    restart_factor: where(stuck, -2.0, 1.0) * restart_factor.get(),
                }
            )
        with when(advances):
            change = -(residual / slopes if slopes.ndim == 1 else lu_solve(lu_factor(slopes), residual))
            usable = reduce("all", abs(change) < np.inf) & reduce("any", change != 0)
            change = where(usable, change, residual)
            step_is_small = reduce("all", abs(change) <= _CONVERGED_STEP * abs(here))
            small = step_is_small & (size <= _CONVERGED_RESIDUAL * reduce("max", abs(here)))
            sloped = reduce("any", ravel(slopes) != 0)
            # With no slope, a residual of 0 may only mean that a restart took z so far that rounding hides the rest.
            exact = (size == 0) & (sloped | (restart_factor.get() == 1))
            assign({best: here, lowest: size, step: change, z: here + change, halvings: 0, has_slope: sloped})
            assign({solved: (small & usable) | exact, steps: steps.get() + 1})
        tries.set(tries.get() + 1)
    return where(solved.get(), z.get(), np.nan)


def _procedure(node: Node, guess: Node, known: Node) -> Node:
    if node.ndim == 1:
        return _newton(node.attr, guess, known)
    count = math.prod(node.shape[1:])
    guesses, knowns = (move_axis(reshape(arg, (len(arg), count)), 1, 0) for arg in node.args)
    roots = Variable.local(guesses.shape)
    with repeat(count) as row:
        roots.put(row, _newton(node.attr, guesses[row], knowns[row]))
    return reshape(move_axis(roots.get(), 0, 1), node.shape)


def _implicit_derivative(node: Node, rule: Callable[..., Node], seed: Node) -> Node:
    """Apply a rule of the implicit function theorem, which is written for one root, along any batch axes."""
    given = [node, node.args[1], seed]
    symbols = [symbol(value.shape[:1]) for value in given]
    # Discard the checks for a singular matrix, which would refer to these temporary symbols.
    with collecting_checks():
        result = rule(node.attr, *symbols)
    if node.ndim == 1:
        return rewrite([result], dict(zip(symbols, given, strict=True)))[0]
    count = math.prod(node.shape[1:])
    columns = {one: reshape(value, (len(value), count)) for one, value in zip(symbols, given, strict=True)}
    return reshape(batch([result], columns, count)[0], (len(result), *node.shape[1:]))


def _tangent(equations: RootEquations, root: Node, known: Node, tangent: Node) -> Node:
    residual, slopes = equations.at(root, known)
    (change_of_residual,) = push_forward([residual], {known: tangent})
    return full(root.shape, 0.0) if change_of_residual is None else -_solve_linear(change_of_residual, slopes)


def _cotangent(equations: RootEquations, root: Node, known: Node, cotangent: Node) -> Node:
    residual, slopes = equations.at(root, known)
    (pulled,) = pull_back(residual, [known], -_solve_linear(cotangent, transpose(slopes, range(slopes.ndim)[::-1])))
    return full(known.shape, 0.0) if pulled is None else pulled


def _with_numbers_as_known(equations: RootEquations, numbers: list[Node]) -> RootEquations:
    """Return the equations in which some numbers are further elements of `known`, without a slope."""
    known = symbol((equations.known.size + sum(number.size for number in numbers),))
    old_known, *pieces = unpack(known, [node.shape for node in (equations.known, *numbers)])
    replaced = {number: like(piece, constant(0.0)) for number, piece in zip(numbers, pieces, strict=True)}
    residual, slopes = rewrite([equations.residual, equations.slopes], replaced | {equations.known: old_known})
    return replace(equations, known=known, residual=residual, slopes=slopes)


def _root_with_numbers(equations: RootEquations, numbers: list[Node], guess: Node, known: Node) -> Node:
    return _root(equations, guess, pack([known, *numbers]))


def _share_equations(nodes: list[Node]) -> dict[Node, Callable[..., Node]]:
    """Give roots of like equations one `RootEquations`, and pass each the numbers in which it differs."""
    inner = {node: node.attr for node in nodes if node.ndim == 1}
    builders: dict[Node, Callable[..., Node]] = {}
    for own in like_graphs({node: [e.unknown, e.known, e.residual, e.slopes] for node, e in inner.items()}):
        first = next(iter(own))
        shared = _with_numbers_as_known(first.attr, own[first])
        builders |= {node: partial(_root_with_numbers, shared, numbers) for node, numbers in own.items()}
    return builders


ROOT = Primitive(
    "root",
    build=lambda node, guess, known: _root(node.attr, guess, known),
    value=lambda node, guess, known: guess,  # NumPy values only settle shapes, for which the guess serves.
    derivative=lambda node, tangents: (
        None if tangents[1] is None else _implicit_derivative(node, _tangent, tangents[1])
    ),
    pullback=lambda node, cotangent, position: _implicit_derivative(node, _cotangent, cotangent) if position else None,
    batch=lambda node, count, guess, known: _root(node.attr, guess, known),
    make_alike=_share_equations,
    procedure=_procedure,
)
