"""Gives the entities of a chunk the room that the kernel asks for, and collects their log."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from wireloom.compiler.entities.node_layout import ENTITY_FIELDS
from wireloom.compiler.entities.python_actions import nodes_in
from wireloom.dynamics.entities.calendar import NODE_BITS
from wireloom.dynamics.entities.records import CALL, HEAD
from wireloom.dynamics.faults import Fault
from wireloom.dynamics.loop.controls import Stage, Status
from wireloom.dynamics.rows import EachStep
from wireloom.host import memory_limits
from wireloom.ir.program import Variable
from wireloom.results.entity_logs import LogColumns
from wireloom.run.entities.deadlocks import find_deadlocks

if TYPE_CHECKING:
    from wireloom.run.driver import Chunk

FIRST_RECORDS = 256
LOGGED_ROWS = 2**14
"""The log's table holds about so many, for all replicas of a chunk together."""
MEMORY_SHARE = 1 / 8
"""The most of the machine's memory that one table of records may take. Growing it needs three times as much."""


class EntityKeeper:
    """Serves one chunk. `faults` has the failures that it has found itself, by the replica's place in the chunk."""

    def __init__(self, chunk: "Chunk") -> None:
        moves, layout = chunk.loop.moves, chunk.job.build.assembly.nodes
        assert moves and layout
        self.chunk = chunk
        self.moves = moves
        self.layout = layout
        self.calendar = moves.calendar
        self.faults: dict[int, Fault] = {}
        self._logs: list[LogColumns] = []
        at_once = self.calendar.sizes.records_at_once
        self._new_records(1 << max(FIRST_RECORDS, 2 * at_once + len(layout.network.nodes)).bit_length())
        if log := self.calendar.log:
            capacity = 2 * at_once + LOGGED_ROWS // chunk.count
            chunk.memory.new_table(log.table, capacity)
            chunk.memory.share(log.capacity, capacity)

    def _new_records(self, rows: int) -> None:
        self.chunk.memory.new_table(self.calendar.records.table, rows)
        self.chunk.memory.share(self.calendar.records.capacity, rows)

    def make_room(self, status: int) -> None:
        """Do what the flags of a status ask for entities."""
        if status & Status.LOG_FULL:
            self._empty_log()
        if status & Status.MAY_BE_STUCK:
            for place, (time, fault) in find_deadlocks(self).items():
                self._fail(place, time, fault)
        if status & Status.RECORDS_FULL:
            self._grow()

    def _grow(self) -> None:
        memory, records = self.chunk.memory, self.calendar.records
        rows = memory.table_length(records.table)
        if 8 * 2 * rows * records.table.size * self.chunk.count <= MEMORY_SHARE * memory_limits.memory_size():
            kept = memory.read_rows(records.table, rows)
            self._new_records(2 * rows)
            memory.write_rows(records.table, kept)
            return
        is_full = memory.read(records.rows_used) + self.calendar.sizes.records_at_once > rows
        for place in np.flatnonzero(is_full).tolist():
            cause = (
                f"its queue has outgrown the memory, with about {rows:,} entities and timers in the system. Entities "
                "come faster than they leave: give it a 'capacity' or more servers, or end the run sooner"
            )
            self._fail(place, memory.read(self.chunk.loop.replica.t)[place], Fault(self._fullest(place), cause))

    def _fullest(self, place: int) -> str:
        """Return the block with the longest queue, or the most timers."""
        layout, memory = self.layout, self.chunk.memory
        words = memory.read(self.words)[place]
        counts = Counter[int]()
        for (group, name), start in layout.words.items():
            if name.endswith(".count"):
                counts.update({group.first + n: int(words[start + n]) for n in range(len(group.members))})
        if sum(counts.values()) < memory.table_length(self.calendar.records.table) // 2:
            nodes = self.links(place)[HEAD + 1 :, CALL] & (2**NODE_BITS - 1)
            counts = Counter(dict(enumerate(np.bincount(nodes).tolist())))
        return layout.network.nodes[counts.most_common(1)[0][0]].path

    @property
    def words(self) -> Variable:
        return self.calendar.names.variables["entities.words"].variable

    def links(self, place: int) -> np.ndarray:
        """Return a replica's records as integers."""
        memory, records = self.chunk.memory, self.calendar.records
        return memory.read_rows(records.table, int(memory.read(records.rows_used)[place]))[..., place].view(np.int64)

    def _fail(self, place: int, time: float, fault: Fault) -> None:
        """End a replica as if it had failed at that time, unless it has failed already."""
        memory, replica, job = self.chunk.memory, self.chunk.loop.replica, self.chunk.job
        if memory.read(replica.failures.code)[place]:
            return
        self.faults[place] = fault
        rows = memory.read(replica.row_count)[place]
        if not isinstance(job.rows, EachStep):
            rows = max(min(rows, job.rows_until(time)), min(rows, self.chunk.first_row))
        changes = {replica.failures.code: -1, replica.failures.time: time, replica.rows_at_failure: rows}
        changes |= {replica.stage: Stage.ENDED, replica.unsettled: False, replica.moves_pending: False}
        for variable, value in changes.items():
            values = memory.read(variable)
            values[place] = value
            memory.write(variable, values)

    def _empty_log(self) -> None:
        log, memory = self.calendar.log, self.chunk.memory
        if log and (counts := memory.read(log.count)).any():
            table = memory.read_rows(log.table, int(counts.max()))
            memory.write(log.count, np.zeros(self.chunk.count))
            places, numbers = np.nonzero(np.arange(len(table)) < counts[:, None])
            names = ["node", "done", *ENTITY_FIELDS, *(f"attribute {name}" for name in self.layout.attributes)]
            self._add_log(places, dict(zip(names, table[numbers, :, places].T, strict=True)))
        for place in range(self.chunk.count) if self.layout.runs_python else ():
            if (nodes := nodes_in(self.chunk.python.workspaces, self.chunk.first + place)) and nodes.logged:
                rows, nodes.logged = nodes.logged, []
                names = list({name: None for row in rows for name in row})
                self._add_log(np.full(len(rows), place), {name: _column(rows, name) for name in names})

    def _add_log(self, places: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        nodes = columns.pop("node").astype(int)
        columns = {"replica": places + self.chunk.first, **columns}
        for node in np.unique(nodes).tolist():
            own = {name: values[nodes == node] for name, values in columns.items()}
            self._logs.append(LogColumns(self.layout.network.nodes[node].path, own))

    def logs(self) -> list[LogColumns]:
        """Return all that has been logged. Entries may be added to the list."""
        self._empty_log()
        return self._logs


def _column(rows: list[dict[str, object]], name: str) -> np.ndarray:
    values = [row.get(name, np.nan) for row in rows]
    are_numbers = all(isinstance(value, float | int | np.number) for value in values)
    return np.fromiter(values, float if are_numbers else object, len(values))
