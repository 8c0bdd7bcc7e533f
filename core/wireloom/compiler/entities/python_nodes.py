"""The nodes of one replica as Python objects, for when they cannot be traced.

The calendar stays in the kernel. It knows a pending call only by a number, and learns of new ones from `commands`.
"""

import math
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from wireloom.compiler.assemble.guards import as_guard
from wireloom.compiler.entities.node_layout import NodeLayout, one_truth
from wireloom.compiler.entities.traced_site import NodeRng, normal_from
from wireloom.compiler.methods.draws import PythonDraws, Size
from wireloom.dynamics.entities.streams import ELEMENTS
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.ir.checks import checked_index
from wireloom.ir.node import Node, Shape, evaluate, symbol
from wireloom.ir.primitives.movement import as_node
from wireloom.model.blocks.block import Block, outlets
from wireloom.model.blocks.entities import Action, Entity, EntityNode, Line, Rank, ranks_of
from wireloom.model.formulas.formula import parse
from wireloom.model.values import same


class Command(IntEnum):
    """What the kernel is to do. Each comes with a node or a place, a pending call's number, and a value."""

    AFTER = 1
    THEN = 2
    ONCE_ARRIVED = 3
    WAIT = 4
    GAUGE = 5
    WRITE = 6
    STALL = 7


WAKE = -1
"""In place of a pending call's number: end the wait that comes first."""


class Pending(NamedTuple):
    """A call that is to come. An arrival has a `port`, and the call that tells its sender as `hold`."""

    node: int
    action: Action | None
    argument: Any
    port: str = ""
    hold: "Pending | None" = None
    line: Line | None = None
    """For a timeout, the line. The argument is then the item's number in it."""


class Waiter(NamedTuple):
    """A call that is made once a condition holds. The lowest ranks go first."""

    ranks: tuple[float, ...]
    condition: str
    call: Pending


def _own_unless_given_options(name: str) -> Callable[..., Any]:
    """Return a method of `NodeRng` that leaves a call with one of NumPy's own options to NumPy."""

    def method(self: "PythonRng", *args: Any, **options: Any) -> Any:
        is_plain = options.keys().isdisjoint(("dtype", "out", "endpoint", "method"))
        return getattr(NodeRng if is_plain else np.random.Generator, name)(self, *args, **options)

    return method


class PythonRng(NodeRng, np.random.Generator):  # type: ignore[misc]
    """Gives the draws that a traced node would get. NumPy's other laws come from a stream of their own."""

    def __init__(self, draws: PythonDraws, key: int, replica: int) -> None:
        NodeRng.__init__(self, self._standard)
        np.random.Generator.__init__(self, np.random.Philox(key=key % 2**64 + (replica << 64)))
        self._batch_of: Callable[[int], list[float]] = lru_cache(1)(lambda count: draws(key, count, replica).tolist())
        self.drawn = 0

    random = _own_unless_given_options("random")
    integers = _own_unless_given_options("integers")
    standard_normal = _own_unless_given_options("standard_normal")
    standard_exponential = _own_unless_given_options("standard_exponential")

    def _draw(self, distribution: str, size: Size, *parameters: Any) -> Any:
        if size is None and all(isinstance(parameter, float) for parameter in parameters):
            return self._standard(distribution, 0, ())
        return super()._draw(distribution, size, *parameters)

    def _standard(self, distribution: str, number: int, shape: Shape) -> Any:
        if shape:
            return np.reshape([self._standard(distribution, number, ()) for _ in range(math.prod(shape))], shape)
        if distribution == "normal":
            return normal_from(self._standard("exponential", number, ()), self._standard("uniform", number, ()))
        uniform = self._batch_of(self.drawn // ELEMENTS)[self.drawn % ELEMENTS]
        self.drawn += 1
        return -math.log(1 - uniform) if distribution == "exponential" else uniform


class PythonNodes:
    """Takes the actions of all nodes. `values` holds the layout's fields and then its signals, as they are now."""

    def __init__(self, layout: NodeLayout, seed: int, replica: int) -> None:
        self.layout = layout
        self.network = layout.network
        self.clock = SimpleNamespace(now=0.0)
        self.values = np.zeros(layout.fields.size + layout.signals.size)
        self.commands: deque[tuple[float, float, float, float]] = deque()
        self.pending: dict[int, Pending] = {}
        self.waiters: list[Waiter] = []
        self.has_waited = False
        self.last_pending = 0
        self.last_id = 0.0
        self.logged: list[dict[str, Any]] = []
        self.hold: Pending | None = None
        self.touched: set[int] = set()
        """The nodes whose gauges the present action may have changed."""
        draws = PythonDraws("uniform", (ELEMENTS,))
        self.sites = [
            PythonSite(self, number, PythonRng(draws, seed ^ int(key), replica))
            for number, key in enumerate(self.network.stream_keys)
        ]

    def schedule(self, command: Command, call: Pending, delay: float = 0.0) -> None:
        self.last_pending += 1
        self.pending[self.last_pending] = call
        self.commands.append((command, call.node, self.last_pending, delay))

    def do_chore(self, number: int, method: str) -> None:
        site = self.sites[number]
        site.read_fields()
        getattr(site.node, method)()
        if method != "start":  # A property may need what `prepare` derives.
            self.show_gauges(number)

    def act(self, number: int) -> None:
        """Make the pending call with this number."""
        if number == WAKE:
            self._wake()
            return
        call = self.pending.pop(number)
        site, argument = self.sites[call.node], call.argument
        if call.line is not None:
            if argument not in call.line.items:
                return
            argument = call.line.items.pop(argument)
        if site.entry.followed and site.read_fields():
            site.node.prepare()
        self.hold = call.hold
        site.node.receive(argument, call.port) if call.action is None else call.action(argument)
        if self.hold:
            self.schedule(Command.THEN, self.hold)
            self.hold = None
        self.show_gauges(call.node)

    def show_gauges(self, number: int) -> None:
        """Tell the kernel of the gauges that have changed, in a node and in those that it has reached."""
        for site in map(self.sites.__getitem__, {number, *self.touched}):
            site.set_states.clear()
            node, shown = site.node, site.shown
            for name, place in site.gauge_places.items():
                if (value := getattr(node, name)) != shown.get(name):
                    shown[name] = value
                    self.commands.append((Command.GAUGE, place, 0, value))
        self.touched.clear()

    def distances(self) -> list[float]:
        """Return, for each waiter, a number that is above 0 if its condition holds, and nears 0 as that changes."""
        return [self.sites[waiter.call.node].distance(waiter.condition) for waiter in self.waiters]

    def _wake(self) -> None:
        distances = self.distances()
        holding = [place for place, distance in enumerate(distances) if distance > 0] or [int(np.argmax(distances))]
        self.schedule(Command.THEN, self.waiters.pop(min(holding, key=lambda place: self.waiters[place].ranks)).call)
        self.commands.append((Command.WAIT, 0, WAKE, 0.0))


class PythonSite:
    """One node's place among the `PythonNodes`."""

    def __init__(self, nodes: PythonNodes, number: int, rng: PythonRng) -> None:
        self._nodes = nodes
        self._network = nodes.network
        self.number = number
        self.entry = nodes.network.nodes[number]
        self.path = self.entry.path
        self.rng = rng
        self.held_back: deque[tuple[Entity, Pending | None]] = deque()
        self.set_states: dict[str, np.ndarray] = {}
        self.shown: dict[str, float] = {}
        cls = type(self.entry.block)
        self.gauge_places = {name: nodes.layout.gauge(self.path, name) for name in cls.spec.gauges}
        self._outlets = outlets(self.entry.block)
        self.node: EntityNode = nodes.network.group_of[self.path].node_type()
        self.node._site, self.node.env, self.node.rng = self, nodes.clock, rng
        self.node.block = Block.bound(self.entry.block, {})
        for name in cls.spec.gauges:
            if not hasattr(type(self.node), name):
                setattr(self.node, name, 0.0)

    def read_fields(self) -> bool:
        """Give the fields that are formulas their present values, and tell whether any has changed."""
        fields = vars(self.node.block)
        present = {name: self._value(f"field {name}") for name in self.entry.formulas | self.entry.followed}
        has_changed = not all(same(value, fields[name]) for name, value in present.items())
        fields.update(present)
        return has_changed

    def _value(self, name: str) -> Any:
        def at(start: int, shape: Shape) -> Any:
            return self._nodes.values[start : start + math.prod(shape)].reshape(shape).copy()[()]

        places = self._nodes.layout.python_places[self.path][name]
        return tuple(at(*place) for place in places) if isinstance(places, list) else at(*places)

    def _call(self, action: Action, argument: Any) -> Pending:
        return Pending(self.number, action, argument)

    def send(self, entity: Entity, outlet: str | int, on_taken: Action | None) -> None:
        name = outlet if isinstance(outlet, str) else self._outlets[checked_index(outlet, len(self._outlets))]
        if (self.path, name) not in self._network.routes:
            raise LookupError("it sends an entity by an outlet that it lacks, or that is not connected")
        target, port = self._network.routes[self.path, name]
        hold = None
        if self._network.has_holds and on_taken:
            hold = self._call(on_taken, None)
        elif self._network.has_holds:
            hold, self._nodes.hold = self._nodes.hold, None
        self._nodes.schedule(Command.THEN, Pending(self._network.numbers[target], None, entity, port, hold))
        if on_taken and not hold:
            self.then(on_taken, None)

    def _reach(self, path: str) -> EntityNode:
        self._nodes.touched.add(self._network.numbers[path])
        return self._nodes.sites[self._network.numbers[path]].node

    def downstream(self, outlet: str) -> EntityNode | None:
        route = self._network.routes.get((self.path, outlet))
        return self._reach(route[0]) if route else None

    def linked(self, name: str) -> EntityNode:
        return self._reach(self._network.linked(self.entry, name))

    def may_wait(self, outlet: str) -> bool:
        return self._network.may_wait(self.path, outlet)

    def hold_back(self, entity: Entity) -> None:
        self.held_back.append((entity, self._nodes.hold))
        self._nodes.hold = None

    def let_in(self) -> Entity:
        entity, hold = self.held_back.popleft()
        if hold:
            self._nodes.schedule(Command.THEN, hold)
        return entity

    def after(self, delay: float, action: Action, argument: Any) -> None:
        self._set_timer(delay, self._call(action, argument))

    def time_out(self, line: Line, number: int, delay: float, action: Action) -> None:
        self._set_timer(delay, Pending(self.number, action, number, line=line))

    def _set_timer(self, delay: float, call: Pending) -> None:
        if not delay >= 0.0:
            raise ValueError(f"a duration must be 0 or more, but is {delay}")
        self._nodes.schedule(Command.AFTER, call, delay)

    def then(self, action: Action, argument: Any) -> None:
        self._nodes.schedule(Command.THEN, self._call(action, argument))

    def once_arrived(self, action: Action, argument: Any) -> None:
        self._nodes.schedule(Command.ONCE_ARRIVED, self._call(action, argument))

    def when(self, condition: str, action: Action, argument: Any, rank: Rank) -> None:
        nodes = self._nodes
        self.distance(condition)  # A wrong condition fails here, in the name of its node.
        nodes.waiters.append(Waiter((*ranks_of(rank), 0.0, 0.0)[:2], condition, self._call(action, argument)))
        if not nodes.has_waited:
            nodes.has_waited = True
            nodes.commands.append((Command.WAIT, 0, WAKE, 0.0))

    def forget(self, condition: str) -> None:
        waiters = self._nodes.waiters
        waiters[:] = [each for each in waiters if (each.call.node, each.condition) != (self.number, condition)]

    def distance(self, condition: str) -> float:
        values = [self._named(name) for name in parse(condition).names]
        symbols, guard = _guard_of(condition, tuple(map(np.shape, values)))
        return float(evaluate([guard], dict(zip(symbols, values, strict=True)))[0])

    def _named(self, name: str) -> Any:
        is_field = name in self.entry.followed and self.entry.inputs.get(name) is None
        value = self._value(f"field {name}") if is_field else self.read(name)
        return vars(self.node.block).get(name) if value is None else value

    def read(self, name: str) -> Any:
        places = self._nodes.layout.python_places[self.path]
        if name in self.gauge_places:
            return getattr(self.node, name)
        if name in self.set_states or name in places:
            return self.set_states[name].copy()[()] if name in self.set_states else self._value(name)
        if name in self.entry.inputs or name in vars(self.node.block):
            return self.entry.inputs.get(name, vars(self.node.block).get(name))
        if name == "t":
            return self._nodes.clock.now
        known = [*places, *self.gauge_places]
        raise DiagramError(f"It has no input, state or output {quoted(name)}.{did_you_mean(str(name), known)}")

    def set(self, name: str, value: Any) -> None:
        state = self._network.settable(self.entry).get(name)
        if state is None:
            raise ValueError(f"it can set only its own states, and {name!r} is not one")
        new = self.set_states[name] = np.broadcast_to(np.array(value, float), state.shape)
        if np.isnan(new).any():
            raise ValueError(f"it sets {name!r} to NaN")
        first = self._nodes.layout.written.starts[state]
        self._nodes.commands.extend((Command.WRITE, first + place, 0, each) for place, each in enumerate(new.flat))

    def log(self, entity: Entity) -> None:
        attributes = {f"attribute {name}": value for name, value in entity.attributes.items()}
        fields = {"node": self.number, "done": self._nodes.clock.now, "born": entity.born, "waited": entity.waited}
        self._nodes.logged.append(fields | attributes)

    def new_id(self) -> float:
        self._nodes.last_id += 1
        return self._nodes.last_id

    def stall(self, is_stalled: bool, awaits_links: bool, borrows: bool) -> None:
        if self.path in self._network.may_deadlock:
            flags = bool(is_stalled) + 2 * bool(awaits_links) + 4 * bool(borrows)
            self._nodes.commands.append((Command.STALL, self.number, flags, 0.0))


@lru_cache(1024)
def _guard_of(condition: str, shapes: tuple[Shape, ...]) -> tuple[list[Node], Node]:
    """Return a symbol for each name in a condition, and the condition as a signed distance."""
    formula = parse(condition)
    symbols = dict(zip(formula.names, map(symbol, shapes), strict=True))
    return list(symbols.values()), as_guard(one_truth(condition, as_node(formula.evaluate(symbols.__getitem__))))
