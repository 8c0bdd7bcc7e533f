"""Subsystems and their ports."""

from dataclasses import dataclass, replace

import numpy as np

from wireloom_blocks import Relay, SampleHold, Subsystem
from wireloom_simulink.blocks.dispatch import translate
from wireloom_simulink.blocks.edges import edge_clock, edge_guard, sampled_edges
from wireloom_simulink.errors import Refusal
from wireloom_simulink.files.model import Block, Port, System
from wireloom_simulink.scope import Scope, port_number
from wireloom_simulink.signals import SCALAR, Clock, Signal, common_rate, common_size
from wireloom_simulink.translation import Quantity, Translation, translates


@translates("Inport", "InportShadow", PortDimensions="-1")
def inport(b: Translation) -> Signal:
    for name in "LatchByDelayingOutsideSignal", "LatchInput", "OutputFunctionCall", "IsBusElementPort":
        b.option(name, "off")
    kind = b.stated_type()
    stated = b.stated_rate()
    lengths = b.whole_numbers("PortDimensions")
    size = (*lengths, 1)[: max(len(lengths), 2)] if lengths and min(lengths) > 0 else None
    if b.scope.parent is None:
        if b.conversion.model.parameters.get("LoadExternalInput") == "on":
            raise Refusal("LoadExternalInput = 'on' is not supported. Switch it off, and use a From Workspace block")
        if b.kind == "InportShadow":
            ports = [each for each in b.scope.system.of_type("Inport") if port_number(each) == port_number(b.block)]
            return b.conversion.signals.get((ports[0], 1), Signal()) if ports else Signal()
        b.scope.add_inport(b.name, None, size or SCALAR, b.block)
        # An input that states no sample time takes that of the blocks which it feeds.
        port = b.signal(b.name, size or SCALAR, "constant", kind or "double")
    else:
        outside = b.scope.arguments.get(port_number(b.block), Signal())
        size = size if size and outside.home is None else outside.size
        b.scope.add_inport(b.name, None if outside.home is None else outside.name, size, b.block)
        port = replace(outside, name=b.name, home=b.scope.path, size=size, first=None)
    rate = stated or b.scope.rate
    if isinstance(rate, Clock) and rate != port.rate:
        return replace(port, name=b.helper("sampled", SampleHold(), port, rate=rate), rate=rate, parts=())
    return replace(port, rate=rate or port.rate)


@translates("Outport")
def outport(b: Translation) -> dict[Port, Signal]:
    b.option("IsBusElementPort", "off")
    b.stated_type()
    u = b.input()
    # While a subsystem is disabled, its sampled outputs keep their last samples, and not their values on disabling.
    held = b.scope.enabled_rate if u.rate in ("constant", b.scope.enabled_rate) else None
    clock = b.stated_rate() or held or (u.rate if b.scope.enabled_rate else None)
    return {"input": replace(u, name=b.add(b.name, u.name, rate=clock), home=b.scope.path, first=None)}


@translates("EnablePort", "TriggerPort", "ActionPort")
def control_port(b: Translation) -> None:
    b.option("ShowOutputPort", "off")
    if b.kind == "EnablePort":
        b.option("StatesWhenEnabling", "held", "reset")
    elif b.kind == "ActionPort":
        b.option("InitializeStates", "held", "reset")
    else:
        b.option("TriggerType", "rising", "falling", "either")
        b.option("TriggerTime", "on message available")
        b.option("InitialTriggerSignalState", "compatibility (no trigger on first evaluation)")
    if b.scope.parent is None:
        raise Refusal("it is supported only in a subsystem")


@dataclass(frozen=True)
class _Conditions:
    """The fields that enable and trigger a `Subsystem`, and a formula that is 1 once it has run."""

    fields: dict[str, str | bool]
    has_run: str


def enable_ports(system: System) -> list[Block]:
    """List the ports that enable a subsystem. An action subsystem is one that its If or Switch Case enables."""
    return system.of_type("EnablePort") + system.of_type("ActionPort")


def _enable(b: Translation) -> Signal:
    return b.input("ifaction" if b.block.system and b.block.system.of_type("ActionPort") else "enable")


def inner_scope(b: Translation) -> Scope:
    """Return the scope inside a subsystem, with its variables, its inputs and its sample time."""
    if b.block.system is None:
        raise Refusal("its contents are in another file")
    inner = b.scope.inner(b.block, b.block.system, b.under_mask())
    inner.arguments = {port_number(port): b.input(port_number(port)) for port in b.block.system.of_type("Inport")}
    if b.is_on("TreatAsAtomicUnit") and isinstance(clock := b.stated_rate("SystemSampleTime"), Clock):
        inner.rate = clock
    return inner


def add_subsystem(b: Translation, inner: Scope, outputs: list[str], **fields: str | bool) -> None:
    parameters = {name: name for name in inner.diagram.parameters}
    block = Subsystem(diagram=inner.diagram, parameters=parameters, outputs=tuple(outputs)).replace(**fields)
    b.scope.add(b.name, block, inner.wires, b.block)


@translates("SubSystem")
def subsystem(b: Translation) -> dict[Port, Signal]:
    if b.text("SFBlockType", default="NONE") != "NONE" or b.text("MaskType") == "Stateflow":
        raise Refusal("a Stateflow chart is not supported. Write it as a StateMachine")
    if b.text("Tag") == "STV Subsys":
        raise Refusal("a Signal Builder is not supported. Give its signals to a From Workspace block")
    if b.is_on("Variant") or b.text("TemplateBlock"):
        raise Refusal("a subsystem with variants is not supported")
    inner = inner_scope(b)
    enables = enable_ports(inner.system)
    triggers = inner.system.of_type("TriggerPort")
    if triggers:
        inner.is_triggered = True
        inner.enabled_rate = edge_clock(b, b.input("trigger"))
        inner.rate = inner.enabled_rate or "triggered"
    elif enables and isinstance(clock := _enable(b).rate, Clock):
        inner.enabled_rate = clock
    inner.translated(translate)
    ports = sorted(inner.system.of_type("Outport"), key=port_number)
    results = {port: b.conversion.signals.get((port, "input"), Signal()) for port in ports}
    outputs = {
        port: replace(y, name=f"{b.name}.{inner.block_names[port]}", home=b.scope.path) for port, y in results.items()
    }
    fields: dict[str, str | bool] = {}
    if enables or triggers:
        conditions = _conditions(b, enables, triggers)
        fields = conditions.fields
        outputs = {port: _conditional_output(b, inner, port, y, conditions) for port, y in outputs.items()}
    if inner.finished().blocks:
        add_subsystem(
            b, inner, [inner.block_names[port] for port in ports if inner.block_names[port] in inner.diagram], **fields
        )
    by_port: dict[Port, Signal] = {port_number(port): y for port, y in outputs.items()}
    if enables:  # For a Merge.
        by_port["running"] = b.signal(f"({fields['enable']} > 0)", SCALAR, _enable(b).rate, "boolean")
    return by_port


def _conditions(b: Translation, enables: list[Block], triggers: list[Block]) -> _Conditions:
    fields: dict[str, str | bool] = {}
    if enables:
        u = _enable(b)
        level = u.name if u.size == SCALAR else f"max({u})"
        if (rate := b.at_fixed_steps(u.rate)) != u.rate:
            level = b.helper("enable", level, rate=rate)
        fields["enable"] = level
        if "reset" in map(enables[0].parameters.get, ("StatesWhenEnabling", "InitializeStates")):
            fields["restart"] = True
    if triggers:
        u = b.input("trigger")
        stated = triggers[0].parameters.get("TriggerType", "rising")
        kind = stated if stated in ("falling", "either") else "rising"
        clock = edge_clock(b, u)
        if clock is None:
            guard = fields["trigger"] = edge_guard(b, u, kind)
            has_run = b.new_name("has_run")
            b.add(has_run, SampleHold(initial=0.0), f"{has_run} or {level} > 0" if enables else "1", guard)
            return _Conditions(fields, has_run)
        # A trigger would fire after the other samples of that instant, so the edge enables sampled blocks instead.
        if "restart" in fields:
            raise Refusal("StatesWhenEnabling = 'reset' is not supported with a sampled trigger")
        is_edge = sampled_edges(b, u, kind, clock)
        level = fields["enable"] = b.helper("runs", f"{is_edge} and {level} > 0", rate=clock) if enables else is_edge
    # The relay switches only after the samples of that instant, which must already see the outputs.
    has_run = b.helper("has_run", Relay(on_above=0.5, off_below=-1.0), f"{level} > 0")
    return _Conditions(fields, f"{has_run} or {level} > 0")


def _enable_clock(b: Translation, inner: Scope) -> Clock | None:
    """Return the clock at whose samples a subsystem without a trigger is enabled, if it has one."""
    if inner.system.of_type("TriggerPort"):
        return None
    rate = b.at_fixed_steps(_enable(b).rate)
    return rate if isinstance(rate, Clock) else None


def _conditional_output(b: Translation, inner: Scope, port: Block, y: Signal, conditions: _Conditions) -> Signal:
    """Give an output its initial value until the subsystem has run, and again while it is disabled if it says so."""
    outport = Translation(inner, port, port.type, {"InitialOutput": "[]"})
    sources = [line.block for line in port.sources.values()]
    is_inherited = outport.text("SourceOfInitialOutputValue") == "Input signal"
    if not is_inherited and outport.text("InitialOutput").strip("[ ]"):
        start = outport.value("InitialOutput")
    elif b.conversion.model.has_simplified_start and sources and sources[0].type in ("Constant", "InitialCondition"):
        start = Translation(inner, sources[0], sources[0].type, {"Value": "1"}).value("Value")
    else:
        start = Quantity(np.zeros(SCALAR))
    b.refusals += outport.refusals
    condition = conditions.has_run
    is_triggered = bool(inner.system.of_type("TriggerPort"))
    if outport.text("OutputWhenDisabled") == "reset" and enable_ports(inner.system):
        if is_triggered:
            b.refusals.append(Refusal(f"OutputWhenDisabled = 'reset' of {port.name!r} is not supported with a trigger"))
        condition = f"{conditions.fields['enable']} > 0"
    shown = y.name
    if y.rate == "continuous" and (clock := _enable_clock(b, inner)):
        # A continuous output is held until after the samples of the instant that enables it, so these get a copy.
        sample = inner.names.new(f"{inner.block_names[port]}_sampled")
        inner.add(sample, SampleHold().replace(**clock.fields), [inner.block_names[port]], port)
        is_enabled = f"{conditions.fields['enable']} > 0"
        was_enabled = b.helper("was_enabled", Relay(on_above=0.75, off_below=0.25), is_enabled)
        shown = f"where({is_enabled} and not {was_enabled}, {b.name}.{sample}, {y})"
    name = b.helper(inner.block_names[port], f"where({condition}, {shown}, {start})")
    rate = inner.enabled_rate or b.input("trigger").rate if is_triggered else common_rate([y.rate, _enable(b).rate])
    return replace(y, name=name, size=common_size([y.size, start.size]), rate=rate, parts=())
