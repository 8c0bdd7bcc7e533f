"""Reactions between whole numbers of things: molecules, animals or patients."""

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks import field_checks

_NEGLIGIBLE = 1e-9
"""A rate that is below 0 by no more than this, or than this share of all rates, is taken for the solver's error."""
_MOST_PER_RUN = 1e15
"""At a rate above this many reactions in the time so far, float64 cannot tell their times apart."""


class Reactions(wl.Block):
    """Gillespie's exact process: reaction j happens at random, at rates[j], and adds changes[j] to the counts y.

    `initial` has the first count of each species. `changes` has a row for each reaction and a column for each species.
    The input `rates` has each reaction's present rate, or propensity, in reactions per unit of time. It may follow any
    signal, this block's own counts too: "[birth, death*n[0]]". A rate below 0 is an error.

    The output `count` is the number of reactions so far. Rates that follow the counts, samples or the time need no
    solver, and are far faster than rates that follow a continuous state.
    """

    countdowns = {"reacts": "remaining"}  # noqa: RUF012 (never changed)
    ceilings = {"remaining": "ceiling"}  # noqa: RUF012
    armed_guards = ("reacts",)

    initial: wl.Param
    changes: wl.Param

    rates = wl.Input()
    x = wl.State(starts_from="initial")
    # The integral of the total rate between two reactions is a standard exponential draw. This is what is left of it.
    remaining = wl.State(-1.0)
    draws = wl.State()  # The first draw comes with no reaction, so that a restart draws anew.
    ceiling = wl.State()  # What this exceeds the total rate by is the rate of drawing no reaction: that is thinning.

    def check(self) -> None:
        if np.ndim(self.initial) > 1 or not np.size(self.initial):
            raise ValueError(
                f"Its 'initial' must list a count for each species, but has the shape {np.shape(self.initial)}."
            )
        if np.shape(self.changes)[1:] != np.shape(self.initial) or not np.ndim(self.changes):
            raise ValueError(
                f"Its 'changes' has the shape {np.shape(self.changes)}, but needs a row for each reaction, "
                f"and each row needs the shape of 'initial', {np.shape(self.initial)}."
            )
        if not np.isfinite(self.changes).all():
            raise ValueError("Its 'changes' must be finite.")
        field_checks.not_negative(initial=self.initial)

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        why = "reactions happen at any time. Sample the counts with a SampleHold instead"
        return super().unused_fields(wired) | dict.fromkeys(("period", "offset"), why)

    def listed(self, rates: Signal) -> Signal:
        """Return the rates as a vector with one for each reaction."""
        reactions = np.shape(self.changes)[0]
        if np.shape(rates) != (reactions,) and (np.shape(rates), reactions) != ((), 1):
            raise wl.DiagramError(
                f"Its input 'rates' has the shape {np.shape(rates)}, but 'changes' has {reactions} reactions."
            )
        return np.atleast_1d(rates)

    @x.initial
    def start(self) -> Signal:
        return self.initial

    @wl.output
    def y(self, x: Signal) -> Signal:
        return x

    @wl.output
    def count(self, draws: Signal) -> Signal:
        return np.maximum(draws - 1, 0.0)

    @remaining.derivative
    def use_up(self, rates: Signal) -> Signal:
        total = np.sum(self.listed(rates))
        if not (np.all(rates >= -_NEGLIGIBLE * (1 + np.abs(total))) & (total < np.inf)):
            raise ValueError("One of its 'rates' is below 0, infinite or NaN")
        return -total

    @wl.crossing("up")
    def reacts(self, remaining: Signal) -> Signal:
        return -remaining

    @reacts.reset
    def react(
        self, x: Signal, draws: Signal, ceiling: Signal, rates: Signal, t: Signal, rng: np.random.Generator
    ) -> dict[str, Signal]:
        totals = np.cumsum(np.maximum(self.listed(rates), 0.0))
        pace = np.where(ceiling > totals[-1], ceiling, totals[-1])
        if pace * np.abs(t) > _MOST_PER_RUN:
            raise OverflowError("Its reactions come too fast to tell their times apart. Perhaps the counts explode")
        for_choice, for_time = rng.random(2)
        is_reached = totals > for_choice * pace
        is_chosen = is_reached & ~np.concatenate([[False], is_reached[:-1]]) & (draws > 0)
        change = np.where(is_chosen, 1.0, 0.0) @ self.changes
        counts = np.where(is_reached[-1] | (draws == 0), 1.0, 0.0)
        return {"x": x + change, "remaining": -np.log1p(-for_time), "draws": draws + counts}
