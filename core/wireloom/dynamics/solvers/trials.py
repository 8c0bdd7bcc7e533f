"""The formulas of an adaptive method, apart from the control of its steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from wireloom.dynamics.solvers.stepping import Problem
from wireloom.ir.node import Node, constant
from wireloom.ir.program import Variable, assign


class StepSpan(NamedTuple):
    """The times of a step. Its `length` differs from `end - start` only around steps that the time cannot resolve."""

    start: Node
    end: Node
    length: Node


class StepVerdict(NamedTuple):
    """What the control of steps has made of a trial that ends with the states `new`."""

    new: Node
    accepted: Node
    total_error: Node
    allowed: Node
    """The error that each state was allowed."""
    measure: Callable[[Node], Node]
    """Returns the total error that other errors would have made."""
    planned: Node
    """The length that the step would have had, if no instant had cut it short."""
    following: Node
    """The next step that suits a method of the solver's order."""


@dataclass(frozen=True)
class Trial:
    """A step that has not been judged yet."""

    x: Node
    slope: Node
    """The slope at the step's end."""
    error: Node
    unit: Node
    """The estimated error is `error` times this number."""
    fails: Node
    """Which of the derivative's checks failed in any stage."""
    broken: Callable[[], Node]
    """Returns for each state a bit for each stage whose slope was not finite. A NaN spreads, so early bits are high."""
    polynomial: Callable[[], Sequence[Node]]
    memory: Callable[[], Node]
    """Returns how long a change of slope counts for in each state: the step, or less where the state is stiff.
    It is called before `conclude`."""
    conclude: Callable[[StepVerdict], Node] = attrgetter("following")
    """Takes in the verdict, before `polynomial` is called, and returns the next step."""
    is_multistep: Node | None = None
    """Whether a multistep formula made the step, or None if the scheme has none."""


class HeldTrial:
    """Local variables for the values of a trial, which one of several branches writes."""

    def __init__(self, problem: Problem) -> None:
        self.x, self.slope, self.error, self.broken = (Variable.local((problem.size,)) for _ in range(4))
        self.unit = Variable.local()
        self.fails = Variable.local(problem.system.derivative.fails.shape, "b")

    def keep(self, trial: Trial) -> None:
        """Write all but `broken`."""
        assign({self.x: trial.x, self.slope: trial.slope, self.error: trial.error})
        assign({self.unit: trial.unit, self.fails: trial.fails})

    def trial(
        self,
        polynomial: Callable[[], Sequence[Node]],
        memory: Callable[[], Node],
        conclude: Callable[[StepVerdict], Node] = attrgetter("following"),
    ) -> Trial:
        """Return the trial that the variables hold."""
        x, slope, error, unit, fails = (each.get() for each in (self.x, self.slope, self.error, self.unit, self.fails))
        return Trial(x, slope, error, unit, fails, self.broken.get, polynomial, memory, conclude)


class Scheme(ABC):
    """Writes the statements of a trial, for one problem."""

    handles_stiffness = False

    @abstractmethod
    def trial(self, step: StepSpan, x: Node, slope: Node) -> Trial:
        """Try a step, given the states and their slope at its start."""

    def restart(self) -> None:  # noqa: B027
        """Called before the first step, and again whenever the states or the equations have jumped."""

    def rescue(self) -> Node:
        """Called when the step has shrunk to nothing. Tells whether the next trials will take another way."""
        return constant(False)
