"""The statements that call the nodes as Python, and enter in the calendar what they ask for."""

from collections.abc import Callable

import numpy as np

from wireloom.compiler.entities.network import Network
from wireloom.compiler.entities.node_layout import NodeLayout, Packed, Place, Wait
from wireloom.compiler.entities.python_nodes import Command, PythonNodes
from wireloom.compiler.entities.traced_site import NodeMemory
from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.methods.python_methods import (
    REPLICA,
    RETURNED,
    STREAM,
    RaisedInPythonError,
    RunArguments,
    Workspaces,
)
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Task
from wireloom.dynamics.entities.calendar import NODE_BITS, Calendar
from wireloom.dynamics.entities.records import CALL, PAYLOAD
from wireloom.dynamics.faults import Fault, Faults
from wireloom.ir.checks import Check
from wireloom.ir.node import Node, symbol
from wireloom.ir.primitives.callbacks import Callback, call
from wireloom.ir.primitives.elementwise import cast, minimum, where
from wireloom.ir.primitives.movement import pack, reshape
from wireloom.ir.program import Variable, repeat, when

COMMANDS_AT_ONCE = 12
"""Most actions give fewer. The kernel comes back for the rest."""
WORKSPACE = "entity nodes"
"""In place of a block's path, what a replica's nodes are kept under."""
_TIME, _CODE, _NODE, _NUMBER, _VALUES = range(2, 7)
"""The elements of a callback's argument, after the replica's number and stream."""


def nodes_in(workspaces: Workspaces, replica: int) -> PythonNodes | None:
    """Return the nodes of a replica, if they are called as Python and have started."""
    return workspaces.get((WORKSPACE, replica), {}).get("nodes")


class _NodeCallback(Callback):
    """A call of the nodes of a replica, which are made at the first."""

    def __init__(self, layout: NodeLayout, size: int, serve: Callable[..., list[float]]) -> None:
        signals = layout.network.signals
        self.number = len(signals.callbacks)
        self.size = size
        self.task = Task(layout.network.nodes[0], "output", "node", None)
        self._layout = layout
        self._serve = serve
        signals.callbacks.append(self)  # type: ignore[arg-type]

    def first_value(self, argument: np.ndarray) -> np.ndarray:
        return np.full((self.size, *argument.shape[1:]), -1.0)

    def runner(self, source: np.ndarray, target: np.ndarray, seed: int, of_run: RunArguments) -> Callable[[], None]:
        words, results = source.data, target.data  # Python reads these more quickly than arrays.
        values = source[_VALUES : _VALUES + self._layout.fields.size + self._layout.signals.size]

        def run() -> None:
            own = of_run.workspaces.get(key := (WORKSPACE, int(words[REPLICA])))
            if own is None:
                own = of_run.workspaces[key] = {"nodes": PythonNodes(self._layout, seed, int(words[STREAM]))}
            nodes = own["nodes"]
            if self._serve is _nearest_condition and not nodes.waiters:
                results[0] = -1.0  # type: ignore[call-overload]
                return
            nodes.clock.now = words[_TIME]
            nodes.values[:] = values
            result = self._serve(nodes, *map(int, words[_CODE:_VALUES]))
            target[: len(result)] = result

        return run


def _take_action(nodes: PythonNodes, code: int, node: int, number: int) -> list[float]:
    """Return the sign of success, how many commands there are, and the first of them."""
    chores = nodes.layout.actions
    if code < len(chores):
        nodes.do_chore(node, list(chores)[code].method)
    elif code == len(chores):
        nodes.act(number)
    result = [RETURNED, len(nodes.commands)]
    for _ in range(min(len(nodes.commands), COMMANDS_AT_ONCE)):
        result += nodes.commands.popleft()
    return result


def _nearest_condition(nodes: PythonNodes, *_: int) -> list[float]:
    """Return the signed distance of the wait that is nearest to holding. Above 0, it holds."""
    return [max(nodes.distances())]


def python_layout(signals: Signals) -> NodeLayout:
    """Return the layout of nodes that may read and set all that their blocks have. They share one wait."""
    network = Network(signals)
    layout = NodeLayout(network)
    layout.first_reader = 0
    layout.need("payload", 1)
    layout.need("records", COMMANDS_AT_ONCE)
    for entry in network.nodes:
        layout.python_places[entry.path] = {
            f"field {name}": _place(layout, layout.fields, entry, name, True) for name in entry.formulas
        }
    for entry in network.nodes:
        places = layout.python_places[entry.path]
        places |= {f"field {name}": _place(layout, layout.signals, entry, name, True) for name in entry.followed}
        places |= {name: _place(layout, layout.signals, entry, name, False) for name in _readable(entry)}
        for state in network.settable(entry).values():
            layout.written.start_of(state)
    armed = symbol()
    head = [cast(signals.place, "f"), cast(signals.replica, "f"), signals.time, armed, armed, armed]
    values = [*layout.fields.starts, *layout.signals.starts]
    distance = call(_NodeCallback(layout, 1, _nearest_condition), pack([*head, *values]))
    layout.waits.append(Wait(network.nodes[0].path, armed, distance[0] > 0))
    return layout


def _readable(entry: FlatBlock) -> list[str]:
    """Return the block's wired inputs, states and outputs, except the gauges and what is computed from them."""
    spec = type(entry.block).spec
    outputs = [name for name, method in spec.outputs.items() if set(spec.gauges).isdisjoint(method.arguments)]
    states = [name for name in spec.states if name not in spec.gauges]
    return [*(name for name, source in entry.inputs.items() if source), *states, *outputs]


def _place(layout: NodeLayout, vector: Packed, entry: FlatBlock, name: str, is_field: bool) -> Place | list[Place]:
    checks: list[Check] = []
    value = layout.network.signal(entry, name, checks, is_field)
    vector.add_checks(entry.path, checks)
    offset = layout.fields.size if vector is layout.signals else 0
    if isinstance(value, Node):
        return offset + vector.start_of(value), value.shape
    return [(offset + vector.start_of(each), each.shape) for each in (value if isinstance(value, tuple) else ())]


def continuing_call(layout: NodeLayout) -> int:
    """Return the call that only fetches further commands."""
    return (len(layout.actions) + 2) << NODE_BITS


def write_python_actions(layout: NodeLayout, memory: NodeMemory, faults: Faults, place: Node, replica: Node) -> None:
    """Write the statements that take the action of the calendar's present record."""
    calendar, records = memory.calendar, memory.calendar.records
    callback = _NodeCallback(layout, 2 + 4 * COMMANDS_AT_ONCE, _take_action)
    called = records.link(calendar.record.get(), CALL)
    node = called & (2**NODE_BITS - 1)
    number = records.number(calendar.record.get(), PAYLOAD)
    head = [cast(each, "f") for each in (place, replica, calendar.now.get(), (called >> NODE_BITS) - 1, node, number)]
    values = [variable.get() for variable in (memory.fields, memory.signals) if variable.size]
    result = Variable.holding(call(callback, pack([*head, *values]))).get()
    has_failed = result[0] != RETURNED
    paths = [entry.path for entry in layout.network.nodes]
    error = RaisedInPythonError(callback.number)
    calendar.fail(has_failed, node + faults.add(len(paths), lambda position: Fault(paths[position], error)))
    count = Variable.holding(where(has_failed, 0.0, result[1])).get()
    commands = Variable.holding(reshape(result[2:], (COMMANDS_AT_ONCE, 4)))
    calendar.unfinished.set(where(count > COMMANDS_AT_ONCE, continuing_call(layout) + node, 0))
    with repeat(cast(minimum(count, COMMANDS_AT_ONCE), "i")) as row:
        _obey(layout, calendar, memory.written, *commands.at(row))


def _obey(
    layout: NodeLayout, calendar: Calendar, written: Variable, command: Node, where_to: Node, number: Node, value: Node
) -> None:
    """Write the statements that carry out one `Command` of the Python nodes."""
    place = cast(where_to, "i")
    with when(command == float(Command.GAUGE)):
        calendar.gauges.put(place, value)
    if written.size:
        with when(command == float(Command.WRITE)):
            written.put(place, value)
    if calendar.stalls.size:
        with when(command == float(Command.STALL)):
            calendar.stall(place, *((cast(number, "i") & bit) != 0 for bit in (1, 2, 4)))
    with when(command <= float(Command.WAIT)):
        record = calendar.new_call(((len(layout.actions) + 1) << NODE_BITS) + place, [number])
        with when(command == float(Command.AFTER)):
            calendar.set_timer(record, value)
        with when(command == float(Command.THEN)):
            calendar.put_in_transit(record)
        with when(command == float(Command.ONCE_ARRIVED)):
            calendar.enter(calendar.afterwards, record)
        with when(command == float(Command.WAIT)):
            calendar.enter(calendar.waiters(0), record, (0.0, 0.0))
