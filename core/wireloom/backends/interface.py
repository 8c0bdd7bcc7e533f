"""What the rest of Wireloom sees of a back end: it compiles a program, and runs it on the memory of some replicas.

How replicas share the hardware, and where a variable lies, is each back end's own affair.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wireloom.ir.program import Statement, Variable

if TYPE_CHECKING:
    from wireloom.backends.routine import Routine, Shortcut


class InStep(NamedTuple):
    """Says how replicas with their own pace may wait for each other at *meetings*, and go on from there together."""

    meets: Variable
    """The shared truth value by which a back end tells the program to pause at meetings."""
    is_waiting: Variable
    """Whether a replica has paused at a meeting. It is then still busy."""
    meeting: Variable
    """The float that tells at which. The replicas at the least should go on first, so that they catch up."""
    statements: list[Statement]
    """A turn for the replicas that wait at the same meeting as a *leader*. It leaves all others as they are."""
    leader: Mapping[Variable, Variable]
    """The variables of the leader that must be copied before a turn, and the shared variables that they go to."""


class OwnPace(NamedTuple):
    """Says that replicas need different amounts of work, and how a back end may share that out within one call."""

    budget: Variable
    """The shared integer that bounds the work of one run of the statements."""
    busy_flag: int
    """The flag of the status by which a replica says that it needs only more budget."""
    in_step: Callable[[], InStep] | None = None
    """Writes a quicker program, for as long as replicas keep in step."""


@dataclass(frozen=True, eq=False)
class Program:
    """The statements for one replica, and what a back end needs to know of their use."""

    statements: list[Statement]
    exposed: Sequence[Variable] = ()
    """The variables that the caller may read or write, even if the statements do not."""
    status: Variable | None = None
    """An integer of flags, by which each replica says what it needs before the next call."""
    counts: Sequence[Variable] = ()
    """Scalar floats of which the caller often asks for `any` or the `total`. Each holds a whole number from 0 on."""
    state_size: int = 0
    """How many numbers a replica works on at each step."""
    has_adaptive_steps: bool = False
    """Each replica takes its own number of steps, and each step has many values to hold."""
    own_pace: OwnPace | None = None
    table_size: int = 0
    """Roughly how many numbers a replica comes to have in tables that grow."""
    goes_own_way: bool = False
    """Replicas seldom take the same branch or the same row, as with entities, so they gain nothing from lanes."""


class Pacing(NamedTuple):
    """How long a call of a kernel should take, and how often its main loop may repeat in a call."""

    seconds: float
    first_budget: int
    """For the first call, whose time is not known yet."""
    largest_budget: int
    is_steady: bool = False
    """A budget takes as long however few replicas are still busy. So once timed, it suits as many new replicas too."""


ONE_PACK = 62
"""As `lane_bits`, this puts all replicas into one pack."""


class TableStrides(NamedTuple):
    """Where a table's numbers lie, in words. The low `lane_bits` of a replica's number are its lane, which is added."""

    lane_bits: int
    pack_words: int
    row_words: int
    element_words: int


class Memory(ABC):
    """The variables of some replicas. All start as zeros."""

    replicas: int
    exchange: np.ndarray
    """The buffer through which a `Call` statement passes its argument, and takes its result."""

    @abstractmethod
    def run(self) -> int:
        """Run the program once for each replica. Return the flags that any of them has set in its status."""

    @abstractmethod
    def restart(self, replicas: int) -> None:
        """Go over to new replicas, no more than the memory was made for.

        Shared variables and common tables are kept. Other tables keep their length and their strides.
        """

    @abstractmethod
    def call_back(self, function: Callable[[int], None]) -> None:
        """Say what a `Call` statement runs. It gets the statement's number, works on `exchange`, and must not raise."""

    @abstractmethod
    def share(self, variable: Variable, value: ArrayLike, span: slice = slice(None)) -> None:
        """Set a shared variable, or a span of its elements, to a number or to a flat sequence."""

    @abstractmethod
    def read(self, variable: Variable) -> np.ndarray:
        """Return a copy of a variable, as (replica, *shape)."""

    def read_into(self, variable: Variable, target: np.ndarray) -> None:
        """Copy a variable to an array of floats, as (replica, element)."""
        target[...] = self.read(variable).reshape(target.shape)

    @abstractmethod
    def write(
        self, variable: Variable, values: ArrayLike, span: slice = slice(None), padding: int | None = None
    ) -> None:
        """Set a variable, or a span of its elements, from (replica, *shape).

        To fill its hardware, a back end may run extra replicas, whose results it drops. They get the last replica's
        values, or else `padding`.
        """

    @abstractmethod
    def any(self, variable: Variable) -> bool:
        """Tell whether a scalar variable differs from 0 in any replica."""

    @abstractmethod
    def total(self, variable: Variable) -> float:
        """Return the sum of a scalar variable over the replicas."""

    @abstractmethod
    def elements(self, variable: Variable) -> np.ndarray:
        """In the memory of a single replica: return the elements of a variable of numbers, to read and write."""

    @abstractmethod
    def new_table(self, table: Variable, rows: int, cleared: bool = True) -> None:
        """Give a table so many rows, at least one, in place of those that it had. They are zeros if `cleared`."""

    def inherit_table(self, table: Variable, donor: Self) -> None:
        """Do what `new_table` does without clearing, perhaps with the words of a like memory that is done with them."""
        self.new_table(table, donor.table_length(table), cleared=False)

    @abstractmethod
    def borrow_table(self, common: Variable, owner: Self, table: Variable) -> TableStrides:
        """Let a common table be the words of a table in another memory, which must not replace it meanwhile."""

    @abstractmethod
    def table_length(self, table: Variable) -> int:
        """Return how many rows a table has."""

    @abstractmethod
    def read_rows(self, table: Variable, count: int) -> np.ndarray:
        """Return a copy of a table's first rows, as (row, element, replica). A common table has one replica."""

    @abstractmethod
    def write_rows(self, table: Variable, rows: np.ndarray) -> None:
        """Set a table's first rows from (row, element, replica)."""


class Kernel(ABC):
    """A program as code that runs."""

    text: str
    """The source that the code was made from."""
    chunk_multiple: int
    """A memory wastes nothing if its number of replicas is a multiple of this."""
    largest_chunk: int
    """The most replicas for one memory, beyond which the kernel would slow down."""
    best_batch: int | None = None
    """How many replicas to run at a time while a `shortcut` goes on from batch to batch, if the kernel has one."""
    window_numbers: int
    """How many recorded numbers one memory should hold at a time."""
    replicas_in_a_row: int
    """In a table, the replicas from each multiple of this number on are neighbours. It is a power of 2."""

    def is_one_stream(self, table: Variable) -> bool:
        """Tell whether a table lies as (row, replica), and is best read where it lies, in long stretches."""
        return False

    def shortcut(self, routine: "Routine") -> "Shortcut | None":
        """Return what takes a routine's steps without Python, if the back end can. The memories must be its own."""
        return None

    @abstractmethod
    def memory(self, replicas: int = 1, threads: int | None = 1) -> Memory:
        """Return fresh memory for some replicas. A call on it may use so many threads, or with None, every core."""

    @abstractmethod
    def pacing(self, replicas: int) -> Pacing:
        """Return how to cut the run of so many replicas into calls."""

    @abstractmethod
    def uses(self, variable: Variable) -> bool:
        """Tell whether the code reads or writes a variable."""


class CompiledProgram(ABC):
    """A program's kernels on one back end."""

    @abstractmethod
    def kernel(self, replicas: int = 1) -> Kernel:
        """Return the kernel that suits a run of so many replicas. Each gives a replica the same bits."""


class Backend(ABC):
    """A kind of hardware."""

    most_threads: int | None = None
    """How many threads are enough to keep it busy, if that is not one for each core."""

    def check(self) -> None:  # noqa: B027
        """Raise a `DiagramError` if this process cannot use the hardware."""

    @abstractmethod
    def compile(self, program: Program) -> CompiledProgram:
        """Return a program's kernels. A back end may put off making one until it is asked for."""
