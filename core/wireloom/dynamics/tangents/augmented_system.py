"""A system together with its linearised equations, as one larger system that the ordinary time loop runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from wireloom.dynamics.faults import Faults
from wireloom.dynamics.rewriting import substituted
from wireloom.dynamics.system import NOTHING, Part, System, Tracks
from wireloom.dynamics.tangents.delay_tangents import DelayTangents
from wireloom.dynamics.tangents.rules import Rule
from wireloom.dynamics.tangents.saltation import Saltation
from wireloom.dynamics.tangents.tangent_propagation import Directions, TangentPropagation
from wireloom.host.memory_limits import check_fits
from wireloom.ir.node import Node, symbol
from wireloom.ir.primitives.movement import full, pack, unpack
from wireloom.ir.program import Variable


def augmented(
    plain: System,
    saltation: Saltation,
    propagations: Sequence[TangentPropagation],
    faults: Faults,
    new_draws: Sequence[tuple[int, Rule]] = (),
) -> System:
    """Return a system that also carries tangents along, in each of the ways in `propagations`.

    The vector of continuous states grows at its end. `plain` is the system of the tangents' rules, and its row and its
    outputs may by now read the propagations. `new_draws` lists clocks by number, each with a rule that applies before
    the clock's samples are taken.
    """
    tangents = saltation.tangents
    joint = _JointState(plain, propagations, tangents.variables)
    (f,) = plain.derivative.values
    slopes = [each.slope(*tangents.of([f])) for each in propagations] if f.size else []
    first_draws = {node: tangents.seeds[node] for _, rule in new_draws for node in rule}
    dues = [symbol((), "b") for _ in plain.clocks]
    system = replace(
        plain,
        start=joint.extended(plain.start, first_draws | tangents.rule(plain.start), saltation.at_start(), True),
        derivative=plain.derivative.storing({joint.state: pack([f, *slopes])}),
        samples=[
            *((clock, joint.extended(NOTHING, rule)) for clock, rule in new_draws),
            *((clock, joint.extended(part, tangents.rule(part))) for clock, part in plain.samples),
        ],
        dues=dues,
        before_updates=joint.extended(NOTHING, tangents.updates(dues)),
        clocks=[
            replace(clock, updates=joint.extended(clock.updates, {}), increments=joint.padded(clock.increments))
            for clock in plain.clocks
        ],
    )
    if guards := plain.guards:
        system = replace(
            system, guards=replace(guards, resets=joint.extended(guards.resets, *saltation.at_resets(guards)))
        )
    if jumps := plain.jumps:
        system = replace(system, jumps=replace(jumps, sides=joint.extended(jumps.sides, *saltation.at_jumps(jumps))))
    if plain.tracks and saltation.tracks:
        # Only directions follow peaks: a covariance with one would be a continuous state that jumps within a step.
        following = [each for each in propagations if isinstance(each, Directions)]
        parts = plain.tracks.at_instants, plain.tracks.along_steps
        system = replace(
            system,
            tracks=Tracks(*(joint.extended(part, saltation.tracks.rule(part), only=following) for part in parts)),
        )
    if plain.delays and propagations:
        (directions,) = propagations
        assert isinstance(directions, Directions), "a covariance has no history"
        delays = DelayTangents(directions, saltation, faults)
        system = replace(
            system,
            delays=[*delays.plain_lines(), *delays.lines()],
            before_steps=joint.extended(delays.checks(), *delays.at_jumps()),
        )
        own = {line.symbol for line in system.delays}
        system = replace(system, earlier={node: new for node, new in tangents.earlier_symbols.items() if node in own})
    return joint.in_place_of_plain_state(system, faults)


class _JointState:
    """One vector for the plain continuous states and for their tangents, which the solver integrates together."""

    def __init__(
        self, plain: System, propagations: Sequence[TangentPropagation], added: Mapping[Node, Variable]
    ) -> None:
        self._plain = plain
        self._propagations = propagations
        self._added = added
        self._pieces = [plain.x, *(each.continuous for each in propagations)]
        words = sum(node.size for node in (*self._pieces, *added))
        check_fits(64 * words, "The linearised equations", "Use fewer states, noise blocks or parameters.")
        self.state = Variable((sum(node.size for node in self._pieces),))

    def extended(
        self,
        part: Part,
        rule: Rule,
        also: Mapping[Node, Node] = {},
        starting: bool = False,
        only: Sequence[TangentPropagation] | None = None,
    ) -> Part:
        """Return a part that also applies a rule to the tangents, and stores the values in `also` by their symbols.

        `only` lists the propagations that the rule is for, if it is not for all.
        """
        plain = self._plain
        new = dict(also)
        for each in self._propagations if only is None else only:
            new |= each.after(rule, starting)
        values = dict(zip(part.targets, part.values, strict=True))
        if plain.state in values or not new.keys().isdisjoint(self._pieces):
            new[plain.x] = values.pop(plain.state, plain.x)
            values[self.state] = pack([new.pop(node, node) for node in self._pieces])
        return part.storing(values | {self._added[node]: value for node, value in new.items()})

    def padded(self, increments: Part) -> Part:
        """Return increments that add 0 to the tangents, whose own rule has been applied before."""
        values = dict(zip(increments.targets, increments.values, strict=True))
        if self._plain.state in values:
            zeros = full((self.state.size - self._plain.state.size,), 0.0)
            values[self.state] = pack([values.pop(self._plain.state), zeros])
        return increments.storing(values)

    def in_place_of_plain_state(self, system: System, faults: Faults) -> System:
        """Return the system over the joint vector. The failure of a tangent is blamed on its continuous state."""
        plain = self._plain
        rows = np.arange(plain.x.size)
        owners = np.concatenate([np.repeat(rows, node.size // (len(node) or 1)) for node in self._pieces])

        def codes(first: int) -> int:
            return faults.add(len(owners), lambda position: faults[first + int(owners[position])])

        x = symbol(self.state.shape)
        others = {node: variable for node, variable in plain.variables.items() if variable is not plain.state}
        system = replace(
            system,
            state=self.state,
            variables={x: self.state, **others, **self._added},
            state_code=codes(plain.state_code),
            solver_code=codes(plain.solver_code),
            chatter_code=codes(plain.chatter_code),
            stiffness_code=codes(plain.stiffness_code),
            instability_code=codes(plain.instability_code),
        )
        views = unpack(x, [node.shape for node in self._pieces])
        return substituted(system, dict(zip(self._pieces, views, strict=True)))
