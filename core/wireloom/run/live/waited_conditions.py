"""A live replica, whose program gains a guard for each condition that a process waits for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wireloom.compiler.flatten.conditions import ARMED, GUARDS, Condition, watch_path
from wireloom.compiler.flatten.names import Ref
from wireloom.dynamics.loop.controls import Stage
from wireloom.dynamics.rows import EachStep
from wireloom.results.result import Result
from wireloom.run.driver import BetweenCalls
from wireloom.run.job import Job
from wireloom.run.live.snapshots import Snapshot, StateIndex, guard_side
from wireloom.run.single_run import WINDOW_NUMBERS, SingleRun

IDLE_STEPS = 20_000
"""After so many steps with nobody waiting, going back to the program without conditions pays for itself."""


def with_conditions(job: Job, conditions: tuple[Condition, ...]) -> Job:
    """Return the job on a program that has a guard for each condition."""
    return job.changed(job.build.with_conditions(conditions)) if conditions else job


class _SlotStates(NamedTuple):
    """The elements of the two states of a slot's block."""

    armed: np.ndarray
    numbers: np.ndarray


class LiveRun(SingleRun):
    """Each of its `conditions` is a slot, which can be armed with numbers. The run pauses where an armed one fires."""

    def __init__(self, job: Job) -> None:
        window = max(WINDOW_NUMBERS // max(job.loop.rows.table.size, 1), 2)
        if not isinstance(job.rows, EachStep) and job.settings.t_end is not None:
            window = min(window, max(job.row_count + 1, 64))
        super().__init__(job, window)
        self.conditions: tuple[Condition, ...] = ()
        self.armed: dict[int, tuple[float, ...]] = {}
        """The numbers of each slot that is armed."""
        self.fired: list[int] = []
        """The slots whose conditions have come to hold, and whose waiters have yet to be told."""
        self.idle_since = job.settings.t_start
        self._caller_has_events = False
        self._index: StateIndex | None = None
        self.chunk.memory.share(job.loop.controls.samples_early, True)

    def snapshot(self) -> Snapshot:
        """Return a copy of all that the run is."""
        chunk = self.chunk
        self._index = self._index or StateIndex(chunk.job)
        return Snapshot(
            arrays=self._index.capture(chunk.memory),
            earlier_rows=list(self.earlier_rows),
            first_row=chunk.first_row,
            rows=self.table_rows(int(self.number(self.loop.replica.row_count))),
            buckets=self.buckets(),
            events=list(chunk.events),
            horizon=self.horizon,
            is_paused=self.is_paused,
            workspaces=chunk.python.workspaces,
            entity_logs=list(chunk.entity_logs()),
        )

    def load(self, saved: Snapshot, conditions: tuple[Condition, ...]) -> None:
        """Go on from a snapshot, in new memory and with these slots."""
        job = with_conditions(self.job, conditions)
        if self._index is None or job.loop is not self.loop:
            self._index = StateIndex(job)
        self.start_chunk(job, self.chunk.window)
        chunk = self.chunk
        paths = [watch_path(*slot) for slot in enumerate(conditions)]
        new_sides = {guard_side(f"{path}.{guard}"): np.array([-1.0]) for path in paths for guard in GUARDS}
        self._index.restore(chunk.memory, new_sides | saved.arrays)
        chunk.move_window(saved.first_row, saved.rows[..., None])
        chunk.restore_envelope(saved.buckets)
        chunk.events += saved.events
        chunk.entity_logs().extend(saved.entity_logs)
        chunk.python.workspaces.update(saved.workspaces)
        self.earlier_rows += saved.earlier_rows
        self.horizon = saved.horizon
        self.is_paused = saved.is_paused
        self.conditions = conditions
        self.fired = []
        self._defer_resets(self._caller_has_events)
        if conditions:
            self._find_slots(paths)

    def elements(self, state: Ref) -> np.ndarray:
        """Return the elements of a state, to read and write until the run takes new memory."""
        place = self.chunk.job.build.assembly.places[state]
        return self.chunk.memory.elements(place.variable)[place.span]

    def _find_slots(self, paths: Sequence[str]) -> None:
        self._slots = [
            _SlotStates(self.elements(Ref("state", path, "armed")), self.elements(Ref("state", path, "numbers")))
            for path in paths
        ]
        own_guards = self.job.build.assembly.guards
        positions = {task.path: place.positions for task, place in own_guards}
        slot_guards = [f"{path}.{guard}" for guard in GUARDS for path in paths]
        positions |= {name: np.array([-1 - number]) for number, name in enumerate(slot_guards)}
        all_guards = self.chunk.job.build.assembly.guards
        self._positions = np.empty(all_guards[0][1].variable.size, int)
        """For each guard, its position in the program without conditions. Those of slots count down from -1."""
        for task, place in all_guards:
            self._positions[place.span] = positions[task.path]
        self.chunk.filter_events = self._own_events
        self.pause_if_armed()

    def put_caller_first(self) -> None:
        """From now on, let the caller's own events at an instant come before the resets there."""
        self._caller_has_events = True
        self._defer_resets(True)

    def _defer_resets(self, defers: bool) -> None:
        self.chunk.memory.share(self.loop.controls.defers_resets, defers)

    def pause_if_armed(self) -> None:
        """While a slot is armed, let the kernel return after each round of resets."""
        assert self.loop.event_log
        self.chunk.memory.share(self.loop.event_log.pauses, bool(self.armed))

    def _own_events(self, events: np.ndarray) -> np.ndarray:
        """Return the diagram's own events. If a slot has fired, let the run only finish this instant's resets."""
        positions = self._positions[events[:, 2].astype(int)]
        events[:, 2] = positions
        slots = len(self.conditions)
        # These events are those of one round, in which a touch counts only beside an event of the diagram's own.
        counted = slots * (2 if positions.max() >= 0 else 1)
        if fired := [(-1 - position) % slots for position in positions.tolist() if -counted <= position < 0]:
            self.fired += fired
            self.horizon = self.t
            self.chunk.set_horizon(self.horizon, Stage.ARRIVED)
            self._defer_resets(False)
        return events[positions >= 0]

    def finish_call(self, status: int, between: BetweenCalls | None) -> None:
        super().finish_call(status, between)
        if self.fired:
            self._defer_resets(self._caller_has_events)

    def fire_guards(self) -> None:
        """Fire the guards that a write has carried across 0, and end the waits of entities that it has fulfilled."""
        if (self.loop.event_log or self.loop.moves) and self.stage != Stage.ENDED:
            self._defer_resets(False)
            self.run_to(self.horizon, Stage.ARRIVED)
            self._defer_resets(self._caller_has_events)

    def prepare_nodes(self) -> None:
        """After a parameter was set: let the entity nodes prepare again, and make the moves that follow."""
        moves, layout = self.loop.moves, self.chunk.job.build.assembly.nodes
        if moves and layout and layout.fields.size and self.stage != Stage.ENDED:
            memory, count = self.chunk.memory, len(layout.network.nodes)
            for variable, value in (moves.next_chore, count), (moves.chores_end, 2 * count):
                memory.write(variable, [value])
            memory.write(self.loop.replica.moves_pending, [True])
            self.run_to(self.horizon, Stage.ARRIVED)

    def next_move(self) -> float:
        """Return the time of the entities' next timer, or infinity."""
        if not self.loop.moves or self.stage == Stage.ENDED:
            return np.inf
        return self.number(self.loop.moves.next_time_seen)

    def arm(self, condition: Condition, numbers: tuple[float, ...]) -> int:
        """Wait for a condition with these numbers, and return its slot."""
        slots = [slot for slot, other in enumerate(self.conditions) if other == condition]
        for slot in slots:
            if self.armed.get(slot) == numbers:
                return slot
        free = next((slot for slot in slots if slot not in self.armed), None)
        if free is None:
            free = len(self.conditions)
            # More slots need another program, so their number grows fourfold.
            self.load(self.snapshot(), self.conditions + (condition,) * max(3 * len(slots), 1))
        self.armed[free] = numbers
        self._slots[free].armed[0] = ARMED
        self._slots[free].numbers[: len(numbers)] = numbers
        self.pause_if_armed()
        self.disturb()
        return free

    def disarm(self, slot: int) -> None:
        """Stop waiting for a slot's condition."""
        del self.armed[slot]
        self._slots[slot].armed[0] = 0.0
        self.pause_if_armed()
        self.idle_since = self.horizon

    def drop_idle_slots(self, horizon: float) -> None:
        """Go back to the program without conditions, if their guards would otherwise be searched in vain for long."""
        elapsed = self.horizon - self.job.settings.t_start
        if (horizon - self.idle_since) * self.number(self.loop.replica.steps) > IDLE_STEPS * elapsed:
            self.load(self.snapshot(), ())
            self.disturb()

    def without_conditions(self) -> "LiveRun":
        """Return a copy on the program without conditions."""
        copy = LiveRun(self.job)
        copy.load(self.snapshot(), ())
        return copy

    def result(self) -> Result:
        return self.without_conditions().result() if self.conditions else super().result()
