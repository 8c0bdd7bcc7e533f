"""What a study cannot average or differentiate. Each refusal names the block or the parameter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from wireloom.compiler.assemble.assembly import Assembly
from wireloom.compiler.diagram_tracing import WHITE_CLOCK, Needs
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.methods.python_methods import PythonMethod
from wireloom.compiler.schedule.signals import Signals
from wireloom.compiler.schedule.tasks import Task
from wireloom.compiler.schedule.white_noise import is_linear, traced_args
from wireloom.errors import DiagramError
from wireloom.ir.node import CONSTANT, Node, walk
from wireloom.ir.transforms.derivatives import push_forward
from wireloom.ir.trees import leaves
from wireloom.model.parameters import Choice, Values
from wireloom.model.settings import Settings


def refuse_processes(study: str, flat: Flat) -> None:
    """Refuse SimPy processes and entities, for the study of the given name."""
    for path, entry in flat.blocks.items():
        if entry.has_processes or entry.has_entities:
            what = "runs a SimPy process" if entry.has_processes else "moves entities"
            raise DiagramError(
                f"{study} cannot take block {path!r}: it {what}, whose events have no mean path and "
                "no slope. Put a signal in its place. A plain run with replicas takes it as it is, and so do sweep, "
                "sobol, and optimize without gradients."
            )


def refuse_setup(study: str, settings: Settings) -> None:
    """Refuse the setting `setup`, for a study that starts no live run to give it."""
    if settings.setup:
        raise DiagramError(
            f"{study} cannot take the setting 'setup': what that does to a run is not in the diagram's equations. "
            "Put it in the diagram, or pass setup=None to study the diagram without it."
        )


def refuse_listed_values(study: str, flat: Flat) -> None:
    """Refuse parameters with listed values, for the study of the given name."""
    for name, value in flat.parameters.items():
        if isinstance(value, Values | Choice):
            raise DiagramError(
                f"{study} cannot take parameter {name!r}: its listed values are cases, not a spread about a mean. "
                "Give it one value, and make a call for each case, or give it a law such as 'uniform'. "
                "For fit, make each case an Experiment."
            )


@dataclass(frozen=True)
class RefusePython:
    """A pass that changes nothing, but refuses a block that runs as Python, for the named study."""

    study: str
    needs: ClassVar[Needs] = Needs.NOTHING

    def __call__(self, assembly: Assembly) -> Assembly:
        refuse_python(self.study, assembly.signals, assembly.signals.callbacks)
        return assembly


def refuse_python(study: str, signals: Signals, callbacks: Iterable[PythonMethod]) -> None:
    """Refuse these methods that run as Python, for the study of the given name."""
    for callback in callbacks:
        remedy = "Turn 'debug' off." if signals.settings.debug else "Write it in NumPy that can be traced."
        raise DiagramError(
            f"{study} cannot take block {callback.task.block.path!r}: it runs as Python, so it has no derivative. "
            f"{remedy}"
        )


@dataclass(frozen=True)
class RefuseUnaveraged:
    """A pass that changes nothing, but refuses noise that cannot be set to its mean, for the named study."""

    study: str
    needs: ClassVar[Needs] = Needs.NOTHING

    def __call__(self, assembly: Assembly) -> Assembly:
        signals = assembly.signals
        for task in (callback.task for callback in signals.callbacks):
            if task.method and "rng" in task.method.arguments:
                raise DiagramError(
                    f"{self.study} cannot take block {task.block.path!r}: it draws its noise in Python, where that "
                    "cannot be set to its mean. Write it in NumPy that can be traced, and leave 'debug' off."
                )
        refuse_unaveraged(self.study, signals, signals.tasks.all)
        return assembly


def refuse_unaveraged(study: str, signals: Signals, tasks: Sequence[Task]) -> None:
    """Refuse those of the tasks whose noise cannot be set to its mean, for the study of the given name."""
    for task in tasks:
        if task.draws and not _scales_and_shifts_draws(task):
            raise DiagramError(
                f"{study} cannot take block {task.block.path!r}: its noise is neither Gaussian nor uniform, so the "
                "mean of its draws does not give its mean. "
                "Put noise of the same mean and variance in its place, or make a plain run with replicas."
            )
    for task in tasks:
        if task.role in ("update", "adjust") and signals.clocks.timings.get(task.block.path) == WHITE_CLOCK:
            raise DiagramError(
                f"{study} cannot take block {task.block.path!r}: it is white noise with a sampled state. "
                "Give it a period."
            )


def _scales_and_shifts_draws(task: Task) -> bool:
    """Tell whether a task uses its draws linearly. Otherwise the mean draw would not give the mean of its value."""
    draws = {draw.symbol for draw in task.draws}
    roots = leaves(task.value)
    order = walk(roots)
    all_have_slopes = all(_has_slope(roots, node) for node in order if node in draws)
    return all_have_slopes and not _is_nonlinear_in(order, draws)


def _has_slope(roots: list[Node], draw: Node) -> bool:
    return any(tangent is not None for tangent in push_forward(roots, {draw: draw}))


def _is_nonlinear_in(order: list[Node], draws: set[Node]) -> bool:
    """Tell whether a nonlinear function is applied to a value that holds nothing but draws and constants."""
    only_draws = set(draws)
    for node in order:
        args = traced_args(node)
        is_drawn = [arg in only_draws for arg in args]
        if any(is_drawn) and all(arg in only_draws or arg.op is CONSTANT for arg in args):
            if not is_linear(node, is_drawn):
                return True
            only_draws.add(node)
    return False
