"""The way from a flat diagram to machine code. Each stage takes frozen data, and returns new data.

    flat diagram --trace--> graph --assemble--> system --passes--> system --time_loop--> statements --compile--> kernel

`build_diagram` runs the stages up to the passes. `compile_system` runs the rest, which depend on when a run records.
To transform the equations, as a study does, write a `Pass`. To run them elsewhere, write a `Backend`.
"""

import secrets
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial, reduce
from operator import or_
from typing import Protocol

from wireloom.backends.interface import Backend, CompiledProgram, InStep, OwnPace, Program
from wireloom.compiler.assemble.assembly import Assembly, assemble, check_variables_fit
from wireloom.compiler.catalogue import Catalogue
from wireloom.compiler.diagram_tracing import Needs, trace
from wireloom.compiler.flatten.conditions import Condition, with_conditions
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.recorded_elements import with_recorded_elements
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.result_names import ResultNames
from wireloom.compiler.schedule.signals import Signals
from wireloom.dynamics.deferred_products import deferred_products
from wireloom.dynamics.loop.controls import LoopOptions, Status
from wireloom.dynamics.loop.time_loop import TimeLoop, time_loop
from wireloom.dynamics.solvers.solver import Solver
from wireloom.dynamics.system import System
from wireloom.host.cache import Cache
from wireloom.host.garbage import without_collection
from wireloom.model.blocks.block import Block
from wireloom.model.blocks.entities import EntityBlock

KEPT_CONDITION_BUILDS = 64


class Pass(Protocol):
    """A transformation of an assembled system.

    A pass is a frozen dataclass, so that it can be a part of a cache key, and can be sent to a worker process.
    """

    @property
    def needs(self) -> Needs:
        """What the pass needs of tracing and assembling."""

    def __hash__(self) -> int: ...

    def __call__(self, assembly: Assembly) -> Assembly:
        """Return the new assembly, or raise a `DiagramError` that names what the pass cannot take."""


def build_diagram(flat: Flat, settings: ProgramSettings, passes: tuple[Pass, ...] = ()) -> "Build":
    """Trace a diagram, assemble its system, and apply the passes in order."""
    needs = reduce(or_, (each.needs for each in passes), Needs.NOTHING)
    if isinstance(settings.record, tuple):
        flat = with_recorded_elements(flat, settings.record)
    traced = trace(flat, settings, needs)
    catalogue = Catalogue(flat, settings)
    assembly = assemble(traced, catalogue.recorded, catalogue.readable, needs)
    for transform in passes:
        assembly = transform(assembly)
    check_variables_fit(assembly.system.variables.values())
    if traced.nodes and traced.nodes.runs_python:  # Building it again, as a worker does, need not try and warn again.
        settings = replace(settings, python_nodes=True)
    return Build(flat, settings, passes, catalogue, assembly)


def compile_system(system: System, options: LoopOptions, backend: Backend) -> tuple[TimeLoop, CompiledProgram]:
    """Write the time loop of a system, and hand it to the back end."""
    loop = time_loop(deferred_products(system, options.ensemble), options)
    varies_in_work = (
        loop.has_own_pace and options.ensemble and not (system.calls_python or system.entities or system.tape)
    )
    replica = loop.replica
    program = Program(
        statements=loop.statements,
        exposed=loop.exposed,
        status=replica.status,
        counts=[replica.failures.code, replica.stopped_by, replica.steps, replica.rejections],
        state_size=_state_words(system),
        has_adaptive_steps=options.is_adaptive,
        own_pace=_own_pace(loop) if varies_in_work else None,
        table_size=loop.history_size,
        goes_own_way=system.entities is not None,
    )
    return loop, backend.compile(program)


def _own_pace(loop: TimeLoop) -> OwnPace:
    def in_step() -> InStep:
        assert loop.meetings
        return InStep(loop.meetings.are_held, loop.meetings.is_waiting, loop.meetings.next, *loop.turn_in_step())

    return OwnPace(loop.controls.budget, Status.OUT_OF_BUDGET.value, in_step if loop.meetings else None)


def _state_words(system: System) -> int:
    return sum(variable.size for variable in system.variables.values())


@dataclass(frozen=True, eq=False)
class Build:
    """An assembled diagram, and what has been compiled from it. Its first three fields are enough to build it again."""

    flat: Flat
    settings: ProgramSettings
    passes: tuple[Pass, ...]
    catalogue: Catalogue
    assembly: Assembly
    timetables: Cache = field(default_factory=partial(Cache, 1))
    """What the last run has worked out from its times, for the next run with the same times."""
    reducers: Cache = field(default_factory=Cache)
    """The traced probes of the last runs, as compiled programs."""
    analyses: Cache = field(default_factory=Cache)
    """What runs and studies have worked out from the assembly alone."""
    _programs: dict[tuple[LoopOptions, Backend], tuple[TimeLoop, CompiledProgram]] = field(default_factory=dict)
    _condition_builds: Cache = field(default_factory=partial(Cache, KEPT_CONDITION_BUILDS))

    def program(self, options: LoopOptions, backend: Backend) -> tuple[TimeLoop, CompiledProgram]:
        """Return the time loop and its compiled program, which are made at the first call with these options."""
        if (options, backend) not in self._programs:
            with without_collection():
                self._programs[options, backend] = compile_system(self.assembly.system, options, backend)
        return self._programs[options, backend]

    def with_conditions(self, conditions: tuple[Condition, ...]) -> "Build":
        """Return the build of a live run, with a guard for each condition that its processes wait for."""
        return self._condition_builds.get(
            conditions, lambda: build_diagram(with_conditions(self.flat, conditions), self.settings, self.passes)
        )

    @property
    def signals(self) -> Signals:
        return self.assembly.signals

    @property
    def solver(self) -> Solver | None:
        return self.assembly.solver

    @cached_property
    def state_size(self) -> int:
        """How many numbers a replica keeps."""
        return _state_words(self.assembly.system)

    @cached_property
    def blocks(self) -> dict[str, Block]:
        """The diagram's blocks, by path."""
        return {path: entry.block for path, entry in self.flat.blocks.items()}

    @cached_property
    def entity_loggers(self) -> list[str]:
        """The paths of the blocks that log entities."""
        blocks = self.blocks.items()
        return [path for path, block in blocks if isinstance(block, EntityBlock) and type(block).logs(block)]

    @cached_property
    def pass_durations(self) -> dict[str, Fraction]:
        """For each block that makes passes over its rows, as `Patterns` does, how long one takes."""
        timings = self.signals.clocks.timings
        counts = {path: type(block).pass_length(block) for path, block in self.blocks.items()}
        return {
            path: count * timings[path].period
            for path, count in counts.items()
            if count is not None and path in timings
        }

    @cached_property
    def epoch(self) -> Fraction | None:
        """How long a pass takes, if there are passes, and all are equally long."""
        durations = set(self.pass_durations.values())
        return durations.pop() if len(durations) == 1 else None

    @cached_property
    def result_names(self) -> ResultNames:
        """The names in the results of this build."""
        return ResultNames.of(self.catalogue, self.assembly)

    @cached_property
    def token(self) -> str:
        """A unique name, by which a worker process recognises a build that it has made before."""
        return secrets.token_hex()
