"""The pass of `propagate`.

Noise spreads by the covariance equation. A random parameter is drawn only once, so the tangents along the principal
axes of its distribution say all there is to say, at less cost.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from wireloom.compiler.assemble.assembly import Assembly
from wireloom.compiler.diagram_tracing import Needs
from wireloom.compiler.passes.additions import filled, with_columns, with_tangents, with_variable
from wireloom.dynamics.rewriting import symbols_by_variable
from wireloom.dynamics.system import Part
from wireloom.dynamics.tangents.rules import Rule, Tangents
from wireloom.dynamics.tangents.saltation import Saltation
from wireloom.dynamics.tangents.tangent_propagation import Covariances, Directions, FreshDraws, TangentPropagation
from wireloom.errors import DiagramError
from wireloom.host.memory_limits import check_fits
from wireloom.ir.node import Node, constant, symbol, walk
from wireloom.ir.primitives.elementwise import maximum, where
from wireloom.ir.primitives.movement import concatenate, full, pack, take, transpose
from wireloom.ir.primitives.reductions import dot_along
from wireloom.ir.program import Variable
from wireloom.ir.trees import leaves
from wireloom.model.parameters import Distribution

NEGLIGIBLE_EIGENVALUE = 1e-14
"""An eigenvalue of a correlation matrix that is smaller than this is rounding, and its axis is left out."""


def noise_blocks(assembly: Assembly) -> list[str]:
    """Return the paths of the blocks that draw random numbers."""
    return sorted({owner for random in assembly.random_inputs.values() for owner in random.owners})


def random_parameters(assembly: Assembly) -> dict[str, Distribution]:
    """Return the diagram's parameters that have a distribution."""
    return {name: value for name, value in assembly.signals.flat.parameters.items() if isinstance(value, Distribution)}


@dataclass(frozen=True)
class _Sources:
    """The noise blocks and the random parameters of a diagram."""

    noises: list[str]
    """The paths of the blocks that draw."""
    parameter_axes: dict[str, np.ndarray]
    """The principal axes of each random parameter, as (element, axis)."""

    @classmethod
    def of(cls, assembly: Assembly) -> Self:
        """Find the sources of an assembly."""
        random = random_parameters(assembly)
        size = sum(value.mean.size for value in random.values())
        check_fits(8 * size**2, "The tangents of the random parameters", "Make fewer of them random.")
        return cls(noise_blocks(assembly), {name: _principal_axes(value) for name, value in random.items()})

    @property
    def axis_count(self) -> int:
        return sum(axes.shape[1] for axes in self.parameter_axes.values())


@dataclass(frozen=True)
class WithCovariances:
    """Records how each source spreads the recorded signals. With r for an element of the row, the columns are:

    - "tangents PARAMETER", as (r, axis): the tangents along the axes of a random parameter;
    - "shares", as (r, noise): the variance that each noise block causes;
    - "covariances", as (r, r): the covariances that all noise blocks cause together, but not for added columns;
    - "white PATH", as (r, draw): the slopes in a block's white noise, where the row reads it directly.

    Tangents and covariances are carried times the variable "gains", so that the solver's absolute tolerance can suit
    them. It has an element for each axis, and then for each noise block. With an adaptive solver, the variable "peaks"
    has the largest continuous state that each gain has scaled.
    """

    needs: ClassVar[Needs] = Needs.SYMBOLS | Needs.LOCATED_JUMPS

    def __call__(self, assembly: Assembly) -> Assembly:
        sources = _Sources.of(assembly)
        _refuse_noisy_delays(assembly, sources.noises)
        count = sources.axis_count
        assembly, gains = with_variable(assembly, "gains", Variable((count + len(sources.noises),), storage="shared"))
        system = assembly.system
        symbols = symbols_by_variable(system)
        axes, spans = _parameter_directions(assembly, sources)
        numbers = {path: number for number, path in enumerate(sources.noises)}
        fresh = {
            node: FreshDraws(random.variance, np.array([numbers[owner] for owner in random.owners], int))
            for node, random in assembly.random_inputs.items()
        }
        clock_of = {symbols[noise.variable]: n for n, clock in enumerate(system.clocks) for noise in clock.noises}
        tangents = Tangents(system, [*axes, *fresh], carried=clock_of)
        saltation = Saltation(tangents, assembly.side_ends)

        new_draws: list[tuple[int, Rule]] = []
        for held, clock in clock_of.items():
            following = symbol(held.shape)
            fresh[following] = fresh[held]
            tangents.seeds[following] = following
            # The first instant takes the draw of the start, from which first values may have been computed.
            is_later = symbols[system.clocks[clock].count] > 0
            new_draws.append((clock, {held: where(is_later, following, tangents.seeds[held])}))

        (row,) = saltation.observed(list(system.row.values))
        recorded = min((place.span.start for place in assembly.added_columns.values()), default=row.size)
        check_fits(8 * recorded**2, "The covariances of the recorded signals", "Name fewer in the setting 'record'.")
        propagations: list[TangentPropagation] = []
        along_axes = full((row.size, 0), 0.0)
        if count:
            directions = Directions(tangents, {node: constant(axes[node]) * gains[:count] for node in axes}, count)
            along_axes = directions.of([row])[0] / gains[:count]
            propagations.append(directions)
        columns = {f"tangents {name}": along_axes[:, span] for name, span in spans.items()}
        if sources.noises:
            _refuse_noisy_peaks(assembly)
            covariances = Covariances(tangents, fresh, gains[count:])
            columns |= _noise_columns(covariances, row, recorded, sources.noises) if row.size else {}
            propagations.append(covariances)
        if propagations and assembly.solver and assembly.solver.adaptive:
            assembly = _with_peaks(assembly, pack([each.magnitudes() for each in propagations]))
        return with_tangents(with_columns(assembly, columns), saltation, propagations, new_draws)


def _refuse_noisy_delays(assembly: Assembly, noises: list[str]) -> None:
    for state in assembly.signals.tasks.states.values() if noises else ():
        if state.spec.history:
            raise DiagramError(
                f"propagate cannot take block {state.block.path!r} with the noise of {noises[0]!r}: a delay would need "
                "the covariances of its whole history. Put a Padé approximation, as a TransferFunction, in its place, "
                "or use perturb or a plain run with replicas."
            )


def _refuse_noisy_peaks(assembly: Assembly) -> None:
    """Refuse a tracked state, such as a running maximum, that is recorded or read by another block."""
    if not assembly.system.tracks:
        return
    signals = assembly.signals
    recorded = [signals.lookup(ref) for ref in assembly.recorded]
    for track in signals.tasks.with_role("track"):
        (state,) = track.sets
        others = [task.value for task in signals.tasks.all if task.block is not track.block and task.role != "output"]
        samples = [task.value for task in signals.held.values()]
        read = walk(leaf for tree in (*recorded, *others, *samples) for leaf in leaves(tree))
        if not set(leaves(state.value)).isdisjoint(read):
            raise DiagramError(
                f"propagate cannot take the running extremes of block {track.block.path!r} under noise, where the time "
                "of a peak is random too. Leave them out of 'record', or use perturb or a plain run with replicas."
            )


def _principal_axes(distribution: Distribution) -> np.ndarray:
    """Return columns whose outer products add up to the covariance."""
    covariance = distribution.covariance
    std = np.sqrt(np.diag(covariance))
    if np.count_nonzero(covariance) == np.count_nonzero(std):
        return np.diag(std)
    scale = np.where(std > 0, std, 1.0)
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    kept = variances > NEGLIGIBLE_EIGENVALUE
    return std[:, None] * axes[:, kept] * np.sqrt(variances[kept])


def _parameter_directions(assembly: Assembly, sources: _Sources) -> tuple[Mapping[Node, np.ndarray], dict[str, slice]]:
    """Return the tangents of the parameters' variables along all axes, and which axes are each parameter's own."""
    count = sources.axis_count
    pieces = []
    spans = {}
    start = 0
    for name, axes in sources.parameter_axes.items():
        spans[name] = slice(start, start + axes.shape[1])
        start += axes.shape[1]
        columns = np.zeros((len(axes), count))
        columns[:, spans[name]] = axes
        place = assembly.inputs[name]
        pieces.append((place, columns.reshape(*place.shape, count)))
    return filled(assembly.system, pieces, (count,)), spans


def _noise_columns(covariances: Covariances, row: Node, recorded: int, noises: list[str]) -> dict[str, Node]:
    """With C the matrix of the row's tangent, return the diagonal of C P C' for each noise, and their whole sum."""
    c_times_p = covariances.times(row) / covariances.gains
    c = covariances.times(row, constant(np.eye(covariances.size)))
    columns = {
        "shares": dot_along(c_times_p, c[:, :, None], 1),
        "covariances": covariances.times(row[:recorded], transpose(dot_along(c_times_p[:recorded], 1.0, -1), (1, 0))),
    }
    if effects := covariances.effects([row]):
        by_draw = concatenate([transpose(effect, (1, 0)) for (effect,) in effects.values()])
        owners = np.concatenate([covariances.fresh[node].sources for node in effects])
        for owner in np.unique(owners):
            own_draws = take(by_draw, constant(np.flatnonzero(owners == owner)))
            columns[f"white {noises[owner]}"] = transpose(own_draws, (1, 0))
    return columns


def _with_peaks(assembly: Assembly, magnitudes: Node) -> Assembly:
    variable = Variable(magnitudes.shape)
    assembly, peaks = with_variable(assembly, "peaks", variable)
    after_steps = Part([maximum(peaks, magnitudes)], targets=[variable])
    return replace(assembly, system=replace(assembly.system, after_steps=after_steps))
