"""Units that several stations share, and how much of the time any servers or units are in use."""

from typing import Any, ClassVar

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks

STARTS_ONCE = "the statistics start only once. Give it a number, or a formula over parameters"
UNLIMITED = 2.0**53
"""Stands for an infinite number of servers or units, which would make the time on offer NaN."""


class Staffed(wl.EntityBlock):
    """A block with a number of servers or units, which keeps how long they were on offer and in use.

    Each of those is an integral over time of a count. With the time clipped to the warm-up, it is the count times the
    time, less each change of the count times the time of that change. The hidden gauges hold the second part.
    """

    node: ClassVar[type[wl.EntityNode]] = wl.EntityNode
    estimates: ClassVar[tuple[str, ...]] = ("utilisation",)

    _staffed = wl.Gauge()
    _offered = wl.Gauge()
    _used = wl.Gauge()

    def warmup_field(self) -> str | None:
        return "after"

    def counted(self, t: Signal) -> Signal:
        """Return the time as the statistics see it: standing still until `after`."""
        after = vars(self)["after"]
        return t if after is None else np.maximum(t, after)

    def share_in_use(self, t: Signal, busy: Signal, staffed: Signal, offered: Signal, used: Signal) -> Signal:
        on_offer = offered + staffed * self.counted(t)
        return np.where(on_offer > 0, (used + busy * self.counted(t)) / np.where(on_offer > 0, on_offer, 1.0), 0.0)


def change_busy(node: Any, change: float, counted_time: float) -> None:
    """Change how many of a node's servers or units are in use."""
    node.busy += change
    node._used -= change * counted_time


def change_staff(node: Any, number: float) -> None:
    """Change how many servers or units a node has."""
    staffed = np.minimum(np.floor(np.maximum(number, 0.0)), UNLIMITED)
    node._offered -= (staffed - node._staffed) * node.block.counted(node.env.now)
    node._staffed = staffed


def staff_changes(field: str) -> str:
    """Return the condition that a field which follows a signal has moved to another whole number."""
    return f"min({field}, {UNLIMITED - 1}) >= _staffed + 1 or max({field}, 0) < _staffed"


class _Units(wl.EntityNode):
    """The node of `Pool`. The stations that use it change its gauges."""

    def prepare(self) -> None:
        self._after = -(UNLIMITED**2) if self.block.after is None else self.block.after
        change_staff(self, self.block.size)

    def begin(self) -> None:
        self.stall(not self.block.size_follows)
        if self.block.size_follows:
            self.watch_size(None)

    def watch_size(self, _: None) -> None:
        change_staff(self, self.block.size)
        self.when(staff_changes("size"), self.watch_size, rank=-np.inf)


class Pool(Staffed):
    """A number of units, such as nurses, that the stations share which name it in their `uses`.

    The output `busy` is the number of units in use, and `waiting` the number of entities in the queues of those
    stations. `utilisation` is the share of the units' time that was used, since `after` or the run's `warmup`. `size`
    may follow a signal, which is rounded down. A unit that is taken away first finishes its work.
    """

    node = _Units

    size: wl.Param
    after: wl.Param | None = None

    busy = wl.Gauge()
    waiting = wl.Gauge()
    _after = wl.Gauge()

    @wl.output
    def utilisation(self, t: Signal, busy: Signal, _staffed: Signal, _offered: Signal, _used: Signal) -> Signal:
        return self.share_in_use(t, busy, _staffed, _offered, _used)

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        field_checks.constant(self, "after", why=STARTS_ONCE)
        return self.as_type(_Pool, size_follows=self.follows("size"))


class _Pool(Pool):
    """A `Pool` that knows whether its size follows a signal."""

    size_follows: bool = False

    def check(self) -> None:
        check_count("size", self.size, self.size_follows)
        field_checks.one_number(after=self.after)

    @wl.output
    def _most(self, _staffed: Signal) -> Signal:
        """The most units that it is known to have. A pool with none is only closed."""
        return np.where((_staffed == 0) | self.size_follows, np.inf, _staffed)


def check_count(name: str, value: Any, follows: bool) -> None:
    """Refuse a field that is no whole number, 0 or above. One that follows a signal is rounded down."""
    if np.ndim(value) or not value >= 0 or (value != np.floor(value) and not follows):
        raise ValueError(f"Its {name!r} must be a whole number, 0 or above, or inf, but is {value}.")
