"""Shows trainers placeholders for the names of the blocks that they train, so that like trainers can share a trace.

Nothing can tell what a method does with a string. So a trace is shared only if its method has never seen the names.
"""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from wireloom.compiler.methods.deferred_gradients import BlocksNeeded, DeferredGradient, OtherRowSize, ShapesNotSettled
from wireloom.compiler.methods.templates import Applied, MethodCall, Templates, fingerprint
from wireloom.compiler.schedule.tasks import Task
from wireloom.ir.trees import Tree, outline
from wireloom.model.blocks.block import Block

if TYPE_CHECKING:
    from wireloom.compiler.methods.gradients import LossGradient

_OPENING = "<trained block "


class _Placeholders:
    """The placeholders of one trainer. They also stand in the keys of the dicts that it keeps in its states."""

    def __init__(self, task: Task) -> None:
        shown = {path: f"{_OPENING}{number}>" for number, path in enumerate(task.block.trains)}
        self._shown = shown
        """The placeholder for each path."""
        self._states = {f"{shown[state.block.path]}.{state.name}": state for state in task.trained}
        self._blocks = {shown[state.block.path]: _without_first_values(state.block.block) for state in task.trained}
        self._keys: dict[Hashable, Hashable] = {}
        """For each key that the methods have returned in a dict, what they called it."""
        self.row_size: int | None = None

    def hidden(self, call: MethodCall) -> MethodCall:
        """Return a call without the real names. Raises `KeyError` for a dict that was not made with placeholders."""
        values = {
            name: self._trained() if name == "trained" else _renamed(value, self._keys.__getitem__)
            for name, value in call.values.items()
        }
        defaults = call.defaults
        if defaults is not None and call.task.role == "adjust":
            defaults = {name: defaults[state.path] for name, state in self._states.items()}
        return call._replace(values=values, defaults=defaults, trains=tuple(self._shown.values()))

    def deferred(self, gradient: "LossGradient", with_blocks: bool) -> DeferredGradient:
        """Return the gradient without the real names. Its key covers all that a method can see of it."""
        states = self._trained()
        blocks = self._blocks if with_blocks else {}
        fields = [(type(each), *vars(each), *map(fingerprint, vars(each).values())) for each in blocks.values()]
        key = outline(states), self.row_size, *fields
        return DeferredGradient(states, blocks or None, self.row_size, key, gradient)

    def revealed(self, result: Tree) -> Tree:
        """Return a method's result under the real names."""
        return _renamed(result, self._real_key)

    def _trained(self) -> dict[str, Tree]:
        return {name: state.value for name, state in self._states.items()}

    def _real_key(self, key: Hashable) -> Hashable:
        real = key
        if type(real) is tuple:
            real = tuple(map(self._real_key, real))
        elif isinstance(real, str):
            for path, placeholder in self._shown.items():
                real = real.replace(placeholder, path)
        self._keys[real] = key
        return real


def _without_first_values(block: Block) -> Block:
    """Return a block as if none of its states were given, so that layers with their own weights look alike."""
    return Block.bound(block, dict.fromkeys(type(block).spec.states))


def _renamed(tree: Tree, rename: Callable[[Any], Hashable]) -> Tree:
    return {rename(key): _renamed(item, rename) for key, item in tree.items()} if isinstance(tree, dict) else tree


class SharedTrainers:
    """Applies the methods of the trainers that ignore names."""

    def __init__(self, templates: Templates) -> None:
        self._templates = templates
        self._placeholders: dict[str, _Placeholders] = {}
        self._reading_blocks: set[int] = set()
        """The ids of the methods that have read `gradient.blocks`. Others are shared among unlike blocks too."""

    def apply(self, call: MethodCall, gradient: "LossGradient | None", may_resize: bool = True) -> Applied | None:
        """Return what a method gives, or None if it must see the real names.

        So must any method that fails here, since its message may need them.
        """
        task = call.task
        if not vars(type(task.block.block)).get("ignores_names"):  # A base class cannot promise that for a subclass.
            return None
        if task.block.path not in self._placeholders:
            self._placeholders[task.block.path] = _Placeholders(task)
        placeholders = self._placeholders[task.block.path]
        deferred = placeholders.deferred(gradient, id(task.method) in self._reading_blocks) if gradient else None
        try:
            applied = self._templates.apply(placeholders.hidden(call)._replace(gradient=deferred))
        except BlocksNeeded:
            self._reading_blocks.add(id(task.method))
            return self.apply(call, gradient, may_resize)
        except OtherRowSize as found:
            placeholders.row_size = found.size
            # One size cannot serve a method that keeps several pasts.
            return self.apply(call, gradient, may_resize=False) if may_resize else None
        except ShapesNotSettled:
            raise
        except Exception:
            return None
        if any(_OPENING in str(check.error) for check in applied.checks):
            return None
        return applied._replace(result=placeholders.revealed(applied.result))
