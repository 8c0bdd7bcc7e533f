"""SimPy's queue of events. This is the only module that touches SimPy's private members.

SimPy schedules only by delay, which would round a located time, and shows only the time of its next event. The
requirement on SimPy is bounded to the releases whose private members are known to be these.
"""

from heapq import heappush
from typing import Any

import simpy

NORMAL = float(simpy.events.NORMAL)
Entry = tuple[float, float, int, Any]
"""An event's time, its priority, its number in the order of scheduling, and the event."""


class SucceededEvent(simpy.Event):
    """An event that has succeeded from the start, and only waits for its time."""

    _ok = True
    _value = None


class DescribedEvent(simpy.Event):
    """An event that its owner lets succeed, and that prints as its `description`."""

    description = ""

    def mark_succeeded(self) -> None:
        """Do what `succeed` does, but leave the scheduling to the caller."""
        self._ok = True
        self._value = None

    def _desc(self) -> str:
        return self.description


class EventCalendar:
    """The pending events of an environment. `entries` is a heap, whose first is the next. Others only read it."""

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._numbers = env._eid
        self.entries: list[Entry] = env._queue  # type: ignore[assignment]

    def schedule_at(self, event: simpy.Event, time: float, priority: float = NORMAL) -> None:
        """Let an event happen at exactly this time, or now if that has passed."""
        heappush(self.entries, (max(time, self._env._now), priority, next(self._numbers), event))
