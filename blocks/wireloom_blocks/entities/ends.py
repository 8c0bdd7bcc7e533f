"""Where entities come from, and where they end."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks
from wireloom_blocks.entities import laws


class _Source(wl.EntityNode):
    """The node of `Arrivals`: it waits for an interval, sends an entity, and once that is taken, waits again."""

    count: float

    def take_saved(self, checkpoint_format: int, saved: dict[str, Any]) -> None:
        self.count = saved["count"]

    def begin(self) -> None:
        if self.block.limit >= 1:
            self.wait()

    def wait(self) -> None:
        self.after(laws.draw(self.rng, self.block.law, self.block.interval, is_duration=True), self.arrive)

    def arrive(self, _: None) -> None:
        block = self.block
        attributes = block.drawn_attributes(self.rng)
        entity = wl.Entity(self.env.now, laws.draw(self.rng, block.priority_law, block.priority), attributes)
        if self.may_wait():
            self.send(entity, on_taken=self.go_on)
        else:
            self.send(entity)
            self.go_on(None)

    def go_on(self, _: None) -> None:
        self.count += 1.0
        if self.count + 1.0 <= self.block.limit:
            self.wait()


class _RateSource(_Source):
    """The node of `Arrivals` with a rate.

    The integral of the rate between two arrivals is a standard exponential draw (Cinlar's time change). The node stores
    that draw in the block's state `remaining`, and waits until the rate has used it up.
    """

    def wait(self) -> None:
        self.set("remaining", self.rng.standard_exponential())
        self.when("remaining <= 0", self.arrive)


class Arrivals(wl.EntityBlock):
    """A source of entities: one arrives after each `interval`, until `limit` have arrived.

    A `rate`, given as the field or as the input, takes the place of `interval`. The arrivals are then a Poisson process
    whose rate follows that signal, with no arrivals while it is 0 or below. An `interval` that follows a signal is only
    read at each arrival.

    Each entity draws a `priority`; a lower number is served first. It also draws each of the `attributes`, a table of
    numbers, formulas or distributions by name. The output `count` is the number of entities so far. While a full
    station holds an entity back, the source pauses, and that entity is not counted yet.
    """

    node: ClassVar[type[wl.EntityNode]] = _Source

    interval: wl.Param | laws.LawTable | None = None
    limit: wl.Param = math.inf
    priority: wl.Param | laws.LawTable = 0.0
    attributes: dict[str, Any] | None = None
    rate: wl.Param | None = None

    rate_input = wl.Input(optional=True, name="rate")
    entities = wl.EntityOutput()
    count = wl.Gauge()

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        if "rate" in wired:
            return dict.fromkeys(("interval", "rate"), "its input 'rate' sets the arrivals. Unwire that")
        return {} if self.rate is None else {"interval": "its 'rate' sets the arrivals. Leave 'rate' out"}

    def field_formulas(self) -> Iterator[tuple[str, str]]:
        yield from super().field_formulas()
        yield from laws.formulas_in("interval", self.interval)
        yield from laws.formulas_in("priority", self.priority)
        yield from laws.formulas_in_attributes(self.attributes)

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> wl.Block:
        if checkpoint_format > 1:
            return self
        attributes = self.attributes and {name: laws.flattened(law) for name, law in self.attributes.items()}
        return self.replace(
            interval=laws.flattened(self.interval), priority=laws.flattened(self.priority), attributes=attributes
        )

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        field_checks.constant(self, "limit", why="a source that has ended does not start again. Use a 'rate' or a Gate")
        has_rate = "rate" in wired or self.rate is not None
        if self.interval is None and not has_rate:
            raise ValueError("It needs an 'interval', or a 'rate'.")
        law, interval = ("fixed", None) if has_rate else laws.split("interval", self.interval)
        priority_law, priority = laws.split("priority", self.priority)
        cls = _RateArrivals if has_rate else _Arrivals
        attributes = laws.split_attributes(self.attributes)
        return self.as_type(cls, law=law, interval=interval, priority_law=priority_law, priority=priority, **attributes)


class _Arrivals(laws.WithAttributes, Arrivals):
    """`Arrivals` with each law split into a name and arguments. The arguments are parameters, so may be formulas."""

    interval: wl.Param | None = None
    priority: wl.Param = 0.0
    law: str = "fixed"
    priority_law: str = "fixed"

    def check(self) -> None:
        field_checks.not_negative(limit=self.limit)
        field_checks.one_number(limit=self.limit)
        laws.numbers("priority", self.priority_law, self.priority)
        self.check_attributes()
        if self.interval is not None:
            values = laws.numbers("interval", self.law, self.interval, is_duration=True)
            if not any(values) and self.limit == math.inf:
                raise ValueError("Its 'interval' is 0, so entities would come without end. Give it a 'limit'.")


class _RateArrivals(_Arrivals):
    """`Arrivals` with a `rate`."""

    node = _RateSource

    remaining = wl.State(1.0)

    @remaining.derivative
    def use_up(self, rate: Signal) -> Signal:
        rate = self.rate if rate is None else rate
        if np.size(rate) != 1:
            raise wl.DiagramError(f"Its 'rate' has the shape {np.shape(rate)}, but must be one number.")
        return -np.maximum(np.sum(rate), 0.0)


class _End(wl.EntityNode):
    """The node of `Sink`."""

    count: float

    def start(self) -> None:
        self.timed = 0.0
        """How many entities have come since the warm-up."""
        self.total_time = 0.0

    def take_saved(self, checkpoint_format: int, saved: dict[str, Any]) -> None:
        vars(self).update(saved, timed=saved["count"])

    @property
    def mean_time(self) -> float:
        return self.total_time / max(self.timed, 1.0)

    def receive(self, entity: wl.Entity, port: str) -> None:
        self.count += 1.0
        if self.block.after is None or self.env.now >= self.block.after:
            self.timed += 1.0
            self.total_time += self.env.now - entity.born
        if self.block.log:
            self.log(entity)


class Sink(wl.EntityBlock):
    """The end of a stream of entities.

    The output `count` is the number of entities that have come. `mean_time` is the mean time in the system of those
    that came since the time `after`, or since the run's `warmup`, and is 0 until the first has. With `log`, each entity
    gets a row in `result.entities`.
    """

    node = _End
    estimates = ("mean_time",)

    log: bool = False
    after: wl.Param | None = None

    entities = wl.EntityInputs()
    count = wl.Gauge()
    mean_time = wl.Gauge()

    def warmup_field(self) -> str | None:
        return "after"

    def check(self) -> None:
        field_checks.one_number(after=self.after)

    def logs(self) -> bool:
        return self.log
