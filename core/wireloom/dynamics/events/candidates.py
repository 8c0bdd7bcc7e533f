"""Among many guards, finds the few that may cross or fire, so that searches and looks leave the others out.

One pass over all guards proves most of them clear of 0, as `Clearance` does for a few. The rest are the *candidates*.
They are gathered in batches of a fixed size, to which the search or the look then happens as it would to all.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from wireloom.dynamics.events.clearance import can_be_bounded, nearest_along_step
from wireloom.dynamics.events.sides import ON_ZERO, GuardSides, GuardState
from wireloom.dynamics.solvers.stepping import StepPolynomial
from wireloom.dynamics.state_names import StateNames
from wireloom.dynamics.system import Guards, System
from wireloom.ir.node import Node, dependents, rewrite, symbol, walk
from wireloom.ir.primitives.elementwise import bits, cast, minimum, shift_right, where
from wireloom.ir.primitives.movement import CONCATENATE, VIEW, as_node, concatenate, full, reshape, take
from wireloom.ir.primitives.reductions import reduce, work_of
from wireloom.ir.program import READ, Variable, assign, loop, repeat
from wireloom.ir.transforms.function_bounds import FUNCTION_RULES
from wireloom.ir.transforms.selecting import Gather, choices_from, in_pieces, sliced

BATCH = 32
"""So many guards fill the processor's vectors."""
LEAST_SAVING = 4
"""Batches are used if one takes this many times less work than all guards."""
WORD = 32
"""The truth values that are packed into one integer."""
OVERHANG = 2.0**-10
"""A guard that crosses within this share of a step after its end may yet fire together with one that crosses in it.

It also makes up for the rounding in the bounds of elementary functions.
"""


def have_candidates(system: System, guards: Guards) -> bool:
    """Tell whether the guards are so many, and so independent of each other, that it pays to pick candidates."""
    if (
        guards.directions.size < LEAST_SAVING * BATCH
        or guards.signs
        or not can_be_bounded(system, guards, FUNCTION_RULES)
    ):
        return False
    (values,) = guards.values.values
    picks = choices_from(system.x, [values])
    x = 2.0 * system.x  # It stands for the interpolant.
    (whole,) = rewrite([values], {system.x: x} | {pick: sliced(pick, x) for pick in picks})

    def work_along_step(root: Node) -> int:
        moving = dependents(walk([root]), [system.time, system.x])
        return sum(work_of(node) for node in moving if node.args and node.op is not VIEW)

    return LEAST_SAVING * work_along_step(Gather(symbol((BATCH,), "i"))(whole)) <= work_along_step(whole)


def computed_ahead(roots: Sequence[Node], changing: Sequence[Node], computed: Container[Node]) -> list[Node]:
    """Compute now whatever the roots need that does not depend on some symbols, and return the roots on top of that."""
    order = walk(roots, computed)
    later = dependents(order, changing)
    needed = dict.fromkeys(arg for node in order if node in later for arg in node.args if arg not in later)
    costly = [
        node for node in needed if any(each.args and each.op not in (READ, VIEW) for each in walk([node], computed))
    ]
    return rewrite(roots, {node: Variable.holding(node).get() for node in costly})


class Batch(NamedTuple):
    """Some candidates. Only the first `size` of the `positions` are distinct. The others repeat the last of those."""

    positions: Node
    size: Node
    sides: GuardSides
    """Its variables are copies, which `Candidates.keep` writes back."""
    values: list[Node]
    """The candidates' elements of the arrays that were asked for."""

    def value_at(self, unknowns: Sequence[Node], *known: Node) -> Node:
        """Return the first of the `values`, with nodes in the place of the symbols that it reads."""
        return rewrite(self.values, dict(zip(unknowns, known, strict=True)))[0]


class Listing(NamedTuple):
    """The positions of the candidates, in rising order."""

    positions: Variable
    size: Node


class Candidates:
    """Lists the candidates, and hands them out in batches."""

    def __init__(self, system: System, guards: Guards, state: GuardState, names: StateNames) -> None:
        self._system = system
        self._guards = guards
        self._state = state
        self._clear_side = names.hint("clear_side", guards.directions.shape)
        """A guard's side, or 0 if the guard is a candidate wherever it is. It spares the pass all the other state."""

    def now(self, values: Node, computed: Container[Node] = ()) -> Listing:
        """List the guards that a look may change."""
        return _listed(in_pieces(~(self._clear_side.get() * values > ON_ZERO), computed))

    def along_step(self, step: StepPolynomial, end: Node) -> Listing:
        """List the guards that may not keep clear of 0 in a step."""
        nearest = nearest_along_step(self._system, self._clear_side.get(), step, end, OVERHANG, FUNCTION_RULES)
        return self.now(nearest, step.computed)

    @contextmanager
    def batches(
        self, listing: Listing, arrays: Sequence[Node], unknowns: Sequence[Node] = (), computed: Container[Node] = ()
    ) -> Iterator[Batch]:
        """Run the body for each batch. The `arrays` have an element for each guard, and may read some symbols."""
        anywhere = symbol((BATCH,), "i")
        gathered = computed_ahead(list(map(Gather(anywhere, computed), arrays)), [anywhere, *unknowns], computed)
        first = Variable.holding(0)
        with loop(lambda: first.get() < listing.size):
            places = minimum(first.get() + np.arange(BATCH), listing.size - 1)
            positions = Variable.holding(take(listing.positions.get(), places)).get()
            state = GuardState(*(Variable.holding(take(variable.get(), positions)) for variable in self._state))
            sides = GuardSides(self._system, self._guards, state, lambda array: take(as_node(array), positions))
            values = rewrite(gathered, {anywhere: positions})
            values = computed_ahead(values, unknowns, computed) if unknowns else values
            yield Batch(positions, minimum(listing.size - first.get(), BATCH), sides, values)
            first.set(first.get() + BATCH)

    def may_change(self, batch: Batch) -> Node:
        """Tell whether a search can change a batch's state. It cannot if all have a side, and nothing left over."""
        return reduce("any", take(self._clear_side.get(), batch.positions) == 0)

    def keep(self, batch: Batch) -> None:
        """Write a batch's state back."""
        state = batch.sides.state
        is_left_over = (state.level.get() != 0) | (state.bounces.get() != 0) | state.is_flat.get()
        clear_side = where(is_left_over | state.just_fired.get(), 0.0, state.side.get())
        values = {whole: copy.get() for whole, copy in zip(self._state, state, strict=True)}
        scatter(batch, values | {self._clear_side: Variable.holding(clear_side).get()})

    def hold_for_look(self, listing: Listing) -> None:
        """Make some guards candidates at the next look, at which they may be about to cross."""
        with repeat(listing.size) as place:
            self._clear_side.put(listing.positions.at(place), 0.0)


def scatter(batch: Batch, values: dict[Variable, Node]) -> None:
    """Write a value for each guard of a batch to variables that have an element for every guard."""
    with repeat(batch.size) as place:
        for variable, value in values.items():
            variable.put(take(batch.positions, place), take(value, place))


def _listed(truths: Node) -> Listing:
    """List the elements that hold. They are packed into words first, in vectors, since most words are then 0."""
    word_count = -(-truths.size // WORD)
    pieces = truths.args if truths.op is CONCATENATE else [truths]
    padded = concatenate([*pieces, full((word_count * WORD - truths.size,), False)])
    words = Variable.holding(reduce("sum", where(reshape(padded, (word_count, WORD)), 1 << np.arange(WORD), 0), 1))
    positions, count = Variable.local(truths.shape, "i"), Variable.holding(0)
    with repeat(word_count) as number:
        word = Variable.holding(words.at(number))
        with loop(lambda: word.get() != 0):
            lowest = word.get() & -word.get()
            exponent = shift_right(bits(cast(lowest, "f")), 52) - 1023
            positions.put(count.get(), number * WORD + exponent)
            assign({word: word.get() - lowest, count: count.get() + 1})
    return Listing(positions, count.get())
