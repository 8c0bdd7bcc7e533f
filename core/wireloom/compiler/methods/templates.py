"""Traces a method once for each group of like blocks and set of shapes, and applies the trace to every block in it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from types import TracebackType
from typing import Any, NamedTuple

import numpy as np

from wireloom.compiler.flatten.flat import FlatBlock
from wireloom.compiler.methods.deferred_gradients import DeferredGradient, GradientCalls, RecordingGradient
from wireloom.compiler.methods.draws import Draw, Rng, stream_key
from wireloom.compiler.schedule.tasks import MANY_BLOCKS, Task
from wireloom.ir.checks import Check
from wireloom.ir.node import SYMBOL, Node, Shape, constant, dependents, symbol, walk
from wireloom.ir.primitives.elementwise import cast, is_number
from wireloom.ir.trees import Tree, leaves, mapped, outline
from wireloom.model.blocks.block import Block
from wireloom.model.sizes import check_size
from wireloom.tracer.branches import Assumptions
from wireloom.tracer.hidden_state import SideEffects
from wireloom.tracer.python_numbers import python_number
from wireloom.tracer.tracing import HiddenState, Missing, trace_call, wrap

_MOST_VARIANTS = 16
"""A method that branches on parameters has a shared trace for each outcome. Past this many, blocks get their own."""
_COMPARED_SIZE = 256
"""Arrays and lists of up to this many elements are compared by value, and larger ones by identity."""


class Applied(NamedTuple):
    """A method applied to nodes: its result, the conditions under which it fails, and its random numbers."""

    result: Tree
    checks: list[Check]
    draws: list[Draw]


class MethodCall(NamedTuple):
    """A task with its arguments.

    `fields` has the nodes of the block's fields that are formulas, `values` those of the method's arguments, and
    `plain` the arguments that are not traced. `defaults` has the entries that a returned dict may leave out.
    With `only_shapes`, any nodes of the right shapes will do as the result.
    `trains` and `gradient` are for a trainer that sees placeholders: they replace its field, and its argument.
    """

    task: Task
    fields: dict[str, Tree]
    values: dict[str, Tree]
    plain: dict[str, object]
    defaults: dict[str, Tree] | None
    only_shapes: bool = False
    trains: tuple[str, ...] | None = None
    gradient: DeferredGradient | None = None


def stream_of(task: Task, call: int) -> int:
    """Return the key of the random stream for a method's n-th call of `rng`."""
    return stream_key(task.block.path, task.role, task.name, call)


def _as_field(value: Tree) -> Any:
    """Return what a method sees in a field. A scalar is a Python float, as it is where the user gave a number."""
    return python_number(cast(value, "f")) if isinstance(value, Node) and not value.shape else wrap(value)


class _Trace:
    """What a method computes from the nodes of a call."""

    def __init__(
        self, call: MethodCall, side_effects: SideEffects, quiet: bool, assumed: Assumptions | None = None
    ) -> None:
        task = call.task
        assert task.method
        block = task.block.block
        names = task.method.arguments
        self.draws: dict[tuple[str, int, Shape], Node] = {}
        self.gradients: GradientCalls = {}

        def draw(distribution: str, number: int, shape: Shape) -> Any:
            return wrap(self.draws.setdefault((distribution, number, shape), symbol(shape)))

        def arguments() -> tuple[tuple[Any, ...], dict[str, Any]]:
            given = {"rng": Rng(draw), **call.plain, **wrap(call.values)}
            fields = {name: _as_field(value) for name, value in call.fields.items()}
            if call.trains and (field := type(block).spec.trains):
                fields[field] = call.trains
            if call.gradient:
                given["gradient"] = RecordingGradient(call.gradient, self.gradients)
            bound = Block.bound(block, fields) if fields else block
            return (bound,), {name: given[name] for name in names}

        missing: Missing = None if call.defaults is None else call.defaults.get
        result, self.checks = trace_call(
            task.method.function,
            arguments,
            missing,
            quiet=quiet,
            assumed=assumed,
            side_effects=side_effects,
            owner=task,
        )
        if result is None and call.defaults is not None:
            result = {}
        self.result = mapped(lambda leaf: cast(leaf, "f"), result)


class Template:
    """A method's trace over symbols, which `apply` copies onto the nodes of any block of its group.

    `numbers` are the parameters that differ between those blocks, with the values of the first block. They get symbols
    too. Where the method branches on them, the trace follows the first block, and records the conditions.
    """

    def __init__(
        self, call: MethodCall, numbers: Mapping[str, float | np.ndarray], side_effects: SideEffects, quiet: bool
    ) -> None:
        known = {name: constant(value) for name, value in numbers.items()}
        own, fields, values = (mapped(lambda x: symbol(x.shape), tree) for tree in (known, call.fields, call.values))
        self._symbols = leaves((fields, values))
        assumed = Assumptions({own[name]: node for name, node in known.items()})
        defaults = values if call.task.role == "reset" else call.defaults
        self._trace = trace = _Trace(
            call._replace(fields=own | fields, values=values, defaults=defaults), side_effects, quiet, assumed
        )
        self._answers = assumed.answers
        tests = walk(self._answers)
        seen = set(tests)
        stages = []
        results = [*leaves(trace.result), *(check.fails for check in trace.checks)]
        for roots in *(asked.operands for asked in trace.gradients), results:
            stages.append(walk(roots, seen))
            seen.update(stages[-1])
        rest = [node for stage in stages for node in stage]
        unknowns = [node for node in (*tests, *rest) if node.op is SYMBOL]
        varying = dependents([*tests, *rest], unknowns)
        self._tests = [node for node in tests if node.args and node in varying]
        """The operations that compute the conditions on parameters, in order."""
        *before, self._steps = ([node for node in stage if node.args and node in varying] for stage in stages)
        """The other operations, in order."""
        self._gradients = list(zip(before, trace.gradients, map(leaves, trace.gradients.values()), strict=True))
        """For each call of `gradient`: the operations that must come before it, the call and its symbols."""
        self._known = {node: node for node in (*tests, *rest) if not (node.args and node in varying)}
        self._numbers = [(name, node) for name, node in own.items() if node in self._known]
        expected = {*self._symbols, *own.values(), *trace.draws.values(), *leaves(tuple(trace.gradients.values()))}
        if not expected.issuperset(unknowns):
            raise HiddenState("a value that another call has kept")
        for node in rest:
            if node.args:
                check_size(node.shape)

    def apply(self, call: MethodCall, arguments: list[Node]) -> Applied | None:
        """Return what the method gives for a block, or None if its parameters lead down other branches."""
        task = call.task
        new = self._known.copy()
        trace = self._trace
        for name, node in self._numbers:
            new[node] = constant(vars(task.block.block)[name])
        _copy(self._tests, new)
        for condition, answer in self._answers.items():
            if not is_number(new[condition], answer):
                return None
        if call.only_shapes and not (call.gradient and call.gradient.has_guessed(trace.gradients)):
            return Applied(trace.result, [], [])
        new.update(zip(self._symbols, arguments, strict=True))
        draws = []
        for (distribution, number, shape), own in trace.draws.items():
            new[own] = symbol(shape)
            draws.append(Draw(new[own], distribution, stream_of(task, number)))
        for steps, asked, symbols in self._gradients:
            assert call.gradient
            _copy(steps, new)
            own_call = asked._replace(operands=tuple([new[operand] for operand in asked.operands]))
            new.update(zip(symbols, call.gradient.answer(own_call, symbols), strict=True))
        _copy(self._steps, new)
        checks = [Check(new[fails], error) for fails, error in trace.checks]
        return Applied(mapped(new.get, trace.result), checks, draws)


def _copy(steps: list[Node], new: dict[Node, Node]) -> None:
    """Build each operation on what its arguments have become in `new`, and add it there."""
    for node in steps:
        new[node] = node.op.build(node, *[new[arg] for arg in node.args])  # type: ignore[misc]


def fingerprint(value: Any) -> Hashable:
    """Return a key that two field values share only if no method can tell them apart."""
    kind: type = type(value)
    if kind is float:
        return value or repr(value)  # 0.0 equals -0.0, but their texts differ.
    if value is None or isinstance(value, str | int):
        return kind, value
    if isinstance(value, np.ndarray | np.generic) and value.size <= _COMPARED_SIZE and value.dtype.kind in "fib":
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list) and len(value) <= _COMPARED_SIZE:
        return kind, *map(fingerprint, value)
    return kind, id(value)


class _TraceGroup(NamedTuple):
    """Blocks that share a trace, in which the parameters named in `numbers` are symbols."""

    key: object
    numbers: tuple[str, ...]


def _trace_groups(blocks: list[FlatBlock]) -> list[tuple[_TraceGroup, ...]]:
    """For each of some blocks of one class, return the groups whose trace it may use, the widest group first.

    Blocks with equal fields form a group. If there are many such groups, blocks that differ only in the values of their
    parameters form a wider group too. What a trainer trains is left out, since it may see placeholders for that.
    """
    spec = type(blocks[0].block).spec
    params = spec.params
    tables = [vars(entry.block) for entry in blocks]
    differing: dict[str, list[Hashable]] = {}
    # Beside its fields, a block may hold what a cached property has computed.
    for name in dict.fromkeys(name for table in tables for name in table if name != spec.trains):
        fingerprints = [
            "formula" if name in entry.formulas or name in entry.followed else fingerprint(table.get(name, ...))
            for entry, table in zip(blocks, tables, strict=True)
        ]
        if fingerprints.count(fingerprints[0]) < len(fingerprints):
            differing[name] = fingerprints
    rows = list(zip(*differing.values(), strict=True)) or [()] * len(blocks)
    exact = {row: _TraceGroup(object(), ()) for row in set(rows)}
    if len(exact) < MANY_BLOCKS:
        return [(exact[row],) for row in rows]
    shared: dict[Hashable, _TraceGroup] = {}
    groups: list[tuple[_TraceGroup, ...]] = []
    for table, row in zip(tables, rows, strict=True):
        by_field = dict(zip(differing, row, strict=True))
        numbers = tuple([name for name in by_field if name in params and isinstance(table[name], float | np.ndarray)])
        by_field |= {name: ("shape", getattr(table[name], "shape", ())) for name in numbers}
        if (key := tuple(by_field.values())) not in shared:
            shared[key] = _TraceGroup(object(), numbers)
        groups.append((shared[key], exact[row]) if numbers else (exact[row],))
    return groups


class Templates:
    """The traces of one diagram's methods.

    With `quiet`, as under `debug`, tracing has no visible effect, and methods are not searched for hidden state.
    """

    def __init__(self, blocks: Iterable[FlatBlock], quiet: bool) -> None:
        self.side_effects = SideEffects()
        self._quiet = quiet
        classes = defaultdict(list)
        for block in blocks:
            classes[type(block.block)].append(block)
        self._groups = {
            block.path: groups
            for alike in classes.values()
            for block, groups in zip(alike, _trace_groups(alike), strict=True)
        }
        self._variants: dict[Hashable, list[Template]] = defaultdict(list)
        self._errors: dict[Hashable, tuple[Exception, TracebackType | None]] = {}

    def apply(self, call: MethodCall) -> Applied:
        """Return what a method gives for these nodes. Raises what tracing raises."""
        task = call.task
        arguments: list[Node] = []
        shapes: list[Hashable] = [id(task.method), *call.fields, *call.plain.values()]
        for tree in *call.fields.values(), *call.values.values():
            arguments += [tree] if type(tree) is Node else leaves(tree)
            shapes.append(outline(tree))
        if task.role == "adjust":
            shapes.append(outline(call.defaults))
        if field := type(task.block.block).spec.trains:
            shapes += [call.trains or fingerprint(vars(task.block.block)[field]), call.gradient and call.gradient.key]
        # The wide group's trace fails if the method needs its parameters as real numbers. The exact group is next.
        for group in self._groups[task.block.path]:
            variants = self._variants[key := (group.key, *shapes)]
            for template in variants:
                if applied := template.apply(call, arguments):
                    return applied
            if key not in self._errors and len(variants) < _MOST_VARIANTS:
                numbers = {name: vars(task.block.block)[name] for name in group.numbers}
                try:
                    variants.append(Template(call, numbers, self.side_effects, self._quiet))
                except Exception as error:
                    self._errors[key] = error, error.__traceback__
                else:
                    if applied := variants[-1].apply(call, arguments):
                        return applied
        failure, traceback = self._errors[key]
        raise failure.with_traceback(traceback)

    def apply_once(self, call: MethodCall) -> Applied:
        """Trace a method on the call's own nodes, with no template, so that it can differentiate through them."""
        trace = _Trace(call, self.side_effects, self._quiet)
        draws = [Draw(node, name, stream_of(call.task, number)) for (name, number, _), node in trace.draws.items()]
        return Applied(trace.result, trace.checks, draws)
