"""Which clock each sampled block has."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from wireloom.compiler.components import depths, strong_components
from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.schedule.tasks import BlockState, Task, Tasks, tracks
from wireloom.errors import DiagramError


class Timing(NamedTuple):
    """A clock, which samples at offset + k * period."""

    period: Fraction
    offset: Fraction

    def __str__(self) -> str:
        if not self.period:
            return "triggered"
        return f"period {float(self.period):g}" + (f" and offset {float(self.offset):g}" if self.offset else "")


@dataclass(frozen=True)
class Clocks:
    """The timing of each sampled block, by path.

    `on_step` has the paths of the white noise that has no period, and so is drawn at each step of the solver.
    """

    timings: dict[str, Timing]
    on_step: frozenset[str]


class NoClockError(DiagramError):
    """Some sampled `blocks` have found no clock, or more than one."""

    def __init__(self, message: str, blocks: Sequence[FlatBlock] = ()) -> None:
        super().__init__(message)
        self.blocks = blocks

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return DiagramError, (str(self),)


def settle_clocks(tasks: Tasks, settings: ProgramSettings) -> Clocks:
    """Give each sampled block a clock, and mark the outputs that are held between samples.

    A block takes its own period if it has one, else the clock of the sampled blocks that feed it, else the default.
    The blocks behind one trigger share a clock with a period of 0, which does not pass to others.
    """
    triggers = list(dict.fromkeys(block.gates.trigger for block in tasks.blocks))
    triggered = {
        block.path: Timing(Fraction(0), Fraction(triggers.index(block.gates.trigger)))
        for block in tasks.blocks
        if block.gates.trigger
    }
    sampled = [
        block
        for block in tasks.blocks
        if (block.period or (type(block.block).spec.needs_clock and not tracks(block))) and not block.gates.trigger
    ]
    if not sampled and not triggered:
        return Clocks({}, frozenset())
    paths = {block.path for block in sampled}
    for task in tasks.outputs.values():
        task.held = task.block.path in triggered or (task.block.path in paths and not _follows_own_state(task))
    timings = {block.path: Timing(block.period, block.offset) for block in sampled if block.period}
    continuous = any(state.is_continuous for state in tasks.states.values())
    default = settings.period or (None if continuous or timings else settings.dt or Fraction(1))
    on_step = {
        block.path: block
        for block in sampled
        if type(block.block).white
        and not block.period
        and (default is None or any(state.is_continuous for state in tasks.states_of(block)))
    }
    propagation = _ClockPropagation(tasks, timings, paths - timings.keys() - on_step.keys())
    propagation.propagate([block for block in sampled if block.period])
    rest = [block for block in sampled if block.path not in timings and block.path not in on_step]
    if rest and default is None:
        raise NoClockError(
            f"Block {propagation.upstream_first(rest)[0].path!r} is sampled, but has no period, and no sampled block "
            "feeds it. Give it a period, or set the run's 'period'.",
            rest,
        )
    for block in propagation.upstream_first(rest) if any(block.offset for block in rest) else rest:
        if default and block.path not in timings:
            timings[block.path] = Timing(default, block.offset)
            propagation.propagate([block])
    for path, block in on_step.items():
        if settings.dt is None:
            raise DiagramError(
                f"Block {path!r} is white noise, which needs a fixed step. Set 'dt', or give it a period."
            )
        timings[path] = Timing(settings.dt, block.offset)
    return Clocks(timings | triggered, frozenset(on_step))


def _follows_own_state(task: Task) -> bool:
    """Tell whether an output reads a continuous state of its own block, and so changes between samples."""
    own = task.method.arguments if task.method else ()
    return any(state.block is task.block and state.name in own and state.is_continuous for state in task.states) or any(
        need.block is task.block and need.name in own and _follows_own_state(need) for need in task.needs
    )


class _ClockPropagation:
    """Propagates clocks downstream, through unsampled outputs, to the sampled blocks that have no period.

    `unclocked` has the paths of those blocks. The clocks that they inherit are added to `timings`.
    """

    def __init__(self, tasks: Tasks, timings: dict[str, Timing], unclocked: set[str]) -> None:
        self.tasks = tasks
        self.timings = timings
        self.unclocked = unclocked
        self.inherited: dict[str, tuple[Timing, str]] = {}
        """For each block that has inherited a clock: the clock, and the path of the block that it came from."""
        self.seen: dict[Task | BlockState, set[Timing]] = {}
        """The clocks that have passed through each unsampled output or state."""

    def _sampled_parts(self, block: FlatBlock) -> list[Task | BlockState]:
        """Return the outputs and states of a block that change when its clock samples."""
        outputs = [self.tasks.outputs[block.path, name] for name in type(block.block).spec.outputs]
        return [*(task for task in outputs if task.held), *(s for s in self.tasks.states_of(block) if s.spec.update)]

    def _feedthrough(self, reader: Task) -> list[Task | BlockState]:
        """Return the outputs and states that change at the same instant as the inputs of `reader`."""
        if reader.role == "guard":
            states = self.tasks.states_of(reader.block)
            return [state for state in states if not (state.is_continuous or state.spec.update or state.spec.trainable)]
        return [reader] if reader.role == "output" and not reader.held else []

    def upstream_first(self, unclocked: list[FlatBlock]) -> list[FlatBlock]:
        """Sort each block after the blocks that feed it, so that names do not decide which block gives the clock."""
        graph: dict[str | Task | BlockState, list[str | Task | BlockState]] = defaultdict(list)
        graph |= {block.path: [*self._sampled_parts(block)] for block in unclocked}
        parts: list[Task | BlockState] = [*self.tasks.outputs.values(), *self.tasks.states.values()]
        for part in parts:
            for reader in (reader for reader in part.readers if reader.role != "initial"):
                graph[part] += [reader.block.path] if reader.block.path in self.unclocked else self._feedthrough(reader)
        depth = depths(strong_components(list(graph), graph.__getitem__), graph.__getitem__)
        return sorted(unclocked, key=lambda block: (depth[block.path], -block.offset))

    def propagate(self, blocks: list[FlatBlock]) -> None:
        """Pass the clocks of these blocks on to everything downstream that lacks a clock."""
        pending = [(part, block.path) for block in blocks for part in self._sampled_parts(block)]
        while pending:
            part, origin = pending.pop()
            timing = self.timings[origin]
            for reader in part.readers:
                block = reader.block
                if block.path == origin or reader.role == "initial":
                    continue
                if block.path in self.unclocked:
                    if self._inherit(block, timing, origin):
                        pending += [(own, block.path) for own in self._sampled_parts(block)]
                    continue
                for following in self._feedthrough(reader):
                    seen = self.seen.setdefault(following, set())
                    # Two different clocks are enough to report a conflict downstream.
                    if timing not in seen and len(seen) < 2:
                        seen.add(timing)
                        pending.append((following, origin))

    def _inherit(self, block: FlatBlock, timing: Timing, origin: str) -> bool:
        """Give a block the clock of the block at `origin`. Tell whether it had no clock before."""
        first, other = self.inherited.setdefault(block.path, (timing, origin))
        if first != timing:
            raise NoClockError(
                f"Block {block.path!r} has no period, and is fed by two clocks: that of {other!r} ({first}) and "
                f"that of {origin!r} ({timing}). Give it a period.",
                [block],
            )
        is_new = block.path not in self.timings
        self.timings.setdefault(block.path, Timing(timing.period, timing.offset + block.offset))
        return is_new
