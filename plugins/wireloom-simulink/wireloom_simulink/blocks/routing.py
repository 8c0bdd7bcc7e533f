"""Blocks that join, split and route signals, and sinks."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from wireloom_blocks import Demux, Mux
from wireloom_simulink.errors import Refusal, SizeMismatch
from wireloom_simulink.files.model import Block
from wireloom_simulink.matlab import functions
from wireloom_simulink.matlab.terms import check_size, named, shape_of, written
from wireloom_simulink.scope import Scope
from wireloom_simulink.signals import SCALAR, Signal, common_rate
from wireloom_simulink.translation import Translation, split_outside_brackets, translates


def _wired_inputs(b: Translation) -> list[Signal]:
    return [b.input(port) for port in sorted(b.block.sources, key=lambda port: (len(str(port)), str(port)))]


@translates("Terminator", "GotoTagVisibility", "Model Info", "DocBlock", "commented on")
@translates("DataTypeDuplicate", "Data Type Duplicate")
def nothing(b: Translation) -> None:
    _wired_inputs(b)


@translates("commented through")
def commented_through(b: Translation) -> dict[int | str, Signal]:
    return {port: b.input(port) for port in b.block.sources}


@translates("Scope", "Display", "Record", "XY Graph", "ToFile")
def viewer(b: Translation) -> dict[int | str, Signal]:
    """Each signal that it shows becomes an output, which a run records."""
    shown = _wired_inputs(b)
    for place, signal in enumerate(shown, 1):
        b.add(b.name if place == 1 else b.new_name(str(place)), signal.name)
    return {"input": shown[0]} if shown else {}


@translates("ToWorkspace")
def to_workspace(b: Translation) -> dict[int | str, Signal]:
    u = b.input()
    return {"input": b.signal(b.add(b.name, u.name, rate=b.stated_rate()), u.size, u.rate)}


@translates("SignalConversion", "SignalSpecification")
def pass_on(b: Translation) -> Signal:
    u = b.input()
    b.stated_type()
    return u if b.stated_rate() is None else b.output(u.name, kind=u.type)


@translates("Width")
def width_(b: Translation) -> Signal:
    return b.output(str(b.input().width), size=SCALAR, rate="constant")


def _joined(b: Translation, inputs: list[Signal]) -> Signal:
    kinds = {signal.type for signal in inputs}
    size = (sum(signal.width for signal in inputs), 1)
    check_size(size, is_symbolic=True)
    b.add(b.name, Mux(), *(f"transpose({u})" if len(shape_of(u.size)) > 1 else u for u in inputs))
    name = b.name if size[0] > 1 else b.helper("scalar", f"{b.name}[0]")
    output = b.signal(
        name, size, common_rate(u.rate for u in inputs), max(kinds, key=lambda kind: ("int" in kind, kind))
    )
    return replace(output, parts=tuple(replace(u, label=u.label or f"signal{k}") for k, u in enumerate(inputs, 1)))


@translates("Mux", "BusCreator", Inputs="4")
def mux(b: Translation) -> Signal:
    """Its `Inputs` are a number, a list of widths, or a list of names."""
    listed = b.text("Inputs")
    if "'" in listed or ("," in listed and not listed.startswith("[")):
        labels = [label.strip(" '") for label in listed.strip("{}").split(",")]
        inputs = b.inputs(len(labels))
        return _joined(b, [replace(u, label=u.label or label) for u, label in zip(inputs, labels, strict=True)])
    widths = b.whole_numbers("Inputs")
    return _joined(b, b.inputs(len(widths) if len(widths) > 1 else b.count("Inputs")))


@translates("Demux", Outputs="4")
def demux(b: Translation) -> list[Signal]:
    b.option("BusSelectionMode", "off")
    u = b.input()
    widths = b.whole_numbers("Outputs")
    if len(widths) < 2:
        widths = [-1] * b.count("Outputs")
    free = [place for place, width in enumerate(widths) if width == -1]
    rest = u.width - sum(width for width in widths if width != -1)
    for count, place in enumerate(free):
        widths[place] = rest // len(free) + (count < rest % len(free))
    if sum(widths) != u.width or min(widths) < 1 or len(shape_of(u.size)) > 1:
        raise SizeMismatch(f"its input of {u.width} element(s) cannot be split into {len(widths)} outputs")
    b.add(b.name, Demux(sizes=tuple(widths)), u)
    origins = u.parts if [part.width for part in u.parts] == widths else [u] * len(widths)
    return [b.signal(f"{b.name}.y{k}", (widths[k], 1), origin.rate, origin.type) for k, origin in enumerate(origins)]


@translates("BusSelector", OutputSignals="signal1,signal2,signal3")
def bus_selector(b: Translation) -> list[Signal]:
    """Its outputs are wired straight from their sources, so that a bus closes no loop that its signals do not."""
    bus = b.input()
    chosen = []
    for path in b.text("OutputSignals").split(","):
        signal = bus
        for label in path.strip().split("."):
            found = [part for part in signal.parts if part.label.strip("<>") == label]
            if not found:
                raise SizeMismatch(f"its input is no bus with a signal {path!r}")
            signal = found[0]
        chosen.append(b.scope.reach(signal))
    return [_joined(b, chosen)] if b.text("OutputAsBus", "MuxedOutput") == "on" else chosen


@translates("Goto")
def goto(b: Translation) -> dict[int | str, Signal]:
    return {"input": b.input()}


@translates("From", GotoTag="A")
def from_(b: Translation) -> Signal:
    tag = b.text("GotoTag")
    source = _goto_of(b.scope, tag)
    if source is None:
        raise Refusal(f"no Goto with the tag {tag!r} is visible from it")
    return b.scope.reach(b.conversion.signals.get((source, "input"), Signal()))


def _goto_of(scope: Scope, tag: str) -> Block | None:
    """Find a tag's Goto: in this system, or else under the nearest Goto Tag Visibility, or else a global one."""

    def tagged(blocks: Iterable[Block], kind: str, visibility: str | None = None) -> Block | None:
        found = (each for each in blocks if each.type == kind and each.parameters.get("GotoTag", "A") == tag)
        return next((each for each in found if visibility in (None, each.parameters.get("TagVisibility"))), None)

    if local := tagged(scope.system.of_type("Goto"), "Goto"):
        return local
    outer: Scope | None = scope
    while outer is not None:
        if tagged(outer.system.blocks, "GotoTagVisibility"):
            return tagged(outer.system.walk(), "Goto", "scoped")
        outer = outer.parent
    return tagged(scope.conversion.model.root.walk(), "Goto", "global")


def _rearranged(b: Translation, array: np.ndarray, kind: str) -> Signal:
    return b.output(written(array).text, size=array.shape, kind=kind)


@translates("Concatenate", NumInputs="2", ConcatenateDimension="1")
def concatenate(b: Translation) -> Signal:
    inputs = b.inputs(b.count("NumInputs"))
    if b.option("Mode", "Vector", "Multidimensional array") == "Vector":
        is_row = any(u.size[1] > 1 for u in inputs)
        joined = _joined(b, inputs)
        return replace(joined, size=joined.size[::-1] if is_row else joined.size)
    axis = int(b.option("ConcatenateDimension", "1", "2")) - 1
    return _rearranged(b, functions.concatenated([named(u.name, u.size) for u in inputs], axis), inputs[0].type)


@translates("Reshape", OutputDimensions="[1,1]")
def reshape(b: Translation) -> Signal:
    u = b.input()
    sizes = {"1-D array": [u.width, 1], "Column vector (2-D)": [u.width, 1], "Row vector (2-D)": [1, u.width]}
    lengths = sizes.get(b.option("OutputDimensionality", *sizes, "Customize")) or b.whole_numbers("OutputDimensions")
    size = (*lengths, 1)[: max(len(lengths), 2)]
    b.expect_width(u, math.prod(size), size)
    return _rearranged(b, named(u.name, u.size).reshape(size, order="F"), u.type)


@translates("Selector", NumberOfDimensions="1", IndexOptions="Index vector (dialog)", Indices="1", OutputSizes="1")
def selector(b: Translation) -> Signal:
    first = int(b.option("IndexMode", "One-based", "Zero-based") == "One-based")
    u = b.input()
    if "Elements" in b.block.parameters:
        b.option("InputType", "Vector")
        b.option("ElementSrc", "Internal")
        b.option("IndexIsStartValue", "off")
        codes = [b.text("Elements")]
        options = ["Select all" if codes == ["-1"] else "Index vector (dialog)"]
    else:
        options = b.text("IndexOptions").split(",")
        codes = split_outside_brackets(b.text("Indices"))
    if len(options) > 2:
        raise Refusal("more than two dimensions are not supported")
    if options == ["Index vector (port)"] or options == ["Starting index (port)"]:
        index = b.input(2)
        count = b.count("OutputSizes") if options[0].startswith("Starting") else 1
        place = f"{index} + {list(range(count))}" if count > 1 else index.name
        formula = f"{u}[where({index} >= {first}, {place} - {first}, {u.width})]"
        return b.output(formula, size=(count * index.width, 1), kind=u.type)
    array = named(u.name, (u.width, 1) if len(options) == 1 else u.size)
    lengths = split_outside_brackets(b.text("OutputSizes"))
    chosen = [np.arange(length) for length in array.shape]
    for axis, option in enumerate(options):
        has_indices = option in ("Index vector (dialog)", "Starting index (dialog)") and axis < len(codes)
        if option != "Select all" and not has_indices:
            raise Refusal(f"IndexOptions = {b.text('IndexOptions')!r} is not supported")
        if option != "Select all":
            chosen[axis] = np.array(b.whole_numbers("Indices", codes[axis]), int) - first
        if option == "Starting index (dialog)":
            count = b.whole_numbers("OutputSizes", lengths[min(axis, len(lengths) - 1)])[0]
            chosen[axis] = chosen[axis][0] + np.arange(min(count, array.shape[axis] + 1))
    size = tuple(map(len, chosen))
    if any(
        not len(places) or places.min() < 0 or places.max() >= length
        for places, length in zip(chosen, array.shape, strict=True)
    ):
        raise SizeMismatch("an index is outside its input", size)
    return _rearranged(b, array[np.ix_(*chosen)], u.type)
