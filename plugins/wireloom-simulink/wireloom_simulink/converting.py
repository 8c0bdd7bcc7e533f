"""From a model's file to a diagram.

How a block is translated depends on the sizes and sample times of its inputs, and around a loop those depend on its own
output. So the whole model is translated again and again, until no signal changes. Only the last pass's refusals count.
"""

import math
from pathlib import Path

import wireloom as wl
from wireloom_simulink.blocks import translate
from wireloom_simulink.errors import Refusal, SizeMismatch
from wireloom_simulink.files.model import Block, Model, read_model
from wireloom_simulink.files.parts import MOST_BYTES, decoded
from wireloom_simulink.matlab.interpreter import Interpreter, as_array
from wireloom_simulink.matlab.terms import numbers_of
from wireloom_simulink.matlab.workspace import Workspace
from wireloom_simulink.names import Names
from wireloom_simulink.scope import Conversion, Scope
from wireloom_simulink.settings import SolverSettings

MOST_PASSES = 50
"""A pass takes news once around a loop. More are needed only if a signal's size grows without end."""


def convert(path: Path, workspace_files: list[Path], step: float | None) -> tuple[wl.Diagram, list[str]]:
    """Return a model's diagram, and notes on how its runs differ from Simulink's."""
    if step is not None and not 0 < step < math.inf:
        raise wl.DiagramError(f"The step must be above 0, but is {step}.")
    for file in path, *workspace_files:
        if not file.is_file():
            raise wl.DiagramError(f"There is no file {str(file)!r}.")
        wl.track_file(file)
    model = read_model(path)
    fixed: frozenset[str] = frozenset()
    while True:
        conversion = _prepared(model, workspace_files, fixed, step)
        diagram = _translated(conversion, path.stem)
        if conversion.workspace.fixed <= fixed:
            break
        fixed = frozenset(conversion.workspace.fixed)
    if conversion.problems or conversion.solver.problems:
        raise wl.DiagramError(_report(conversion))
    diagram.settings = conversion.solver.settings(conversion.timing)
    if str(diagram.settings.get("solver")).startswith("simulink."):
        diagram.requires.append("wireloom-simulink")
    return diagram, [*conversion.unread, *conversion.solver.notes(), *conversion.notes]


def _prepared(model: Model, workspace_files: list[Path], fixed: frozenset[str], step: float | None) -> Conversion:
    """Name the outputs, which come first in keeping their names. Then read the variables and the settings."""
    names = Names()
    output_names = {block: names.new(block.name) for block in model.root.of_type("Outport")}
    log_names = {(block, port): names.new(name) for block in model.root.walk() for port, name in _logs(block)}
    workspace = Workspace(names, fixed)
    unread = [*_read_callback(workspace, model, "PreLoadFcn"), *_read_callback(workspace, model, "PostLoadFcn")]
    for file in workspace_files:
        _read_file(workspace, file)
    unread += _read_callback(workspace, model, "InitFcn") + _read_model_workspace(workspace, model)

    def number(code: str, is_fixed: bool) -> float:
        interpreter = Interpreter(workspace.variables, workspace.fixed)
        array = as_array(interpreter.value(code))
        if array.size != 1:
            raise Refusal("it must be one number")
        return float((interpreter.numbers(array) if is_fixed else numbers_of(array)).item())

    return Conversion(model, workspace, SolverSettings(model.parameters, number), step, output_names, log_names, unread)


def _logs(block: Block) -> list[tuple[int | str, str]]:
    """List what a block logs, by the number of an output or by "input", with the name that it gets."""
    logs = list(block.logged.items())
    if block.type == "ToWorkspace":
        logs.append(("input", block.parameters.get("VariableName", "simulink_output")))
    elif block.type == "Scope" and block.parameters.get("SaveToWorkspace") == "on":
        logs.append(("input", block.parameters.get("SaveName", "ScopeData")))
    return logs


def _read_file(workspace: Workspace, file: Path) -> None:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise Refusal(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
        if file.suffix.lower() == ".mat":
            workspace.read_mat(file.read_bytes())
        elif file.suffix.lower() != ".m":
            raise Refusal("its name must end in .m or .mat")
        elif commands := workspace.read_script(decoded(file.read_bytes())):
            raise Refusal(
                f"it is never run, so it cannot have {', '.join(commands)}. Remove that, and give those files too"
            )
    except Refusal as error:
        raise wl.DiagramError(f"Cannot read the workspace {str(file)!r}: {error}.") from None


def _read_callback(workspace: Workspace, model: Model, callback: str) -> list[str]:
    """Take the assignments in a callback, and return a note on anything else in it that may set variables."""
    try:
        commands = workspace.read_script(model.parameters.get(callback, ""))
    except Refusal as error:
        return [f"The model's {callback} was not read: {error}."]
    return [f"The model's {callback} has {', '.join(commands)}, which was not run."] if commands else []


def _read_model_workspace(workspace: Workspace, model: Model) -> list[str]:
    if model.workspace is not None:
        try:
            workspace.read_mat(model.workspace)
        except Refusal as error:
            return [f"The model workspace was not read: {error}."]
    elif file := model.parameters.get("WSSourceFileName"):
        return [f"The model workspace comes from {file!r}, which was not read."]
    elif "WSMdlFileData" in model.parameters:
        return ["The model workspace is in an encoding of old .mdl files, and was not read."]
    return _read_callback(workspace, model, "WSMATLABCode")


def _translated(conversion: Conversion, name: str) -> wl.Diagram:
    """Translate until all signals have settled. Blocks that inherit no sample time then take the model's, and so on."""
    for has_default_rate in False, True:
        conversion.has_default_rate = has_default_rate
        for _ in range(MOST_PASSES):
            before = dict(conversion.signals), conversion.step
            conversion.begin_pass()
            diagram = Scope.of_model(conversion, name).translated(translate)
            conversion.end_pass()
            if before == (conversion.signals, conversion.step):
                break
        else:
            conversion.problems.append(("The model", SizeMismatch("the sizes of the signals in a loop do not settle")))
            break
    return diagram


def _report(conversion: Conversion) -> str:
    # A refused block has outputs of unknown size, so mismatches behind it would mislead.
    causes = [(place, error) for place, error in conversion.problems if not isinstance(error, SizeMismatch)]
    lines = [f"The settings: {problem}" for problem in conversion.solver.problems]
    lines = list(dict.fromkeys(lines + [f"{place}: {error}" for place, error in causes or conversion.problems]))
    report = [
        f"The model cannot be converted, for {len(lines)} reason(s):",
        *(f"- {line.rstrip('.')}." for line in lines),
    ]
    if any("there is no variable" in line for line in lines):
        report += [*conversion.unread, "Give the variables in an .m or .mat file: wireloom convert --workspace FILE."]
    return "\n".join(report)
