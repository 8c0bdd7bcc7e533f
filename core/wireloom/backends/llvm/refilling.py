"""Keeps the lanes busy where replicas set their own pace, by sorting the replicas into packs that have like work.

The program runs in short turns. Between turns, the replicas lie in three ranges: those that wait at a meeting, those
that go on alone, and those that are done. When all have come to a meeting, the earliest take a turn in step.
A replica's state is one column of its pack's words, and its tables stay where they are, so moving it is a plain copy.
Every replica is back in its own place when the call ends.
"""

from collections.abc import Callable
from typing import NamedTuple

from wireloom.backends.builder import Builder, Pointer, Value
from wireloom.backends.interface import InStep, OwnPace
from wireloom.backends.memory_layout import MemoryLayout
from wireloom.ir.program import Variable

TURN = 64
"""The budget of one turn. Loading and storing the state costs about as much as one unit of it."""
BUSY_SHARE = 3 / 4
"""A pack with no more of its lanes busy than this is not worth another turn."""
FEWEST_PACKS_IN_STEP = 4
"""The replicas that fall out of step need a pack for another turn, which is too great a share of fewer packs."""

Test = Callable[[Pointer], Value]
"""Tells something of the replica whose first word is at an address."""


class TurnCalls(NamedTuple):
    """Each writes a call that gives one turn to so many packs, from an address on."""

    alone: Callable[[Pointer, Value], None]
    in_step: Callable[[Pointer, Value], None]


class Refilling:
    """Writes the function that hands out the turns. A *place* is the number of a lane among those of all packs."""

    def __init__(
        self,
        builder: Builder,
        layout: MemoryLayout,
        pace: OwnPace,
        status: Variable,
        turns: TurnCalls,
        shared: Pointer,
        state: Pointer,
    ) -> None:
        self._builder = builder
        self._apply = builder.apply_to
        self._layout = layout
        self._pace = pace
        self._status = status
        self._turns = turns
        self._shared = shared
        self._state = state
        self._spare_turns = builder.local("i")
        """How many turns of one pack this call has left."""

    def write(self, packs: Value, in_step: InStep | None) -> None:
        """Give the packs together as many turns as their budgets hold."""
        builder = self._builder
        budget_at = self._shared_word(self._pace.budget)
        budget = builder.read(budget_at, "i")
        turns = self._apply("maximum", self._apply("quotient", budget, TURN), 1)
        builder.write(budget_at, self._apply("minimum", budget, TURN))
        spare_turns = self._apply("multiply", turns, packs)
        if in_step:
            meets = self._apply("less_equal", FEWEST_PACKS_IN_STEP, packs)
            builder.write(self._shared_word(in_step.meets), meets)
            # A pack's first turn then only brings it to a meeting.
            spare_turns = builder.select(meets, self._apply("add", spare_turns, packs), spare_turns)
        builder.set(self._spare_turns, spare_turns)
        places = self._apply("multiply", packs, self._layout.lanes)
        self._run_alone(builder.literal(0), places, turns, in_step)
        with builder.when(self._apply("less", 0, budget)):
            self._sort_and_run(places, turns, in_step)
            builder.count_up(places, self._fetch_owner)
        builder.write(budget_at, budget)

    def _sort_and_run(self, places: Value, turns: Value, in_step: InStep | None) -> None:
        """Give out the spare turns."""
        builder = self._builder
        waiting_end, busy_end = builder.local("i"), builder.local("i")
        builder.set(waiting_end, builder.literal(0))
        builder.set(busy_end, places)

        def goes_on() -> Value:
            has_turns = self._apply("less", 0, builder.get(self._spare_turns))
            with builder.when(has_turns):
                builder.set(busy_end, self._partition(builder.get(waiting_end), builder.get(busy_end), self._is_busy))
            return self._apply("and", has_turns, self._apply("less", 0, builder.get(busy_end)))

        def turn() -> None:
            start, end = builder.get(waiting_end), builder.get(busy_end)
            if in_step:
                start = self._partition(start, end, lambda column: self._read(column, in_step.is_waiting))
                builder.set(waiting_end, start)
                with builder.when(self._apply("equal", start, end)):
                    builder.set(waiting_end, self._run_in_step(end, in_step))
            with builder.when(self._apply("less", start, end)):
                self._run_alone(start, end, turns, in_step)

        builder.loop(goes_on, turn)

    def _run_alone(self, start: Value, end: Value, turns: Value, in_step: InStep | None) -> None:
        """Let each pack that holds some places take turns where it lies, for as long as most of its lanes are busy."""
        builder, lanes = self._builder, self._layout.lanes
        first, packs = self._packs_of(start, end)
        turns_left, busy = builder.local("i"), builder.local("i")

        def count_if_busy(column: Pointer) -> None:
            is_busy = self._is_busy(column)
            if in_step:
                is_busy = self._apply("and", is_busy, self._negated(self._read(column, in_step.is_waiting)))
            one = builder.select(is_busy, builder.literal(1), builder.literal(0))
            builder.set(busy, self._apply("add", builder.get(busy), one))

        def turn(pack: Pointer) -> Value:
            self._turns.alone(pack, builder.literal(1))
            self._spend(builder.literal(1))
            builder.set(turns_left, self._apply("subtract", builder.get(turns_left), 1))
            builder.set(busy, builder.literal(0))
            for lane in range(lanes):
                count_if_busy(builder.offset(pack, lane))
            is_worthwhile = self._apply("less", int(BUSY_SHARE * lanes), builder.get(busy))
            return self._apply("and", is_worthwhile, self._apply("less", 0, builder.get(turns_left)))

        def run_pack(number: Value) -> None:
            pack = builder.offset(first, self._apply("multiply", number, self._layout.state_words))
            builder.set(turns_left, turns)
            builder.loop(lambda: turn(pack))

        builder.count_up(packs, run_pack)

    def _run_in_step(self, end: Value, in_step: InStep) -> Value:
        """Give a turn to those of the waiting replicas whose meeting is the earliest. Return how many wait then."""
        builder, zero = self._builder, self._builder.literal(0)
        leader, start, earliest = builder.local("i"), builder.local("i"), builder.local("f")
        are_apart = builder.local("b")

        def meeting(column: Pointer) -> Value:
            return self._read(column, in_step.meeting)

        def compare(place: Value) -> None:
            own = meeting(self._column(place))
            with builder.when(self._apply("not_equal", own, builder.get(earliest)), rare=True):
                builder.set(are_apart, builder.literal(True, "b"))
                with builder.when(self._apply("less", own, builder.get(earliest))):
                    builder.set(leader, place)
                    builder.set(earliest, own)

        def is_later(column: Pointer) -> Value:
            return self._apply("less", builder.get(earliest), meeting(column))

        builder.set(leader, zero)
        builder.set(start, zero)
        builder.set(are_apart, builder.literal(False, "b"))
        builder.set(earliest, meeting(self._state))
        builder.count_up(end, compare)
        for variable, copy in in_step.leader.items():
            self._share(self._column(builder.get(leader)), variable, copy)
        with builder.when(builder.get(are_apart)):
            builder.set(start, self._partition(zero, end, is_later))
        first, packs = self._packs_of(builder.get(start), end)
        self._turns.in_step(first, packs)
        self._spend(packs)
        return self._partition(builder.get(start), end, lambda column: self._read(column, in_step.is_waiting))

    def _share(self, column: Pointer, variable: Variable, copy: Variable) -> None:
        """Copy a replica's variable to a shared one."""
        builder = self._builder
        source, target = builder.offset(column, self._layout.slots[variable].start), self._shared_word(copy)

        def copy_element(number: Value) -> None:
            word = builder.read(builder.offset(source, self._apply("multiply", number, self._layout.lanes)), "i")
            builder.write(builder.offset(target, number), word)

        builder.count_up(builder.literal(variable.size), copy_element)

    def _partition(self, start: Value, end: Value, test: Test) -> Value:
        """Move the replicas that pass a test to the front of a range of places, and return where the others start."""
        builder = self._builder
        low, high = builder.local("i"), builder.local("i")
        builder.set(low, start)
        builder.set(high, end)

        def place_one() -> None:
            column = self._column(builder.get(low))
            passes = test(column)
            with builder.when(self._negated(passes)):
                builder.set(high, self._apply("subtract", builder.get(high), 1))
                last = self._column(builder.get(high))
                with builder.when(test(last)):
                    self._swap(column, last)
            with builder.when(passes):
                builder.set(low, self._apply("add", builder.get(low), 1))

        builder.loop(lambda: self._apply("less", builder.get(low), builder.get(high)), place_one)
        return builder.get(low)

    def _fetch_owner(self, place: Value) -> None:
        """Send the replica at a place home, and so each that comes in exchange, until the place has its own."""
        column, home = self._column(place), self._layout.home
        assert home
        self._builder.loop(
            lambda: self._apply("not_equal", self._read(column, home), place),
            lambda: self._swap(column, self._column(self._read(column, home))),
        )

    def _swap(self, first: Pointer, second: Pointer) -> None:
        builder, lanes = self._builder, self._layout.lanes

        def swap_word(number: Value) -> None:
            word = self._apply("multiply", number, lanes)
            here, there = builder.offset(first, word), builder.offset(second, word)
            mine, theirs = builder.read(here, "i"), builder.read(there, "i")
            builder.write(here, theirs)
            builder.write(there, mine)

        builder.count_up(builder.literal(self._layout.state_words // lanes), swap_word)

    def _packs_of(self, start: Value, end: Value) -> tuple[Pointer, Value]:
        """Return the address of the first pack that holds some of a range of places, and how many packs do."""
        first, last = self._pack_number(start), self._pack_number(self._apply("subtract", end, 1))
        return self._pack(first), self._apply("add", self._apply("subtract", last, first), 1)

    def _pack_number(self, place: Value) -> Value:
        return self._apply("shift_right", place, self._layout.lanes.bit_length() - 1)

    def _pack(self, number: Value) -> Pointer:
        return self._builder.offset(self._state, self._apply("multiply", number, self._layout.state_words))

    def _column(self, place: Value) -> Pointer:
        """Return the address of a place's first word. Its others follow, a pack's lanes apart."""
        lane = self._apply("and", place, self._layout.lanes - 1)
        return self._builder.offset(self._pack(self._pack_number(place)), lane)

    def _read(self, column: Pointer, variable: Variable) -> Value:
        return self._builder.read(self._builder.offset(column, self._layout.slots[variable].start), variable.kind)

    def _shared_word(self, variable: Variable) -> Pointer:
        return self._builder.offset(self._shared, self._layout.slots[variable].start)

    def _is_busy(self, column: Pointer) -> Value:
        return self._apply("not_equal", self._apply("and", self._read(column, self._status), self._pace.busy_flag), 0)

    def _spend(self, turns: Value) -> None:
        self._builder.set(self._spare_turns, self._apply("subtract", self._builder.get(self._spare_turns), turns))

    def _negated(self, truth: Value) -> Value:
        return self._builder.apply("xor", truth, self._builder.literal(True, "b"))
