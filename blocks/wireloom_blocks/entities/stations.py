"""A queue and its servers."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks
from wireloom_blocks.entities import laws
from wireloom_blocks.entities.pools import STARTS_ONCE, Pool, Staffed, check_count
from wireloom_blocks.entities.servers import Servers

MOST_FAILING_SERVERS = 100_000
"""Each server that can fail has a timer of its own."""
_DURATIONS = ("patience", "uptime", "repair")


class Station(Staffed):
    """A queue in front of a number of `servers`. A server takes the time `service` for each entity.

    `service` may also be `{attribute = "name"}`: each entity then brings its service time in that attribute. The entity
    with the lowest priority number is served next, and among equals the one that came first. With `order = "fifo"`,
    priorities are ignored. If the station is `preemptive`, a lower number also takes a server from a higher one, which
    later resumes its remaining time. If the input `release` is wired, an entity whose service is over keeps its server
    until that signal is above 0.

    The output `present` and the limit `capacity` count the entities in service as well as the entities in the queue. An
    entity that finds the station full is counted as `refused`. It leaves by the output `rejected`, or is counted as
    `lost` if that output is unwired. So does one that has waited for its `patience`, which is counted as `reneged`.
    With `when_full = "wait"`, an entity instead stays where it is until there is room, and the station that it comes
    from counts it as `blocked`. At one instant, departures come before arrivals.

    Each server fails after an `uptime`, at work or not, and goes on with its entity after a `repair`. `down` is the
    number that are broken. `uses` lists the units of each `Pool` that a service needs too, and keeps until its entity
    has left.

    `mean_wait` is the mean time in the queue of the entities that have begun service, and `utilisation` the share of
    the servers' time in which they had an entity. Both start at the time `after`, or at the run's `warmup`.

    `servers` and `capacity` may follow signals, which are rounded down. A new server starts work at once, and one that
    is taken away first finishes its entity. A `service` that follows a signal is read when a service begins.
    """

    node: ClassVar[type[wl.EntityNode]] = Servers
    estimates = ("mean_wait", "utilisation")

    service: wl.Param | laws.LawTable
    servers: wl.Param = 1.0
    capacity: wl.Param = math.inf
    order: Literal["priority", "fifo"] = "priority"
    when_full: Literal["refuse", "wait"] = "refuse"
    patience: wl.Param | laws.LawTable | None = None
    preemptive: bool = False
    uptime: wl.Param | laws.LawTable | None = None
    repair: wl.Param | laws.LawTable | None = None
    uses: dict[str, int] | None = None
    after: wl.Param | None = None

    entities = wl.EntityInput()
    release = wl.Input(optional=True)
    served = wl.EntityOutput(name="entities")
    rejected = wl.EntityOutput(optional=True)
    present = wl.Gauge()
    waiting = wl.Gauge()
    busy = wl.Gauge()
    lost = wl.Gauge()
    mean_wait = wl.Gauge()
    refused = wl.Gauge()
    reneged = wl.Gauge()
    down = wl.Gauge()
    blocked = wl.Gauge()

    @wl.output
    def utilisation(self, t: Signal, busy: Signal, _staffed: Signal, _offered: Signal, _used: Signal) -> Signal:
        return self.share_in_use(t, busy, _staffed, _offered, _used)

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> wl.Block:
        return self.replace(service=laws.flattened(self.service)) if checkpoint_format == 1 else self

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        unused = {"preemptive": "its 'order' ignores priorities. Leave 'order' out"} if self.order == "fifo" else {}
        if self.uptime is None:
            unused["repair"] = "its servers never fail. Give it an 'uptime'"
        if not isinstance(self.capacity, str) and np.all(self.capacity == math.inf):
            unused["when_full"] = "it is never full. Give it a 'capacity'"
        return unused

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        field_checks.constant(self, "after", why=STARTS_ONCE)
        if self.uptime is not None and self.repair is None:
            raise ValueError("It has an 'uptime', so it needs a 'repair' time too.")
        law, arguments = laws.split("service", self.service, others=("attribute",))
        fields = {"service": 0.0, "attribute": arguments} if law == "attribute" else {"service": arguments, "law": law}
        for name in _DURATIONS:
            fields[f"{name}_law"], fields[name] = laws.split(name, vars(self)[name])
        fields |= {f"{name}_follow": self.follows(name) for name in ("servers", "capacity")}
        if not self.uses:
            return self.as_type(_Station, is_released="release" in wired, **fields)
        for name, units in self.uses.items():
            if units < 1 or not all(part.isidentifier() for part in name.split(".")):
                raise ValueError(f"Its 'uses' has {name!r}: {units}, but takes a pool's name and a number above 0.")
        supplied = " and ".join(f"{name}._staffed - {name}.busy >= {units}" for name, units in self.uses.items())
        fits = " and ".join(f"{name}._most >= {units}" for name, units in self.uses.items())
        return self.as_type(_PooledStation, is_released="release" in wired, supplied=supplied, fits=fits, **fields)

    def field_formulas(self) -> Iterator[tuple[str, str]]:
        yield from super().field_formulas()
        for name in "service", *_DURATIONS:
            yield from laws.formulas_in(name, vars(self)[name])
        yield from (("uses", pool) for _, pool in field_checks.formulas_by_name({"uses": list(self.uses or ())}))

    def holds_back(self) -> bool:
        return self.when_full == "wait"

    def passes_on(self, outlet: str) -> bool:
        return outlet == "rejected" and self.when_full == "refuse"

    def links(self) -> Mapping[str, type[wl.EntityBlock]]:
        return dict.fromkeys(self.uses or (), Pool)


class _Station(Station):
    """A `Station` with its laws split into names and arguments. The arguments are parameters, so may be formulas."""

    service: wl.Param = 0.0
    patience: wl.Param | None = None
    uptime: wl.Param | None = None
    repair: wl.Param | None = None
    law: str = "fixed"
    patience_law: str = "fixed"
    uptime_law: str = "fixed"
    repair_law: str = "fixed"
    attribute: str = ""
    servers_follow: bool = False
    capacity_follow: bool = False
    is_released: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether a service needs nothing but a free server, and is never cut short."""
        return not (self.uses or self.preemptive or self.uptime is not None)

    def check(self) -> None:
        laws.numbers("service", self.law, self.service, is_duration=True)
        values: dict[str, Any] = vars(self)
        given = [name for name in _DURATIONS if values[name] is not None]
        numbers = {name: laws.numbers(name, values[f"{name}_law"], values[name], is_duration=True) for name in given}
        check_count("servers", self.servers, self.servers_follow)
        check_count("capacity", self.capacity, self.capacity_follow)
        field_checks.one_number(after=self.after)
        if "uptime" in numbers and not any(numbers["uptime"]):
            raise ValueError("Its 'uptime' is 0, so its servers would never work. Make it longer.")
        if "uptime" in numbers and self.servers > MOST_FAILING_SERVERS:
            raise ValueError(f"With an 'uptime' it can have {MOST_FAILING_SERVERS:,} servers, but has {self.servers}.")


class _PooledStation(_Station):
    """A `Station` that uses pools. It reads whether they have the units now, and whether they ever can."""

    supplied: wl.Formula
    fits: wl.Formula
