"""Traces every action of the nodes, and writes the statements that pick the one that a record calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType

import numpy as np

from wireloom.compiler.entities.network import Network, NodeGroup
from wireloom.compiler.entities.node_layout import CHORES, Action, NodeLayout
from wireloom.compiler.entities.payloads import is_number, number_node
from wireloom.compiler.entities.traced_queues import TracedLine
from wireloom.compiler.entities.traced_site import NodeMemory, TracedSite
from wireloom.compiler.schedule.signals import Signals
from wireloom.dynamics.entities.calendar import NODE_BITS, Calendar
from wireloom.dynamics.entities.records import CALL, PARTNER
from wireloom.dynamics.entities.streams import Streams
from wireloom.dynamics.faults import Fault, Faults
from wireloom.dynamics.state_names import StateNames
from wireloom.errors import DiagramError
from wireloom.ir.checks import Check
from wireloom.ir.node import Node, constant
from wireloom.ir.primitives.movement import reshape
from wireloom.ir.program import Statement, Variable, body, when, write_all
from wireloom.tracer.reachable_state import reachable_references
from wireloom.tracer.statement_paths import StatementPath, write_paths
from wireloom.tracer.untraceable import HiddenState, Untraceable, advice_for

MOST_ROUNDS = 100
"""Each round of tracing finds more, and a few find all. Code that makes up new names in each would never end."""
_OUTSIDE = "It changes {}, outside its node. Keep what changes in the node's attributes, or use self.log(entity)."


class NodeRefusal(Exception):
    """A method of a group's nodes that cannot be traced."""

    def __init__(self, group: NodeGroup, method: str, reason: Untraceable) -> None:
        self.group = group
        self.method = method
        function = getattr(group.node_type, method, None)
        code = getattr(getattr(function, "fget", function), "__code__", None)
        if code is not None and not reason.filename:
            reason = Untraceable(reason.advice, code.co_filename, code.co_firstlineno)
        self.reason = reason


def node_memory(layout: NodeLayout, gauges: Variable, written: Variable | None = None) -> NodeMemory:
    """Make the variables for what a layout has found so far."""
    names = StateNames().within("entities")
    network = layout.network
    return NodeMemory(
        calendar=Calendar(names, layout.sizes, gauges, len(network.nodes) * bool(network.may_deadlock)),
        streams=Streams(names.within("streams"), network.stream_keys, layout.most["draws"]),
        words=names.state("words", (layout.word_count,)),
        fields=Variable((layout.fields.size,)),
        signals=Variable((layout.signals.size,)),
        written=written or Variable((layout.written.size,)),
    )


def survey(signals: Signals) -> NodeLayout:
    """Trace the nodes until their layout is complete, or raise `NodeRefusal`."""
    apart: set[str] = set()
    while True:
        layout = NodeLayout(Network(signals, apart))
        try:
            with _nothing_changed_outside(layout.network):
                return _settled(layout)
        except NodeRefusal as refusal:
            if len(refusal.group.members) == 1:
                raise
            # Alone, a block's fields are plain numbers, which is what some code needs.
            apart |= {entry.path for entry in refusal.group.members}


def _settled(layout: NodeLayout) -> NodeLayout:
    for _ in range(MOST_ROUNDS):
        changes = layout.changes
        try:
            with body():
                TracedActions(layout, node_memory(layout, Variable((1,))), Faults()).write(constant(0), constant(0))
        except NodeRefusal:
            if layout.changes == changes:  # A find may have changed a path between two runs of it.
                raise
        if layout.changes == changes:
            return layout
    raise NodeRefusal(layout.network.groups[0], "receive", Untraceable("Each trace finds new attributes or calls."))


class TracedActions:
    """Writes the actions for one round of tracing."""

    def __init__(self, layout: NodeLayout, memory: NodeMemory, faults: Faults) -> None:
        self._layout = layout
        self._memory = memory
        self._calendar = memory.calendar
        self._faults = faults

    def write(self, seed: Node, replica: Node) -> None:
        """Write the statements that take the action of the calendar's present record."""
        layout, calendar = self._layout, self._calendar
        call = calendar.records.link(calendar.record.get(), CALL)
        node = call & (2**NODE_BITS - 1)
        code = (call >> NODE_BITS) - 1
        if layout.most["draws"]:
            self._memory.streams.fill(node, seed, replica)
        bodies: list[list[Statement]] = []
        while len(bodies) < len(layout.actions):  # Tracing an action may find further ones.
            action = list(layout.actions)[len(bodies)]
            with body() as statements:
                self._write_action(action, node)
            bodies.append(statements)
        chores = len(CHORES) * len(layout.groups)
        with when(code < chores, rare=True):
            _switch(code, bodies[:chores], 0)
        with when(code >= chores):
            for group in (group for group in layout.groups if group.members[0].followed):
                with when((node >= group.first) & (node < group.first + len(group.members))):
                    self._write_with_gauges(group, node, "prepare", _prepare_if_changed)
            _switch(code, bodies[chores:], chores)

    def _write_action(self, action: Action, node: Node) -> None:
        self._write_with_gauges(action.group, node, action.method, partial(_take, action))

    def _write_with_gauges(self, group: NodeGroup, node: Node, method: str, act: Callable[[TracedSite], None]) -> None:
        """Write the paths of a call, and then bring the gauges that are properties up to date."""
        has_changed = self._write_paths(group, node, method, act)
        if method in ("prepare", "begin") or (has_changed and method != "start"):
            for name in type(group.block).spec.gauges:
                if isinstance(getattr(group.node_type, name, None), property):
                    self._write_paths(group, node, name, partial(_show_gauge, name))

    def _write_paths(self, group: NodeGroup, node: Node, method: str, act: Callable[[TracedSite], None]) -> bool:
        """Tell whether any path changes the node."""
        sites = []

        def follow(path: StatementPath) -> None:
            site = TracedSite(self._layout, self._memory, group, node, path)
            sites.append(site)
            with np.errstate(all="ignore"):
                act(site)
            site.finish()
            if site.attributes.proxies.writes_globals():
                raise Untraceable(_OUTSIDE.format("a variable"))

        def fail(check: Check) -> None:
            paths = [entry.path for entry in group.members]
            code = self._faults.add(len(paths), lambda member: Fault(paths[member], check.error))
            self._calendar.fail(check.fails, node + (code - group.first))

        try:
            write_paths(follow, fail)
        except Untraceable as reason:
            raise NodeRefusal(group, method, reason) from None
        except HiddenState as state:
            raise NodeRefusal(group, method, Untraceable(f"It depends on {state.args[0]}.")) from None
        except DiagramError as error:
            raise DiagramError(f"Block {group.members[0].path!r}: {error}") from None
        except Exception as error:
            raise NodeRefusal(group, method, Untraceable(advice_for(error))) from None
        return any(site.has_changed for site in sites)


@contextmanager
def _nothing_changed_outside(network: Network) -> Iterator[None]:
    """Refuse nodes whose methods change what they can reach outside, such as a global list, and put that back."""
    reached = {}
    for group in {group.node_type: group for group in network.groups}.values():
        try:
            reached[group] = reachable_references([group.node_type, group.block, *_methods_of(group).values()])
        except HiddenState as state:
            raise NodeRefusal(group, "receive", Untraceable(f"It depends on {state.args[0]}.")) from None
    try:
        yield
    finally:
        changed = [(group, each) for group, references in reached.items() for each in references if each.changed()]
        for _, reference in changed:
            reference.restore()
    for group, reference in changed:
        users = (name for name, method in _methods_of(group).items() if reference.name in _names_in(method))
        raise NodeRefusal(group, next(users, "receive"), Untraceable(_OUTSIDE.format(repr(reference.name))))


def _methods_of(group: NodeGroup) -> dict[str, FunctionType]:
    members = {name: member for base in reversed(group.node_type.__mro__) for name, member in vars(base).items()}
    functions = {name: member.fget if isinstance(member, property) else member for name, member in members.items()}
    return {name: function for name, function in functions.items() if isinstance(function, FunctionType)}


def _names_in(function: FunctionType) -> tuple[str, ...]:
    return function.__code__.co_names + function.__code__.co_freevars


def _switch(code: Node, bodies: list[list[Statement]], first: int) -> None:
    """Run the body with the number `code`, by bisection."""
    if len(bodies) <= 1:
        write_all(bodies[0] if bodies else [])
        return
    half = len(bodies) // 2
    is_low = code < first + half
    with when(is_low):
        _switch(code, bodies[:half], first)
    with when(~is_low):
        _switch(code, bodies[half:], first + half)


def _take(action: Action, site: TracedSite) -> None:
    """Call an action's method with what the present record holds."""
    attributes, records, effect = site.attributes, site.calendar.records, site.path.effect
    record = effect(site.calendar.record.get)
    if action.cause == "chore":
        _do_chore(action.method, site)
        return
    if action.cause == "timeout":
        line = attributes.get(action.detail)
        assert isinstance(line, TracedLine)
        arguments = [line.timed_out(record)]
    else:
        form = "entity" if action.cause == "receive" else action.detail
        arguments = [site.payloads.load(form, effect(lambda: records.payload(record, site.payloads.size(form))))]
    if action.cause == "receive":
        arguments.append(action.detail)
        site.hold = effect(lambda: records.link(record, PARTNER)) if site.layout.network.has_holds else None
    attributes.get(action.method)(*arguments)


def _do_chore(method: str, site: TracedSite) -> None:
    attributes = site.attributes
    attributes.chore = method
    attributes.decisions_before = len(site.path.decisions)
    if method == "start":
        for name in [*site.layout.groups[site.group].numbers, *type(site.group.block).spec.gauges]:
            if is_number(default := attributes.declared(name)):
                site.set_word(name, number_node(default, "An attribute"))
        if isinstance(attributes.declared("__init__"), FunctionType):
            attributes.get("__init__")()
    if method == "prepare":
        for name, value in _followed_numbers(site).items():
            site.set_word(name, value)
    attributes.get(method)()


def _followed_numbers(site: TracedSite) -> dict[str, Node]:
    """Return the present elements of the fields that follow signals, by the words that keep them for comparison."""
    first = site.group.members[0]
    shapes = {name: site.layout.network.signal(first, name, [], is_field=True).shape for name in first.followed}
    values = {name: reshape(site.signal(name, shape), (int(np.prod(shape)),)) for name, shape in shapes.items()}
    return {f"{name} {number}": each for name, value in values.items() for number, each in enumerate(value)}


def _prepare_if_changed(site: TracedSite) -> None:
    changed = constant(False)
    for name, value in _followed_numbers(site).items():
        changed = changed | (site.word(name) != value)
    if site.path.decide(changed):
        _do_chore("prepare", site)


def _show_gauge(name: str, site: TracedSite) -> None:
    site.set_word(name, number_node(site.attributes.get(name), "A gauge"))
