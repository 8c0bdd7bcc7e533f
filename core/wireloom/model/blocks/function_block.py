"""Block types made from plain functions."""

import inspect
import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from wireloom.errors import DiagramError, quoted
from wireloom.model.blocks.block import Block, BlockType
from wireloom.model.blocks.declarations import Input, output


def block(function: Callable[..., Any]) -> type[Block]:
    """Make a stateless block type whose inputs are the function's arguments, and whose output `y` is its value.

    An argument with a number for a default may stay unwired. `t`, `period` and `rng` mean what they do in a method.
    """
    parameters = _parameters_of(function)
    name = getattr(function, "__name__", type(function).__name__)
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        raise DiagramError(f"wl.block needs a name for each input, but {name} takes *arguments. Wrap it in a def.")
    parameters = [parameter for parameter in parameters if _is_signal(parameter)]
    names = [parameter.name for parameter in parameters]
    positional_only = sum(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters)

    def y(self: Block, /, **values: Any) -> Any:
        return function(*[values.pop(name) for name in names[:positional_only]], **values)

    def reduce(self: Block) -> tuple[Any, ...]:
        # As a decorator, the class takes the function's place in its module. Otherwise pickle finds the function.
        importable = getattr(sys.modules.get(type(self).__module__), name, None) is type(self)
        return _empty_instance, (type(self) if importable else function,), vars(self)

    signature = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("_block", *names)]
    vars(y).update(
        __signature__=inspect.Signature(signature),
        __wrapped__=function,
        without_block=None if positional_only else function,
    )
    namespace: dict[str, Any] = {
        f"input_{each.name}": Input(
            None if each.default is each.empty else each.default, optional=each.default is None, name=each.name
        )
        for each in parameters
        if each.name not in ("t", "period", "rng")
    }
    module = getattr(function, "__module__", None) or __name__
    namespace.update(y=output(y), __reduce__=reduce, __doc__=function.__doc__, __module__=module)
    return BlockType(name, (Block,), namespace)  # type: ignore[return-value]


def _parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return a function's parameters. Those of a ufunc are its operands, under the names in NumPy's manual."""
    if isinstance(function, np.ufunc):
        names = ["x"] if function.nin == 1 else [f"x{place + 1}" for place in range(function.nin)]
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise DiagramError(f"wl.block cannot read the arguments of {quoted(function)}. Wrap it in a def.") from None


def _is_signal(parameter: inspect.Parameter) -> bool:
    """Say whether an argument carries numbers, as opposed to an option such as mode="fast"."""
    default = parameter.default
    if parameter.kind is parameter.VAR_KEYWORD or isinstance(default, bool):
        return False
    return (
        default is parameter.empty or default is None or isinstance(default, numbers.Real | np.ndarray | list | tuple)
    )


def _empty_instance(source: Any) -> Block:
    """Return a block without fields, for pickle to fill. `source` is its class, or the function that makes it."""
    cls: Any = source if isinstance(source, BlockType) else block(source)
    return object.__new__(cls)
