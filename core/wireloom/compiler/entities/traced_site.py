"""What a node's calls of `send`, `after` and the like write, along one path through one of its methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from wireloom.compiler.entities.network import NodeGroup
from wireloom.compiler.entities.node_layout import Action, Fixed, NodeLayout, Packed, QueueLayout
from wireloom.compiler.entities.payloads import Payloads, number_node
from wireloom.compiler.entities.traced_node import OtherNode, TracedNode
from wireloom.compiler.entities.traced_queues import HeldBack
from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.methods.draws import Rng, Size
from wireloom.dynamics.entities.calendar import Calendar
from wireloom.dynamics.entities.records import PARTNER, Cell
from wireloom.dynamics.entities.streams import Streams
from wireloom.ir.checks import Check, check, checked_index
from wireloom.ir.node import Node, Operand, Shape, constant
from wireloom.ir.primitives.elementwise import bits, cast, from_bits
from wireloom.ir.primitives.movement import as_node, broadcast_to, reshape, stack, take
from wireloom.ir.program import Variable, loop, when
from wireloom.model.blocks.block import outlets
from wireloom.model.blocks.entities import Action as Method
from wireloom.model.blocks.entities import Entity, Line, Rank, ranks_of
from wireloom.tracer.branches import refuse
from wireloom.tracer.python_numbers import python_number
from wireloom.tracer.statement_paths import StatementPath
from wireloom.tracer.traced_arrays import node_of, wrap

_Result = TypeVar("_Result")
HELD_BACK = "held back"
"""The name of the queue of the entities that a node holds back, which no attribute can have."""
MOST_NUMBERS = 1024
"""An action may read or draw arrays of up to this size, whose elements each take a statement."""


@dataclass(frozen=True)
class NodeMemory:
    """The variables that actions work on."""

    calendar: Calendar
    streams: Streams
    words: Variable
    fields: Variable
    signals: Variable
    written: Variable


class NodeRng(Rng):
    """The `rng` of a node. Its exponential draws need no logarithm, since the stream has them ready."""

    def standard_exponential(self, size: Size = None) -> Any:
        return self._draw("exponential", size)

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Any:
        return self._draw("exponential", size, scale) * scale


class TracedSite:
    """The site of the group's member with the number `node`. `hold` is the call that an arrival's sender awaits."""

    def __init__(
        self, layout: NodeLayout, memory: NodeMemory, group: NodeGroup, node: Node, path: StatementPath
    ) -> None:
        self.layout = layout
        self.memory = memory
        self.calendar = memory.calendar
        self.group = group
        self.node = node
        self.member = node - group.first
        self.path = path
        self.payloads = Payloads(layout, path)
        self.hold: Node | None = None
        self.has_changed = False
        """Whether the path has written one of the node's numbers."""
        self._network = layout.network
        self._known: dict[str, Node] = {}
        self._set_states: dict[str, Node] = {}
        self._records = 0
        self._draws = 0
        self.now = path.effect(self.calendar.now.get)
        self.env = SimpleNamespace(now=python_number(self.now))
        self.rng = NodeRng(self._draw)
        self.attributes = TracedNode(self)

    def by_member(self, value_of: Callable[[FlatBlock], Any]) -> Node:
        """Return this member's value of something that is known before the run."""
        values = np.array([value_of(entry) for entry in self.group.members])
        if (values == values[0]).all():
            return constant(values[0])
        if values.dtype.kind == "i" and values.ndim == 1 and (np.diff(values) == 1).all():
            return self.member + int(values[0])
        return take(constant(values), self.member)

    def _place(self, name: str) -> tuple[Variable, Node]:
        if name in type(self.group.block).spec.gauges:
            return self.calendar.gauges, self.member + self.layout.gauge(self.group.members[0].path, name)
        return self.memory.words, self.member + self.layout.word(self.group, name)

    def word(self, name: str) -> Node:
        """Return one of the node's numbers."""
        if name not in self._known:
            variable, place = self._place(name)
            self._known[name] = self.path.effect(lambda: variable.at(place))
        return self._known[name]

    def set_word(self, name: str, value: Operand) -> None:
        variable, place = self._place(name)
        self._known[name] = cast(value, "f")
        self.has_changed = True
        self.path.effect(lambda: variable.put(place, value))

    def cell(self, name: str) -> Cell:
        """Return a place for a record's row, for use inside an effect."""
        variable, place = self._place(name)
        return Cell(lambda: bits(variable.at(place)), lambda row: variable.put(place, from_bits(cast(row, "i"))))

    def new_record(self, write: Callable[[], _Result]) -> _Result:
        """Make an effect that may take a record."""
        self._records += 1
        self.layout.need("records", self._records)
        return self.path.effect(write)

    def _draw(self, distribution: str, _: int, shape: Shape) -> Any:
        def standard(is_exponential: bool) -> Node:
            self._draws += 1
            self.layout.need("draws", self._draws)
            return self.path.effect(lambda: self.memory.streams.draw(self.node, is_exponential))

        def one() -> Node:
            if distribution == "normal":
                return normal_from(standard(True), standard(False))
            return standard(distribution == "exponential")

        return wrap(_array(shape, lambda _: one()))

    def method_name(self, action: Any) -> str:
        name = getattr(action, "__name__", "")
        if getattr(action, "__self__", None) is not self.attributes.node or not hasattr(self.group.node_type, name):
            refuse("What is called later traces only if it is a method of the node. Pass values as its argument.")
        return str(name)

    def _new_call(self, action: Method, argument: Any) -> Node:
        form, words = self.payloads.store(argument)
        call = self.layout.call(Action(self.group, self.method_name(action), "call", form), self.node)
        return self.new_record(lambda: self.calendar.new_call(call, words))

    def duration(self, delay: Any) -> Node:
        node = cast(number_node(delay, "A duration"), "f")
        check(~(node >= 0), ValueError("a duration must be 0 or more, but is below 0 or NaN"))
        return node

    def rank_nodes(self, ranks: Sequence[Any]) -> list[Node]:
        nodes = [cast(number_node(rank, "A rank"), "f") for rank in ranks]
        for node in nodes:
            check(node != node, ValueError("a priority or a rank is NaN"))
        return nodes

    def send(self, entity: Entity, outlet: str | int, on_taken: Method | None) -> None:
        names = [outlet] if isinstance(outlet, str) else list(outlets(self.group.block))
        way = 0 if isinstance(outlet, str) else checked_index(node_of(outlet), len(names))
        calls = self.by_member(lambda entry: [self._arrival(entry, name) for name in names])
        call = take(calls, as_node(way))
        check(call == 0, LookupError("it sends an entity by an outlet that it lacks, or that is not connected"))
        _, words = self.payloads.store(entity, is_sent=True)
        record = self.new_record(lambda: self.calendar.new_call(call, words))
        self.path.effect(lambda: self.calendar.put_in_transit(record))
        if not self._network.has_holds:
            if on_taken:
                self.then(on_taken, None)
            return
        if on_taken:
            hold = self.layout.call(Action(self.group, self.method_name(on_taken), "call", Fixed(None)), self.node)
        else:
            hold, self.hold = 0 if self.hold is None else self.hold, None
        self.path.effect(lambda: self.calendar.records.set_link(record, PARTNER, hold))

    def _arrival(self, entry: FlatBlock, outlet: str) -> int:
        if (entry.path, outlet) not in self._network.routes:
            return 0
        target, port = self._network.routes[entry.path, outlet]
        action = Action(self._network.group_of[target], "receive", "receive", port)
        return int(self.layout.call(action, self._network.numbers[target]))

    def downstream(self, outlet: str) -> Any:
        routes = self._network.routes
        if (self.group.members[0].path, outlet) not in routes:
            return None
        return OtherNode(self, lambda entry: routes[entry.path, outlet][0])

    def linked(self, name: str) -> Any:
        return OtherNode(self, lambda entry: self._network.linked(entry, name))

    def may_wait(self, outlet: str) -> bool:
        return self._network.may_wait(self.group.members[0].path, outlet)

    def _held_back(self) -> HeldBack:
        return HeldBack(self, HELD_BACK, self.layout.groups[self.group].queues.setdefault(HELD_BACK, QueueLayout(Line)))

    def hold_back(self, entity: Entity) -> None:
        self._held_back().add(entity, 0 if self.hold is None else self.hold)
        self.hold = None

    def let_in(self) -> Entity:
        entity, hold = self._held_back().pop()
        self._release(hold)
        return entity

    def _release(self, hold: Node) -> None:
        def tell_sender() -> None:
            with when(hold != 0):
                self.calendar.put_in_transit(self.calendar.new_call(hold))

        self.new_record(tell_sender)

    def finish(self) -> None:
        """End the path. An arrival that has neither gone on nor been held back has been taken."""
        if self.hold is not None:
            self._release(self.hold)
        self.payloads.check_unchanged()

    def after(self, delay: float, action: Method, argument: Any) -> None:
        duration = self.duration(delay)
        record = self._new_call(action, argument)
        self.path.effect(lambda: self.calendar.set_timer(record, duration))

    def then(self, action: Method, argument: Any) -> None:
        record = self._new_call(action, argument)
        self.path.effect(lambda: self.calendar.put_in_transit(record))

    def once_arrived(self, action: Method, argument: Any) -> None:
        record = self._new_call(action, argument)
        self.path.effect(lambda: self.calendar.enter(self.calendar.afterwards, record))

    def when(self, condition: str, action: Method, argument: Any, rank: Rank) -> None:
        ranks: list[Operand] = [*self.rank_nodes(ranks_of(rank)), 0.0, 0.0]
        waiters = self.calendar.waiters(self._condition(condition))
        record = self._new_call(action, argument)
        self.path.effect(lambda: self.calendar.enter(waiters, record, ranks))

    def _condition(self, text: str) -> Node:
        if self.path.formatted:
            raise self.path.formatted
        return self.member + self.layout.condition(self.group, text)

    def forget(self, condition: str) -> None:
        waiters = self.calendar.waiters(self._condition(condition))

        def free_all() -> None:
            with loop(lambda: waiters.root.get() != 0):
                self.calendar.records.free(waiters.pop())

        self.path.effect(free_all)

    def read(self, name: str) -> Any:
        block = self.group.block
        if name in type(block).spec.gauges:
            return getattr(self.attributes.node, name)
        if name in self._set_states:
            return wrap(self._set_states[name])
        first = self.group.members[0]
        if name in vars(block) and name not in type(block).spec.states and first.inputs.get(name) is None:
            return None if name in first.inputs else getattr(self.attributes.block, name)
        value = self._network.signal(first, name, [])
        if isinstance(value, tuple):
            return tuple(wrap(self.signal(name, each.shape, place)) for place, each in enumerate(value))
        return None if value is None else wrap(self.signal(name, value.shape))

    def signal(self, name: str, shape: Shape, place: int | None = None) -> Node:
        """Return the present value of one of the block's names, or of one of the signals at an input that has many."""
        if name == "t":
            return self.now
        self.layout.note(vars(self.layout), "first_reader", min(self.layout.first_reader, self.group.first))
        return self._vector_part(self.layout.signals, self.memory.signals, name, shape, place)

    def field(self, name: str, shape: Shape) -> Node:
        """Return a field that is a formula over parameters in some member."""
        return self._vector_part(self.layout.fields, self.memory.fields, name, shape, None)

    def _vector_part(self, vector: Packed, variable: Variable, name: str, shape: Shape, place: int | None) -> Node:
        def start(entry: FlatBlock) -> int:
            if (entry.path, name, place) not in vector.named:
                checks: list[Check] = []
                value = self._network.signal(
                    entry, name, checks, is_field=vector is self.layout.fields or name in entry.followed
                )
                vector.add_checks(entry.path, checks)
                vector.named[entry.path, name, place] = self.layout.place(
                    vector, value if place is None else value[place]
                )
            return vector.named[entry.path, name, place]

        first = self.by_member(start)
        return self.path.effect(lambda: _array(shape, lambda number: variable.at(first + number)))

    def set(self, name: str, value: Any) -> None:
        states = self._network.settable
        if name not in states(self.group.members[0]):
            raise ValueError(f"it can set only its own states, and {name!r} is not one")
        new = broadcast_to(cast(node_of(value), "f"), states(self.group.members[0])[name].shape)
        check(new != new, ValueError(f"it sets {name!r} to NaN"))
        self._set_states[name] = new
        first = self.by_member(lambda entry: self.layout.place(self.layout.written, states(entry)[name]))
        for number, element in enumerate(reshape(new, (new.size,))):
            self.path.effect(lambda: self.memory.written.put(first + number, element))  # noqa: B023 (called at once)

    def log(self, entity: Entity) -> None:
        self.layout.need("logs", 1)
        row = stack([cast(self.node, "f"), self.now, *self.payloads.entity_words(entity)])
        log = self.calendar.log
        if log and log.table.size == row.size:  # Otherwise another round of tracing follows.
            self.new_record(lambda: log.add(row))

    def new_id(self) -> float:
        return python_number(self.path.effect(self.calendar.new_id))

    def stall(self, is_stalled: bool, awaits_links: bool, borrows: bool) -> None:
        if any(entry.path in self._network.may_deadlock for entry in self.group.members):
            flags = [cast(node_of(flag), "b") for flag in (is_stalled, awaits_links, borrows)]
            self.path.effect(lambda: self.calendar.stall(self.node, *flags))


def normal_from(exponential: Any, uniform: Any) -> Any:
    """Return a standard normal draw, by Box and Muller's transform."""
    return np.sqrt(2 * exponential) * np.cos(2 * np.pi * uniform)


def _array(shape: Shape, element: Callable[[int], Node]) -> Node:
    """Return an array from a function that gives each element by its number."""
    size = int(np.prod(shape))
    if size > MOST_NUMBERS:
        refuse(f"A node traces only if the arrays that it reads or draws have at most {MOST_NUMBERS:,} elements.")
    return reshape(stack([element(number) for number in range(size)]), shape) if shape else element(0)
