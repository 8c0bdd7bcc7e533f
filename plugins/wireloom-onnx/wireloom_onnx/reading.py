"""Reads and checks an ONNX file."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.shape_inference
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

import wireloom as wl
from wireloom_onnx import classical, operators
from wireloom_onnx.element_types import cast, is_integer, is_real, working_type
from wireloom_onnx.graph import Feed, Graph, Operation, port_names

OLDEST_OPSET = 7
"""Before it, operators broadcast by rules of their own."""
_DOMAINS = {"": operators.OPERATORS, "ai.onnx": operators.OPERATORS, "ai.onnx.ml": classical.OPERATORS}
_LEARNED = {
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
    "Add": (0, 1),
    "PRelu": (1,),
    "Gather": (0,),
    "BatchNormalization": (1, 2),
    "LayerNormalization": (1, 2),
}
"""The inputs at which an initializer is a weight, as opposed to a limit, an exponent or a running mean."""


def read_graph(path: Path, chosen: Sequence[str] | None) -> Graph:
    """Return what a file's graph needs for the chosen outputs, by default all.

    A `ValueError` names the file and the cause.
    """
    if not path.is_file():
        raise ValueError(f"There is no ONNX file {path}.")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.HasField("graph"):
            raise ValueError("it holds no graph, so it is empty or not an ONNX model")
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        ports = _ports(model.graph, chosen)
        _refuse_unknown_operators(model.graph, ports)
        _prune(model.graph, set(ports.values()))
        for tensor in _tensors(model.graph):
            _fetch(tensor, path.parent)
        onnx.checker.check_model(model)
        return _graph(model, path, ports)
    except DecodeError:
        raise ValueError(f"Cannot use {path}: it is not an ONNX model, or it is truncated or damaged.") from None
    except (onnx.checker.ValidationError, ValueError, TypeError, KeyError, RuntimeError, OSError) as error:
        raise ValueError(f"Cannot use {path}: {str(error).strip().rstrip('.')}.") from None


def _ports(graph: onnx.GraphProto, chosen: Sequence[str] | None) -> dict[str, str]:
    """Return the graph's name for each port of the block. An output may be chosen in either spelling."""
    names = [value.name for value in graph.output]
    ports = dict(zip(port_names(names), names, strict=True))
    if chosen is None:
        return ports
    port_of = {port: port for port in ports} | {name: port for port, name in ports.items()}
    for name in chosen:
        if name not in port_of:
            raise ValueError(f"it has no output {name!r}.{wl.did_you_mean(name, port_of)} It has: {', '.join(ports)}")
    return {port_of[name]: ports[port_of[name]] for name in chosen}


def _leading_to(graph: onnx.GraphProto, outputs: Iterable[str]) -> list[int]:
    """Return the positions of the nodes that some outputs need, last first."""
    needed = set(outputs)
    positions = []
    for position, node in reversed(list(enumerate(graph.node))):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
            positions.append(position)
    return positions


def _unknown_operators(graph: onnx.GraphProto, outputs: Iterable[str]) -> list[str]:
    nodes = (graph.node[position] for position in _leading_to(graph, outputs))
    unknown = (node for node in nodes if node.op_type not in _DOMAINS.get(node.domain, ()))
    return sorted({f"{node.domain}.{node.op_type}".lstrip(".") for node in unknown})


def _refuse_unknown_operators(graph: onnx.GraphProto, ports: dict[str, str]) -> None:
    if unknown := _unknown_operators(graph, ports.values()):
        usable = [port for port, name in ports.items() if not _unknown_operators(graph, [name])]
        remedy = f". Set outputs = {usable} for the outputs that need none of these" if usable else ""
        raise ValueError(
            f"these operators are not supported: {', '.join(unknown)}. "
            f"The README of wireloom-onnx lists those that are, which cover dense networks{remedy}"
        )


def _prune(graph: onnx.GraphProto, outputs: set[str]) -> None:
    """Remove the other outputs, and the nodes that only they need. Weights stay, since a frozen block may name them."""
    needed = set(_leading_to(graph, outputs))
    for position in reversed(range(len(graph.node))):
        if position not in needed:
            del graph.node[position]
    for position in reversed(range(len(graph.output))):
        if graph.output[position].name not in outputs:
            del graph.output[position]


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (each.t for node in graph.node for each in node.attribute if each.HasField("t"))


def _fetch(tensor: onnx.TensorProto, folder: Path) -> None:
    """Bring in a tensor's external data, which must lie in the model's folder once links are followed."""
    if external_data_helper.uses_external_data(tensor):
        location = external_data_helper.ExternalDataInfo(tensor).location
        file = (folder / location).resolve()
        if not file.is_relative_to(folder):
            raise ValueError(f"the data of {tensor.name!r} lie at {location!r}, outside the model's folder")
        if not file.is_file():
            raise ValueError(
                f"the data of {tensor.name!r} are in {location!r}, which is missing. Keep that in the same folder"
            )
        wl.track_file(file)
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    array = numpy_helper.to_array(tensor)
    if tensor.data_type == onnx.TensorProto.STRING:  # Class labels. A signal holds their positions.
        return np.arange(array.size).reshape(array.shape)
    return array.astype(working_type(tensor.data_type))


def _graph(model: onnx.ModelProto, path: Path, ports: dict[str, str]) -> Graph:
    graph = model.graph
    opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=OLDEST_OPSET)
    if opset < OLDEST_OPSET and any(node.domain != "ai.onnx.ml" and node.op_type != "Identity" for node in graph.node):
        raise ValueError(f"it uses opset {opset}, but the oldest supported is {OLDEST_OPSET}. Export a newer one")
    if graph.sparse_initializer:
        raise ValueError("sparse weights are not supported. Export them as dense arrays")
    read = {name for node in graph.node for name in node.input if name} | set(ports.values())
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    constants = {name: _array(each) for name, each in tensors.items() if name in read or is_real(each.data_type)}
    feeds = tuple(_feed(value) for value in graph.input if value.name not in tensors)
    if not feeds or not graph.output:
        raise ValueError("a network needs an input and an output")
    types = _element_types(model)
    operations = tuple(_operation(node, opset, read, types[node.output[0]]) for node in graph.node)
    return Graph(path, feeds, constants, _weights(graph, constants), operations, ports)


def _element_types(model: onnx.ModelProto) -> dict[str, int]:
    """Return the ONNX type of each value of the graph, which is `UNDEFINED` where it cannot be inferred."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    known = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    return defaultdict(lambda: onnx.TensorProto.UNDEFINED, known)


def _weights(graph: onnx.GraphProto, constants: dict[str, np.ndarray]) -> tuple[str, ...]:
    learned: set[str] = set()
    for node in reversed(graph.node):
        passed_on = node.op_type in ("Transpose", "Identity", "Cast", "Reshape") and node.output[0] in learned
        places = (0,) if passed_on else _LEARNED.get(node.op_type, ())
        learned.update(name for place, name in enumerate(node.input) if place in places)
    # Exporters store the 1 of a formula such as GELU's as an initializer too, but without an axis.
    return tuple(name for name, x in constants.items() if name in learned and x.dtype.kind == "f" and x.ndim)


def _feed(value: onnx.ValueInfoProto) -> Feed:
    tensor = value.type.tensor_type
    if not value.type.HasField("tensor_type") or tensor.elem_type == onnx.TensorProto.STRING:
        raise ValueError(f"its input {value.name!r} is not an array of numbers")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    return Feed(value.name, shape, working_type(tensor.elem_type))


def _operation(node: onnx.NodeProto, opset: int, read: set[str], result_type: int) -> Operation:
    label = f"the operator {node.op_type}" + f" (node {node.name!r})" * bool(node.name)
    function = _DOMAINS[node.domain][node.op_type]
    signature = inspect.signature(function)
    attributes = {each.name: _plain(helper.get_attribute_value(each)) for each in node.attribute}
    context = {"opset": opset, "results": len(node.output), "result_type": result_type}
    attributes |= {name: value for name, value in context.items() if name in signature.parameters}
    try:
        signature.bind(*node.input, **attributes)
    except TypeError as error:
        raise ValueError(f"{label} is used in a way that is not supported: {error}") from None
    extra = () if node.op_type in ("Split", "LinearClassifier") else read.intersection(node.output[1:])
    if extra:
        raise ValueError(f"{label} has the output {min(extra)!r}, which only training uses. Export it for inference")
    bound: Callable[..., Any] = partial(function, **attributes)
    if is_integer(result_type) and len(node.output) == 1:
        bound = partial(_as_integer, bound, result_type)
    return Operation(label, bound, tuple(node.input), tuple(node.output))


def _as_integer(function: Callable[..., Any], data_type: int, *inputs: Any) -> Any:
    """Apply an operator whose result is an integer: NumPy's mean is not whole, and its int64 does not overflow."""
    result = function(*inputs)
    return cast(result[0] if isinstance(result, tuple) else result, data_type)


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value
