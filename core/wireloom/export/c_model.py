"""Prints a stepped run as a header and a source file."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from itertools import groupby
from string import Template
from typing import NamedTuple

import numpy as np

from wireloom.backends.c.printing import PrintedProgram, initializer, literal
from wireloom.backends.interface import Program
from wireloom.compiler.assemble.storage import Location
from wireloom.dynamics.faults import Fault
from wireloom.dynamics.loop.controls import Stage
from wireloom.dynamics.timebase import ListedClock, clock_terms, whole
from wireloom.errors import with_full_stop
from wireloom.export import c_names
from wireloom.export.stepped_run import PlacedValue, SteppedRun
from wireloom.ir.primitives.elementwise import where
from wireloom.ir.program import Statement, Variable, body
from wireloom.model.exact_time import simplest_fraction

ENDLESS_BUDGET = 2**62
WORD_BYTES = 8
LONGEST_WRITTEN_OUT = 4
"""A longer array gets its first values in a loop."""
FIRST_ROOM_CODE = -2
"""The codes for a full capacity count down from here. Those of failures count up from 1."""


class StructMember(NamedTuple):
    """An input, an output or a parameter, as a member of its struct: a double, or an array of them."""

    name: str
    """Its name in the diagram."""
    c_name: str
    value: np.ndarray
    """Its first value, or zeros for an output."""


@dataclass(frozen=True, eq=False)
class CModel:
    """A diagram as C, which is what an exporter gets. docs/plugins.md says what the source defines."""

    name: str
    """Starts every name that the header declares."""
    title: str
    header_file: str
    """The name by which the source includes the header."""
    header: str
    source: str
    inputs: tuple[StructMember, ...]
    outputs: tuple[StructMember, ...]
    parameters: tuple[StructMember, ...]
    step: float
    t_start: float
    t_end: float | None
    seed: int | None
    """The diagram's seed, or 0 if it has none. It is None if the code draws no random numbers."""


def c_model(run: SteppedRun, stem: str) -> CModel:
    """Return the C of a run, for files whose name before the suffix is `stem`."""
    return _Printer(run, stem).model()


def _template(file: str) -> Template:
    return Template(files(__package__).joinpath(file).read_text())


def _lines(lines: list[str], depth: int = 1) -> str:
    return "\n".join("    " * depth + line for line in lines)


def _members(signals: Mapping[str, PlacedValue]) -> dict[str, StructMember]:
    """C has no arrays of length 0, so a signal without elements gets no member."""
    names = c_names.member_names(name for name, signal in signals.items() if signal.value.size)
    return {name: StructMember(name, c_name, signals[name].value) for name, c_name in names.items()}


def _declarations(members: Mapping[str, StructMember], with_values: bool) -> str:
    lines = []
    for name, c_name, value in members.values():
        notes = [c_names.comment(name)] if name != c_name else []
        notes += [f"{value.item()!r} in the diagram"] if with_values and not value.shape else []
        note = f" /* {', '.join(notes)} */" if any(notes) else ""
        lines.append(f"double {c_name}{''.join(f'[{length}]' for length in value.shape)};{note}")
    return _lines(lines or ["char none;"])


def _nested(value: np.ndarray) -> str:
    return "{" + ", ".join(map(_nested, value)) + "}" if value.ndim else literal(value.item())


def _each_element(location: Location) -> tuple[str, str, int | str]:
    """Return the heads of the loops over an array, the array's subscripts, and the element's index in its variable."""
    start, _, stride = location.span.indices(location.variable.size)
    shape = location.shape
    if not shape:
        return "", "", start
    heads = "".join(f"for (long i{axis} = 0; i{axis} < {length}; i{axis}++) " for axis, length in enumerate(shape))
    terms = [f"{stride * math.prod(shape[axis + 1 :])} * i{axis}" for axis in range(len(shape))]
    return heads, "".join(f"[i{axis}]" for axis in range(len(shape))), " + ".join([str(start), *terms])


def _message(fault: Fault) -> str:
    block, cause = fault
    if callable(cause):  # The text is fixed before the failure's detail is known.
        cause = cause(math.nan)
    return f"Block {block!r} failed: {with_full_stop(cause)}" if block else ""


class _Printer:
    """Works out the pieces that the two templates need."""

    def __init__(self, run: SteppedRun, stem: str) -> None:
        self.run = run
        self.stem = stem
        self.name = c_names.identifier(stem).rstrip("_")
        self.loop = loop = run.job.loop
        self.assembly = run.job.build.assembly
        self.inputs, self.outputs, self.parameters = map(_members, (run.inputs, run.outputs, run.parameters))
        assert isinstance(loop.rows.clock, ListedClock)
        self.row_times = loop.rows.clock.times
        self.known = self._known_values()
        rows = {loop.rows.table: 2, self.row_times: 2}
        rows |= {table: room.capacity for room in run.rooms for table in room.tables}
        rows |= {loop.event_log.table: 1} if loop.event_log else {}
        rows |= {loop.moves.calendar.log.table: 1} if loop.moves and loop.moves.calendar.log else {}
        arguments = {"horizon": loop.controls.horizon, "last_stage": loop.controls.last_stage}
        self.code = Variable((), "i")
        """What is wrong after a call, or 0."""
        results = [loop.replica.t, loop.replica.row_count, loop.rows.table, self.code]
        program = Program([*loop.statements, *self._setting_code()], results)
        self.printed = PrintedProgram(program, rows, self.known, arguments)
        self.draws = self.printed.uses(self.assembly.seed)

    def _setting_code(self) -> list[Statement]:
        with body() as statements:
            code = whole(self.loop.replica.failures.code.get())
            for number, room in enumerate(self.run.rooms):
                code = where((code != 0) | room.has_room(), code, FIRST_ROOM_CODE - number)
            self.code.set(code)
        return statements

    def _known_values(self) -> dict[Variable, np.ndarray | float]:
        """Return the variables that the driver of a live run would set, and that stay as they are here."""
        job, loop = self.run.job, self.loop
        known: dict[Variable, np.ndarray | float] = {
            variable: np.broadcast_to(np.ravel(values), variable.size) for variable, values in job.shared_values()
        }
        del known[self.assembly.seed]
        replica = job.settings.replica or 0
        known |= {self.assembly.replica: job.streams(np.array([replica])), self.assembly.place: replica}
        known |= {loop.controls.budget: ENDLESS_BUDGET, loop.controls.samples_early: True}
        known |= {loop.controls.wants_outputs: False, loop.controls.defers_resets: False}
        known |= {loop.rows.first_row: 0.0, loop.rows.row_limit: math.inf}
        known |= {self.row_times: np.array([-math.inf, math.inf])}
        known |= {room.told_in: room.capacity for room in self.run.rooms}
        if log := loop.event_log:  # Nothing reads the log, so each event may overwrite the last.
            known |= {log.capacity: math.inf, log.pauses: False}
        if loop.moves and loop.moves.calendar.log:
            known |= {loop.moves.calendar.log.capacity: ENDLESS_BUDGET}
        return known

    def model(self) -> CModel:
        settings = self.run.job.settings
        title = self.run.job.build.flat.name or self.stem
        common = {
            "name": self.name,
            "macro": self.name.upper(),
            "title": c_names.comment(title) or self.name,
            "version": version("wireloom"),
            "header_file": f"{self.stem}.h",
        }
        return CModel(
            name=self.name,
            title=title,
            header_file=common["header_file"],
            header=_template("model.h.in").substitute(common | self._header_pieces()),
            source=_template("model.c.in").substitute(common | self._source_pieces()),
            inputs=tuple(self.inputs.values()),
            outputs=tuple(self.outputs.values()),
            parameters=tuple(self.parameters.values()),
            step=float(self.run.step),
            t_start=settings.t_start,
            t_end=settings.t_end,
            seed=(settings.seed or 0) if self.draws else None,
        )

    def _header_pieces(self) -> dict[str, str]:
        arrays = self.printed.arrays
        words = sum(arrays.values()) + max(sum(member.value.size for member in self.parameters.values()), 1) + 1
        rooms = (f"\n * The capacity of {c_names.comment(room.what)} is {room.capacity}." for room in self.run.rooms)
        return {
            "start_text": repr(self.run.job.settings.t_start),
            "step_text": repr(float(self.run.step)),
            "size": f"{WORD_BYTES * words:,}",
            "capacities": "".join(rooms),
            "inputs": _declarations(self.inputs, with_values=True),
            "outputs": _declarations(self.outputs, with_values=False),
            "parameters": _declarations(self.parameters, with_values=True),
            "memory": _lines([f"{self.name}_word {name}[{length}];" for name, length in arrays.items()], depth=2),
            "seed_note": "The seed sets the noise." if self.draws else "There is no noise to seed.",
        }

    def _source_pieces(self) -> dict[str, str]:
        element, replica = self.printed.element, self.loop.replica
        start = simplest_fraction(self.run.job.settings.t_start)
        base, first, step, scale = map(literal, clock_terms(start, 0 * start, self.run.step))
        types = [f"typedef struct {self.name}_memory wl_memory;"]
        types += [f"typedef {self.name}_word wl_word;"] if self.name != "wl" else []
        return {
            "types": "\n".join(types),
            "program": self.printed.text(),
            "key": _template("seed.c.in").template if self.draws else "",
            "first_parameters": initializer([_nested(member.value) for member in self.parameters.values()] or ["0"]),
            "init": _lines(list(self._init())),
            "time_after": f"{base} + ({first} + steps * {step}) / {scale}",
            "take": _lines(list(self._take())),
            "give": _lines(list(self._give())),
            "errors": _lines(list(self._errors())),
            "now": element(replica.t),
            "row_count": element(replica.row_count),
            "next_row": element(self.loop.rows.clock.next),
            "code": element(self.code),
            "observed": str(int(Stage.OBSERVED)),
            "arrived": str(int(Stage.ARRIVED)),
        }

    def _init(self) -> Iterator[str]:
        element = self.printed.element
        for array, length in self.printed.arrays.items():
            yield f"for (long i = 0; i < {length}; i++) memory->{array}[i].i = 0;"
        arrays = list(self.run.fixed)
        for variable, values in self.known.items():
            if variable.size > LONGEST_WRITTEN_OUT:
                arrays.append(PlacedValue(Location(variable, slice(None), (variable.size,)), np.ravel(values)))
            elif self.printed.uses(variable):
                for place in np.flatnonzero(values).tolist():
                    yield f"{element(variable, place)} = {literal(np.ravel(values)[place], variable.kind)};"
        for number, (location, value) in enumerate(arrays):
            if self.printed.uses(location.variable) and value.size:
                heads, subscripts, index = _each_element(location)
                lengths = "".join(f"[{length}]" for length in value.shape)
                yield f"static const double fixed{number}{lengths} = {_nested(value)};"
                yield f"{heads}{element(location.variable, index)} = fixed{number}{subscripts};"
        if self.draws:
            yield f"{element(self.assembly.seed)} = (int64_t)wl_key(seed);"

    def _take(self) -> Iterator[str]:
        groups = (
            ("inputs->", self.inputs, self.run.inputs),
            ("state->parameters.", self.parameters, self.run.parameters),
        )
        element, replica = self.printed.element, self.loop.replica
        notes_changes = self.printed.uses(replica.disturbed)
        copy = "changed |= WL_COPY({}, {});" if notes_changes else "{} = {};"
        if notes_changes:
            yield "int changed = 0;"
        for owner, members, signals in groups:
            for name, member in members.items():
                location = signals[name].location
                if self.printed.uses(location.variable):
                    heads, subscripts, index = _each_element(location)
                    yield heads + copy.format(element(location.variable, index), owner + member.c_name + subscripts)
        if notes_changes:
            yield f"{element(replica.disturbed)} = changed && {element(replica.stage)} != {int(Stage.NEW)};"

    def _give(self) -> Iterator[str]:
        table = self.loop.rows.table
        for name, member in self.outputs.items():
            heads, subscripts, index = _each_element(self.run.outputs[name].location)
            source = self.printed.element(table, f"row * {table.size}L + {index}")
            yield f"{heads}outputs->{member.c_name}{subscripts} = {source};"

    def _errors(self) -> Iterator[str]:
        for number, room in enumerate(self.run.rooms):
            text = f"There is no more room in {room.what}. Export with a 'capacity' above {room.capacity}."
            yield f"if (code == {FIRST_ROOM_CODE - number}) return {c_names.string(text)};"
        last = 0
        for message, codes in groupby(self.assembly.stores.faults, _message):
            first, last = last + 1, last + sum(1 for _ in codes)
            if message:
                is_ours = f"code == {last}" if first == last else f"code >= {first} && code <= {last}"
                yield f"if ({is_ours}) return {c_names.string(message)};"
