"""The values of parameters, fields or trainable states that make a cost least."""

import secrets
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from wireloom import later
from wireloom.errors import DiagramError, Interrupted, SimulationError, did_you_mean, quoted, reworded
from wireloom.model.diagram import Diagram
from wireloom.model.parameters import Distribution, Values
from wireloom.studies.common.preparation import Subject
from wireloom.studies.common.search_progress import SearchProgress
from wireloom.studies.common.unknowns import Unknowns
from wireloom.studies.gradient.gradients import no_path, only_jumps, refuse_undefined
from wireloom.studies.gradient.objective import Objective
from wireloom.studies.optimize.adam import train
from wireloom.studies.optimize.descent import descend
from wireloom.studies.optimize.minimum_check import look_around
from wireloom.studies.optimize.problem import DesignProblem, sides_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OPTIMIZERS = ("auto", "adam", "l-bfgs-b", "slsqp", "cobyqa")
ITERATIONS = 500
RATE = 0.01
MOST_ELEMENTS = {"slsqp": 2000, "cobyqa": 200}
"""These methods keep dense matrices, and their own work grows with the cube of the elements or faster."""
TRIED_MOVES = (0.03, -0.03, 0.5, -0.5, 3.0, -0.9)
"""Without slopes, an unknown has no path to the cost if moves by these parts of its size change nothing."""


@dataclass(eq=False, repr=False)
class Optimum:
    """The best `parameters` that a search has found, the cost's `value` there, and the `diagram` that has them."""

    name: str
    cost: str
    parameters: dict[str, Any]
    value: float
    converged: bool
    """Whether the point has been confirmed as a local minimum."""
    history: np.ndarray
    """The cost at the start and after each iteration."""
    diagram: Diagram
    first: dict[str, Any]
    slack: dict[str, float]
    """By how much each constraint is met."""
    optimizer: str
    evaluations: int
    replicas: int | None

    def plot(self) -> "Figure":
        """Plot the history, and how the parameters have moved. Return the matplotlib Figure."""
        return later.plots.shown(later.design_figures.draw_optimum, self)

    def summary(self) -> str:
        """Return a table of the parameters and the constraints, as text."""
        return later.study_summaries.optimum_text(self)

    __str__ = summary

    def __repr__(self) -> str:
        return f"<Optimum of {self.cost!r} = {self.value:g} by {', '.join(self.parameters)}>"


def optimize(
    diagram: Subject,
    cost: str,
    parameters: str | Iterable[str] | Mapping[str, Any],
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    constraints: str | Iterable[str] = (),
    optimizer: str = "auto",
    iterations: int | None = None,
    rate: float | None = None,
    **settings: Any,
) -> Optimum:
    """Find the parameters, fields or trainable states at which a `cost`, a formula over final values, is least.

    The search starts from the diagram's own values, or from those of a dict. `bounds` gives names a (low, high), and
    `constraints` are inequalities over final values. With replicas, the cost and the constraints' sides are means.
    "adam" takes steps of about `rate`, each on new noise. After Ctrl-C, the exception's `result` is the best so far.
    """
    texts = [constraints] if isinstance(constraints, str) else list(constraints)
    _check_search(optimizer, iterations, rate, texts)
    inequalities = [(text, *sides) for text in texts for sides in sides_of(text)]
    unknowns = Unknowns.of(diagram, parameters, settings, "optimize")
    objective = _objective(unknowns, cost, inequalities)
    given_seed = objective.study.settings.seed
    seed = secrets.randbits(128) if given_seed is None else given_seed
    iterations = iterations or ITERATIONS

    def result(converged: bool) -> Optimum:
        best = problem.best
        slack: dict[str, float] = {}
        for (text, *_), excess in zip(inequalities, best.excess, strict=True):
            slack[text] = min(slack.get(text, np.inf), -float(excess))
        return Optimum(
            name=unknowns.study.flat.name,
            cost=cost,
            parameters=unknowns.split(best.x),
            value=best.cost,
            converged=converged,
            history=np.array(problem.history),
            diagram=unknowns.diagram(best.x),
            first=unknowns.split(unknowns.vector),
            slack=slack,
            optimizer=method,
            evaluations=problem.runs,
            replicas=objective.ensemble_size,
        )

    # A search without a minimum may run off to numbers that overflow.
    with SearchProgress(unknowns.study.flat.name, unknowns.study.settings) as progress, np.errstate(all="ignore"):
        problem = DesignProblem(objective, *unknowns.limits(bounds or {}), seed, progress.show)
        try:
            method = _start(problem, optimizer)
        except Interrupted:
            raise Interrupted from None  # The part of a first run is no optimum.
        try:
            if not problem.has_slopes:
                _refuse_idle_unknowns(problem)
            if method == "adam":
                train(problem, rate or RATE, iterations, is_random := _is_random(objective))
                converged = not is_random and bool(look_around(problem, problem.best))
            else:
                converged = descend(problem, method, iterations)
        except KeyboardInterrupt:
            raise Interrupted(result(converged=False)) from None
        except SimulationError as error:
            error.result = result(converged=False)  # type: ignore[assignment]
            raise
    _refuse_broken_constraints(problem, inequalities)
    if not converged and method != "adam":
        remedy = "Allow more 'iterations'" if len(problem.history) > iterations else "Give bounds, or start elsewhere"
        message = f"The search has confirmed no minimum of {quoted(cost)} in {problem.runs:,} runs. {remedy}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return result(converged)


def _check_search(optimizer: str, iterations: int | None, rate: float | None, constraints: Sequence[str]) -> None:
    if optimizer not in OPTIMIZERS:
        raise DiagramError(
            f"There is no optimizer {quoted(optimizer)}.{did_you_mean(str(optimizer), OPTIMIZERS)} "
            f"Choose from: {', '.join(OPTIMIZERS)}."
        )
    if iterations is not None and not (isinstance(iterations, Integral) and iterations > 0):
        raise DiagramError(f"'iterations' must be a whole number above 0, but is {quoted(iterations)}.")
    if rate is not None and optimizer != "adam":
        raise DiagramError(f"'rate' is the step of the optimizer 'adam', but the optimizer is {optimizer!r}.")
    if rate is not None and not (isinstance(rate, Real) and 0 < rate < np.inf):
        raise DiagramError(f"'rate' must be a number above 0, but is {quoted(rate)}.")
    if constraints and optimizer in ("adam", "l-bfgs-b"):
        raise DiagramError(
            f"The optimizer {optimizer!r} takes no constraints. Use 'auto', or add a penalty to the cost."
        )


def _objective(unknowns: Unknowns, cost: str, inequalities: Sequence[tuple[str, str, str]]) -> Objective:
    for text, *sides in inequalities:
        try:
            for side in sides:
                unknowns.study.flat.source(side)
        except DiagramError as error:
            raise reworded(error, f"The constraint {quoted(text)} is wrong. {error}") from None
    excesses = [f"({smaller}) - ({larger})" for _, smaller, larger in inequalities]
    return Objective(unknowns, [cost, *excesses, *(smaller for _, smaller, _ in inequalities)], "optimize")


_FOR_MANY_NUMBERS = "Use 'l-bfgs-b' or 'adam', with a penalty for any constraint."


def _start(problem: DesignProblem, optimizer: str) -> str:
    """Make the first run, and return the method: one without gradients, if there are none and the choice is open."""
    why_not = None if optimizer == "cobyqa" else _start_with_slopes(problem)
    if why_not and optimizer != "auto":
        raise why_not
    method = "cobyqa" if why_not else optimizer
    if method == "auto":
        method = "slsqp" if problem.constraint_count else "l-bfgs-b"
    if (count := problem.low.size) > MOST_ELEMENTS.get(method, np.inf):
        raise DiagramError(
            f"The optimizer {method!r} takes up to {MOST_ELEMENTS[method]:,} numbers, but there are {count:,}. "
            + (f"Name fewer, since the others need gradients. {why_not}" if why_not else _FOR_MANY_NUMBERS)
        )
    if method == "cobyqa":
        problem.has_slopes = False
        first = problem.start()
        for row, value in enumerate([first.cost, *first.excess]):
            refuse_undefined(problem.objective, row, value, None)
    return method


def _start_with_slopes(problem: DesignProblem) -> DiagramError | None:
    """Make the first run with slopes, or return the error that says why there are none."""
    objective = problem.objective
    try:
        objective.build_with_slopes()
        objective.refuse_chances()
    except DiagramError as error:
        return error
    first = problem.start()
    assert first.slopes is not None
    for row, (value, slopes) in enumerate(zip([first.cost, *first.excess], first.slopes, strict=True)):
        refuse_undefined(objective, row, value, slopes)
    reasons = [objective.why_flat(row, slopes) for row, slopes in enumerate(first.slopes)]
    for name in objective.unknowns.first:
        if all(own.get(name) == "no path" for own in reasons):
            raise no_path(objective.costs[0].formula, name)
    jumping = [
        (cost, name)
        for cost, own in zip(objective.costs, reasons, strict=False)
        for name in own
        if own[name] == "jumps"
    ]
    return only_jumps(jumping[0][0].formula, jumping[0][1]) if jumping else None


def _refuse_idle_unknowns(problem: DesignProblem) -> None:
    first, unknowns = problem.best, problem.objective.unknowns
    elements = np.arange(first.x.size)
    sizes = problem.units(first.x) * np.random.default_rng(0).uniform(0.9, 1, first.x.size)
    for name, own in unknowns.split(elements).items():
        move = np.where(np.isin(elements, own), sizes, 0.0)
        ends = (np.where(move != 0, end, first.x) for end in (problem.low, problem.high))
        tried = map(problem.at, [*(first.x + part * move for part in TRIED_MOVES), *ends])
        if all(each.cost == np.inf or (each.cost, *each.excess) == (first.cost, *first.excess) for each in tried):
            raise DiagramError(
                f"The cost {quoted(problem.objective.costs[0].formula)} is {first.cost:g} for all values of {name!r} "
                "that were tried, so it may have no path from that. Leave it out, or start from another value."
            )


def _is_random(objective: Objective) -> bool:
    """Tell whether another seed would give another cost."""
    laws = (value for value in objective.study.flat.parameters.values() if isinstance(value, Distribution))
    draws = any(task.draws for task in objective.build_with_slopes().signals.tasks.all)
    return draws or not all(isinstance(law, Values) for law in laws)


def _refuse_broken_constraints(problem: DesignProblem, inequalities: Sequence[tuple[str, str, str]]) -> None:
    best, unknowns = problem.best, problem.objective.unknowns
    missed = [
        f"{quoted(text)} by {excess:.3g}"
        for (text, *_), excess, is_broken in zip(inequalities, best.excess, problem.broken(best), strict=True)
        if is_broken
    ]
    if missed:
        values = ", ".join(
            f"{name} = {value:.6g}" for name, value in unknowns.split(best.x).items() if not np.ndim(value)
        )
        raise DiagramError(
            f"The constraints cannot be met from this start in {len(problem.history) - 1:,} iterations. The nearest "
            f"point{f' ({values})' if values else ''} misses {' and '.join(missed)}. Loosen a constraint or a bound, "
            "or start from other values."
        )
