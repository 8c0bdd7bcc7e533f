"""Finds a block's translator, calls it, and keeps its outputs or its refusals."""

from collections.abc import Mapping

import wireloom as wl
from wireloom_simulink.errors import Refusal, SizeMismatch
from wireloom_simulink.files.model import Block, Port, one_line
from wireloom_simulink.scope import Scope
from wireloom_simulink.signals import Signal
from wireloom_simulink.translation import TRANSLATORS, Outputs, Translation

_SIMULINKS_LIBRARIES = {"simulink", "simulink3", "simulink_extras", "simulink_need_slupdate", "slpidlib", "pid_lib"}
_WITH_ZERO_CROSSINGS = {"Abs", "Compare To Constant", "Compare To Zero", "DeadZone", "FromWorkspace", "MinMax", "Ramp"}
_WITH_ZERO_CROSSINGS |= {"If", "RelationalOperator", "Relay", "Saturate", "Signum", "Step", "Switch", "SwitchCase"}
_DASHBOARD_ENDINGS = ("Block", "DashboardScope")
"""Of block types such as KnobBlock and LampBlock."""
_CODE_BLOCKS = {"S-Function", "M-S-Function", "MATLABSystem", "CFunction", "CCaller"}


def translate(scope: Scope, block: Block) -> None:
    """Add to the scope's diagram what a block becomes."""
    kind = _kind(block)
    translator, defaults = TRANSLATORS.get(kind, (_refuse, {}))
    b = Translation(scope, block, kind, defaults)
    outputs: dict[Port, Signal] = {}
    try:
        if block.mask is not None and block.system is None and block.type != "Reference":
            b.variables = b.under_mask()
        outputs = _by_port(translator(b))
        if not b.refusals and kind != "commented on":
            _check_ports(b, outputs)
    except (Refusal, wl.DiagramError) as error:
        # After a refusal of a parameter, a further error may be due to the stand-in.
        b.refusals = b.refusals or [error if isinstance(error, Refusal) else SizeMismatch(str(error))]
        if isinstance(error, SizeMismatch) and error.size:
            outputs = {1: Signal(b.name, scope.path, error.size)}
    if kind in _WITH_ZERO_CROSSINGS and any(signal.rate == "continuous" for signal in outputs.values()):
        scope.conversion.timing.has_zero_crossings = True
    scope.conversion.problems += [(f"Block {block.path!r}", refusal) for refusal in b.refusals]
    scope.conversion.signals.update(((block, port), signal) for port, signal in outputs.items())


def _kind(block: Block) -> str:
    """Return the key of a block's translator: its type, or for a block of Simulink's libraries its name there."""
    if (commented := block.parameters.get("Commented", "off")) != "off":
        return f"commented {commented}"
    if block.type == "Reference":
        library, _, rest = one_line(block.parameters.get("SourceBlock", "")).partition("/")
        name = rest.rpartition("/")[2].strip()
        if block.parameters.get("SourceType", "").startswith("PID ") and library in _SIMULINKS_LIBRARIES:
            return block.parameters["SourceType"]
        return name if library in _SIMULINKS_LIBRARIES and library != "simulink_extras" else f"{library}/{name}"
    return "MATLAB Function" if block.chart is not None and block.system is not None else block.type


def _refuse(b: Translation) -> None:
    if b.block.type.endswith(_DASHBOARD_ENDINGS) and not b.block.sources and b.block not in b.scope.readers:
        b.note("The dashboard's blocks are left out. What they would tune keeps its saved value.")
        return
    if b.block.type == "Reference":
        raise Refusal(f"the library block {one_line(b.text('SourceBlock'))!r} is not supported")
    if b.block.type in _CODE_BLOCKS:
        name = b.text("FunctionName", "System")
        raise Refusal(f"it is an {b.block.type} that runs the code {name!r}. Write that as a Wireloom block")
    raise Refusal(f"the block type {b.block.type!r} is not supported")


def _by_port(outputs: Outputs) -> dict[Port, Signal]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    return dict(enumerate([outputs] if isinstance(outputs, Signal) else outputs or [], 1))


def _check_ports(b: Translation, outputs: dict[Port, Signal]) -> None:
    """Refuse a line at a port that the translator does not know of, which an option must have added."""
    for port in b.block.sources.keys() - b.read_ports.keys():
        raise Refusal(f"its input {port!r} is not supported")
    for reader in b.scope.readers.get(b.block, []):
        for line in reader.sources.values():
            if line.block is b.block and line.port not in outputs:
                raise Refusal(f"its output {line.port!r} is not supported")
