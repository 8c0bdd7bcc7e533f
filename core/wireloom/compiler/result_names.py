"""The names in a result, which are the same for all runs of one build."""

from dataclasses import dataclass
from typing import Self

from wireloom import later
from wireloom.compiler.assemble.assembly import Assembly
from wireloom.compiler.assemble.storage import Location
from wireloom.compiler.catalogue import Catalogue, SignalNames
from wireloom.compiler.flatten.gates import SubsystemGate, prefix_behind
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.schedule.tasks import BlockState, Task
from wireloom.ir.node import SYMBOL, Node, walk
from wireloom.model.parameters import Distribution


def _is_gauge(output: Task) -> bool:
    return output.name in type(output.block.block).spec.gauges


def _is_sampled(state: BlockState) -> bool:
    return bool(state.spec.update or state.spec.trainable) and not state.is_continuous


def _owner(guard: Task) -> str:
    """Return the block under which a guard's events are listed. For a gate, that is its subsystem."""
    return prefix_behind(guard.block.path)[:-1] if isinstance(guard.block.block, SubsystemGate) else guard.block.path


@dataclass(frozen=True, eq=False)
class ResultNames:
    """The names of a build's signals, parameters and guards. A result keeps these, and nothing of the program."""

    signals: SignalNames
    recorded: SignalNames
    """The signals, without the reports of probes."""
    finals: SignalNames
    held: frozenset[Ref]
    """The outputs and states that are constant between samples, or between the moves of entities."""
    parameters: dict[str, Node]
    """Each parameter, as a formula over the parameters that are not formulas."""
    parameter_names: dict[str, str]
    varied: frozenset[str]
    """The parameters that differ between replicas."""
    guards: dict[str, list[Location]]
    """Where the guards lie that a block's path, or a guard's own path, stands for."""
    event_titles: dict[str, str]
    event_names: dict[str, str]

    @classmethod
    def of(cls, catalogue: Catalogue, assembly: Assembly) -> Self:
        """Collect the names of an assembled diagram."""
        signals = assembly.signals
        random = {name for name, value in signals.flat.parameters.items() if isinstance(value, Distribution)}

        def is_varied(parameter: Node) -> bool:
            return any(leaf.op is SYMBOL and leaf.attr in random for leaf in walk([parameter]))

        waits = later.entity_parts.WaitGuard if assembly.nodes else ()
        listed = [(task, place) for task, place in assembly.guards if not isinstance(task.block.block, waits)]
        listed = [(task, place) for task, place in listed if task.role != "switch"]
        guards: dict[str, list[Location]] = {}
        for task, place in listed:
            for name in _owner(task), task.path:
                guards.setdefault(name, []).append(place)
        elements = [f"{task.path}.element" for task, _ in listed]
        outputs = signals.tasks.outputs
        held_outputs = [Ref("output", *key) for key, task in outputs.items() if task.held or _is_gauge(task)]
        states = signals.tasks.states
        sampled_states = [Ref("state", *key) for key, state in states.items() if _is_sampled(state)]
        return cls(
            signals=catalogue.names([*catalogue.recorded, *catalogue.reports]),
            recorded=catalogue.names(catalogue.recorded),
            finals=catalogue.names([*catalogue.readable, *catalogue.reports]),
            held=frozenset([*held_outputs, *sampled_states]),
            parameters=signals.parameters,
            parameter_names={name: name for name in signals.parameters},
            varied=frozenset(name for name, node in signals.parameters.items() if is_varied(node)),
            guards=guards,
            event_titles={_owner(task): _owner(task) for task, _ in listed},
            event_names={name: name for name in (*guards, *elements)},
        )
