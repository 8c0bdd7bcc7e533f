"""Applies a block's method to nodes: by its trace, or as a call of Python."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from wireloom import later
from wireloom.compiler.methods.deferred_gradients import ShapesNotSettled
from wireloom.compiler.methods.draws import Draw
from wireloom.compiler.methods.mistakes import explained
from wireloom.compiler.methods.placeholders import SharedTrainers
from wireloom.compiler.methods.python_methods import PythonMethod, TrialCall
from wireloom.compiler.methods.templates import Applied, MethodCall, Templates, stream_of
from wireloom.compiler.schedule.shapes import widest
from wireloom.compiler.schedule.tasks import BlockState, Task
from wireloom.errors import DiagramError, FallbackWarning
from wireloom.ir.node import Node, symbol
from wireloom.ir.primitives.callbacks import like
from wireloom.ir.primitives.movement import full
from wireloom.ir.trees import Tree, leaves, mapped
from wireloom.model.blocks.spec import PYTHON_ARGUMENTS
from wireloom.tracer.tracing import Untraceable

if TYPE_CHECKING:
    from wireloom.compiler.methods.gradients import LossGradient
    from wireloom.compiler.methods.sampled_states import SampledStates
    from wireloom.compiler.schedule.signals import Signals


class Methods:
    """Decides for each method whether it is traced or called as Python, and applies it to its arguments."""

    def __init__(self, signals: "Signals", owners: Mapping[Node, BlockState]) -> None:
        self._signals = signals
        self._owners = owners
        """The state that each symbol of a state belongs to."""
        self._debug = signals.settings.debug
        self._templates = Templates(signals.tasks.blocks, quiet=self._debug)
        self._trainers = SharedTrainers(self._templates)
        self._fallbacks: dict[Task, Untraceable] = {}
        """The methods that run as Python because tracing failed, with the reason."""
        self._trials: dict[Task, TrialCall] = {}
        """Whether a node depends on the time."""
        self._has_steps = any(state.is_continuous for state in signals.tasks.states.values())
        self.goes_back_in_time = False
        """A trainer has asked for the updates of the sampled states. It gets them once `may_go_back` is set."""
        self.may_go_back = False
        blocks = signals.tasks.blocks
        self._needs_slopes = bool(signals.clocks.on_step) or any(block.trains or block.followed for block in blocks)

    def apply(self, call: MethodCall) -> Applied:
        """Return a method's result, checks and draws for the nodes of a call."""
        task = call.task
        assert task.method
        traced = type(task.block.block).traced and PYTHON_ARGUMENTS.isdisjoint(task.method.arguments)
        gradient = self._gradient(task) if "gradient" in task.method.arguments else None
        may_share = traced and not self._debug
        self._fallbacks.pop(task, None)
        if may_share and task.trained and (applied := self._trainers.apply(call, gradient)):
            return applied
        if gradient:
            return self._apply_with_gradient(call, gradient)
        if may_share:
            try:
                return self._templates.apply(call)
            except Untraceable as refusal:
                self._fallbacks[task] = refusal
        return self._apply_as_python(call, traced and self._debug and task.role not in ("reset", "adjust"))

    def finish(self) -> None:
        """Refuse hidden state that passes between methods, and warn of the methods that fell back on Python."""
        if found := self._templates.side_effects.dependent():
            raise explained(*found)
        lines = {(each.filename, each.lineno): (task, each) for task, each in reversed(self._fallbacks.items())}
        for task, refusal in lines.values():
            assert task.method
            where = f"Block {task.block.path!r}, method {task.method.name!r}"
            message = f"{where}: it cannot be compiled, so it runs as Python, which is slow. {refusal}"
            warnings.warn_explicit(message, FallbackWarning, refusal.filename, refusal.lineno)

    def suspects(self) -> dict[Task, DiagramError]:
        """Return the errors that Python methods raised on the first values.

        The result shape of such a method is a guess, so its error may be the real cause of a shape error elsewhere.
        """
        return {task: explained(task, trial.error) for task, trial in self._trials.items() if trial.error}

    def _gradient(self, task: Task) -> "LossGradient":
        """Return the argument `gradient` of a trainer's method."""
        signals = self._signals
        own = signals.clocks.timings.get(task.block.path)

        def due(other: Task) -> Node | None:
            timing = signals.clocks.timings[other.block.path]
            return None if timing == own else signals.dues.setdefault(timing, symbol(label="due")) != 0

        return later.gradients.LossGradient(task, signals.held, due, self._settled_states)

    def _apply_with_gradient(self, call: MethodCall, gradient: "LossGradient") -> Applied:
        """Trace a method on its own inputs, which it differentiates."""
        try:
            return self._templates.apply_once(call._replace(plain=call.plain | {"gradient": gradient}))
        except Untraceable as refusal:
            raise DiagramError(f"It asks for 'gradient', so it must be traced, but cannot be: {refusal}") from None

    def _settled_states(self) -> "SampledStates":
        """Return the states that a trainer may go back through, once their shapes are known."""
        self.goes_back_in_time = True
        if not self.may_go_back:
            raise ShapesNotSettled("The shapes of the states are not settled yet.")
        return self._sampled_states

    @cached_property
    def _sampled_states(self) -> "SampledStates":
        return later.sampled_states.SampledStates(self._signals, self._owners)

    def _apply_as_python(self, call: MethodCall, may_trace: bool) -> Applied:
        """Make a method a callback. A trial call on the first values gives the shape of its result, and its draws."""
        signals = self._signals
        task = call.task
        assert task.method
        method = PythonMethod(len(signals.callbacks), call, (signals.place, signals.replica, signals.count(task)))
        first = signals.first_value(method.argument())
        trial = self._trials.get(task)
        if trial is None or not trial.fits(call, first):
            roots = [task.method.function, task.block.block]
            with self._templates.side_effects.watching(task.method, roots):
                trial = self._trials[task] = method.try_out(first)
        if trial.error and task in self._fallbacks and self._fallbacks[task].is_repeated_by(trial.error):
            raise trial.error
        result = trial.result
        debug_trace = self._debug_trace(call, trial) if may_trace else None
        if debug_trace:
            result = debug_trace.result
        elif trial.error:
            # The run may never pass these values, and reports the error itself if it does. So guess the shape.
            result = call.defaults if call.defaults is not None else task.sets[0].value if task.sets else None
            result = symbol(widest(leaves(call.values))) if result is None else result
        traced_draws = debug_trace.draws if debug_trace else []
        draws = {(draw.distribution, draw.stream, draw.symbol.shape): draw for draw in traced_draws}
        for distribution, number, shape in trial.draws:
            stream = stream_of(task, number)
            draws.setdefault((distribution, stream, shape), Draw(symbol(shape), distribution, stream))
        result, check = method.apply(result, list(draws.values()), trial)
        signals.callbacks.append(method)
        if debug_trace:
            result = mapped(like, result, debug_trace.result)
        return Applied(result, [check], list(draws.values()))

    def _debug_trace(self, call: MethodCall, trial: TrialCall) -> Applied | None:
        """Under `debug`, also trace a method where the run needs its derivatives, its jumps or a doubtful shape."""
        has_arrays = any(leaf.shape for leaf in leaves((call.fields, call.values)))
        in_doubt = trial.error or (has_arrays and not all(leaf.shape for leaf in leaves(trial.result)))
        # A guard that is a truth value is known as one only by its trace.
        if in_doubt or call.task.role == "guard" or self._needs_slopes or self._has_steps:
            # If the method has a mistake, the call on real values will report it.
            with suppress(Exception):
                debug_trace = self._templates.apply(call)
                return None if debug_trace.result is None else debug_trace
        return None


def unchanged(task: Task) -> dict[str, Tree] | None:
    """Return the values of the entries that a reset or a trainer's adjustment leaves out. None for other roles."""
    if task.role == "adjust":
        return {state.path: mapped(lambda leaf: full(leaf.shape, 0.0), state.value) for state in task.trained}
    return {state.name: state.value for state in task.sets} if task.role == "reset" else None
