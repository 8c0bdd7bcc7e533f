"""What the nodes keep and do, as far as tracing has found it, and where each of those things lies.

Nothing is declared, so the nodes are traced again until a round finds nothing new. A place, once given, stays.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from wireloom.compiler.entities.network import Network, NodeGroup
from wireloom.dynamics.entities.calendar import NODE_BITS, CalendarSizes
from wireloom.dynamics.faults import Fault
from wireloom.errors import DiagramError, quoted
from wireloom.ir.checks import Check, collecting_checks
from wireloom.ir.node import Node, Shape, symbol
from wireloom.ir.primitives.movement import as_node, reshape
from wireloom.model.blocks.entities import EntityNode
from wireloom.model.formulas.formula import parse

Form = Any
"""The structure of an item or an argument: "entity", a number's kind, a `Fixed`, or a tuple of forms."""
Place = tuple[int, Shape]
"""Where an array starts in a vector, and its shape."""
CHORES = ("start", "prepare", "begin")
ENTITY_FIELDS = ("born", "priority", "waited")
_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Fixed:
    """The form of None or of a text, which takes no memory."""

    value: str | None


class Action(NamedTuple):
    """A method of a group's nodes, and how it is called."""

    group: NodeGroup
    method: str
    cause: Literal["chore", "receive", "call", "timeout"]
    detail: Any = None
    """The port of an arrival, the form of a call's argument, or the name of the line in which an item times out."""


@dataclass
class QueueLayout:
    """An attribute that holds a `Line`, a list, a deque or a dict."""

    type: type
    form: Form = None
    """That of its items. None until one is added."""
    ranks: int = 0
    """By how many numbers a line or a heap is sorted."""
    end: Literal["front", "back", "heap"] | None = None
    """Where items leave a list or a deque."""
    has_timeouts: bool = False


@dataclass
class GroupLayout:
    """The attributes of a group's nodes."""

    numbers: dict[str, str] = field(default_factory=dict)
    """The kind of each that holds a number."""
    queues: dict[str, QueueLayout] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    """The values that are known before the run, such as texts."""
    traced_type: type[EntityNode] | None = None
    """The class of `self` during tracing."""


class Packed:
    """Some traced values, one after another in a vector, and the checks of the formulas that compute them."""

    def __init__(self) -> None:
        self.starts: dict[Node, int] = {}
        self.named: dict[Hashable, int] = {}
        """The starts again, by block and name, since a constant is a new value each time that it is traced."""
        self.size = 0
        self.checks: dict[Node, Fault] = {}

    def start_of(self, value: Node) -> int:
        if value not in self.starts:
            self.starts[value] = self.size
            self.size += value.size
        return self.starts[value]

    def add_checks(self, path: str, checks: list[Check]) -> None:
        self.checks |= {fails: Fault(path, error) for fails, error in checks}


class Wait(NamedTuple):
    """A condition of one node. `armed` is the symbol for the first record that waits for it, or 0."""

    path: str
    armed: Node
    holds: Node


class NodeLayout:
    """The attributes, actions, conditions and signals that tracing has found the nodes to use, each with its place.

    `changes` counts the additions, so a round of tracing that leaves it as it was is the last.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.changes = 0
        self.groups = {group: GroupLayout() for group in network.groups}
        self.actions: dict[Action, int] = {}
        self.attributes: dict[str, None] = {}
        """The names of all attributes of entities. Each entity has room for each, with NaN for those that it lacks."""
        self.words: dict[tuple[NodeGroup, str], int] = {}
        """Where a number of a group's first member lies. Those of the others follow."""
        self.word_count = 0
        self.fields = Packed()
        self.signals = Packed()
        self.first_reader = len(network.nodes)
        self.written = Packed()
        """The states that nodes set."""
        self.waits: list[Wait] = []
        self.wait_checks = Packed()
        self.conditions: dict[tuple[NodeGroup, str], int] = {}
        """The position in `waits` of a group's first member's condition."""
        self.gauges = [
            network.gauge(entry, name)
            for group in network.groups
            for name in type(group.block).spec.gauges
            for entry in group.members
        ]
        self._gauge_places = {gauge: place for place, gauge in enumerate(self.gauges)}
        self.most = {"payload": 0, "records": 0, "draws": 0, "logs": 0, "cancels": 0}
        """The most numbers in a record, and the most records and draws of one action. "logs" and "cancels" are 1 if any
        node logs an entity, or cancels a timer."""
        self.python_places: dict[str, dict[str, Place | list[Place]]] = {}
        """If the nodes are called as Python: for each block, where its names lie among the fields and the signals."""
        self.chores = [
            self.call(Action(network.group_of[path], method, "chore"), network.numbers[path])
            for method in CHORES
            for path in sorted(network.numbers)
        ]

    @property
    def runs_python(self) -> bool:
        return bool(self.python_places)

    def note(self, found: dict[_Key, Any], key: _Key, value: Any) -> None:
        """Set an entry in one of the layout's dicts, and count it as a change if it is new or different."""
        if key not in found or found[key] != value:
            found[key] = value
            self.changes += 1

    def need(self, what: str, count: int) -> None:
        self.note(self.most, what, max(self.most[what], count))

    def call(self, action: Action, node: Any) -> Any:
        """Return the integer that stands for an action of a node."""
        self.note(self.actions, action, self.actions.get(action, len(self.actions)))
        # No call is 0, which stands for none.
        return ((self.actions[action] + 1) << NODE_BITS) + node

    def word(self, group: NodeGroup, name: str) -> int:
        """Return where a number that the group's first node keeps lies in the variable of all such numbers."""
        if (group, name) not in self.words:
            self.note(self.words, (group, name), self.word_count)
            self.word_count += len(group.members)
        return self.words[group, name]

    def gauge(self, path: str, name: str) -> int:
        """Return where a gauge lies: after the conditions' first waiters."""
        return len(self.waits) + self._gauge_places[self.network.gauge(self.network.flat.blocks[path], name)]

    def place(self, vector: Packed, value: Node) -> int:
        """Return where a traced value lies in one of the vectors, which gains it if it is new."""
        self.changes += value not in vector.starts
        return vector.start_of(value)

    def condition(self, group: NodeGroup, text: str) -> int:
        """Return the position in `waits` of a condition of the group's first node. Those of the others follow."""
        if (group, text) not in self.conditions:
            waits = [Wait(entry.path, symbol(), self._truth(entry.path, text)) for entry in group.members]
            self.note(self.conditions, (group, text), len(self.waits))
            self.waits += waits
        return self.conditions[group, text]

    def _truth(self, path: str, text: str) -> Node:
        entry = self.network.flat.blocks[path]
        with collecting_checks() as checks:
            value = as_node(parse(text).evaluate(lambda name: self.network.signal(entry, name, checks)))
        self.wait_checks.add_checks(path, checks)
        return one_truth(text, value)

    @property
    def entity_size(self) -> int:
        return len(ENTITY_FIELDS) + len(self.attributes)

    @property
    def sizes(self) -> CalendarSizes:
        logged = (2 + self.entity_size) * self.most["logs"]
        return CalendarSizes(self.most["payload"], self.most["records"] + 1, logged, bool(self.most["cancels"]))


def one_truth(text: str, value: Node) -> Node:
    """Return whether a condition holds, given the value of its formula."""
    if value.size != 1:
        raise DiagramError(
            f"The condition {quoted(text)} has the shape {value.shape}, but must be one truth value. "
            "Reduce the array with min() or max()."
        )
    return reshape(value, ()) > 0
