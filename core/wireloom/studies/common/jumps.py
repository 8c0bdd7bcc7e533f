"""What a first-order study of spreads does about the roundings, comparisons and guards that read random signals.

Slopes are right where the spread stays clear of a jump, and where the nominal path passes through a jump that is
located. A rounding whose argument spreads over many steps is a gain. Anything else is refused. Which case holds is
measured by a trial of the study itself, which records the distance to each jump, and the spread of that distance.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np

from wireloom.compiler.assemble.assembly import Assembly
from wireloom.compiler.diagram_tracing import WHITE_CLOCK, Needs
from wireloom.compiler.flatten.flat import ParameterValue
from wireloom.compiler.passes.additions import with_columns
from wireloom.compiler.pipeline import Build
from wireloom.compiler.schedule.clocks import Timing
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Task
from wireloom.compiler.schedule.white_noise import traced_args
from wireloom.compiler.switches.continuity import Continuity
from wireloom.compiler.switches.finding import needed
from wireloom.compiler.switches.modes import SMALLEST
from wireloom.compiler.switches.numbering import ValueNumbering
from wireloom.compiler.switches.roundings import (
    ROUNDINGS,
    RoundingName,
    RoundingUses,
    named_roundings,
    owners_of,
    refuse_roundings_in_loops,
)
from wireloom.compiler.switches.switch import COMPARISONS, STAIRS, stair_position
from wireloom.errors import DiagramError
from wireloom.ir.node import SYMBOL, Node, constant, walk
from wireloom.ir.primitives import elementwise as e
from wireloom.ir.primitives.movement import broadcast_to, pack
from wireloom.ir.trees import leaves
from wireloom.model.parameters import Distribution
from wireloom.model.settings import Settings
from wireloom.studies.common.preparation import Study

FINE = 2
"""The standard deviation, in steps, from which a rounding is a gain. That leaves out step**2/12, which is then 2%."""
FINE_TOWARDS_ZERO = 20
"""The same for `trunc`, whose step at 0 is twice as wide as its others."""
REACH = 2
"""A jump lies within the spread if it is nearer than this many standard deviations."""
LEAST_SPREAD = 1e-3
"""A standard deviation that has fallen to this part of its peak, as when it slides, is only the solver's error."""
NARROW = 0.05
"""A signal is almost never inside a band about 0 whose half width is this part of its standard deviation."""
SLOW = 0.25
"""The nominal path lingers at a speed at which the whole run would take it fewer standard deviations than this."""
MOST_LINGERING = 0.05
"""For this part of the run, a located jump may lie within the spread of a path that lingers, or never crosses it."""
LEAST_ROWS = 40
MOST_ROWS = 20_000
"""How many rows a trial records."""
SAME_INSTANT = 1e-6
"""A row is at a clock's instant if it is nearer than this part of the period."""
AT_START = Timing(Fraction(0), Fraction(0))
"""Stands for the clock of what is computed only for first values."""


class Spreads(NamedTuple):
    """The nominal values and the standard deviations of the column "jumps" in a trial, as (time, element)."""

    t: np.ndarray
    values: np.ndarray
    std: np.ndarray


Trial = Callable[[Build, Settings, Mapping[str, ParameterValue]], Spreads]


@dataclass(frozen=True)
class _Jump:
    """Something that jumps where `gap` is 0, or for `stairs` where it is a whole number."""

    block: str
    what: str
    gap: Node
    clocks: frozenset[Timing] = frozenset()
    """The clocks whose samples read it. Its time is not located for those, so it may never lie within the spread."""
    stairs: bool = False
    matters: Node = constant(True)  # noqa: RUF009
    """Whether anything would change now if it jumped."""
    band: Node = constant(np.inf)  # noqa: RUF009
    """For a test of abs(x) against a level, that level."""


class _RandomJumps:
    """The `jumps` on random signals in an assembly, and the `least_spreads` at which its roundings may be smoothed."""

    def __init__(self, assembly: Assembly) -> None:
        self.jumps: list[_Jump] = []
        self.least_spreads: dict[RoundingName, float] = {}
        self._signals = signals = assembly.signals
        self._random = _random_nodes(signals)
        if not self._random:
            return
        self._owners = owners_of(signals)
        shown = [leaf for ref in assembly.recorded for leaf in leaves(signals.lookup(ref))]
        roots: dict[Timing | None, list[Node]] = defaultdict(list, {None: shown})
        for task in (task for task in signals.order if _has_lasting_effect(task)):
            roots[self._clock_of(task)] += leaves(task.value)
        self._read = {clock: dict.fromkeys(needed(walk(nodes), nodes)) for clock, nodes in roots.items()}
        all_roots = [node for nodes in roots.values() for node in nodes]
        self._add_comparisons(all_roots)
        guards = [task.value for task in signals.tasks.with_role("guard")]
        self._add_stairs([*all_roots, *guards])
        gaps = iter(
            assembly.stores.resolve(node for jump in self.jumps for node in (jump.gap, jump.matters, jump.band))
        )
        self.jumps = [replace(jump, gap=next(gaps), matters=next(gaps), band=next(gaps)) for jump in self.jumps]
        self._add_guards(assembly)

    def _clock_of(self, task: Task) -> Timing | None:
        if task.role == "initial":
            return AT_START
        timing = self._signals.clocks.timings.get(task.block.path)
        is_sampled = task.held or task.role in ("update", "adjust")
        return timing if is_sampled and timing != WHITE_CLOCK else None

    def _clocks_that_read(self, nodes: Iterable[Node]) -> frozenset[Timing]:
        return frozenset(clock for node in nodes for clock, read in self._read.items() if clock and node in read)

    def _block_of(self, node: Node) -> str:
        return self._owners[node].path if node in self._owners else "parameters"

    def _add_comparisons(self, roots: list[Node]) -> None:
        number = ValueNumbering()
        users = defaultdict(list)
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for node in needed(walk(roots), roots):
            for arg in traced_args(node):
                users[arg].append(node)
            if node.op in COMPARISONS and node in self._random:
                alike[frozenset(map(number, node.args))].append(node)
        continuity = Continuity(users, set(roots), number)
        for nodes in (nodes for nodes in alike.values() if continuity.jumps(nodes, self._random)):
            one, other = (e.cast(arg, "f") for arg in nodes[0].args)
            band = other if one.op is e.ABSOLUTE else one if other.op is e.ABSOLUTE else constant(np.inf)
            jump = _Jump(self._block_of(nodes[0]), "a comparison", one - other, self._clocks_that_read(nodes))
            self.jumps.append(replace(jump, matters=continuity.matters(nodes), band=band))

    def _add_stairs(self, roots: list[Node]) -> None:
        samples = {task.signal: task.value for task in self._signals.order if task.held}
        uses = RoundingUses([*samples.values(), *roots], samples, self._random.__contains__).uses
        names = named_roundings(self._owners)
        for node in needed(walk(roots), roots):
            own = uses.get(node)
            if own and node in names and not own.is_cancelled and not self._is_time_event(node):
                self.least_spreads[names[node]] = FINE_TOWARDS_ZERO if STAIRS[node.op] is e.TRUNC else FINE
            # A whole turn more or less is mostly of no account, so a sample may come near that jump.
            wraps = own.only_wraps if own else node.op in STAIRS and node.op not in ROUNDINGS and node in self._random
            if own or wraps:
                what, clocks = ("a remainder", frozenset()) if wraps else ("a rounding", self._clocks_that_read([node]))
                self.jumps.append(_Jump(self._block_of(node), what, stair_position(node), clocks, stairs=True))

    def _is_time_event(self, node: Node) -> bool:
        """Tell whether a node reads the time, and otherwise only parameters."""
        symbols = {each for each in walk([node]) if each.op is SYMBOL}
        return symbols - set(self._signals.parameters.values()) == {self._signals.time}

    def _add_guards(self, assembly: Assembly) -> None:
        """Add the guards that change something, but for those of limits. Some tell when a switch stops sliding."""
        if not (guards := assembly.system.guards):
            return
        resets = {(task.block.path, task.name) for task in self._signals.tasks.with_role("reset")}
        for task, place in assembly.guards:
            block = type(task.block.block)
            is_declared = (task.block.path, task.name) in resets and task.name not in block.mode_guards
            if task.role == "switch" or (is_declared and task.value in self._random):
                what = f"the guard {task.name!r}" if is_declared else "a switch"
                gap = guards.values.values[0][place.span]
                # A switch that lies on 0 with nothing to hold it there is judged by its comparison.
                self.jumps.append(_Jump(task.block.path, what, gap, matters=gap != -SMALLEST))


def _jumps_of(build: Build) -> _RandomJumps:
    """Return a build's jumps. Finding them takes longer than a trial, so they are kept for the study's next call."""
    return build.analyses.get(_RandomJumps, lambda: _RandomJumps(build.assembly))


def _has_lasting_effect(task: Task) -> bool:
    """Tell whether a task's value is kept. Of resets, only the samples of a triggered subsystem count."""
    if task.role == "reset":
        return task.foreign_guard is not None
    return task.held or task.role in ("initial", "derivative", "update", "adjust", "history", "probe")


def _random_nodes(signals: Signals) -> set[Node]:
    """Return the nodes that a draw or a random parameter reaches, through any states."""
    tasks = signals.tasks
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in walk(leaf for task in tasks.all for leaf in leaves(task.value)):
        for arg in traced_args(node):
            readers[arg].append(node)
    for task in tasks.all:
        targets = [leaf for state in (*task.sets, *task.trained) for leaf in leaves(state.value)]
        sources = leaves(task.value)
        if task.role == "reset":
            sources = [*sources, (task.foreign_guard or tasks.guards[task.block.path, task.name]).value]
        for source in sources:
            readers[source] += [task.signal] if task.held or task.role == "guard" else targets
    pending = [draw.symbol for task in tasks.all for draw in task.draws]
    pending += [
        signals.parameters[n] for n, value in signals.flat.parameters.items() if isinstance(value, Distribution)
    ]
    found = set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += readers.get(node, ())
    return found


@dataclass(frozen=True)
class WithJumps:
    """Records the column "jumps": each one's gap, whether it matters, and its band; then what is smoothed."""

    needs: ClassVar[Needs] = Needs.SYMBOLS | Needs.LOCATED_JUMPS

    def __call__(self, assembly: Assembly) -> Assembly:
        nodes = []
        for jump in _RandomJumps(assembly).jumps:
            nodes += [broadcast_to(e.cast(node, "f"), jump.gap.shape) for node in (jump.gap, jump.matters, jump.band)]
        nodes += assembly.stores.resolve(assembly.signals.smoothed.values())
        return with_columns(assembly, {"jumps": pack(nodes)}) if nodes else assembly


def fine_roundings(
    study: Study, build_with: Callable[[frozenset[RoundingName]], Build], trial: Trial, caller: str, remedy: str
) -> frozenset[RoundingName]:
    """Return the roundings of random signals that act as gains. Refuse other jumps within the spread.

    `build_with` builds the study with some roundings smoothed and `WithJumps` among its passes, and `trial` runs that.
    """
    build = build_with(frozenset())
    refuse_roundings_in_loops(caller, build.signals, _random_nodes(build.signals) if build.signals.loops else ())
    if "jumps" not in build.assembly.added_columns:
        return frozenset()
    found = _jumps_of(build)
    settings = study.settings_with_end(build)
    clocks = {clock for jump in found.jumps for clock in jump.clocks}
    settings = settings.updated(record_at=None, record_every=_row_spacing(settings, clocks), progress=False)

    # With its slope of 0, a fine rounding would open its loop. So all are gains until they turn out to be coarse.
    smoothed = frozenset(found.least_spreads)
    while True:
        build = build_with(smoothed)
        spreads = trial(build, settings, study.flat.parameters)
        coarse = _coarse(build.signals.smoothed, spreads.std, found.least_spreads)
        if not coarse:
            break
        smoothed -= coarse

    start = 0
    for jump in _jumps_of(build).jumps:
        span = slice(start, start + 3 * jump.gap.size)
        start = span.stop
        if problem := _problem(jump, Spreads(spreads.t, spreads.values[:, span], spreads.std[:, span])):
            raise DiagramError(f"{caller} cannot take block {jump.block!r}: {problem}. {remedy}, or smooth the jump.")
    return smoothed


def _row_spacing(settings: Settings, clocks: Iterable[Timing]) -> Fraction | None:
    """Return a time between rows that meets all instants of some clocks, or some of them if there are many.

    It is like the default where it can be, so that the trial and the study share their machine code.
    """
    assert settings.t_end is not None
    times = [time for time in (settings.dt, *(time for clock in clocks for time in clock)) if time]
    if not times:
        return None
    denominator = math.lcm(*(time.denominator for time in times))
    common = Fraction(math.gcd(*(int(time * denominator) for time in times)), denominator)
    count = max((settings.t_end - settings.t_start) / common, 1)
    return common * math.ceil(count / MOST_ROWS) / math.ceil(LEAST_ROWS / count)


def _coarse(
    smoothed: Mapping[RoundingName, Node], std: np.ndarray, least_spreads: Mapping[RoundingName, float]
) -> set[RoundingName]:
    """Return the smoothed roundings of which some element never spreads over enough steps."""
    sizes = [node.size for node in smoothed.values()]
    peaks = np.nan_to_num(std[:, std.shape[1] - sum(sizes) :]).max(axis=0)
    by_rounding = zip(smoothed, np.split(peaks, np.cumsum(sizes)), strict=False)
    return {name for name, own in by_rounding if own.min() < least_spreads[name]}


def _are_instants(clock: Timing, t: np.ndarray) -> np.ndarray:
    """Tell which of a run's times are instants of a clock."""
    if clock == AT_START:
        return t == t[0]
    count = (t - t[0] - float(clock.offset)) / float(clock.period)
    return (count > -0.5) & (abs(count - np.rint(count)) < SAME_INSTANT)


@np.errstate(invalid="ignore", divide="ignore")
def _problem(jump: _Jump, spreads: Spreads) -> str:
    """Say why slopes cannot describe a jump, if they cannot."""
    t = spreads.t
    gap, matters, band = np.split(spreads.values, 3, axis=1)
    std = np.split(spreads.std, 3, axis=1)[0]
    distance = abs(gap - np.rint(gap) if jump.stairs else gap)
    peak = np.where(std < np.inf, std, 0.0).max(axis=0)
    is_near = (distance < REACH * std) & (std > LEAST_SPREAD * peak) & (matters != 0) & ~(band < NARROW * std)

    # A guard may be reset as it fires, so a crossing is told from where the gap is heading.
    change = np.diff(gap, axis=0, prepend=gap[:1])
    side = np.floor if jump.stairs else np.sign
    crosses = (side(gap - change) != side(gap + 2 * change)).any(axis=0)
    lingers = is_near & ~(crosses & (abs(change) * len(t) > SLOW * std))
    missed = lingers & (lingers.sum(axis=0) > 1 + MOST_LINGERING * len(t))
    for clock in jump.clocks:
        missed |= is_near & _are_instants(clock, t)[:, None]
    if not missed.any():
        return ""
    first = t[missed.any(axis=1)][0]
    problem = f"at t = {first:.4g}, {jump.what} in it jumps in some replicas and not in others, which no slope shows"
    if jump.what == "a rounding":
        problem += f". It would act as a gain if its argument had a standard deviation of {FINE} steps"
        problem += f", or {FINE_TOWARDS_ZERO} for trunc, and were not subtracted from it"
    return problem
