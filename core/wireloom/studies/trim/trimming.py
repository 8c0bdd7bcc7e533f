"""The steady state of a diagram, and the parameters that give it."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from wireloom.compiler.schedule.signals import Signals
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.ir.node import Node, constant
from wireloom.model.diagram import Diagram
from wireloom.model.elements import split_element
from wireloom.model.values import as_array
from wireloom.results.exports import element_names
from wireloom.studies.common.nominal import mean_values
from wireloom.studies.common.preparation import Study, Subject
from wireloom.studies.common.refusals import refuse_listed_values, refuse_setup
from wireloom.studies.common.unknowns import Unknowns, names_of
from wireloom.studies.common.written_values import with_states
from wireloom.studies.local.equations import Equations, Local, Point, traced_for_one_point
from wireloom.studies.local.memories import Paths, memories_of, named_leaves
from wireloom.studies.trim.root_search import HOLDS, Attempt, find_rest, follow_motion
from wireloom.studies.trim.switching import Switches
from wireloom.studies.trim.trim_result import Trim

MOST_SWITCHINGS = 20
MOST_NAMED = 6
"""The most states and targets that an error names."""


def trim(
    diagram: Subject,
    free: str | Iterable[str] = (),
    targets: Mapping[str, Any] | None = None,
    ignore: str | Iterable[str] = (),
    **settings: Any,
) -> Trim:
    """Return the steady state, stable or not, that a search from the first values finds.

    It solves for the states and for the `free` parameters or fields, so that the states rest and each formula in
    `targets` has its value. The blocks, states or elements in `ignore` need not rest, and keep their first values.
    """
    targets = {} if targets is None else targets
    if not isinstance(targets, Mapping):
        raise DiagramError(f"'targets' takes a value for each formula, as {{'speed': 20}}, but is {quoted(targets)}.")
    unknowns = Unknowns.of(diagram, free if isinstance(free, Mapping) else names_of(free), settings, "trim")
    refuse_setup("trim", unknowns.study.settings)
    study = unknowns.study.without_ensemble().updated(record=None, solver=None)
    refuse_listed_values("trim", study.flat)
    asked = tuple(unknowns.parameters.values()), tuple(targets), tuple(names_of(ignore))
    system = study.cached(("trim", *asked), lambda: _RestEquations(study, *asked))
    problem = _Problem(system, unknowns, targets)
    point = problem.solve()

    equations, local = system.equations, problem.local(point)
    states = problem.states(local.holds)
    free_values = point[system.is_solved.sum() :]
    rates = equations.residuals(local)[0]
    ignored = ~system.is_solved
    pairs = zip(equations.memories, equations.spans, strict=True)
    solved = {memory.name: states[memory.name] for memory, span in pairs if system.is_solved[span].any()}
    return Trim(
        name=study.flat.name,
        states=states,
        parameters=unknowns.split(free_values),
        first=unknowns.split(unknowns.vector) | problem.states(problem.first_holds),
        rates={equations.names[place]: float(rates[place]) for place in np.flatnonzero(ignored)},
        settings=dict(settings),
        modes=problem.modes,
        left_out=system.left_out,
        _diagram=partial(_starting_there, unknowns, free_values, problem.modes | solved),
    )


def _starting_there(unknowns: Unknowns, free_values: np.ndarray, states: Mapping[str, Any]) -> Diagram:
    return with_states(unknowns.diagram(free_values), unknowns.study.flat, states)


def _refuse_drawn_weights(signals: Signals, read: set[Node]) -> None:
    """The mean of a layer's random first weights is 0, which is like none of the networks that runs have."""
    for state in signals.tasks.states.values():
        if state.spec.trainable and state.initial.draws and not read.isdisjoint(named_leaves(state)):
            raise DiagramError(
                f"trim cannot take {state.path!r}, whose first values are random, so that each seed has another steady "
                "state. Give it values, or trim the copy that Diagram.frozen makes from a run."
            )


class _RestEquations:
    """A diagram's equations, the slopes of its targets, and which elements must rest."""

    def __init__(self, study: Study, free: tuple[str, ...], targets: tuple[str, ...], ignore: tuple[str, ...]) -> None:
        signals = traced_for_one_point(study)
        self.targets = {}
        for text in targets:
            try:
                if not isinstance(text, str):
                    raise DiagramError("Expected a name or a formula.")
                self.targets[text] = signals.source(study.flat.source(text), [])
            except DiagramError as error:
                raise DiagramError(f"The target {quoted(text)} is wrong. {error}") from None
        memories = memories_of(signals)
        states = [memory for memory in memories if memory.kind not in ("held", "tracked")]
        observers = {path for path, entry in study.flat.blocks.items() if type(entry.block).only_observes}
        own = [memory.symbol for memory in states if memory.block not in observers]
        reached = Paths(memories, [*own, *self.targets.values()], {}).memories
        kept = [memory for memory in reached if memory.kind not in ("held", "tracked")]
        self.left_out = frozenset(memory.name for memory in set(states) - set(kept))
        roots = [*(memory.enters for memory in kept), *self.targets.values()]
        _refuse_drawn_weights(signals, Paths(memories, roots, {}).nodes)
        self.switches = Switches(signals, roots, {m.symbol: m.enters for m in memories if m.kind == "held"})
        inputs = [signals.parameters[name] for name in free]
        results = list(self.targets.values())
        scales = [constant(float(m.timing.period) if m.timing else 1.0) if m.delay is None else m.delay for m in kept]
        self.equations = Equations("trim", signals, memories, kept, inputs, results, [*self.switches.nodes, *scales])
        self.is_solved = np.ones(len(self.equations.names), bool)
        for name in ignore:
            self._ignore(name, {*study.flat.blocks, *study.flat.names.exports})

    def time_scales(self, extras: list[np.ndarray]) -> np.ndarray:
        """Return the period or the delay of each element that must rest, or 1 for a continuous one."""
        sizes = [memory.symbol.size for memory in self.equations.memories]
        return np.repeat(np.array(extras[len(self.switches.nodes) :], float), sizes)[self.is_solved]

    def _ignore(self, name: str, blocks: set[str]) -> None:
        whole, index = split_element(name)
        pairs = zip(self.equations.memories, self.equations.spans, strict=True)
        named = [(memory, span) for memory, span in pairs if f"{memory.name}.".startswith(f"{whole}.")]
        if not named and not any(f"{each}.".startswith(f"{whole}.") for each in self.left_out):
            known = [memory.name for memory in self.equations.memories]
            why = "has no state that moves" if whole in blocks else "is no block or state"
            hint = did_you_mean(str(whole), [*known, *(memory.block for memory in self.equations.memories)])
            raise DiagramError(f"'ignore' names {quoted(name)}, which {why}.{hint}")
        for memory, span in named:
            try:
                self.is_solved[span].reshape(memory.symbol.shape)[index] = False
            except IndexError:
                raise DiagramError(f"'ignore' names {name!r}, but that has the shape {memory.symbol.shape}.") from None


class _Problem:
    """One search. Its point has the states that must rest, and then the free parameters."""

    def __init__(self, system: _RestEquations, unknowns: Unknowns, targets: Mapping[str, Any]) -> None:
        self._system = system
        self._unknowns = unknowns
        self._parameters: Any = mean_values(unknowns.study.flat.parameters)
        self._wanted = np.concatenate(
            [[], *(_wanted(text, targets[text], n.shape) for text, n in system.targets.items())]
        )
        self._target_names = [name for text, node in system.targets.items() for name in element_names(text, node.shape)]
        self.modes: dict[str, np.ndarray] = {}
        self._holds = np.full(len(system.is_solved), np.nan)
        self._gains: set[Node] = set()
        self._last: tuple[bytes, Local] | None = None
        self._holds = self.first_holds = self.local(np.append(self._holds[system.is_solved], unknowns.vector)).holds

    def states(self, holds: np.ndarray) -> dict[str, Any]:
        """Cut a vector of all states into a number or an array for each name."""
        equations = self._system.equations
        pairs = zip(equations.memories, equations.spans, strict=True)
        return {memory.name: holds[span].reshape(memory.symbol.shape).copy()[()] for memory, span in pairs}

    def local(self, point: np.ndarray) -> Local:
        """Return the equations at a point."""
        if self._last is None or self._last[0] != point.tobytes():
            is_solved = self._system.is_solved
            holds = self._holds.copy()
            holds[is_solved] = point[: is_solved.sum()]
            parameters = self._parameters | self._unknowns.as_parameters(point[is_solved.sum() :])
            t = self._unknowns.study.settings.t_start
            at = Point(t, parameters, self.modes | self.states(holds), gains=self._gains)
            self._last = point.tobytes(), self._system.equations(at)
        return self._last[1]

    def _residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_solved, local = self._system.is_solved, self.local(point)
        residuals, slopes = self._system.equations.residuals(local)
        residuals = np.append(residuals[is_solved], local.results - self._wanted)
        slopes = np.vstack([slopes[is_solved], local.slopes[len(is_solved) :]])
        slopes = np.delete(slopes, np.flatnonzero(~is_solved), axis=1)
        is_allowed = self._unknowns.is_allowed(point[is_solved.sum() :])
        # An infinite slope, as that of a square root at 0, shows no way. The other slopes may.
        return residuals + (0.0 if is_allowed else np.nan), np.nan_to_num(slopes, posinf=0, neginf=0)

    def solve(self) -> np.ndarray:
        """Return the steady state. After resets on the way to one, search again."""
        system = self._system
        point = np.append(self._holds[system.is_solved], self._unknowns.vector)
        for row in np.flatnonzero(~np.isfinite(self._residuals(point)[0]))[:1]:
            raise DiagramError(
                f"At the first values, {self._title(row)} gives no number. "
                "Start elsewhere, or name a state that need not rest in 'ignore'."
            )
        switched: dict[str, None] = {}
        failure = None
        for _ in range(MOST_SWITCHINGS):
            before = self.local(point).extras
            time_scales = system.time_scales(before)
            attempt = self._search(point, time_scales)
            reached = attempt.point
            changes = system.switches.fired(before, self.local(reached).extras)
            if not changes and attempt.holds:
                return reached
            if not changes:
                failure = failure or self._failure(attempt)
                # A search stalls in front of a limit beyond which the slopes vanish. The motion passes it.
                reached = follow_motion(self._residuals, point, time_scales) if system.switches.nodes else reached
                if not (changes := system.switches.fired(before, self.local(reached).extras)):
                    raise failure
            switched |= dict.fromkeys(changes)
            states = self.states(self.local(reached).holds)
            for name, value in (item for own in changes.values() for item in own.items()):
                (states if name in states else self.modes)[name] = value
            self._holds = np.concatenate([[], *map(np.ravel, states.values())])
            self._last = None
            point = np.append(self._holds[system.is_solved], reached[system.is_solved.sum() :])
        raise failure or DiagramError(
            f"There is no steady state: on the way to each one, block {next(iter(switched))!r} switches, as in a limit "
            "cycle. Put a continuous element in its place."
        )

    def _search(self, first: np.ndarray, time_scales: np.ndarray) -> Attempt:
        """Search with the true slopes. Where those of roundings hide the way, come near with gains in their place."""
        attempt = find_rest(self._residuals, first, time_scales)
        if attempt.holds or not self._system.equations.gains:
            return attempt
        self._gains, self._last = {gain.symbol for gain in self._system.equations.gains}, None
        near = find_rest(self._residuals, first, time_scales)
        self._gains, self._last = set(), None
        return near if near.holds else find_rest(self._residuals, near.point, time_scales)

    def _title(self, row: int) -> str:
        names = np.array(self._system.equations.names, str)[self._system.is_solved].tolist()
        return (
            f"the state {names[row]!r}" if row < len(names) else f"the target {self._target_names[row - len(names)]!r}"
        )

    def _failure(self, attempt: Attempt) -> DiagramError:
        """Return the error that says which states cannot rest, and which targets are missed."""
        count = self._system.is_solved.sum()
        errors = np.nan_to_num(attempt.errors, posinf=1.0)
        worst = [row for row in np.argsort(-errors, kind="stable") if errors[row] > max(HOLDS, errors.max() / 100)]
        listed = "; ".join(
            f"{self._title(row)} {'cannot rest, and moves by' if row < count else 'is missed by'} "
            f"{attempt.residuals[row]:.3g}"
            for row in worst[:MOST_NAMED]
        )
        has_effect = np.count_nonzero(self._residuals(attempt.point)[1][:, count:], axis=0)
        idle = [name for name, effect in self._unknowns.split(has_effect).items() if not np.any(effect)]
        targets, free = len(self._wanted), self._unknowns.vector.size
        causes = [f"There are more targets ({targets}) than free parameters ({free})."] * (targets > free)
        causes += [f"The free parameter {name!r} has no effect there, as if a limit were reached." for name in idle]
        causes += [
            f"The rounding in {gain.where} may leave no exact rest: make its step tiny, for the mean of the hunting."
            for gain in self._system.equations.gains[:1]
        ]
        return DiagramError(
            f"trim finds no steady state: {listed}. {''.join(f'{cause} ' for cause in causes)}Name a state that need "
            "not rest in 'ignore', free another parameter, or start nearer."
        )


def _wanted(text: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        wanted = np.broadcast_to(as_array(value), shape).ravel()
        if not np.isfinite(wanted).all():
            raise ValueError
    except ValueError:
        raise DiagramError(
            f"The target {text!r} takes finite numbers of the shape {shape}, but is given {quoted(value)}."
        ) from None
    return wanted
