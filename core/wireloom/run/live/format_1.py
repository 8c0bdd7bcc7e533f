"""Opens the state in checkpoints of format 1, which named the time loop's variables by their attributes."""

import re

import numpy as np

from wireloom.run.live.snapshots import NamedArrays, StateIndex

_NEW_NAMES = {
    "t": "time",
    "stage": "stage",
    "jumped": "jumped",
    "unsettled": "unsettled",
    "stopped_by": "stopped_by",
    "steps": "steps",
    "rejections": "rejections",
    "target": "next_instant",
    "pause": "step_until",
    "next_jump": "next_time_event",
    "failures.code": "failure.code",
    "failures.time": "failure.time",
    "failed_row": "failure.row_count",
    "rows.count": "rows.count",
    "rows.next": "rows.next",
    "grid.count": "grid.count",
    "grid.next": "grid.next",
    "clocks.#.next": "clocks.#.next",
    "interpolant.start": "last_step.start",
    "interpolant.length": "last_step.length",
    "interpolant.coefficients.#": "last_step.coefficients.#",
    "tracker.start": "tracker.step_start",
    "tracker.before.#": "tracker.at_step_start.#",
    "crossings.side": "guards.side",
    "crossings.level": "guards.level",
    "crossings.flat": "guards.is_flat",
    "crossings.just_fired": "guards.just_fired",
    "crossings.fired_at": "guards.value_when_fired",
    "crossings.bounced": "guards.may_reflect",
    "crossings.blurred": "guards.bounces",
    "crossings.found": "search.found",
    "crossings.width": "search.interval",
    "crossings.flickers": "pile_ups.touches",
    "crossings.looked_at": "pile_ups.last_look",
    "crossings.at_once": "pile_ups.rounds",
    "crossings.last_time": "pile_ups.last_round",
    "crossings.noisy": "pile_ups.noise_events",
    "crossings.jumped_at": "pile_ups.last_noise_event",
    "delays.step_start": "delays.step_start",
    "delays.step_limit": "delays.step_limit",
    "delays.lines.#.times": "delays.#.headers",
    "delays.lines.#.pieces": "delays.#.coefficients",
    "delays.lines.#.head": "delays.#.head",
    "delays.lines.#.tail": "delays.#.tail",
    "delays.lines.#.ahead": "delays.#.next_out",
    "delays.lines.#.filled": "delays.#.filled_until",
    "delays.lines.#.echoes": "delays.#.jump_orders",
    "delays.lines.#.remainder": "delays.#.jump_remainder",
    "delays.lines.#.width": "delays.#.piece_length",
    "delays.lines.#.finest": "delays.#.finest_share",
    "delays.lines.#.breaks": "delays.#.unlocated_jumps",
    "delays.lines.#.reach": "delays.#.extrapolation",
    "stepper.h": "solver.step_size",
    "stepper.slope": "solver.slope",
    "stepper.wary_until": "solver.jump_before",
    "stepper.watch.attempts": "solver.stalls.attempts",
    "stepper.watch.rested": "solver.stalls.skipped",
    "stepper.watch.restarts": "solver.stalls.restarts",
    "stepper.watch.start": "solver.stalls.window_start",
    "stepper.watch.pace": "solver.stalls.last_mean_step",
    "stepper.watch.strikes": "solver.stalls.bad_tests",
    "stepper.watch.tightness": "solver.stalls.extra_error_factor",
    "stepper.watch.is_testing": "solver.stalls.is_testing",
    "stepper.scheme.is_stiff": "solver.switching.is_stiff",
    "stepper.scheme.evidence": "solver.switching.evidence",
    "stepper.scheme.explicit_attempts": "solver.switching.explicit_attempts",
    "stepper.scheme.reluctance": "solver.switching.backoff",
    "stepper.scheme.mode": "solver.switching.fastest_mode",
    "stepper.scheme.gain": "solver.switching.last_gain",
}
"""A # stands for a number. What is not listed, such as "busy", never outlasted a call of the kernel."""


_NEW_HINTS = re.compile(
    r"failure\.detail|delays\.\d+\.trend\.|"
    r"solver\.(lead|next_rescue|stability\.|bdf\.|matrix\.|multistep\.)|"
    r"solver\.switching\.(fastest_rate|step_at_return)"
)
"""Those that format 1 lacks, and that may start at 0 without a restart of the solver."""


def from_format_1(arrays: NamedArrays) -> NamedArrays:
    """Return the arrays under the names of format 2. Keys of the loop were "loop PATH", or "loop PATH GUARD"."""
    renamed = {"disturbed": np.zeros(1, np.int64)}
    for key, array in arrays.items():
        if not key.startswith("loop "):
            renamed[key] = array
            continue
        path, space, guard = key.removeprefix("loop ").partition(" ")
        if name := _NEW_NAMES.get(re.sub(r"\d+", "#", path)):
            renamed[name.replace("#", "".join(re.findall(r"\d+", path))) + space + guard] = array
    return renamed


def with_new_hints(arrays: NamedArrays, index: StateIndex) -> NamedArrays:
    """Add the hints that format 1 did not have, so that those which it has still count."""
    return arrays | index.zeros(lambda name: bool(_NEW_HINTS.match(name)), with_hints=True)


def with_switches_unset(arrays: NamedArrays, index: StateIndex) -> NamedArrays:
    """Add what format 1 did not keep of switches and kinks. From 0, a look at the guards finds it all again.

    The guards of comparisons in time may now have other numbers and signs.
    """
    of_switches = re.compile(r"kinks\.|crawl\.|sign |.* t\.switch\d+$|.*\.switch \d+$|guards\..*\.freed$")
    unset = index.zeros(lambda name: bool(of_switches.match(name)), with_hints=True)
    flags = ["jumped", *(["unsettled"] if index.zeros(lambda name: name.startswith("guards.")) else [])]
    return arrays | unset | dict.fromkeys(flags if unset else (), np.ones(1, np.int64))
