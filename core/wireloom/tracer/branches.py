"""One path through a function's branches: the conditions that the function tests, and the answers that it is given."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from wireloom.ir.checks import Check, collecting_checks
from wireloom.ir.node import CONSTANT, SYMBOL, Node, rewrite, walk
from wireloom.ir.primitives.elementwise import XOR, cast, is_number
from wireloom.ir.transforms.interning import Interner
from wireloom.tracer.untraceable import HiddenState, Untraceable, untraceable_here

MOST_PATHS = 64
"""The function runs once for each path, and each independent `if` doubles their number."""
_TOO_MANY_PATHS = (
    f"Its branches make more than {MOST_PATHS} paths. Choose with np.where, np.clip or np.select, which make none, "
    "and give a loop a fixed number of rounds."
)


class Assumptions:
    """Values that some symbols are assumed to have.

    A condition on these symbols alone makes no branch. It is evaluated, and recorded in `answers`, so that the caller
    can tell for which other values the trace holds.
    """

    def __init__(self, values: Mapping[Node, Node]) -> None:
        self._values = values
        self.answers: dict[Node, bool] = {}

    def answer(self, condition: Node) -> bool | None:
        """Return a condition's value under the assumptions, or None if it depends on other symbols too."""
        if self._values and condition not in self.answers:
            if any(node.op is SYMBOL and node not in self._values for node in walk([condition])):
                return None
            (known,) = rewrite([condition], self._values)
            if known.op is not CONSTANT or len(self.answers) >= MOST_PATHS:
                refuse(_TOO_MANY_PATHS)
            self.answers[condition] = bool(known.attr)
        return self.answers.get(condition)


class Decision(NamedTuple):
    """A condition that the function tested, its answer, and how many checks the function had made by then."""

    condition: Node
    answer: bool
    checks_before: int


class BranchPath:
    """One run of a function. It repeats the `replayed` decisions, and answers every further condition with True."""

    def __init__(
        self, intern: Interner, replayed: Sequence[Decision], spare_paths: int, assumed: Assumptions | None, quiet: bool
    ) -> None:
        self.intern = intern
        self.replayed = replayed
        self._spare_paths = spare_paths
        self._assumed = assumed
        self.quiet = quiet
        """True leaves out what the function prints, and its breakpoints."""
        self.repeats = False
        """True says that the function stands for an action with effects, each of which must happen at every call."""
        self.needs_real_truth_values = False
        """True makes each of Python's truth values a branch, for code that tests `x is True`."""
        self.decisions: list[Decision] = []
        self.checks: list[Check] = []
        self.refusal: Untraceable | HiddenState | None = None
        """The first refusal, which stands even if the function catches it."""
        self.formatted: Untraceable | None = None
        """The line at which a traced value became text, which is harmless only in the message of an exception."""
        self.formatted_as_nan = False
        """Whether `text % value` was given NaN in place of a traced value."""
        self.numpy_errors: list[Exception] = []
        """Exceptions that NumPy itself raised for arrays of these shapes."""
        self.failed_checks: list[Exception] = []
        """Exceptions that `branch_on_checks` raised."""

    def decide(self, value: Node) -> bool:
        """Return the truth of a traced condition on this path."""
        condition = self.intern(cast(value, "b"))
        if condition.op is XOR and is_number(condition.args[1], 1):
            return not self.decide(condition.args[0])
        if self._assumed and (assumed := self._assumed.answer(condition)) is not None:
            return assumed
        for decision in self.decisions:
            if decision.condition is condition:
                return decision.answer
        depth = len(self.decisions)
        if depth - len(self.replayed) >= self._spare_paths:
            refuse(_TOO_MANY_PATHS)
        if depth < len(self.replayed) and self.replayed[depth].condition is not condition:
            refuse_state("a condition that changes from call to call")
        answer = depth >= len(self.replayed) or self.replayed[depth].answer
        self.decisions.append(Decision(condition, answer, len(self.checks)))
        return answer

    def branch_on_checks(self, start: int) -> None:
        """Turn the latest checks into branches that raise, so that the function can catch their exceptions."""
        latest = self.checks[start:]
        self.checks[start:] = []
        for fails, error in latest:
            if self.decide(fails):
                self.failed_checks.append(error)
                raise error

    @contextmanager
    def followed(self) -> Iterator[None]:
        """Make this the thread's current path, and collect the checks that are made on it."""
        outer = current.path
        current.path = self
        try:
            with collecting_checks() as self.checks:
                yield
        finally:
            current.path = outer


class _Current(threading.local):
    path: BranchPath | None = None


current = _Current()


def give_up(refusal: Untraceable | HiddenState) -> NoReturn:
    """Raise a refusal, and note it in case the function catches it."""
    if current.path and not current.path.refusal:
        current.path.refusal = refusal
    raise refusal from None


def refuse(advice: str) -> NoReturn:
    """Give up tracing at the author's current line."""
    give_up(untraceable_here(advice))


def refuse_state(reason: str) -> NoReturn:
    """Give up because the function depends on something that changes."""
    give_up(HiddenState(reason))
