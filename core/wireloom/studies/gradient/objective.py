"""Some costs as functions of the unknowns' elements, with their slopes. With replicas, each is their mean."""

import secrets
from collections.abc import Callable, Sequence
from functools import cached_property
from threading import get_ident
from typing import Literal, NamedTuple

import numpy as np

from wireloom.compiler.pipeline import Build
from wireloom.dynamics.rewriting import symbols_by_variable
from wireloom.errors import DiagramError, quoted
from wireloom.run.driver import BetweenCalls, Chunk
from wireloom.run.job import Job, replica_count
from wireloom.studies.common.cost import Cost
from wireloom.studies.common.points import Grid
from wireloom.studies.common.refusals import refuse_processes, refuse_setup
from wireloom.studies.common.unknowns import Unknowns, pieces
from wireloom.studies.gradient.means import mean_over_replicas
from wireloom.studies.gradient.passes import WithDirections, WithTape
from wireloom.studies.gradient.paths import parameters_of_chances, parameters_reaching
from wireloom.studies.gradient.rewinding import Rewinding

MOST_DIRECTIONS = 16
"""Forward mode carries so many slopes in one run."""
MOST_FORWARD_SLOPES = 10_000
Flatness = Literal["no path", "jumps"]


class Slopes(NamedTuple):
    """The costs, and the slopes of some of them as (cost, element)."""

    values: np.ndarray
    slopes: np.ndarray


class Objective:
    """Runs a study's diagram for any values of its unknowns. `caller` names the study in errors."""

    def __init__(self, unknowns: Unknowns, formulas: Sequence[str], caller: str) -> None:
        study = unknowns.study
        if not unknowns.first:
            raise DiagramError(f"{caller} needs at least one parameter. Name some, such as ['k', 'pid.kp'].")
        if study.settings.on_failure == "drop":
            raise DiagramError(f'{caller} needs every replica, so \'on_failure\' cannot be "drop". Set it to "raise".')
        settings = study.settings
        self.replicas = replica_count(settings, study.flat.parameters)
        self._is_ensemble = self.replicas is not None and settings.replica is None
        self.ensemble_size = self.replicas if self._is_ensemble else None
        if settings.device != "cpu" and not self._is_ensemble:
            raise DiagramError("A GPU runs replicas side by side. Set 'replicas', or set 'device' to \"cpu\".")
        study = study.without_probes().updated(record=(), record_every=None, record_at=None, keep_final=True)
        costs = []
        for formula in formulas:
            study, cost = Cost.added_to(study, formula)
            costs.append(cost)
        self.unknowns = unknowns
        self.study = study
        self.costs = tuple(costs)
        self._caller = caller
        self._names = tuple(unknowns.parameters.values())

    @cached_property
    def plain_build(self) -> Build:
        """The build that gives only values."""
        return self.study.build(ensemble=self.study.runs_in_lanes)

    @cached_property
    def _forward_pass(self) -> WithDirections:
        count = self.unknowns.vector.size
        return WithDirections(self._names, self.costs, -(-count // -(-count // MOST_DIRECTIONS)))

    @cached_property
    def _forward_build(self) -> Build:
        return self.study.build(self._forward_pass, ensemble=self._is_ensemble)

    @cached_property
    def _reverse_build(self) -> Build | None:
        """None if the diagram has a delay or a block that runs as Python, which only forward mode can carry."""
        specs = (type(entry.block).spec for entry in self.study.flat.blocks.values())
        if any(state.history for spec in specs for state in spec.states.values()):
            return None
        build = self.study.build(WithTape(self._names, self.costs), ensemble=self._is_ensemble)
        return build if build.assembly.system.tape else None

    def build_with_slopes(self) -> Build:
        """Return the build that gives slopes, or raise the `DiagramError` that says why the diagram has none."""
        refuse_processes(self._caller, self.study.flat)
        refuse_setup(self._caller, self.study.settings)
        if self.study.settings.executor is not None:
            raise DiagramError(f"{self._caller} cannot find slopes with the setting 'executor'. Leave it out.")
        if not self._reverse_build and (count := self.unknowns.vector.size) > MOST_FORWARD_SLOPES:
            raise DiagramError(
                f"Through a delay, or a block that runs as Python, each slope takes its own work. That is {count:,} "
                f"slopes, but the limit is {MOST_FORWARD_SLOPES:,}. Put a Padé approximation in the place of a delay."
            )
        return self._reverse_build or self._forward_build

    def refuse_chances(self) -> None:
        """Refuse an unknown that moves the chance of a random jump. The slopes of a run would leave that out."""
        signals = self.build_with_slopes().signals
        for cost in self.costs:
            found = parameters_of_chances(signals, cost)
            for name in (name for name, parameter in self.unknowns.parameters.items() if parameter in found):
                raise DiagramError(
                    f"The formula {quoted(cost.formula)} depends on {name!r} through the chance of a random count or "
                    "jump, which has no slope in a run. Put Gaussian noise of the same mean and variance in its "
                    "place, or let wl.optimize search without gradients."
                )

    def _job(self, build: Build, vector: np.ndarray, seed: int | None, shows_progress: bool) -> Job:
        settings = self.study.settings_with_end(build).updated(
            seed=seed, **{} if shows_progress else {"progress": False}
        )
        parameters = {**self.study.flat.parameters, **self.unknowns.as_parameters(vector)}
        job = Job(build, settings, parameters, self.replicas)
        job.check_values()
        return job

    def values(self, vector: np.ndarray, seed: int | None) -> np.ndarray:
        """Return the costs, from a plain run."""
        build = self.plain_build
        settings = self.study.settings_with_end(build).updated(seed=seed, progress=False)
        parameters = {**self.study.flat.parameters, **self.unknowns.as_parameters(vector)}
        grid = Grid.of(settings, parameters, {})
        result = grid.run(grid.job(build, settings, parameters))
        return np.array([cost.values(result).mean() for cost in self.costs])

    def why_flat(self, row: int, slopes: np.ndarray) -> dict[str, Flatness]:
        """Return the unknowns whose `slopes` of one cost are 0 wherever they are taken, each with the reason."""
        flat = [name for name, own in self.unknowns.split(slopes).items() if not np.any(own)]
        if not flat:
            return {}
        signals, parameters = self.build_with_slopes().signals, self.unknowns.parameters
        any_path, sloped = (parameters_reaching(signals, self.costs[row], with_slope) for with_slope in (False, True))
        return {
            name: "jumps" if parameters[name] in any_path else "no path"
            for name in flat
            if parameters[name] not in sloped
        }

    def slopes(
        self, vector: np.ndarray, seed: int | None, rows: Sequence[int] = (0,), shows_progress: bool = False
    ) -> Slopes:
        """Return the costs, and the slopes of those with the numbers in `rows`."""
        build = self.build_with_slopes()
        seed = secrets.randbits(128) if seed is None else seed  # All runs must see the same noise.
        if build is self._reverse_build:
            job = self._job(build, vector, seed, shows_progress)
            means = np.array([mean_over_replicas(job, self._backward(row)) for row in rows])
            found = Slopes(means[0, : len(self.costs)], means[:, len(self.costs) :])
            # An infinite slope on the way, as that of sqrt at 0, spoils an adjoint even if nothing moves its argument.
            # The adjoint equations may also stall where the states' own do not.
            is_spoilt = np.isfinite(found.values).all() and not np.isfinite(found.slopes).all()
            if not is_spoilt or vector.size > MOST_FORWARD_SLOPES:
                return found
        return self.forward_slopes(vector, seed, rows, shows_progress)

    def forward_slopes(
        self, vector: np.ndarray, seed: int | None, rows: Sequence[int] = (0,), shows_progress: bool = False
    ) -> Slopes:
        """Do what `slopes` does, by forward mode."""
        job = self._job(self._forward_build, vector, seed, shows_progress)
        count, costs = self._forward_pass.count, len(self.costs)
        # Each element moves in proportion to its size, so that `atol` means the same for a slope as for a state.
        scales = np.where(vector == 0, 1.0, abs(vector))
        columns = []
        for first in range(0, vector.size, count):
            directions = np.eye(vector.size, count, -first) * scales[:, None]
            tangents = [directions[own] for own in pieces(np.arange(vector.size), self.unknowns.first).values()]
            arrays = self._forward_pass.directions(job.build.assembly, tangents).values()
            job.added_values = {f"directions {number}": array.ravel() for number, array in enumerate(arrays)}
            mean = mean_over_replicas(job, _forward)
            columns.append(mean[costs:].reshape(costs, count))
        return Slopes(mean[:costs], np.hstack(columns)[list(rows), : vector.size] / scales)

    def _backward(self, row: int) -> Callable[[Chunk, BetweenCalls], np.ndarray]:
        """Return the function that gives a chunk's costs, and then the slopes of one of them."""
        idle: dict[int, Rewinding] = {}
        """The last `Rewinding` of each thread, whose tape its next chunk takes over."""

        def run(chunk: Chunk, between: BetweenCalls) -> np.ndarray:
            assembly = chunk.job.build.assembly
            tape, symbols = assembly.system.tape, symbols_by_variable(assembly.system)
            assert tape
            rewinding = idle[get_ident()] = Rewinding(chunk, between, idle.pop(get_ident(), None))
            rewinding.run_forward()
            columns = [_outputs(chunk)]
            rewinding.run_back(np.eye(len(self.costs))[row])
            for place in (assembly.inputs[name] for name in self._names):
                adjoint = tape.adjoints.variables.get(symbols[place.variable])
                whole = chunk.memory.read(adjoint) if adjoint else np.zeros((chunk.count, place.variable.size))
                columns.append(whole.reshape(chunk.count, -1)[:, place.span])
            found = np.hstack(columns)
            if chunk.memory.any(tape.failures.code):
                found[:, len(self.costs) :] = np.nan
            return found

        return run


def _forward(chunk: Chunk, between: BetweenCalls) -> np.ndarray:
    chunk.run(between)
    return _outputs(chunk)


def _outputs(chunk: Chunk) -> np.ndarray:
    """Return the outputs of a chunk that has been run, or raise the error of its first replica that has failed."""
    codes = chunk.loop.replica.failures.code
    if chunk.memory.any(codes):
        raise chunk.failure(int(np.argmax(chunk.memory.read(codes) != 0)))
    chunk.compute_outputs()
    return chunk.memory.read(chunk.loop.system.outputs.targets[0])
