"""Keeps live runs in step with a SimPy environment.

Before the environment takes a step to a later time, each run goes there. If a condition comes to hold on the way, its
waiters are scheduled at that time and come first, so no run ever gets ahead of an event that may still change it.
"""

import math
from collections.abc import Callable
from typing import Any

import simpy

from wireloom.compiler.flatten.conditions import Condition
from wireloom.dynamics.loop.controls import Stage
from wireloom.errors import SimulationError
from wireloom.results.result import Result
from wireloom.run.live.snapshots import Snapshot
from wireloom.run.live.waited_conditions import LiveRun
from wireloom.run.run_errors import failure
from wireloom.run.simpy_bridge.condition_event import EventWaiter
from wireloom.run.simpy_bridge.event_calendar import EventCalendar, SucceededEvent

NEARNESS = 1e-9
"""An event within this part of the time from an instant, and within a thousandth of the period, belongs to it."""
MOST_AT_ONCE = 100_000
"""Events in a row at one time, besides some for each that is pending."""
REPORTS = 100
"""How often a whole run tells its progress, since the kernel's calls between events are too short to."""
Waiter = Callable[[float], None]
"""Called with the time at which its condition has come to hold."""


class Timeline:
    """Takes the place of an environment's `step`, and brings its `members` to the time of each event."""

    def __init__(self, env: simpy.Environment) -> None:
        self.env = env
        self.calendar = EventCalendar(env)
        self.queue = self.calendar.entries
        self.members: list[Member] = []
        self.event: Any = None
        """The event that is being processed, or whose processing has raised."""
        self.is_stepping = False
        self.driver: Member | None = None
        """The run whose `advance` takes the steps. Events after its stop do not happen."""
        self._allowed = MOST_AT_ONCE
        self._step = env.step
        self._at = math.nan
        self._count = 0
        """How many events have come in a row at the time `_at`."""
        self._is_paced = isinstance(env, simpy.RealtimeEnvironment)
        vars(env).update(step=self.step, wireloom_timeline=self)

    @classmethod
    def of(cls, env: simpy.Environment) -> "Timeline":
        """Return an environment's timeline, which is made on first need. A monitor may have wrapped its `step`."""
        return vars(env).get("wireloom_timeline") or cls(env)

    def step(self) -> None:
        """Bring the runs to the next event's time, and let SimPy process the first event that is then due."""
        queue, members = self.queue, self.members
        if not queue and not self._look_further():
            return self._step()
        time = queue[0][0]
        if time == self._at:
            self._count += 1
            if self._count > MOST_AT_ONCE:
                self._refuse_endless(queue[0][3])
        else:
            if len(members) > 1 or self._is_paced:
                self._reach_together(time)
            elif members[0].reach(time):
                members[0].wake()
            if self.driver is not None and self.driver.ended:
                return None
            self._at, self._count = queue[0][0], 0
        self.event, self.is_stepping = queue[0][3], True
        try:
            return self._step()
        finally:
            self.is_stepping = False

    def _look_further(self) -> bool:
        """With no event left, give some more time to the runs that someone waits for, or whose entities are to move."""
        time = min((member.further() for member in self.members if member.is_awaited), default=math.inf)
        time = min([time, *(member.next_move() for member in self.members)])
        if time < math.inf:
            self.calendar.schedule_at(SucceededEvent(self.env), time)
        return time < math.inf

    def _reach_together(self, time: float) -> None:
        """Bring several runs to a time. If one stops early for a condition, take back those that went further."""
        if self._is_paced and (tick := min(member.next_sample() for member in self.members)) < time:
            self.calendar.schedule_at(SucceededEvent(self.env), time := tick)
        members = sorted(self.members, key=lambda member: not member.waiters)
        ahead: list[tuple[Member, Snapshot]] = []
        for member, following in zip(members, [*members[1:], None], strict=True):
            saved = member.run.snapshot() if following and following.waiters else None
            if member.reach(time) and member.run.horizon < time:
                time = member.run.horizon
                for other, before in ahead:
                    other.run.load(before, other.run.conditions)
                    other.reach(time)
            if saved:
                ahead.append((member, saved))
        for member in members:
            member.wake()

    def _refuse_endless(self, event: Any) -> None:
        if self._count == MOST_AT_ONCE + 1:
            self._allowed = MOST_AT_ONCE
        self._allowed = min(max(self._allowed, MOST_AT_ONCE + 30 * len(self.queue)), 30 * MOST_AT_ONCE)
        owners = [getattr(callback, "__self__", None) for callback in event.callbacks]
        culprit = next((o for o in owners if isinstance(o, simpy.Process)), None)
        if self._count > self._allowed + 100 * (culprit is None):
            self._count = 0
            member = next((member for member in self.members if culprit in member.owners), self.members[0])
            name = f" in {culprit.name!r}" if isinstance(culprit, simpy.Process) else ""
            text = f"events follow each other without end{name}, and no time passes. Let the loop wait for some time"
            raise member.error(culprit, text)


class Member:
    """One live run on a timeline, and the processes that wait for its conditions."""

    def __init__(self, run: LiveRun, env: simpy.Environment, result: Callable[[], Result]) -> None:
        self.run = run
        self.env = env
        self._result = result
        self.timeline = Timeline.of(env)
        self.timeline.members.append(self)
        self.waiters: dict[int, list[Waiter]] = {}
        """By slot, in the order in which the slots were armed."""
        self.dropped: list[EventWaiter] = []
        """The waiters of events that nothing refers to any more."""
        self.owners: dict[Any, str] = {}
        """The path of the block that each process belongs to."""
        self.ended = run.stage == Stage.ENDED
        job, start = run.job, run.job.settings.t_start
        self._samples = [(start + float(each.offset), float(each.period)) for each in job.build.assembly.timings]
        self._instants = self._samples + [(start, float(period)) for period in job.periods[len(self._samples) :]]
        self._cap = math.inf
        """The time that `advance` is going to. A run does not pass it."""
        self._plain_until = -math.inf
        """An event before this time is near no instant, and needs no check or progress report."""
        self._report_at = -math.inf
        run.put_caller_first()

    def reach(self, time: float) -> bool:
        """Go to the instant of an event, and tell whether a condition came to hold before that."""
        run = self.run
        if time >= self._plain_until:
            time = self._instant_of(time)
        if time <= run.horizon or self.ended:
            return False
        if self.dropped:
            self._release_dropped()
        if run.conditions and not run.armed:
            run.drop_idle_slots(time)
        if run.run_to(time, _ARRIVED):
            return False
        self.ended = run.stage == Stage.ENDED
        return bool(run.fired)

    def _instant_of(self, time: float) -> float:
        """Return the instant that an event belongs to, and note until when events need no such care."""
        if time == math.inf:
            return self.further() if self.is_awaited and self.further() < math.inf else self.run.horizon
        run = self.run
        self._plain_until = min(self._cap, run.check_ahead(time))
        if run.between and run.job.settings.t_end is not None:
            if time >= self._report_at:
                self._report_at = time + (run.job.settings.t_end - run.job.settings.t_start) / REPORTS
                run.between(run.chunk)
            self._plain_until = min(self._plain_until, self._report_at)
        for first, period in reversed(self._instants):
            count = max(round((time - first) / period), 0)
            instant = first + count * period
            near = min(NEARNESS * abs(instant), period / 1000)
            if abs(time - instant) <= near:
                self._plain_until, time = -math.inf, instant
            following = instant if instant > time else instant + period
            self._plain_until = min(self._plain_until, following - period / 1000)
        return min(time, self._cap)

    def next_sample(self) -> float:
        """Return the next instant of any of the run's clocks, or of its entities."""
        now = self.env.now
        later = [
            first + max(math.floor((now - first) / period + 1e-3) + 1, 0) * period for first, period in self._samples
        ]
        return math.inf if self.ended else min([*later, self.next_move()])

    def next_move(self) -> float:
        """Return the time of the entities' next timer, if that is still to come before the run's end."""
        time, end = self.run.next_move(), self.run.job.settings.t_end
        return time if self.env.now < time <= (math.inf if end is None else end) else math.inf

    def further(self) -> float:
        """Return a time to run to when no event sets one: the run's end, or else twice as far as it has come."""
        settings, now = self.run.job.settings, float(self.env.now)
        if self.ended or (settings.t_end is not None and now >= settings.t_end):
            return math.inf
        return now + max(now - settings.t_start, 1.0) if settings.t_end is None else settings.t_end

    def wait(self, condition: Condition, numbers: tuple[float, ...], waiter: Waiter) -> int:
        """Let a waiter wait for a condition, and return the slot."""
        self._release_dropped()
        slot = self.run.arm(condition, numbers)
        self.waiters.setdefault(slot, []).append(waiter)
        return slot

    def release(self, slot: int, waiter: Waiter) -> None:
        """End a wait whose condition has not come to hold."""
        self.waiters[slot].remove(waiter)
        if not self.waiters[slot]:
            del self.waiters[slot]
            self.run.disarm(slot)

    def _release_dropped(self) -> None:
        while self.dropped:
            waiter = self.dropped.pop(0)
            if waiter.slot is not None:
                self.release(waiter.slot, waiter)

    @property
    def is_awaited(self) -> bool:
        """Whether a process or a callback waits for one of the run's conditions."""
        waiters = (waiter for waiters in self.waiters.values() for waiter in waiters)
        return any(not isinstance(waiter, EventWaiter) or waiter.awaited is not None for waiter in waiters)

    def wake(self) -> None:
        """Schedule those whose conditions have come to hold."""
        run = self.run
        fired, run.fired = run.fired, []
        for slot in [slot for slot in self.waiters if slot in fired]:
            run.disarm(slot)
            for waiter in self.waiters.pop(slot):
                waiter(run.horizon)

    def advance(self, t: float) -> None:
        """Process the events up to a time, those at it included, and record the signals there."""
        run, job, timeline = self.run, self.run.job, self.timeline
        near = min([NEARNESS * (t - job.settings.t_start), *(period / 1000 for _, period in self._instants)])
        queue, step, last = timeline.queue, self.env.step, t + max(near, job.slack(t))
        if self.ended:
            return
        timeline.calendar.schedule_at(SucceededEvent(self.env), t)
        self._cap, self._plain_until, timeline.driver = t, -math.inf, self
        try:
            while not self.ended:
                while queue and queue[0][0] <= last and not self.ended:
                    step()
                run.run_to(t, Stage.OBSERVED)
                self.ended = run.stage == Stage.ENDED
                if not run.fired:
                    break
                self.wake()
        except Exception as error:
            raise self._explained(error)  # noqa: B904 (its cause is set)
        finally:
            self._cap, timeline.event, timeline.driver = math.inf, None, None

    def _explained(self, error: Exception) -> Exception:
        """SimPy raises a copy of what a process raised. Return an error with the original as its cause."""
        event = self.timeline.event
        if isinstance(error, SimulationError) and error.result is not None:
            return error
        if event is not None and event.processed and not event.ok and not event.defused:
            error = event.value
        return error if isinstance(error, SimulationError) and error.result is not None else self.error(event, error)

    def error(self, culprit: Any, cause: str | BaseException) -> SimulationError:
        """Return the error of a process, with the result so far."""
        error = failure(self.owners.get(culprit), self.env.now, self.run.job.named_replica, cause)
        error.result = self._result()
        error.result.failed = True
        return error

    def live_processes(self) -> list[str]:
        """Return the names of the processes and callbacks that wait for something."""
        events = [entry[3] for entry in self.timeline.queue]
        waiters = [waiter for waiters in self.waiters.values() for waiter in waiters]
        events += [waiter.awaited for waiter in waiters if isinstance(waiter, EventWaiter) and waiter.awaited]
        names = [f"{process.name!r} of block {path!r}" for process, path in self.owners.items() if _is_live(process)]
        while events:
            event = events.pop()
            for callback in event.callbacks or ():
                owner = getattr(callback, "__self__", None)
                if isinstance(owner, simpy.events.Condition):
                    events += [] if owner.triggered or owner is event else [owner]
                elif owner not in self.owners and owner is not self:
                    names.append(repr(getattr(owner, "name", None) or getattr(callback, "__name__", callback)))
        return list(dict.fromkeys(names))

    def report(self, process: simpy.Event) -> None:
        """Raise the failure of a block's process, whoever drives the environment."""
        error = None if process.ok else process.value
        if isinstance(error, Exception):
            raise (
                error if isinstance(error, SimulationError) and error.result is not None else self.error(process, error)
            )


_ARRIVED = int(Stage.ARRIVED)


def _is_live(owner: Any) -> bool:
    return isinstance(owner, simpy.Process) and owner.is_alive
