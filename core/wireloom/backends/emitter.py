"""Emits a program's statements through a `Builder`, with masks where the lanes of a pack go different ways."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from wireloom.backends.array_emitter import ArrayAddress, ArrayEmitter
from wireloom.backends.builder import ORIGIN, Area, Buffer, Builder, Entry, Index, Local, Value
from wireloom.backends.constants import Constants
from wireloom.backends.folds import FoldEmitter
from wireloom.backends.lanes import LANE_NUMBER
from wireloom.backends.lowering import Branch, Compute, Definition, EachPack, Lowered, WhileLoop, lower
from wireloom.backends.memory_layout import MemoryLayout, assign_slots, whole_lines
from wireloom.backends.plan import Plan
from wireloom.backends.pruning import pruned
from wireloom.backends.scratch import Scratch
from wireloom.backends.shared_products import shared_products
from wireloom.ir import program as p
from wireloom.ir.node import Node
from wireloom.ir.primitives.movement import VIEW, dense_strides
from wireloom.ir.primitives.reductions import REDUCE, work_of

UNROLLED_COPY = 4
"""Up to this many words go to or from the exchange buffer without a loop."""


def emit_program(
    builder: Builder,
    entry: Entry,
    statements: list[p.Statement],
    lanes: int,
    exposed: Sequence[p.Variable] = (),
    replicas_move: bool = False,
    beside: MemoryLayout | None = None,
    only_for_exposed: bool = False,
    adapted: Callable[[list[Lowered]], list[Lowered]] | None = None,
) -> MemoryLayout:
    """Write the body of a kernel for packs of `lanes` replicas, and return the layout of the memory that it needs.

    The `exposed` variables have memory even if the program does not use them. If `replicas_move`, the caller may copy
    a replica's state into any lane of any pack, and its tables stay behind. A program `beside` another works on
    that one's variables and tables, and its layout serves both. With `only_for_exposed`, the caller reads no other
    variables, so all that has no effect on those is left out. `adapted` is a pass of the target's own.
    """
    has_vectors = builder.register_width > 1
    lowered = pruned(lower(statements), exposed) if only_for_exposed else lower(statements)
    lowered = adapted(lowered) if adapted else lowered
    plan = Plan(lowered, lanes, has_vectors, may_group=not entry.scratch_interleaving, replicas_move=replicas_move)
    layout = beside or _layout_of_variables(plan, exposed, p.Variable((), "i", "own") if replicas_move else None)
    emitter = _StatementEmitter(builder, entry, plan, layout)
    entry.for_each_group(plan.group_size, emitter.emit_group)
    return emitter.layout()


def _layout_of_variables(plan: Plan, exposed: Iterable[p.Variable], home: p.Variable | None) -> MemoryLayout:
    """Return a layout that has a place for each lasting variable, and nothing else yet."""
    variables = [*plan.variables, *exposed, *([home] if home else [])]
    shared = {variable: 1 for variable in variables if variable.storage == "shared"}
    in_state = {
        variable: plan.lanes if home or variable.storage == "own" else plan.lanes_of(variable)
        for variable in variables
        if variable.storage in ("kept", "own")
    }
    shared_slots, shared_words = assign_slots(shared)
    state_slots, state_words = assign_slots(in_state)
    return MemoryLayout(
        lanes=plan.lanes,
        slots=shared_slots | state_slots,
        used=frozenset(plan.variables),
        tables=[variable for variable in plan.variables if variable.is_table],
        constants=[],
        shared_words=shared_words,
        state_words=whole_lines(state_words),
        scratch_words=0,
        exchange_words=0,
        work=sum(map(work_of, plan.live)),
        rows_first=plan.group_size > 1 and not home,
        home=home,
    )


class _StatementEmitter:
    """Emits variables and control flow, and leaves the nodes to an `ArrayEmitter`."""

    def __init__(self, builder: Builder, entry: Entry, plan: Plan, layout: MemoryLayout) -> None:
        self.builder = builder
        self.entry = entry
        self.plan = plan
        self.scratch = Scratch(entry.scratch, entry.scratch_interleaving)
        self.constants = Constants(entry, layout.constants)
        self.arrays = ArrayEmitter(builder, plan, self.scratch, self.constants)
        self._parts = shared_products(plan)
        self._layout = layout
        self.home, self.slots, self.state_words = layout.home, layout.slots, layout.state_words
        self.state = Area(entry.state)
        """The state of the present pack."""
        self.tables = {variable: Area(entry.state) for variable in layout.tables}
        """The present pack's rows of each table. `_enter_pack` sets the pointers."""
        self.last_rows: dict[p.Variable, Value] = {}
        self.buffers: dict[p.Variable, Buffer] = {}
        self.locals: dict[p.Variable, list[Local]] = {}
        """The variables that live in registers during a call, with a local for each strip."""
        self.mask: Value | None = None
        """The active lanes, inside a branch or a loop whose condition differs between lanes."""
        self.exchange_words = layout.exchange_words

    def layout(self) -> MemoryLayout:
        """Return the whole layout, once all statements have been emitted."""
        scratch = self.scratch
        scratch_words = scratch.words[scratch.reused] + self.plan.group_size * scratch.words[scratch.carried]
        return replace(
            self._layout,
            constants=self.constants.arrays(),
            scratch_words=max(scratch_words, self._layout.scratch_words),
            exchange_words=self.exchange_words,
        )

    def emit_group(self, first_pack: Value, pack_count: Value) -> None:
        """Emit the statements for a group of packs. State that is the same for all lanes is used from the first."""
        self.first_pack, self.pack_count = first_pack, pack_count
        self._enter_pack(self.builder.literal(0))
        first_state = replace(self.state)
        in_subroutines = {variable for definition in self.plan.definitions for variable in definition.own_variables}
        for variable in self.plan.variables:
            if variable not in in_subroutines:
                self._open_variable(variable, first_state)
        self._body(self.plan.statements)
        self.state.interleaving = first_state.interleaving = self.entry.interleaving()
        for variable in self.locals:
            if variable.storage == "kept":
                for place, element in enumerate(self._get(variable)):
                    self.builder.store(self.buffers[variable], Index(place), element)
        if self.plan.group_size > 1:
            self._each_pack(self._copy_uniform_state)

    def _open_variable(self, variable: p.Variable, first_state: Area) -> None:
        """Give a variable its buffer, its locals or both, and load the locals."""
        builder, plan = self.builder, self.plan
        lanes, storage = plan.lanes_of(variable), variable.storage
        carried = plan.is_carried(variable)
        in_memory = carried or plan.is_large(variable) or variable in plan.indexed or storage in ("shared", "own")
        is_seldom_used = self.entry.has_brief_calls or (self.entry.saves_registers and variable not in plan.often_used)
        in_memory = in_memory or variable in plan.crowded_out or (storage == "kept" and is_seldom_used)
        if variable.is_table:
            self.buffers[variable] = Buffer(
                self.tables[variable], variable.kind, plan.lanes if storage == "table" else 1
            )
            number = list(self.tables).index(variable)
            if storage == "common":
                self.tables[variable].pointer = self.entry.table(number)
            rows = self.entry.table_rows(number)
            self.last_rows[variable] = builder.apply("subtract", rows, builder.literal(1))
        elif variable in self.slots:
            area = Area(self.entry.shared) if storage == "shared" else self.state if lanes > 1 else first_state
            self.buffers[variable] = Buffer(area, variable.kind, lanes, self.slots[variable].start)
        elif in_memory:
            self.buffers[variable] = self.scratch.reserve(variable, lanes, carried)
        if in_memory:
            return
        self.locals[variable] = [builder.local(variable.kind, lanes * len(strip)) for strip in plan.strips(variable)]
        if storage == "kept":
            self._set(variable, [builder.load(self.buffers[variable], Index(place)) for place in range(variable.size)])
        else:
            self._set(variable, [builder.literal(0, variable.kind)] * variable.size)

    def _copy_uniform_state(self) -> None:
        """Give the present pack the state that is the same for all lanes, which only the group's first has kept."""

        def copy(source: Buffer, index: Index) -> None:
            self.builder.store(source._replace(area=self.state), index, self.builder.load(source, index))

        for variable in self.plan.variables:
            if variable.storage == "kept" and variable not in self.plan.varying:
                self.builder.repeat(variable.size, partial(copy, self.buffers[variable]))

    def _enter_pack(self, place_in_group: Value) -> None:
        """Move the areas of which each pack has its own."""
        builder, entry, scratch = self.builder, self.entry, self.scratch
        multiply = partial(builder.apply, "multiply")
        pack = builder.apply("add", self.first_pack, place_in_group)
        self.state.interleaving = entry.interleaving()
        self.state.pointer = builder.offset(entry.state, multiply(pack, builder.literal(self.state_words)))
        reused_words = builder.late_literal(lambda: scratch.words[scratch.reused])
        carried_words = builder.late_literal(lambda: scratch.words[scratch.carried])
        carried_start = builder.apply("add", multiply(place_in_group, carried_words), reused_words)
        scratch.carried.pointer = builder.offset(entry.scratch, carried_start)
        for number, (table, area) in enumerate(self.tables.items()):
            if table.storage == "common":
                continue
            area.pointer, area.interleaving = entry.table(number), self.state.interleaving
            row_words = builder.literal(table.size * self.plan.lanes)
            pack_words = row_words if self._layout.rows_first else multiply(entry.table_rows(number), row_words)
            if self.home:
                area.lane_offsets = self._offsets_to_homes(self.home, pack_words)
            else:
                area.pointer = builder.offset(area.pointer, multiply(pack, pack_words))

    def _offsets_to_homes(self, home: p.Variable, pack_words: Value) -> Value:
        """Return how far each lane's rows lie from where they would, if the lane were in the first pack."""
        builder, lanes = self.builder, self.plan.lanes
        homes = builder.load(Buffer(self.state, "i", lanes, self.slots[home].start), ORIGIN)
        packs = builder.apply("shift_right", homes, builder.literal(lanes.bit_length() - 1))
        home_lanes = builder.apply("and", homes, builder.literal(lanes - 1))
        moved = builder.apply("subtract", home_lanes, self._lane_numbers())
        return builder.apply("add", builder.apply("multiply", packs, pack_words), moved)

    def _lane_numbers(self) -> Value:
        return self.builder.assemble(list(map(self.builder.literal, range(self.plan.lanes))))

    def _each_pack(self, body: Callable[[], None]) -> None:
        def turn(place_in_group: Value) -> None:
            self._enter_pack(place_in_group)
            body()

        with self.builder.hoisting_widenings():
            self.builder.count_up(self.pack_count, turn)
        self.arrays.forget_carried()

    def _body(self, statements: list[Lowered]) -> None:
        for statement in statements:
            match statement:
                case Compute(node) if node in self.plan.live:
                    self._compute(node)
                case p.Declare(variable):
                    # This ends the life of the value from the last time round a loop.
                    for local in self.locals.get(variable, ()):
                        self.builder.set(local, self.builder.literal(0, variable.kind))
                case p.Assign(values):
                    for variable, value in values.items():
                        self._assign(statement, variable, value)
                case p.Put(variable, row, value, column):
                    target = self._row(variable, row, column)
                    self.arrays.write(target, value, (statement, None), self._mask_of(statement, variable))
                case EachPack(body):
                    self._each_pack(partial(self._body, body))
                case Branch():
                    self._branch(statement)
                case WhileLoop():
                    self._loop(statement)
                case p.Call():
                    self._call(statement)
                case Definition():
                    self._define(statement)
                case p.Enter(routine):
                    self.builder.enter([each.routine for each in self.plan.definitions].index(routine))
            for node in self.plan.expiring.get(statement, ()):
                self.scratch.release(node)

    def _define(self, definition: Definition) -> None:
        with self.builder.subroutine(self.plan.definitions.index(definition)):
            for variable in definition.own_variables:
                if variable in self.plan.variables:
                    self._open_variable(variable, self.state)
            self._body(definition.body)
        self.scratch.retire_released()

    def _compute(self, node: Node) -> None:
        arrays = self.arrays
        if node in self.plan.stored_in_variable:
            arrays.addresses[node] = self._address(self.plan.stored_in_variable[node])
            if node not in self.plan.fused:
                arrays.write_pieces(node)
        elif node in self.plan.reloaded and node.op is VIEW:
            strides, offset = node.attr
            arrays.addresses[node] = ArrayAddress(self.buffers[node.args[0].attr], strides, Index(offset))
        elif node in self.plan.siblings:
            if node is self.plan.siblings[node][-1]:
                FoldEmitter(arrays, node).emit_with_siblings()
        elif node.op is LANE_NUMBER:
            arrays.keep(node, [self._lane_numbers()])
        elif node.op is REDUCE:
            FoldEmitter(arrays, node, self._parts.get(node, 1)).emit()
        elif node.op not in (p.READ, p.INPUT):
            arrays.compute(node)
        elif node.attr in self.locals:
            arrays.keep(node, self._get(node.attr))
        elif node.args:
            arrays.fetch(node, self._row(node.attr, *node.args), copy=node not in self.plan.read_in_place)
        else:
            arrays.fetch(node, self._address(node.attr), copy=node in self.plan.stored)

    def _address(self, variable: p.Variable) -> ArrayAddress:
        return ArrayAddress(self.buffers[variable], dense_strides(variable.shape))

    def _row(self, variable: p.Variable, row: Node, column: Node | None = None) -> ArrayAddress:
        """Return the address of a variable's row or of one element in it. It never lies outside the variable."""
        (number,) = self.arrays.elements(row)
        within = self.builder.clamp if column is None else self.builder.bound
        if variable.is_table:
            index = within(number, self.last_rows[variable])
            if self._layout.rows_first and variable.storage == "table":
                ((row_number, _),) = index.terms
                index = Index.of(self.builder.apply("multiply", row_number, self.entry.room))
        elif column is None:
            index = self.arrays.row_index(row, number, variable.shape[0])
        else:
            index = within(number, self.builder.literal(variable.shape[0] - 1))
        start = ORIGIN.plus(index, math.prod(variable.row_shape))
        if column is None:
            return ArrayAddress(self.buffers[variable], dense_strides(variable.row_shape), start)
        (place,) = self.arrays.elements(column)
        last_place = self.builder.literal(variable.row_shape[0] - 1)
        return ArrayAddress(self.buffers[variable], (), start.plus(within(place, last_place), 1))

    def _mask_of(self, statement: p.Assign | p.Put, variable: p.Variable) -> Value | None:
        return self.mask if (statement, variable) in self.plan.masked else None

    def _assign(self, statement: p.Assign, variable: p.Variable, value: Node) -> None:
        if self.plan.stored_in_variable.get(value) is variable:
            return
        mask = self._mask_of(statement, variable)
        if variable in self.locals:
            self._set(variable, self.arrays.elements(value), mask)
        else:
            self.arrays.write(self._address(variable), value, (statement, variable), mask)

    def _get(self, variable: p.Variable) -> list[Value]:
        """Return the elements of a variable that lives in registers."""
        return self.arrays.from_strips(variable, list(map(self.builder.get, self.locals[variable])))

    def _set(self, variable: p.Variable, elements: list[Value], mask: Value | None = None) -> None:
        builder = self.builder
        for local, value in zip(self.locals[variable], self.arrays.to_strips(variable, elements), strict=True):
            builder.set(local, value if mask is None else builder.select(mask, value, builder.get(local)))

    def _active_lanes(self, condition: Node) -> Value:
        """Return the lanes that are active and meet a condition, or one truth value if it is the same for all."""
        (truth,) = self.arrays.elements(condition)
        if condition not in self.plan.varying:
            return truth
        if self.mask is None:
            return self.builder.widen(truth, self.plan.lanes)
        return self.builder.apply("and", truth, self.mask)

    def _masked_body(self, active: Value, statements: list[Lowered]) -> None:
        outer = self.mask
        self.mask = active if active.width > 1 else outer
        self._body(statements)
        self.mask = outer

    def _branch(self, statement: Branch) -> None:
        active = self._active_lanes(statement.condition)
        self.arrays.rarity += statement.rare
        with self.builder.when(active, statement.rare):
            self._masked_body(active, statement.body)
        self.arrays.rarity -= statement.rare

    def _loop(self, statement: WhileLoop) -> None:
        active: Value

        def head() -> Value:
            nonlocal active
            self._body(statement.head)
            active = self._active_lanes(statement.condition)
            return active

        self.builder.loop(head, lambda: self._masked_body(active, statement.body))

    def _call(self, statement: p.Call) -> None:
        """Call the host for each active lane in turn, with that lane's argument and result in the exchange buffer."""
        builder, argument, result = self.builder, statement.argument, statement.result
        self.exchange_words = max(self.exchange_words, argument.size, result.size)
        exchange = Buffer(Area(self.entry.exchange), "f", 1)

        def copy(buffer: Buffer, size: int, lane: Index, outward: bool) -> None:
            words = buffer._replace(lanes=1)
            first_word = lane if buffer.lanes > 1 else ORIGIN

            def copy_element(index: Index) -> None:
                own = words, first_word.plus(index, buffer.lanes)
                exchanged = exchange, index
                source, target = (own, exchanged) if outward else (exchanged, own)
                builder.store(*target, builder.load(*source))

            builder.repeat(size, copy_element, UNROLLED_COPY)

        def call_for(lane: Index, active: Value) -> None:
            with builder.when(active):
                copy(self.arrays.address(argument).buffer, argument.size, lane, outward=True)
                self.entry.call_back(statement.number)
                copy(self.buffers[result], result.size, lane, outward=False)

        mask = self.mask or builder.literal(True, "b")
        if self.plan.lanes == 1:
            call_for(ORIGIN, mask)
        else:
            lanes = builder.literal(self.plan.lanes)
            builder.count_up(lanes, lambda lane: call_for(Index.of(lane), builder.extract(mask, lane)))
