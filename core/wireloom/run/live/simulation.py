"""A run that its caller advances step by step, or that SimPy drives."""

import math
import os
from collections.abc import Callable, Generator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from wireloom.compiler.flatten.conditions import NUMBERS, Condition, gap_of, lifted
from wireloom.compiler.flatten.entity_wires import tap_path
from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.methods.draws import stream_key
from wireloom.dynamics.loop.controls import Stage
from wireloom.errors import DiagramError, Interrupted, SimulationError, did_you_mean
from wireloom.model.blocks.block import Block
from wireloom.model.formulas.formula import parse, quoted
from wireloom.model.values import same
from wireloom.results.result import Result
from wireloom.run.job import Job
from wireloom.run.live.access import Access
from wireloom.run.live.new_data import DataField, data_fields, move_to, with_new_data
from wireloom.run.live.waited_conditions import LiveRun

if TYPE_CHECKING:
    import simpy

    from wireloom.model.diagram import Diagram
    from wireloom.run.simpy_bridge.timeline import Member, Waiter

_OBSERVED = int(Stage.OBSERVED)


class RunView:
    """Reading, writing and waiting, by the names that `_resolve` knows."""

    _sim: "Simulation"
    _stream: tuple[str, ...]

    def _resolve(self, name: str) -> Ref:
        raise NotImplementedError

    def _numbers(self) -> dict[str, Any]:
        """Return the names that stand for plain numbers."""
        return {}

    @property
    def t(self) -> float:
        """The present time."""
        return self._sim._run.t

    @property
    def env(self) -> "simpy.Environment":
        """The SimPy environment."""
        return self._sim._joined().env

    @cached_property
    def rng(self) -> np.random.Generator:
        """A generator of its own, which depends only on the seed and the replica."""
        return self._generator()

    def _generator(self, *names: str) -> np.random.Generator:
        job = self._sim._job
        replica = int(job.streams(np.array([job.settings.replica or 0]))[0])
        key = stream_key(job.seed, *self._stream, *names) % 2**64
        return np.random.Generator(np.random.Philox(key=key + (replica << 64)))

    def __getitem__(self, name: str) -> Any:
        """Return the present value of an output, a state or a parameter."""
        return self._sim._value(self._resolve(name), name)

    def set(self, name: str, value: Any) -> None:
        """Change a state or a diagram parameter. Between two advances, that is after the updates of the instant."""
        self._sim._write(self._resolve(name), name, value)

    def when(self, condition: str) -> "simpy.Event":
        """Return an event that fires at the moment when a formula comes to hold, or at once if it does."""
        from wireloom.run.simpy_bridge.condition_event import ConditionEvent

        return ConditionEvent(self._sim._joined(), condition, self.waiting_for(condition))

    def waiting_for(self, text: str) -> "Callable[[Waiter], int | None]":
        """Return a function that lets a waiter wait for a condition, and returns its slot unless that holds already."""
        if not isinstance(text, str):
            raise DiagramError(f'A condition is a formula, such as "level > 1", but this is {quoted(text)}.')
        fields = self._numbers()
        template, given = lifted(text, tuple(fields))
        numbers = tuple(float(fields[each] if isinstance(each, str) else each) for each in given)
        refs = tuple((name, self._resolve(name)) for name in parse(template).names if name != NUMBERS)
        gap = gap_of(template) if self._sim._job.loop.event_log else ""
        return partial(self._sim._wait, text, Condition(template, len(numbers), refs, gap), numbers)


class BlockView(RunView):
    """A live run as the processes of one block see it: by the block's own inputs, states, outputs and parameters."""

    def __init__(self, sim: "Simulation", entry: FlatBlock) -> None:
        self._sim = sim
        self._entry = entry
        self._stream = ("block", entry.path)
        self.block = Block.bound(entry.block, {})
        """The block, with this replica's numbers in place of formulas."""
        spec, path = type(entry.block).spec, entry.path
        self._refs = {"t": Ref("time", "", "t")} | {name: Ref("state", path, name) for name in spec.states}
        self._refs |= {name: Ref("output", path, name) for name in spec.outputs if name not in spec.states}
        wired = [port for port, source in entry.inputs.items() if source is not None and type(source) is not tuple]
        self._refs |= {port: Ref("output", tap_path(path, port), "y") for port in wired}
        self._followed = {name: Ref("output", tap_path(path, f"field {name}"), "y") for name in entry.followed}
        self._refs = self._followed | self._refs
        self.follows_signals = bool(self._followed)
        self.refresh()

    def follow_signals(self) -> bool:
        """Give the fields that follow signals their present values, and tell whether any has changed."""
        fields = vars(self.block)
        present = {name: self._sim._value(ref, name) for name, ref in self._followed.items()}
        changed = {name: value for name, value in present.items() if not same(value, fields[name])}
        fields.update(changed)
        return bool(changed)

    def following(self, process: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Run a process of the block, which finds the present values in its fields whenever it goes on."""
        resume, received = process.send, None
        while True:
            self.follow_signals()
            try:
                event = resume(received)
            except StopIteration as end:
                return end.value
            try:
                resume, received = process.send, (yield event)
            except Exception as error:  # An interrupt or a failed event, for the process to handle.
                resume, received = process.throw, error

    def refresh(self) -> None:
        """Compute the block's formulas again, from the present parameters."""
        vars(self.block).update({name: self._sim._access.formula(each) for name, each in self._entry.formulas.items()})

    def _numbers(self) -> dict[str, Any]:
        fields = vars(self.block).items()
        return {name: value for name, value in fields if isinstance(value, float | int) and name not in self._refs}

    def _resolve(self, name: str) -> Ref:
        if name not in self._refs:
            known = [*self._refs, *self._numbers()]
            raise DiagramError(
                f"Block {self._entry.path!r} has no wired input, state or output {quoted(name)}."
                f"{did_you_mean(str(name), known)} Its processes can use: {', '.join(known)}."
            )
        return self._refs[name]

    def __getitem__(self, name: str) -> Any:
        entry = self._entry
        if name in self._refs:
            return super().__getitem__(name)
        if name not in entry.inputs:
            return vars(self.block)[name] if name in vars(self.block) else self._resolve(name)
        if (sources := entry.inputs[name]) is None:
            return None
        assert isinstance(sources, tuple)
        taps = (Ref("output", tap_path(entry.path, name, index), "y") for index in range(len(sources)))
        return tuple(self._sim._value(ref, name) for ref in taps)


class Simulation(RunView):
    """One live run."""

    def __init__(self, job: Job, env: Any = None, diagram: "Diagram | None" = None, begins: bool = True) -> None:
        job.parameters = dict(job.parameters)
        self._job = job
        self._diagram = diagram
        self._stream = ("sim",)
        self._run = LiveRun(job)
        self._access = Access(self._run)
        self._member: Member | None = None
        self._views: dict[str, BlockView] = {}
        self._returned: list[Any] = []
        if begins:
            self._run.run_to(job.settings.t_start, Stage.ARRIVED)
            if env is not None or job.has_processes:
                self._joined(env).reach(self.env.now)
                self._start_processes()

    @property
    def _sim(self) -> "Simulation":  # type: ignore[override]
        return self

    def _joined(self, env: Any = None) -> "Member":
        """Return the run's place in its environment. SimPy is imported, and an environment made, on first need."""
        if self._member is None:
            import simpy

            from wireloom.run.simpy_bridge.timeline import Member

            self._member = Member(self._run, simpy.Environment(self.t) if env is None else env, self.result)
            for path, entry in sorted(self._job.build.flat.blocks.items()):
                if entry.has_processes:
                    self._views[path] = BlockView(self, entry)
        return self._member

    def _start_processes(self) -> None:
        member = self._joined()
        for path, view in self._views.items():
            for method in type(view.block).spec.processes:
                given = {"env": member.env, "sim": view, "rng": view._generator(method.name)}
                generator = method.function(view.block, **{name: given[name] for name in method.arguments})
                process = member.env.process(view.following(generator) if view.follows_signals else generator)
                member.owners[process] = path
                process.callbacks.append(member.report)

    def _set_up(self) -> None:
        """Call the setting `setup`."""
        if setup := self._job.settings.setup:
            try:
                self._returned.append(setup(self))
            except SimulationError:
                raise
            except Exception as error:
                raise self._joined().error(None, error) from error

    @property
    def stopped_by(self) -> str | None:
        """The name of the `Stop` that has ended the run, or None."""
        return self._run.stopped_by

    def set(self, name: str | Mapping[str, Any], value: Any = None) -> None:
        """Change a state, a diagram parameter, or the data of `Patterns`, as in `sim.set("p.data", rows)`.

        A dict of names and values changes several, and lets data and their targets change together. Between two
        advances, a change comes after the updates of the instant.
        """
        if isinstance(name, str) and name in self._data_fields:
            self._set_several({name: value})
        elif isinstance(name, str) or not isinstance(name, Mapping):
            self._write(self._settable(name), name, value)
        else:
            self._set_several(name)

    def _settable(self, name: str) -> Ref:
        """Resolve a name that is to be set. A block's field is a likely mistake, since overrides can name it."""
        try:
            return self._resolve(name)
        except DiagramError:
            path, _, field = str(name).rpartition(".")
            if (block := self._job.build.blocks.get(path)) is None or field not in type(block).spec.fields:
                raise
            is_param = field in type(block).spec.params
            remedy = "Give it a diagram parameter as its value, and set that" if is_param else "Start a new run"
            raise DiagramError(f"Cannot set the field {name!r} during the run. {remedy}.") from None

    def _set_several(self, values: Mapping[str, Any]) -> None:
        others = [(self._settable(key), key, new) for key, new in values.items() if key not in self._data_fields]
        for write in others:  # A mistake in one value is to change nothing.
            self._checked_write(*write)
        if data := {self._data_fields[key]: new for key, new in values.items() if key in self._data_fields}:
            self._set_data(data)
        for write in others:
            self._write(*write)

    @cached_property
    def _data_fields(self) -> dict[str, DataField]:
        return data_fields(self._job.build.flat)

    def _set_data(self, given: Mapping[DataField, Any]) -> None:
        job, states = with_new_data(self._job, given, lambda path: self._generator(path, repr(self.t)))
        if self._run.stage == Stage.SAMPLED:  # A sample has woken a process. Its update would skip the first new row.
            self._run.run_to(self._run.horizon, Stage.OBSERVED)
        if not self._begin_write():
            return
        move_to(self._run, job)
        self._job = self._access.job = job
        for ref, value in states.items():
            self._access.prepare(ref, f"{ref.block}.{ref.name}", value)()
        self._run.disturb()
        self._end_write()

    def advance(self, t: float) -> None:
        """Run to a time. Its events happen and its signals are recorded, but its updates wait for the next advance."""
        run, t = self._run, float(t)
        if not run.horizon <= t <= run.checked_until:
            if not math.isfinite(t) or t + self._job.slack(t) < self.t:
                raise DiagramError(
                    f"Cannot advance to {t:g}: the run is at {self.t:g}, and goes only forward, to a finite time."
                )
            run.check_ahead(t)
        if self._member is None or run.failed:
            run.run_to(t, _OBSERVED)
            return
        self._refuse_inside("advance")
        try:
            self._member.advance(t)
        except KeyboardInterrupt:
            raise Interrupted(self.result()) from None

    def _refuse_inside(self, what: str) -> None:
        if self._member and self._member.timeline.is_stepping:
            raise DiagramError(f"A process cannot {what} the run that it is part of. Do that between two advances.")

    def _resolve(self, name: str) -> Ref:
        build = self._job.build
        if isinstance(name, str) and name in build.catalogue.aliases:
            return build.catalogue.aliases[name]
        return build.flat.resolve(name)

    def _value(self, ref: Ref, name: str) -> Any:
        return self._access.read(ref, name)

    def _write(self, ref: Ref, name: str, value: Any) -> None:
        commit = self._checked_write(ref, name, value)
        if not self._begin_write():
            return
        commit()
        if ref.kind == "parameter":
            for view in self._views.values():
                view.refresh()
            self._run.prepare_nodes()
        self._end_write()

    def _checked_write(self, ref: Ref, name: str, value: Any) -> Callable[[], None]:
        commit = self._access.prepare(ref, name, value)
        if ref.kind == "parameter":
            self._access.check_parameter(ref.name, value)
        return commit

    def _begin_write(self) -> bool:
        """Make the updates that are due, and tell whether a write counts. That of a process after a stop does not."""
        run, member = self._run, self._member
        if run.stage == _OBSERVED:
            run.run_to(run.horizon, Stage.UPDATED)
            return True
        return not (member and member.timeline.is_stepping and run.stage == Stage.ENDED)

    def _end_write(self) -> None:
        """Let what a write has caused happen. Inside a process, that waits for the other events of the instant."""
        run, member = self._run, self._member
        if not (member and member.timeline.is_stepping):
            run.fire_guards()
        if member and run.fired:
            member.wake()

    def _wait(self, text: str, condition: Condition, numbers: tuple[float, ...], waiter: "Waiter") -> int | None:
        member, run = self._joined(), self._run
        if run.stage == _OBSERVED:
            run.run_to(run.horizon, Stage.UPDATED)
            member.wake()
        values = {name: self._value(ref, name) for name, ref in condition.refs} | {NUMBERS: np.array(numbers)}
        try:
            holds = parse(condition.text).evaluate(values.__getitem__)
        except (ValueError, TypeError, IndexError) as error:
            raise DiagramError(f"The condition {quoted(text)} cannot be computed: {error}.") from None
        if np.size(holds) != 1:
            raise DiagramError(
                f"The condition {quoted(text)} has the shape {np.shape(holds)}, but must be one truth value. "
                "Reduce the array with min() or max()."
            )
        if holds:
            waiter(member.env.now)
            return None
        return member.wait(condition, numbers, waiter)

    def _observed(self) -> LiveRun:
        """Return the run as it would be if it ended now. With SimPy that is a copy, since events may still be due."""
        run = self._run
        if self._member and (run.conditions or run.stage < Stage.OBSERVED):
            run = run.without_conditions()
        if run.stage < Stage.OBSERVED:
            run.run_to(run.horizon, Stage.OBSERVED)
        return run

    def result(self) -> Result:
        """Return what has been recorded so far. The run can go on."""
        result = self._observed().result()
        result.returned = list(self._returned)
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, from which `wl.resume` goes on exactly. A failure leaves the old file whole."""
        from wireloom.run.live.checkpoints import save

        self._refuse_inside("save")
        save(self, path)


def live_run_of(sim: Simulation) -> LiveRun:
    """Return the run behind a `Simulation`, for a study that reads it. It is no part of the public interface."""
    return sim._run
