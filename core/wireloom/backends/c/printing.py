"""A program as the C function `wl_run`, which works on a struct of arrays whose sizes are fixed."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from wireloom.backends.builder import Entry, Pointer, Value
from wireloom.backends.c.instructions import MEMBERS, TYPES, literal
from wireloom.backends.c.text import INDENT, CBuilder, CModule, reachable
from wireloom.backends.emitter import emit_program
from wireloom.backends.interface import Program
from wireloom.ir.program import Variable

__all__ = ["PrintedProgram", "initializer", "literal"]

LINE_LENGTH = 120
_OUR_NAME = re.compile(r"\bwl_\w+")


def initializer(items: Iterable[str]) -> str:
    """Return a list in braces, in lines of a readable length."""
    rows = textwrap.wrap(", ".join(items), LINE_LENGTH, initial_indent=INDENT, subsequent_indent=INDENT)
    return "\n".join(["{", *rows, "}"])


class PrintedProgram:
    """The C for one replica of a program that never calls Python, without what has no effect on its `exposed`.

    It defines `static void wl_run(wl_memory *memory, ...)`, whose further parameters are the `arguments`: shared
    scalars, by name. The `known` shared variables become literals. `table_rows` has the length of each table. The
    caller defines two types: `wl_word`, a union of `double f` and `int64_t i`, and `wl_memory`, a struct of `arrays`.
    """

    def __init__(
        self,
        program: Program,
        table_rows: Mapping[Variable, int],
        known: Mapping[Variable, ArrayLike],
        arguments: Mapping[str, Variable],
    ) -> None:
        self._module = CModule()
        self._builder = CBuilder(self._module)
        self._arguments = arguments
        entry = _StructEntry(self._builder, lambda number: table_rows[self._layout.tables[number]])
        layout = emit_program(self._builder, entry, program.statements, 1, program.exposed, only_for_exposed=True)
        self._layout = layout
        sizes = {"shared": layout.shared_words, "state": layout.state_words, "scratch": layout.scratch_words}
        sizes |= {f"table{number}": table_rows[table] * table.size for number, table in enumerate(layout.tables)}
        self.arrays = {name: words for name, words in sizes.items() if words}
        """The length of each array of words in the memory. All start as zeros."""
        known_words = self._module.known_words
        for variable, values in known.items():
            if variable.storage == "shared" and self.uses(variable):
                for place, value in enumerate(np.ravel(values)):
                    known_words[self.element(variable, place)] = literal(value, variable.kind)
        known_words |= {self.element(variable): name for name, variable in arguments.items()}

    def uses(self, variable: Variable) -> bool:
        """Tell whether the code reads or writes a variable."""
        return variable in self._layout.used

    def element(self, variable: Variable, index: int | str = 0) -> str:
        """Return the C for an element of a variable, given the pointer `memory`. A table's rows follow each other."""
        if variable.is_table:
            array, start = f"table{self._layout.tables.index(variable)}", 0
        else:
            array, start = "shared" if variable.storage == "shared" else "state", self._layout.slots[variable].start
        place = start + index if isinstance(index, int) else f"{start} + {index}" if start else index
        return f"memory->{array}[{place}].{MEMBERS[variable.kind]}"

    def text(self) -> str:
        """Return the definition of `wl_run`, after those of all that it needs."""
        parameters = ["wl_memory *memory", *(f"{TYPES[each.kind]} {name}" for name, each in self._arguments.items())]
        run = self._builder.text(f"static void wl_run({', '.join(parameters)})", ["memory", *self._arguments])
        definitions = {"wl_fma": files(__package__).joinpath("fma.c").read_text().strip()}
        for number, array in enumerate(self._layout.constants):
            kind = "f" if array.dtype.kind == "f" else "i"
            words = initializer([f"{{.{kind}={literal(value, kind)}}}" for value in array.ravel().tolist()] or ["{0}"])
            definitions[f"wl_constant{number}"] = f"static const wl_word wl_constant{number}[] = {words};"
        definitions |= self._module.functions | self._builder.subroutines() | {"wl_run": run}
        needed = reachable(["wl_run"], {name: _OUR_NAME.findall(text) for name, text in definitions.items()})
        preamble = files(__package__).joinpath("preamble.c").read_text().strip()
        return "\n\n".join([preamble, *(text for name, text in definitions.items() if name in needed)])


class _StructEntry(Entry):
    """Finds everything in the struct at `memory`."""

    shared = Pointer("memory->shared")
    state = Pointer("memory->state")
    scratch = Pointer("memory->scratch")
    exchange = Pointer("")
    has_brief_calls = True

    def __init__(self, builder: CBuilder, rows_of_table: Callable[[int], int]) -> None:
        self._builder = builder
        self._rows_of_table = rows_of_table

    def for_each_group(self, size: int, body: Callable[[Value, Value], None]) -> None:
        body(self._builder.literal(0), self._builder.literal(1))

    def constant(self, number: int) -> Pointer:
        return Pointer(f"wl_constant{number}")

    def table(self, number: int) -> Pointer:
        return Pointer(f"memory->table{number}")

    def table_rows(self, number: int) -> Value:
        return self._builder.late_literal(lambda: self._rows_of_table(number))

    def call_back(self, number: int) -> None:
        raise AssertionError("printed C cannot call Python")
