"""Traces a function that has effects into statements. Each of its branches becomes a `when`.

The function runs once for each path. A later run takes the results of the effects that it shares with an earlier one
from a log, so those are written once.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, NoReturn, TypeVar

from wireloom.ir.checks import Check
from wireloom.ir.node import CONSTANT, Node, constant
from wireloom.ir.program import when
from wireloom.ir.transforms.interning import Interner
from wireloom.tracer.branches import MOST_PATHS, BranchPath, Decision
from wireloom.tracer.tracing import classified
from wireloom.tracer.untraceable import HiddenState

_Result = TypeVar("_Result")


class _OpenBranch(NamedTuple):
    """The `when` of a condition that a run has answered with True, and how many effects came before it."""

    scope: ExitStack
    effects_before: int


class StatementPath(BranchPath):
    """One run of a function. `fail` writes the statements for a check."""

    def __init__(
        self, intern: Interner, replayed: Sequence[Decision], spare: int, log: list[Any], fail: Callable[[Check], None]
    ) -> None:
        super().__init__(intern, replayed, spare, None, quiet=False)
        self.repeats = True
        self.log = log
        self.branches: list[_OpenBranch] = []
        self._fail = fail
        self._effects = 0

    def effect(self, write: Callable[[], _Result]) -> _Result:
        """Write some statements, unless an earlier run has done so, and return what `write` returned."""
        self.write_checks()
        return self._logged(write)

    def _logged(self, write: Callable[[], _Result]) -> _Result:
        if self._effects == len(self.log):
            self.log.append(write())
        self._effects += 1
        result: _Result = self.log[self._effects - 1]
        return result

    def write_checks(self) -> None:
        """Write the checks that have been made since the last effect."""
        while self.checks:
            check = self.checks.pop(0)
            self._logged(lambda: self._fail(check))  # noqa: B023 (called at once)

    def decide(self, value: Node) -> bool:
        if value.op is CONSTANT:
            return bool(value.attr)
        self.write_checks()
        answer = super().decide(value)
        if len(self.decisions) > len(self.replayed) + len(self.branches):
            scope = ExitStack()
            scope.enter_context(when(self.decisions[-1].condition))
            self.branches.append(_OpenBranch(scope, self._effects))
        return answer

    def raise_in_run(self, error: Exception) -> NoReturn:
        """Raise an exception that the run is to raise on this path, unless the function catches it."""
        self.failed_checks.append(error)
        raise error


def write_paths(function: Callable[[StatementPath], None], fail: Callable[[Check], None]) -> None:
    """Write the statements of all paths through a function. Raises `Untraceable`, `HiddenState` or its mistake."""
    intern = Interner()
    paths = 1

    def explore(replayed: list[Decision], log: list[Any]) -> None:
        nonlocal paths
        path = StatementPath(intern, replayed, MOST_PATHS - paths, log, fail)
        try:
            _run(function, path)
            paths += len(path.branches)
            while path.branches:
                scope, effects_before = path.branches.pop()
                scope.close()
                *earlier, decision = path.decisions[: len(replayed) + len(path.branches) + 1]
                with when(~decision.condition):
                    explore([*earlier, decision._replace(answer=False)], log[:effects_before])
        finally:
            for branch in reversed(path.branches):
                branch.scope.close()

    explore([], [])


def _run(function: Callable[[StatementPath], None], path: StatementPath) -> None:
    with path.followed():
        try:
            function(path)
        except Exception as error:
            if path.refusal:
                raise path.refusal from None
            path.checks.append(Check(constant(True), classified(error, path).error))
        else:
            if refusal := path.refusal or path.formatted:
                raise refusal
        if len(path.decisions) < len(path.replayed):
            raise HiddenState("a condition that changes from call to call")
        path.write_checks()
