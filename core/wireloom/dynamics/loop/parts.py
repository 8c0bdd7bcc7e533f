"""Makes the objects that write the statements of a time loop, and with them the variables that it keeps."""

from wireloom import later
from wireloom.dynamics.events.crawling import CrawlCheck
from wireloom.dynamics.events.crossings import Crossings
from wireloom.dynamics.events.kinks import KinkWatch
from wireloom.dynamics.loop.context import LoopContext
from wireloom.dynamics.loop.controls import Controls, LoopOptions, ReplicaState
from wireloom.dynamics.loop.envelope import EnvelopeRecorder
from wireloom.dynamics.loop.instant import Instant
from wireloom.dynamics.loop.integration import Integration, StepFollowers
from wireloom.dynamics.loop.meetings import Departures, Meetings, may_meet
from wireloom.dynamics.loop.recorder import Recorder
from wireloom.dynamics.loop.tracking import Tracker
from wireloom.dynamics.solvers.stepping import Interpolant, Problem
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import System


class LoopParts:
    """The writers of one loop. With `departures` it is for a turn in step, which locates no event and ends no run."""

    def __init__(
        self,
        system: System,
        options: LoopOptions,
        controls: Controls,
        halts: bool,
        departures: Departures | None = None,
    ) -> None:
        self.names = names = StateNames()
        replica = ReplicaState(names, halts=halts, has_entities=system.entities is not None)
        interpolant = Interpolant(
            names.within("last_step"), system.state.size, options.solver.degree if options.solver else 0
        )
        delays = None
        if system.delays:
            delays = later.delays.Delays(
                system, names.within("delays"), replica.failures, interpolant, controls, options
            )
            system = delays.system
        problem = Problem(
            system=system,
            names=names.within("solver"),
            failures=replica.failures,
            rtol=controls.rtol.get(),
            atol=controls.atol.get() if options.has_one_atol else None,
            state_atols=controls.state_atols.get(),
            largest_step=controls.largest_step.get(),
            horizon=controls.horizon.get(),
        )
        is_fixed = options.has_fixed_step
        crossings = Crossings(problem, names, interpolant, is_fixed) if system.guards and not departures else None
        tracker = Tracker(system, names.within("tracker"), interpolant, is_fixed) if system.tracks else None
        stepper = options.solver.stepper(problem) if options.solver else None
        meetings = Meetings(names.within("meetings")) if departures or may_meet(system, options) else None

        watched = departures.watched_at_instants if departures else crossings
        self.context = context = LoopContext(system, options, controls, replica, watched, meetings, departures)
        envelope = EnvelopeRecorder(context, interpolant) if options.keeps_envelope else None
        kinks = KinkWatch(problem, names.within("kinks")) if system.kinks else None
        crawl_check = CrawlCheck(problem, names.within("crawl")) if system.kinks or system.modes else None
        self.followers = StepFollowers(interpolant, crossings, delays, tracker, envelope, kinks, crawl_check)
        self.recorder = Recorder(context, names, interpolant, tracker)
        self.instant = Instant(context, names, self.recorder, crossings)
        self.integration = Integration(context, names, stepper, self.instant, self.recorder, self.followers)
