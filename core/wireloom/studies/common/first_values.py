"""The values that a study starts from: those that a diagram gives its parameters, fields and trainable states."""

import secrets
from collections.abc import Iterable

import numpy as np

from wireloom.compiler.diagram_tracing import trace
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.names import Source, prefix_of
from wireloom.compiler.methods.draws import drawn, stream_key
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.errors import DiagramError, did_you_mean, quoted
from wireloom.ir.node import SYMBOL, Node, constant, evaluate, rewrite, walk
from wireloom.ir.trees import Tree, leaves, mapped
from wireloom.model.blocks.block import Block, Composite
from wireloom.model.diagram import Diagram
from wireloom.model.parameters import Distribution, Values
from wireloom.studies.common.preparation import ENSEMBLE_SETTINGS, Study, Subject, diagram_of


def first_values(study: Study, subject: Subject, names: Iterable[str], verb: str) -> dict[str, np.ndarray]:
    """Return the present value of each parameter, field or trainable state."""
    return {name: _first_value(study, subject, name, verb) for name in names}


def _first_value(study: Study, subject: Subject, name: str, verb: str) -> np.ndarray:
    flat = study.flat
    if isinstance(name, str) and name.rpartition(".")[0] in flat.blocks:
        value = _field_value(study, subject, name, verb)
    elif name not in flat.parameters:
        known = ", ".join(flat.parameters) or "none"
        raise DiagramError(
            f"There is no parameter {quoted(name)} to {verb}.{did_you_mean(str(name), flat.parameters)} "
            f"The diagram has: {known}. Name a block's field as 'block.field'."
        )
    elif isinstance(flat.parameters[name], Source):
        raise DiagramError(f"Cannot {verb} {name!r}, which is a formula. Name its parameters, or give it a number.")
    else:
        value = _nominal(flat, name, verb)
    if not value.size or not np.isfinite(value).all():
        raise DiagramError(f"Cannot {verb} {name!r} from {quoted(value)}. Start it from finite numbers.")
    return value


def _nominal(flat: Flat, name: str, verb: str) -> np.ndarray:
    """Return a parameter's value, with every distribution at its mean."""
    value = flat.parameters[name]
    if isinstance(value, Values):
        raise DiagramError(f"Cannot {verb} {name!r}, which has listed values. Give it one value.")
    if isinstance(value, Source):
        return _evaluated(flat, value, verb)
    return np.asarray(value.mean if isinstance(value, Distribution) else value, float)


def _evaluated(flat: Flat, source: Source, verb: str) -> np.ndarray:
    return np.asarray(source.formula.evaluate(lambda name: _nominal(flat, source.refs[name].name, verb)[()]), float)


def _field_value(study: Study, subject: Subject, name: str, verb: str) -> np.ndarray:
    path, _, field = name.rpartition(".")
    entry = study.flat.blocks[path]
    spec = type(entry.block).spec
    if field in spec.states and (spec.states[field].trainable or vars(entry.block)[field] is None):
        return _first_state(study, subject, name, verb)
    given = _block_as_given(diagram_of(subject), path)
    numeric = [each for each in type(given).spec.params if not each.startswith("_")]
    if field not in numeric:
        raise DiagramError(
            f"Cannot {verb} {name!r}: it is no field that may change between runs of one program."
            f"{did_you_mean(field, numeric)} Block {path!r} has: {', '.join(numeric) or 'none'}."
        )
    value = study.settings.parameters.get(name, vars(given)[field])
    if value is None:
        raise DiagramError(f"Cannot {verb} {name!r}, which is not set. Give the block a value for it.")
    if not isinstance(value, str):
        return np.asarray(value, float)
    source = study.flat.names.source(value, prefix_of(path))
    if any(ref.kind != "parameter" for ref in source.refs.values()):
        raise DiagramError(f"Cannot {verb} {name!r}, which follows a signal. Name the parameters in its formula.")
    return _evaluated(study.flat, source, verb)


def _block_as_given(diagram: Diagram, path: str) -> Block:
    """Return a block as the user wrote it, since flattening may put another in its place."""
    name, _, rest = path.partition(".")
    block = diagram[name]
    return _block_as_given(type(block).contents(block).diagram, rest) if isinstance(block, Composite) else block


def _first_state(study: Study, subject: Subject, name: str, verb: str) -> np.ndarray:
    """Return the value with which a state starts in the first replica, which may be drawn from the seed."""
    settings = study.settings
    value = _computed_first_state(study, name)
    if value is None:
        given = {key: getattr(settings, key) for key in ("parameters", "t_start", "seed", "solver", "dt", "period")}
        given |= dict.fromkeys(ENSEMBLE_SETTINGS) | {"replica": 0, "record": [], "epochs": None}
        value = subject.run(**given | {"replicas": settings.replicas, "t_end": settings.t_start}).final[name]
    if isinstance(value, dict):
        raise DiagramError(f"Cannot {verb} {name!r}, which is a dict of arrays. Give each array a state of its own.")
    return np.asarray(value, float)


def _computed_first_state(study: Study, name: str) -> Tree:
    """Return a first value that reads only draws and constants, which needs no machine code. Otherwise return None."""
    signals = study.cached("signals", lambda: trace(study.flat, ProgramSettings.of(study.settings)).signals)
    path, _, state = name.rpartition(".")
    initial = signals.tasks.states[path, state].initial
    order = walk(leaves(initial.value))
    draws = {draw.symbol: draw for draw in initial.draws}
    if initial.checks or any(node.op.procedure or (node.op is SYMBOL and node not in draws) for node in order):
        return None
    key = stream_key(secrets.randbits(128) if study.settings.seed is None else study.settings.seed)
    first = constant(0)
    values = {
        node: drawn(draw.distribution, node.shape, constant(key ^ draw.stream), first, first)
        for node, draw in draws.items()
    }

    def computed(leaf: Node, value: Node) -> np.ndarray:
        return np.broadcast_to(evaluate(rewrite([value], values), {})[0], leaf.shape)

    return mapped(computed, signals.tasks.states[path, state].value, initial.value)
