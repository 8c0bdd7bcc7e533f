"""The linear model of a diagram about one operating point."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from wireloom.errors import DiagramError, quoted
from wireloom.ir.node import Node
from wireloom.model.blocks.block import output_names
from wireloom.run.live.simulation import Simulation, live_run_of
from wireloom.studies.common.first_values import first_values
from wireloom.studies.common.nominal import mean_values
from wireloom.studies.common.preparation import Study, Subject
from wireloom.studies.common.refusals import refuse_listed_values, refuse_setup
from wireloom.studies.common.unknowns import Unknowns, names_of
from wireloom.studies.linearize.hybrid import Hybrid
from wireloom.studies.linearize.linear_model import LinearModel
from wireloom.studies.linearize.loop_equations import LoopEquations, Ports
from wireloom.studies.local.equations import Point
from wireloom.studies.local.memories import named_leaves
from wireloom.studies.trim.trim_result import Trim

MOST_PADE_ORDER = 50
At: TypeAlias = Trim | Simulation | None


def linearize(
    diagram: Subject,
    inputs: str | Iterable[str],
    outputs: str | Iterable[str],
    at: At = None,
    *,
    open: str | Iterable[str] = (),
    pade: int = 4,
    **settings: Any,
) -> LinearModel:
    """Return the linear model about the initial state, or about `at`: a result of `trim`, or a live run.

    An input is a disturbance added to that signal, parameter or field. An output is a signal or a formula. Loops stay
    closed, but for the signals in `open`. In the matrices, each delay is `pade` states.
    """
    if isinstance(pade, bool) or not isinstance(pade, int | np.integer) or not 1 <= pade <= MOST_PADE_ORDER:
        raise DiagramError(
            f"'pade' is the number of states for a delay, from 1 to {MOST_PADE_ORDER}: not {quoted(pade)}."
        )
    found = linear_equations("linearize", diagram, names_of(inputs), names_of(outputs), names_of(open), at, settings)
    return found.model(int(pade))


class Linearized(NamedTuple):
    """Linear equations, with their names, and with the rates of the states that are not at rest."""

    name: str
    hybrid: Hybrid
    inputs: list[str]
    outputs: list[str]
    drift: dict[str, float]

    def model(self, pade: int) -> LinearModel:
        """Return the model in which each delay is so many states."""
        matrices, period = self.hybrid.matrices(pade), self.hybrid.period
        dt = None if period is None else float(period)
        delayed = self.hybrid if self.hybrid.delays else None
        return LinearModel(
            self.name, *matrices.parts(), matrices.states, self.inputs, self.outputs, dt, self.drift, delayed
        )


def linear_equations(
    caller: str,
    subject: Subject,
    inputs: Sequence[str],
    outputs: Sequence[str],
    opened: Sequence[str],
    at: At,
    settings: Mapping[str, Any],
    only_driven: bool = False,
) -> Linearized:
    """Return the linear equations between some inputs and outputs. The arguments are those of `linearize`."""
    if not isinstance(at, At):
        raise DiagramError(f"'at' takes a result of trim, or a live run from Diagram.start, not a {type(at).__name__}.")
    study = Study.of(subject, _with_settings_of(at, settings))
    fields = [name for name in inputs if _is_field(study, name)]
    solved = at.parameters if isinstance(at, Trim) else {}
    passed = settings.get("parameters") or {}
    first = first_values(study, subject, [*fields, *solved], f"{caller} in")
    first |= {name: np.asarray(value) for name, value in solved.items() if name not in passed}
    unknowns = Unknowns.starting_from(study, subject, first, f"{caller} in")
    study = unknowns.study.without_ensemble().updated(record=None, solver=None)
    if at is None or isinstance(at, Trim):
        refuse_listed_values(caller, study.flat)
        refuse_setup(caller, study.settings)

    own_inputs = tuple((name, unknowns.parameters[name] if name in fields else name) for name in inputs)
    ports = Ports(caller, own_inputs, tuple(outputs), tuple(opened), only_driven)
    equations = study.cached(ports, lambda: LoopEquations(study, ports))
    parameters: Any = mean_values(study.flat.parameters) | unknowns.as_parameters(unknowns.vector)
    if at is None:
        point = Point(study.settings.t_start, parameters)
    elif isinstance(at, Trim):
        point = Point(study.settings.t_start, parameters, at.all_states)
    else:
        point = _live_point(at, parameters)
    _refuse_another_diagram(at, point, equations)
    hybrid, drift = equations.at(point)
    return Linearized(study.flat.name, hybrid, list(equations.inputs), list(equations.outputs), drift)


def _with_settings_of(at: At, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the caller's settings, on top of those that decided the operating point."""
    if at is None:
        return settings
    if isinstance(at, Trim):
        own = at.settings
    else:
        live = live_run_of(at).job.settings
        own = {"parameters": live.parameters, "period": live.period, "dt": live.dt, "t_start": live.t_start}
    return {**own, **settings, "parameters": {**(own.get("parameters") or {}), **(settings.get("parameters") or {})}}


def _is_field(study: Study, name: str) -> bool:
    """Tell whether an input names a field or a trainable state of a block. An output of that name comes first."""
    path, _, field = str(name).rpartition(".")
    if path not in study.flat.blocks or field in output_names(block := study.flat.blocks[path].block):
        return False
    state = type(block).spec.states.get(field)
    return "[" not in field and (state is None or state.trainable)


def _refuse_another_diagram(at: At, point: Point, equations: LoopEquations) -> None:
    known = {*point.states, *point.held} | ({*at.left_out} if isinstance(at, Trim) else set())
    for memory in equations.equations.memories if at is not None else ():
        if memory.kind != "held" and memory.name not in known:
            raise DiagramError(f"'at' is of another diagram: it has no state {memory.name!r}.")


def _live_point(live: Simulation, parameters: Mapping[str, np.ndarray]) -> Point:
    """Return the present of a live run. Its noise is left out."""
    run = live_run_of(live)
    memory, assembly = run.chunk.memory, run.job.build.assembly
    stores, signals = assembly.stores, assembly.signals
    variables = {place.variable for place in assembly.named.values()}
    kept = {variable: memory.read(variable).ravel() for variable in variables}

    def value(node: Node) -> np.ndarray:
        place = stores.location(node)
        return place.extract(kept[place.variable])

    states = {}
    for state in signals.tasks.states.values():
        for leaf, name in named_leaves(state).items():
            # The variable of a delayed signal keeps only its first value.
            states[name] = np.asarray(live[name]) if state.spec.history else value(leaf)
    held = {task.path: value(task.signal) for task in signals.order if task.held and not task.draws}
    guesses = {cut.path: value(guess) for loop in signals.loops for guess, (_, cut) in loop.guesses.items()}
    present = {name: np.asarray(live[name]) for name in assembly.inputs}
    return Point(float(live.t), {**parameters, **present}, states, held, guesses)
