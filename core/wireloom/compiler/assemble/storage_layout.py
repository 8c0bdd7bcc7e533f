"""Which variable holds each symbol of a traced diagram, and how nodes are rewritten to read those variables."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from wireloom.compiler.assemble.storage import Location, Store, Stores
from wireloom.compiler.assemble.time_events import JumpRewriter
from wireloom.compiler.flatten.names import Source
from wireloom.compiler.methods.draws import Draw, drawn
from wireloom.compiler.schedule.clocks import Timing
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import BlockState, Task, sources_of
from wireloom.compiler.switches.switching import Policy, Switching
from wireloom.dynamics.faults import Fault
from wireloom.ir.node import Node, Substitution, constant, symbol
from wireloom.ir.primitives.movement import broadcast_to
from wireloom.ir.trees import Tree, leaves, mapped
from wireloom.model.parameters import Distribution


def checks_of(tasks: Iterable[Task]) -> list[tuple[Node, Fault]]:
    """List the checks of some tasks upstream first, since a failure there makes the checks downstream fail too."""
    ordered = sorted((task for task in tasks if task.checks), key=lambda task: task.place)
    return [(fails, Fault(task.block.path, error)) for task in ordered for fails, error in task.checks]


def upstream(tasks: Iterable[Task]) -> dict[Task, None]:
    """Return the tasks, and the unsampled outputs that are computed with them."""
    found: dict[Task, None] = {}
    pending = list(tasks)
    while pending:
        task = pending.pop()
        if task not in found:
            found[task] = None
            pending += [need for need in task.needs if need.role == "output" and not need.held]
    return found


def by_symbol(state: BlockState, value: Tree) -> dict[Node, Node]:
    """Return a value for a state, which may be a dict of arrays, by the symbol of each of the state's arrays."""
    if type(state.value) is Node:
        return {state.value: value}
    matched = mapped(lambda leaf, given: given, state.value, value)
    return dict(zip(leaves(state.value), leaves(matched), strict=True))


def _reads_time(task: Task) -> bool:
    in_formula = any("t" in source.refs for entry in task.block.inputs.values() for source in sources_of(entry))
    in_field = any("t" in task.block.followed[name].refs for name in task.fields)
    return in_formula or in_field or (task.method is not None and "t" in task.method.arguments)


class StorageLayout:
    """The variables of a system while it is being assembled. Each function that makes a part allocates what it needs.

    A `symbolic` layout serves passes that average or differentiate the system. It leaves each draw a symbol, and each
    switch a comparison.
    """

    def __init__(self, signals: Signals, symbolic: bool, policy: Policy) -> None:
        self.signals = signals
        self.tasks = signals.tasks
        self.symbolic = symbolic
        self.stores = Stores()
        self.stores.views[signals.for_sample] = self.stores.resolve.new[signals.for_sample] = constant(0.0)
        self.timings = list(signals.counts)
        self.states = list(self.tasks.states.values())
        self.owners = {leaf: state for state in self.states for leaf in leaves(state.value)}
        """The state that each symbol of a state belongs to."""
        self.continuous = [leaf for leaf, state in self.owners.items() if state.is_continuous]
        """The symbols of the states that change during a step: integrated states and delayed signals."""
        self.integrated = [leaf for leaf in self.continuous if self.owners[leaf].spec.derivative]
        self.seed = symbol((), "i")
        self.t_start = symbol()
        self.instant_jumps = JumpRewriter(signals.time, self.t_start, self.continuous, in_steps=False)
        self.step_jumps = JumpRewriter(signals.time, self.t_start, self.continuous, in_steps=True)
        self._passed_values: dict[Node, Node] = {}
        self._passed = Substitution({})
        self.names: dict[str, Node] = {}
        """The symbols that assembling adds, by the names under which a checkpoint stores them."""
        self.open_draws: dict[Node, tuple[Draw, Node]] = {}
        """In a symbolic layout, the symbol of each draw that no variable keeps, with the draw and its value."""
        self.may_jump = any(map(_reads_time, self.tasks.all))
        """False spares a diagram without time events the work of the two jump rewriters."""
        rates = self.state_values(self.tasks.with_role("derivative"))
        slopes = {leaf: broadcast_to(rates[leaf], leaf.shape) for leaf in self.integrated}
        delayed = [leaf for leaf in self.continuous if leaf not in slopes]
        self.switching = Switching(signals, slopes, delayed, self.t_start, self.may_jump, policy, self.reset_values)

    def clock_of(self, task: Task) -> Timing:
        return self.signals.clocks.timings[task.block.path]

    def pass_through(self, values: dict[Node, Node]) -> None:
        """Let the symbols of some delayed signals stand for these values at instants."""
        self._passed_values |= values
        self._passed = Substitution(dict(self._passed_values))

    def passing(self, nodes: Iterable[Node]) -> list[Node]:
        """Return the nodes with each delay of 0 passing its input on."""
        return self._passed(nodes) if self._passed_values else list(nodes)

    def snapped(self, nodes: Iterable[Node], passes_delays: bool = True, has_modes: bool = True) -> list[Node]:
        """Return the nodes with each time event that is within rounding of the present moved onto it.

        Without `has_modes`, as before the start, no switch slides.
        """
        nodes = self.switching.at_instant(nodes) if has_modes else nodes
        nodes = self.passing(nodes) if passes_delays else nodes
        return self.instant_jumps.rewrite(nodes) if self.may_jump else list(nodes)

    def at_instant(self, nodes: Iterable[Node], passes_delays: bool = True) -> list[Node]:
        """Return the nodes over the variables, as they are computed at an instant."""
        return self.stores.resolve(self.snapped(nodes, passes_delays))

    def as_symbols(self, nodes: list[Node]) -> list[Node]:
        """Return a symbol for each node's value at an instant. A comparison of these symbols is no time event."""
        symbols = [symbol(node.shape, node.kind) for node in nodes]
        self.stores.resolve.new.update(zip(symbols, self.at_instant(nodes), strict=True))
        return symbols

    def within_step(self, nodes: Iterable[Node]) -> list[Node]:
        """Return the nodes over the variables, as they are computed during a step, in which no jump changes sides."""
        return self.stores.resolve(self.with_sides(nodes))

    def with_sides(self, nodes: Iterable[Node]) -> list[Node]:
        """Return the nodes with a symbol for the side of each switch and of each time event."""
        nodes = self.switching.within_step(nodes)
        return self.step_jumps.rewrite(nodes) if self.may_jump else nodes

    def named(self) -> dict[str, Location]:
        """Return all that the variables keep, by the names under which a checkpoint stores it."""
        signals = self.signals
        names = dict(self.names)
        for state in self.states:
            own = leaves(state.value)
            names |= {f"state {state.path}" + f" {number}" * (len(own) > 1): leaf for number, leaf in enumerate(own)}
        names |= {f"held {task.path}": sample for sample, task in signals.held.items() if sample is task.signal}
        for kind, nodes in ("count", signals.counts), ("due", signals.dues):
            names |= {f"{kind} {timing.period} {timing.offset}": node for timing, node in nodes.items()}
        names |= {f"firings {task.path}": node for task, node in signals.firings.items()}
        names |= {f"guess {cut.path}": guess for loop in signals.loops for guess, (_, cut) in loop.guesses.items()}
        names |= {f"side {number}": side for number, side in enumerate(self.step_jumps.sides)}
        return {name: self.stores.location(node) for name, node in names.items()}

    def allocate_inputs(self) -> dict[str, Location]:
        """Allocate the parameters, the seed and the counters. Return where each parameter that is no formula lies."""
        signals, stores = self.signals, self.stores
        given = {name: value for name, value in signals.flat.parameters.items() if not isinstance(value, Source)}
        varied = {name for name, value in given.items() if isinstance(value, Distribution)}
        stores.add([signals.parameters[name] for name in given if name not in varied], "shared")
        stores.add([signals.parameters[name] for name in given if name in varied], "own")
        for node in self.seed, self.t_start:
            stores.add([node], "shared")
        for node in signals.replica, signals.place:
            stores.add([node], "own")
        for node in *signals.counts.values(), *signals.dues.values(), *signals.firings.values():
            stores.add([node])
        return {name: stores.location(signals.parameters[name]) for name in given}

    def allocate_discrete_states(self) -> list[Store]:
        """Allocate the states that are not continuous. Only states that change together share a variable.

        Returns the stores that must not hold NaN.
        """
        groups: dict[Hashable, list[Node]] = defaultdict(list)
        for leaf, state in self.owners.items():
            if not state.is_continuous and leaf not in self.stores.store_of:
                timing = self.signals.clocks.timings.get(state.block.path, "steps") if state.spec.update else None
                groups[timing, state.spec.trainable, state.is_signal].append(leaf)
        stores = [store for members in groups.values() for store in self.stores.add(members)]
        return [store for store in stores if not self.owners[store.packing.families[0][0]].is_signal]

    def state_values(self, tasks: Iterable[Task]) -> dict[Node, Node]:
        """Return what some tasks give for their own states, by the symbols of those states."""
        values: dict[Node, Node] = {}
        for task in tasks:
            values |= by_symbol(self.tasks.states[task.block.path, task.name], task.value)
        return values

    def reset_values(self, task: Task) -> dict[Node, Node]:
        """Return what a reset gives for the states of its block, by the symbols of those states."""
        values: dict[Node, Node] = {}
        for name, value in task.value.items():
            values |= by_symbol(self.tasks.states[task.block.path, name], value)
        return values

    def draw_value(self, draw: Draw, count: Node) -> Node:
        """Return the numbers that a draw gives this replica at that count. A symbolic layout returns a symbol."""
        if self.symbolic and draw.symbol in self.stores.store_of:
            return self.stores.views[draw.symbol]
        key, replica = self.stores.resolve([self.seed ^ draw.stream, self.signals.replica])
        value = drawn(draw.distribution, draw.symbol.shape, key, count, replica)
        if not self.symbolic:
            return value
        unknown = symbol(draw.symbol.shape)
        self.open_draws[unknown] = draw, value
        return unknown

    def state_codes(self, store: Store, what: str | Callable[[float], str]) -> int:
        """Reserve a failure code for each element of a store, which says `what` of its state. Return the first."""
        owners = self.owners

        def explain(position: int) -> Fault:
            state = owners[store.packing.key_at(position)]
            if callable(what):
                return Fault(state.block.path, lambda detail: f"its state {state.name!r} {what(detail)}")
            hint = " If it is being trained, try a lower rate." if state.spec.trainable else ""
            return Fault(state.block.path, f"its state {state.name!r} {what}.{hint}".rstrip("."))

        return self.stores.faults.add(store.variable.size, explain)
