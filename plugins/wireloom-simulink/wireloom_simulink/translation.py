"""What the translator of one block works with: the block's options, values and inputs, and the means to add blocks."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

import wireloom as wl
from wireloom_blocks import Expression
from wireloom_simulink.errors import Refusal, Size, SizeMismatch, described
from wireloom_simulink.files.model import Block, Port
from wireloom_simulink.matlab.interpreter import Interpreter, Value, Variables, as_array
from wireloom_simulink.matlab.terms import (
    Binding,
    bracketed,
    check_size,
    numbers_of,
    scalar,
    shape_of,
    terms_in,
    written,
)
from wireloom_simulink.scope import Scope
from wireloom_simulink.signals import INTEGER_RANGES, SCALAR, Clock, Rate, Signal, common_rate, common_size

_LONGEST_QUOTE = 60


@dataclass(frozen=True)
class Quantity:
    """The value of a block's parameter. In an f-string it is a bracketed formula."""

    array: np.ndarray

    @property
    def size(self) -> Size:
        """Its size as a signal, for which a row is one-dimensional."""
        return (self.array.size, 1) if self.array.size == max(self.array.shape) else self.array.shape

    @property
    def numbers(self) -> np.ndarray:
        return numbers_of(self.array)

    def is_always(self, number: float) -> bool:
        """Say whether every element is this number, whatever the diagram's parameters are."""
        return not terms_in(self.array) and bool(np.all(self.array == number))

    def field(self, shape: tuple[int, ...] | None = None) -> float | str | list:
        """Return it as a Wireloom block's field takes it, in its own shape or in the given one."""
        if terms_in(self.array):
            return written(self.array, shape).text
        return self.numbers.reshape(shape_of(self.size) if shape is None else shape).tolist()

    def spread(self, size: Size) -> "Quantity":
        """Return it with a scalar expanded to the size of a signal."""
        return Quantity(np.full(size, self.array.item(), self.array.dtype)) if self.array.size == 1 else self

    def __format__(self, specification: str) -> str:
        return bracketed(written(self.array), Binding.ATOM)


Outputs = Signal | Sequence[Signal] | Mapping[Port, Signal] | None
Translator = Callable[["Translation"], Outputs]

TRANSLATORS: dict[str, tuple[Translator, dict[str, str]]] = {}
"""Each block type's translator, and the defaults that hold where the file has no table of its own.

Files since R2021 have none. Their defaults are still those that older files list under `BlockParameterDefaults`, which
often differ from those of a block from the library, and so from the vendor's pages. A Mux has 4 inputs, for example.
A default that no such table confirms is left out here, so a file that does not state the parameter is refused.
"""


def translates(*kinds: str, **defaults: str) -> Callable[[Translator], Translator]:
    """Register a translator for some block types, or for library blocks by their names."""

    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(kinds, (translator, defaults)))
        return translator

    return register


class Translation:
    """One block as it is translated.

    A parameter that is refused is noted, and a stand-in is returned for it, so that all of a block's are listed.
    """

    def __init__(self, scope: Scope, block: Block, kind: str, defaults: Mapping[str, str]) -> None:
        self.scope = scope
        self.conversion = scope.conversion
        self.block = block
        self.kind = kind
        self.name = scope.block_names[block]
        self.defaults = defaults
        self.variables = scope.variables
        self.refusals: list[Refusal] = []
        self.read_ports: dict[Port, Signal] = {}

    # Parameters. Each may have several names, of which the first is today's.

    def text(self, *names: str, default: str = "") -> str:
        given = (self.block.parameters[name] for name in names if name in self.block.parameters)
        return next(given, self.defaults.get(names[0], default)).strip()

    def is_on(self, name: str) -> bool:
        return self.text(name) == "on"

    def option(self, name: str, *supported: str) -> str:
        """Return an option, which by default is the first of those that are supported."""
        choice = self.text(name, default=supported[0])
        if choice in supported:
            return choice
        self.refusals.append(Refusal(f"{name} = {_quoted(choice)} is not supported"))
        return supported[0]

    def interpreter(self) -> Interpreter:
        return Interpreter(self.variables, self.conversion.workspace.fixed)

    def under_mask(self) -> Variables:
        """Return the variables that hold under the block's mask, if it has one."""
        try:
            mask = self.block.mask
            return self.conversion.workspace.under(mask, self.scope.variables) if mask else self.scope.variables
        except Refusal as error:
            self.refusals.append(Refusal(f"its mask's initialization cannot be read: {error}"))
            return self.scope.variables

    def evaluated(self, name: str, code: str) -> Value:
        try:
            return self.interpreter().value(code)
        except Refusal as error:
            self.refusals.append(Refusal(f"{name} = {_quoted(code)}: {error}"))
            return scalar(1)

    def value(self, *names: str, default: str = "") -> Quantity:
        code = self.text(*names, default=default)
        if not code and self.block.parameters.keys().isdisjoint(names):
            raise Refusal(f"the file leaves {names[0]} at a default that is not known. Give it as a variable")
        value = self.evaluated(names[0], code)
        if not isinstance(value, np.ndarray) or not value.size:
            raise Refusal(f"{names[0]} = {_quoted(code)} is not an array of numbers")
        return Quantity(value)

    def one_value(self, *names: str, default: str = "") -> Quantity:
        value = self.value(*names, default=default)
        if value.size != SCALAR:
            raise Refusal(f"{names[0]} is supported only as one number")
        return value

    def fixed_numbers(self, *names: str) -> np.ndarray:
        """Return the numbers of a parameter that shapes the diagram."""
        return self.interpreter().numbers(self.value(*names).array)

    def whole_numbers(self, name: str, code: str | None = None) -> list[int]:
        value = self.evaluated(name, self.text(name) if code is None else code)
        return self.interpreter().whole_numbers(as_array(value)).ravel().tolist()

    def count(self, name: str, least: int = 1) -> int:
        numbers = self.whole_numbers(name)
        if len(numbers) != 1 or numbers[0] < least:
            raise Refusal(f"{name} must be a whole number of at least {least}")
        check_size((numbers[0],), is_symbolic=True)
        return numbers[0]

    # Inputs.

    def input(self, port: Port = 1) -> Signal:
        """Return the signal into a port. An unwired one is 0."""
        signal = Signal()
        if line := self.block.sources.get(port):
            signal = self.conversion.signals.get((line.block, line.port), signal)
            signal = replace(signal, label=line.label or signal.label)
        self.read_ports[port] = signal
        return signal

    def input_count(self) -> int:
        """Return how many inputs the file gives the block, or else the last that is wired."""
        count = self.block.input_count or max((port for port in self.block.sources if isinstance(port, int)), default=1)
        check_size((count,), is_symbolic=True)
        return count

    def inputs(self, count: int) -> list[Signal]:
        return [self.input(port) for port in range(1, count + 1)]

    def real_inputs(self, count: int) -> list[Signal]:
        """Return the inputs of a block that computes, which in Simulink would round and wrap integers."""
        inputs = self.inputs(count)
        kinds = {signal.type for signal in inputs}
        is_by_rule = "internal rule" in self.text("OutDataTypeStr", "OutDataTypeMode", default="internal rule")
        if self.kind in ("Sum", "Product") and "double" in kinds and is_by_rule:
            return inputs
        for kind in sorted(kinds & INTEGER_RANGES.keys()):
            self.refusals.append(Refusal(f"arithmetic on {kind} is not supported. Convert the input to double"))
        return inputs

    # Sample times.

    def stated_rate(self, name: str = "SampleTime") -> Rate | None:
        """Return the sample time that the block states, or None if it is inherited."""
        value = self.value(name, default="-1")
        period, *offset = value.numbers.ravel()
        if period == -1:
            return None
        if period == 0:
            return "continuous"
        if period == math.inf:
            return "constant"
        if not period > 0 or len(offset) > 1:
            raise Refusal(f"{name} = {_quoted(self.text(name))} is not supported")
        period_field = Quantity(value.array.reshape(-1, 1)[:1]).field()
        assert not isinstance(period_field, list)
        shift = self.interpreter().numbers(value.array.reshape(-1, 1)[1:]).sum()
        self.conversion.timing.times |= {float(time) for time in (period, shift) if time}
        clock = Clock(float(period), float(shift), period_field)
        # These two are there to take an input of any other sample time.
        if self.kind not in ("RateTransition", "ZeroOrderHold"):
            self.conversion.stated_rates[self.block] = clock
        return clock

    def inherited_rate(self) -> Rate:
        """Return the sample time of the inputs that have been read, unless the subsystem forces one."""
        rate = self.scope.rate or common_rate(signal.rate for signal in self.read_ports.values())
        return self.scope.enabled_rate or rate if rate == "constant" else rate

    def sampled_rate(self, name: str = "SampleTime") -> Rate:
        """Return the sample time of a block that must be sampled: its own, its inputs', or else the solver's step."""
        rate = self.stated_rate(name) or self.inherited_rate()
        if isinstance(rate, Clock) or rate == self.scope.rate == "triggered":
            return rate
        if rate == "triggered":
            raise Refusal("it inherits the sample time of a trigger outside that subsystem. Move it inside")
        if rate == "constant" and not self.conversion.has_default_rate:
            return rate
        if rate == "constant" and (clocks := self.clocks_downstream()):
            if len(clocks) > 1:
                raise Refusal("it would inherit its sample time from several blocks that it feeds. Give it one")
            return clocks[0]
        return self.major_step()

    def clocks_downstream(self) -> list[Rate]:
        """List the sample times of the nearest blocks in this system that this one feeds and that state any."""
        rates: list[Rate] = []
        reached = {self.block}
        pending = [self.block]
        while pending:
            for block in self.scope.readers.get(pending.pop(), []):
                if block not in reached and (rate := self.conversion.stated_rates.get(block)):
                    rates.append(rate)
                elif block not in reached:
                    reached.add(block)
                    pending.append(block)
        return [] if "continuous" in rates else list(dict.fromkeys(rates))

    def major_step(self) -> Clock:
        if self.conversion.step is None:
            self.refusals.append(
                Refusal(
                    "it runs at each step of a variable-step solver, so its result depends on Simulink's steps. "
                    "Choose a length for them: wireloom convert --step LENGTH"
                )
            )
        return Clock.every(self.conversion.step or 1.0)

    def at_fixed_steps(self, rate: Rate) -> Rate:
        """Return the times at which Simulink looks at a signal. A fixed-step solver locates nothing inside a step."""
        return self.major_step() if rate == "continuous" and self.conversion.solver.is_fixed_step else rate

    def note_continuous_state(self) -> None:
        """Note that the block integrates, which it cannot do in a subsystem with a trigger or a sample time."""
        if self.scope.rate is not None:
            raise Refusal("it has a continuous state, but its subsystem is triggered or has a sample time")
        self.conversion.timing.has_continuous_state = True
        self.conversion.stated_rates[self.block] = "continuous"

    # Results.

    def note(self, text: str) -> None:
        self.conversion.notes[text] = None

    def new_name(self, role: str) -> str:
        """Take a name for a further block that this one needs."""
        return self.scope.names.new(f"{self.name}_{role}")

    def add(self, name: str, block: wl.Block | str, *inputs: Signal | str | None, rate: Rate | None = None) -> str:
        """Add a block or a formula under a name, and return the name. A discrete `rate` is given to it."""
        made = Expression(formula=wl.Formula(block)) if isinstance(block, str) else block
        if isinstance(rate, Clock):
            made = made.replace(**rate.fields)
        self.scope.add(name, made, [None if each is None else format(each) for each in inputs], self.block)
        return name

    def helper(self, role: str, block: wl.Block | str, *inputs: Signal | str | None, rate: Rate | None = None) -> str:
        return self.add(self.new_name(role), block, *inputs, rate=rate)

    def signal(self, name: str, size: Size, rate: Rate, kind: str = "double") -> Signal:
        return Signal(name, self.scope.path, size, rate, kind)

    def output(
        self,
        block: wl.Block | str,
        *inputs: Signal | str | None,
        size: Size | None = None,
        along: Iterable[Quantity] = (),
        rate: Rate | None = None,
        kind: str = "double",
    ) -> Signal:
        """Add the block that gives this one's output, and return that signal.

        By default the block has no state: it is sampled only if it states a sample time, and its size is the common one
        of the inputs that were read, and of the values `along` them. `kind` is its data type, unless it states one.
        """
        if size is None:
            size = common_size([u.size for u in self.read_ports.values()] + [value.size for value in along])
        clock = rate
        if rate is None:
            clock = self.stated_rate()
            rate = clock or self.inherited_rate()
        stated = self.stated_type()
        if stated in (None, kind, "double") or kind == "boolean":
            return self.signal(self.add(self.name, block, *inputs, rate=clock), size, rate, stated or kind)
        exact = self.helper("exact", block, *inputs, rate=clock)
        return self.signal(self.add(self.name, self.cast(exact, str(stated))), size, rate, str(stated))

    def stated_type(self) -> str | None:
        """Return the data type that the block states for its output, or None if it is inherited."""
        stated = self.text("OutDataTypeStr", "OutDataTypeMode", "LogicOutDataTypeMode", "DataType")
        if stated == "Specify via dialog":
            stated = self.text("OutDataType", "LogicDataType")
        if "Logical" in stated and self.conversion.model.parameters.get("BooleanDataType") == "off":
            return "double"
        if not stated or stated.startswith(("Inherit", "Same as", "All ports", "Logical", "auto", "Bus:")):
            return None
        stated = {"Boolean": "boolean", "float('double')": "double", "fixdt('double')": "double"}.get(stated, stated)
        if stated not in ("double", "boolean", *INTEGER_RANGES):
            self.refusals.append(Refusal(f"the data type {_quoted(stated)} is not supported"))
            return None
        return stated

    def cast(self, name: str, kind: str) -> str:
        """Return a formula for a signal in another data type, with the block's rounding and its rule for overflow."""
        if kind == "boolean":
            return f"{name} != 0"
        roundings = {
            "Floor": f"floor({name})",
            "Zero": f"trunc({name})",
            "Ceiling": f"ceil({name})",
            "Nearest": f"floor({name} + 0.5)",
            "Round": f"trunc({name}) + trunc(2*fmod({name}, 1))",
            "Convergent": f"round({name})",
        }
        low, high = INTEGER_RANGES[kind]
        if self.kind == "Constant":
            return f"clip({roundings['Round']}, {low}, {high})"
        rounded = roundings[self.option("RndMeth", *roundings)]
        if self.text("SaturateOnIntegerOverflow", default="on") == "on":
            return f"clip({rounded}, {low}, {high})"
        return f"({rounded} + {-low}) % {high - low + 1} - {-low}"

    def expect_width(self, signal: Signal, width: int, size: Size) -> None:
        """Refuse an input of another width. `size` is the size of this block's output."""
        if signal.width != width:
            raise SizeMismatch(f"its input is {described(signal.size)}, but must have {width} element(s)", size)


def expanded(signal: Signal, size: tuple[int, ...]) -> str:
    """Return a formula for a signal in a size to which it may have to expand."""
    return signal.name if signal.width == math.prod(size) else f"{signal}*{Quantity(np.ones(size))}"


def clipped(formula: str, limits: Sequence[Quantity]) -> str:
    """Return a formula that is kept between a lower and an upper limit, if there are any."""
    return f"clip({formula}, {limits[0]}, {limits[1]})" if limits else formula


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def split_outside_brackets(text: str) -> list[str]:
    """Split a list of expressions at its commas."""
    pieces = [""]
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += character
    return pieces
