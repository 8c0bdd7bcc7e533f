"""The variables through which a caller steers the time loop, and reads how far a replica has got."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from wireloom.dynamics.failures import Failures
from wireloom.dynamics.rows import Rows
from wireloom.dynamics.solvers.solver import Solver
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import System
from wireloom.ir.program import Variable, assign


class Stage(IntEnum):
    """How far a replica has got with the instant at its time. It is set before the work, which a failure ends."""

    NEW = 0
    STARTED = 1
    STEPPING = 2
    ARRIVED = 3
    SAMPLED = 4
    OBSERVED = 5
    UPDATED = 6
    ENDED = 7


class Status(IntEnum):
    """What a call of the kernel needs from its caller before the next call. Each is a bit, and several may be set."""

    DONE = 0
    """Nothing: the replica is at the horizon, or has ended."""
    OUT_OF_BUDGET = 1
    HAS_EVENTS = 2
    """The event log must be emptied."""
    HISTORY_FULL = 4
    """A delay needs a longer history."""
    ROWS_FULL = 8
    """The table of recorded rows must be emptied."""
    RECORDS_FULL = 256
    """The entities need a longer table of records."""
    LOG_FULL = 512
    """The log of entities must be emptied."""
    MAY_BE_STUCK = 1024
    """An entity node has stalled, so the caller should look for a deadlock."""


@dataclass(frozen=True)
class LoopOptions:
    """What shapes the time loop, apart from the system."""

    solver: Solver | None
    """None if there is nothing to integrate."""
    ensemble: bool
    rows: type[Rows]
    """The kind of recording. Its times are given when the loop runs, so other times need no other program."""
    rows_on_steps: bool
    """No recording time lies inside a step, so recording needs no interpolant."""
    records_before_events: bool
    """Where a signal may jump, a row holds its values just before, and the next those of the instant."""
    keeps_envelope: bool
    """The recorded signals' lows and highs between the rows are kept too."""
    has_one_atol: bool
    """One absolute tolerance above 0 is given for all states."""

    @property
    def is_adaptive(self) -> bool:
        """Whether there is a solver that chooses its own steps."""
        return self.solver is not None and self.solver.adaptive

    @property
    def has_fixed_step(self) -> bool:
        """Whether there is a solver that steps by `dt`."""
        return self.solver is not None and not self.solver.adaptive


class Controls:
    """What the caller sets before a call of the kernel. All replicas share it."""

    def __init__(self, system: System) -> None:
        self.t_start = system.t_start
        self.horizon = Variable(storage="shared")
        """The time to run to."""
        self.last_stage = Variable((), "i", "shared")
        """The stage at which to pause, once at the horizon."""
        self.rtol = Variable(storage="shared")
        self.atol = Variable(storage="shared")
        self.state_atols = Variable(system.state.shape, storage="shared")
        """Without one `atol` for all, that of each continuous state. It is negative where none is given."""
        self.largest_step = Variable(storage="shared")
        self.budget = Variable((), "i", "shared")
        """How many passes and steps one call may take."""
        self.samples_early = Variable((), "b", "shared")
        """Take samples before the first instant too, so that the caller can read every signal there."""
        self.defers_resets = Variable((), "b", "shared")
        """At a pause before an instant, leave its resets until the run goes on."""
        self.wants_outputs = Variable((), "b", "shared")
        """Compute the readable outputs at the end of the call."""
        self.ends_with_outputs = Variable((), "b", "shared")
        """In an ensemble: let each replica that is done compute them."""
        self.fills_rows = Variable((), "b", "shared")
        """In an ensemble: let each replica that is done repeat its last values in the rest of the table of rows."""


class ReplicaState:
    """Where one replica is in its run. With `halts` false, a replica that fails runs on, and its values are void."""

    def __init__(self, names: StateNames, halts: bool, has_entities: bool) -> None:
        self.t = names.state("time")
        self.stage = names.state("stage", kind="i")
        self.status = Variable((), "i")
        """A `Status`, which each call writes."""
        self.disturbed = names.state("disturbed", kind="i")
        """The caller sets this to 1 when it has written a state or a parameter."""
        self.jumped = names.state("jumped", kind="b")
        """A state or the equations changed outside a step, so the solver must restart."""
        self.unsettled = names.state("unsettled", kind="b")
        """Guards may have been carried across 0, so a round of resets is due."""
        self.moves_pending = names.state("moves_pending", kind="b") if has_entities else Variable((), "b")
        """Entities may have something to do at this instant."""
        self.stopped_by = names.state("stopped_by")
        """One more than the position of the stop that ended the run, among the system's and then its guards'."""
        self.steps = names.state("steps")
        self.rejections = names.state("rejections")
        self.row_count = names.state("rows.count")
        self.step_until = names.hint("step_until")
        """Steps follow each other until this time: that of the next instant or the next row."""
        self.failures = Failures(names.within("failure"), self._halt)
        self.rows_at_failure = names.state("failure.row_count")
        self._halts = halts

    def _halt(self) -> None:
        self.rows_at_failure.set(self.row_count.get())
        if self._halts:
            assign({self.stage: Stage.ENDED, self.step_until: -np.inf, self.unsettled: False})
