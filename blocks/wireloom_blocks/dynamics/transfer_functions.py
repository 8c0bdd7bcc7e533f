"""Transfer functions, as a cascade of sections or in the controllable canonical form.

The states lie along the last axis, so that they broadcast with the elements of u.
"""

import ast
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import wireloom as wl
from wireloom import Signal
from wireloom_blocks.arrays import column, pushed, spread
from wireloom_blocks.dynamics import foreign_systems, realisations
from wireloom_blocks.dynamics.foreign_systems import ForeignSystem
from wireloom_blocks.dynamics.linear import TIMINGS_OF_X, LinearSystem, Timing, WithStateX, with_timing

if TYPE_CHECKING:
    import control
    from scipy import signal


class TransferFunction(WithStateX):
    """A transfer function: y = num(s)/den(s) u, from rest, for each element of `u`.

    `num` and `den` list coefficients, with the highest power first. For a high order or a narrow band give `sections`
    instead, which are rows [b0, b1, b2, a0, a1, a2] as SciPy's `output="sos"` returns them. With `domain="z"` all are
    polynomials in z, and the system is sampled. In the s domain, a `period` makes it the sampled system that is exact
    for an input held between samples.

    The block breaks algebraic loops when `num` has a lower degree than `den`. The degree of a formula is known only if
    it is written as a list: num = ["k"], den = ["tau", 1].

    Sections, and polynomials in s, run as a well-scaled cascade, whose states are `state`. Formulas and polynomials in
    z run in the controllable canonical form of SciPy's `tf2ss`, whose states are `x`. Giving `x` a first value also
    chooses that form. Coefficients that follow signals run in the observable canonical form, in which y does not jump
    with them: num = [1], den = ["tau", 1] is tau y' + y = u at all times.

    `TransferFunction.from_system` makes the block from a system of python-control or SciPy. `to_control` and `to_scipy`
    convert it back.
    """

    num: wl.Param | None = None
    den: wl.Param | None = None
    sections: np.ndarray | None = None

    state = wl.State()

    @classmethod
    def from_system(cls, system: ForeignSystem, **fields: Any) -> Self:
        """Return the block for a system of python-control or SciPy, in any of their forms, with its period."""
        return cls(**foreign_systems.transfer_fields(system) | foreign_systems.time_base(system) | fields)

    def to_control(self) -> "control.LTI":
        """Return this system for python-control. Sections become a state-space system."""
        import control

        if self.sections is not None:
            (sections,) = self.numbers("sections")
            return control.ss(*realisations.cascade(sections, self.domain == "z"), self.time_step())
        return control.tf(*map(np.array, self.numbers("num", "den")), self.time_step())

    def to_scipy(self) -> "signal.lti | signal.dlti":
        """Return this system for `scipy.signal`. Sections become zeros, poles and a gain."""
        from scipy import signal

        step = {"dt": self.time_step()} if self.domain == "z" else {}
        if self.sections is not None:
            return signal.ZerosPolesGain(*realisations.roots_of_sections(*self.numbers("sections")), **step)
        return signal.TransferFunction(*self.numbers("num", "den"), **step)

    def check(self) -> None:
        if any((polynomial is None) == (self.sections is None) for polynomial in (self.num, self.den)):
            raise ValueError("It needs either both 'num' and 'den', or 'sections'.")
        if self.sections is None:
            _check_polynomials(self.num, self.den)
            return
        if self.sections.shape[1:] != (6,) or not np.isfinite(self.sections).all():
            raise ValueError("Its 'sections' must be rows of 6 finite numbers, [b0, b1, b2, a0, a1, a2].")
        zeros = sum(max(_degree(section[:3]), 0) for section in self.sections)
        poles = sum(_degree(section[3:]) for section in self.sections)
        if zeros > poles or not self.sections[:, 3:].any(axis=1).all():
            raise ValueError("Its 'sections' must have no more zeros than poles, and no denominator that is all 0.")

    def is_cascade(self) -> bool:
        """Tell whether the block runs as a cascade of sections."""
        if self.sections is not None:
            return True
        has_formulas = isinstance(self.num, str) or isinstance(self.den, str)
        return self.domain == "s" and not has_formulas and self.x is None

    def unused_fields(self, wired: frozenset[str]) -> dict[str, str]:
        if self.is_cascade():
            return {"x": "sections have no canonical form. Give the first value of 'state' instead"}
        return {"state": "the block runs in the canonical form. Give the first value of 'x' instead"}

    def upgraded(self, checkpoint_format: int, wired: frozenset[str]) -> wl.Block:
        block = super().upgraded(checkpoint_format, wired)
        # Format 1 saved the states of the canonical form.
        return block.replace(x=0.0) if checkpoint_format == 1 and self.is_cascade() else block

    def specialize(self, wired: frozenset[str]) -> wl.Block:
        if self.sections is not None:
            return self.cascade(self.sections)
        num, num_length = _trimmed(self.num)
        den, den_length = _trimmed(self.den)
        if den_length == 1:
            return self.as_type(_Ratio, num=num, den=den)
        if self.is_cascade():
            return self.cascade(realisations.sections_of_polynomials(np.atleast_1d(num), den))
        is_strict = bool(num_length and den_length and num_length < den_length)
        if self.follows("num") or self.follows("den"):
            output: type[LinearSystem] = _StrictObservable if is_strict else _Observable
        else:
            output = _StrictCanonical if is_strict else _Canonical
        return self.as_type(with_timing(output, TIMINGS_OF_X[self.timing()]), num=num, den=den)

    def cascade(self, sections: np.ndarray) -> wl.Block:
        """Return the block that runs these sections."""
        if any(_degree(section[:3]) > _degree(section[3:]) for section in sections):
            sections = realisations.sections_of_roots(*realisations.roots_of_sections(sections))
        a, b, c, d = realisations.cascade(sections, self.domain == "z")
        if not len(a):
            return self.as_type(_Ratio, num=d[0], den=1.0)
        cls = with_timing(_Cascade if d.any() else _StrictCascade, _TIMINGS_OF_CASCADE[self.timing()])
        terms = tuple(tuple(np.flatnonzero(row).tolist()) for row in np.block([[a, b], [c, d]]))
        return self.as_type(cls, A=a, B=b, C=c, D=d, terms=terms)

    @wl.output
    def y(self, u: Signal) -> Signal:
        """The response, which the specialized block computes from its states."""


def _degree(coefficients: Signal) -> int:
    """Return the degree of a polynomial, or -1 if it is 0."""
    return len(np.trim_zeros(np.atleast_1d(coefficients), "f")) - 1


def _check_polynomials(num: Signal, den: Signal) -> None:
    if max(np.ndim(num), np.ndim(den)) > 1 or not np.size(num) or not np.any(den):
        raise ValueError("Its 'num' and 'den' must be lists of coefficients, and 'den' cannot be all 0.")
    if _degree(num) > _degree(den):
        raise ValueError(
            f"Its 'num' has degree {_degree(num)}, above the {_degree(den)} of its 'den', "
            "so it would have to see the future. Add a fast pole, or with domain 'z', zeros at the end of 'den'."
        )


def _trimmed(coefficients: wl.Param) -> tuple[wl.Param, int | None]:
    """Return coefficients without leading zeros, and their count, which is None for a formula that is no list."""
    if not isinstance(coefficients, str):
        kept = np.trim_zeros(np.atleast_1d(coefficients), "f")
        return (kept, len(kept)) if len(kept) else (0.0, 1)
    tree = ast.parse(coefficients.strip(), mode="eval").body
    if not isinstance(tree, ast.List):
        return coefficients, None
    terms = [ast.unparse(term) for term in tree.elts]
    while len(terms) > 1 and terms[0] in ("0", "0.0"):
        del terms[0]
    return terms, len(terms)


class _Ratio(wl.Block):
    """A `TransferFunction` of degree 0, which is a gain and has no state."""

    num: wl.Param
    den: wl.Param

    u = wl.Input()

    @wl.output
    def y(self, u: Signal) -> Signal:
        return np.ravel(self.num)[-1] / np.ravel(self.den)[-1] * u


class _ElementWise(LinearSystem):
    """The base of systems that filter each element of u by itself."""

    def combined(self, a: Signal, b: Signal, x: Signal, u: Signal) -> Signal:
        return (x * np.ones(np.shape(a)[0])) @ a.T + column(u) * b[:, 0]


class _Canonical(_ElementWise, WithStateX):
    """A `TransferFunction` in the controllable canonical form."""

    num: wl.Param
    den: wl.Param

    def check(self) -> None:
        if np.size(self.den) > 1 and self.den[0] == 0:
            raise ValueError("Its 'den' starts with 0, which would change its order. Leave that coefficient out.")

    def monic(self) -> tuple[Signal, Signal]:
        """Return both polynomials at one length, scaled so that the denominator starts with 1."""
        den = np.atleast_1d(self.den)
        num = np.concatenate([np.zeros(np.size(den)), np.atleast_1d(self.num)])[-np.size(den) :]
        return num / den[0], den / den[0]

    @WithStateX.x.initial
    def start(self) -> Signal:
        return np.zeros(np.size(self.den) - 1)

    @wl.output
    def y(self, x: Signal, u: Signal) -> Signal:
        num, den = self.monic()
        return np.sum((num[1:] - num[0] * den[1:]) * x, axis=-1) + num[0] * u

    def dynamics(self) -> tuple[Signal, Signal]:
        order = np.size(self.den) - 1
        b = np.eye(order, 1)
        return np.eye(order, k=-1) - b * self.monic()[1][1:], b

    def change(self, x: Signal, u: Signal) -> Signal:
        _, den = self.monic()
        x = x * np.ones(np.size(den) - 1)
        return pushed(u - np.sum(den[1:] * x, axis=-1), x)


class _StrictCanonical(_Canonical):
    """The canonical form where `num` has a lower degree than `den`."""

    def y(self, x: Signal) -> Signal:  # type: ignore[override]
        return np.sum(self.monic()[0][1:] * x, axis=-1)


class _Observable(_Canonical):
    """A `TransferFunction` in the observable canonical form, whose first state is the output less its direct part."""

    def y(self, x: Signal, u: Signal) -> Signal:
        return (x * np.ones(np.size(self.den) - 1))[..., 0] + self.monic()[0][0] * u

    def dynamics(self) -> tuple[Signal, Signal]:
        num, den = self.monic()
        order = np.size(den) - 1
        return np.eye(order, k=1) - column(den[1:]) * np.eye(1, order), column(num[1:] - num[0] * den[1:])

    def change(self, x: Signal, u: Signal) -> Signal:
        return self.combined(*self.dynamics(), x, u)


class _StrictObservable(_Observable):
    """The observable form where `num` has a lower degree than `den`."""

    def y(self, x: Signal) -> Signal:  # type: ignore[override]
        return (x * np.ones(np.size(self.den) - 1))[..., 0]


class _Cascade(_ElementWise):
    """A `TransferFunction` as the matrices of a cascade of sections."""

    A: wl.Param
    B: wl.Param
    C: wl.Param
    D: wl.Param
    terms: tuple[tuple[int, ...], ...]
    """For each row of [[A, B], [C, D]], the columns that are not 0. Most are 0, and need no arithmetic."""

    state = wl.State()

    def dynamics(self) -> tuple[Signal, Signal]:
        return self.A, self.B

    def row(self, index: int, state: Signal, u: Signal) -> Signal:
        """Return one element of the state's change, or for the index after the last state, the output."""
        order = len(self.terms) - 1
        of_states, of_input = (self.A[index], self.B[index, 0]) if index < order else (self.C[0], self.D[0, 0])
        products = [of_states[k] * state[..., k] if k < order else of_input * u for k in self.terms[index]]
        return sum(products[1:], products[0]) if products else 0 * state[..., 0]

    def change(self, x: Signal, u: Signal) -> Signal:
        x = spread(x, self.start())
        return np.stack([spread(self.row(k, x, u), x[..., 0], u) for k in range(len(self.terms) - 1)], axis=-1)

    @state.initial
    def start(self) -> Signal:
        return np.zeros(len(self.terms) - 1)

    @wl.output
    def y(self, state: Signal, u: Signal) -> Signal:
        return self.row(len(self.terms) - 1, spread(state, self.start()), u)


class _StrictCascade(_Cascade):
    """A cascade with fewer zeros than poles."""

    def y(self, state: Signal) -> Signal:  # type: ignore[override]
        return super().y(state, None)


class _CascadeState(LinearSystem):
    """The base of the ways in which the state of a cascade moves."""

    state = wl.State()


class _ContinuousCascade(_CascadeState):
    @_CascadeState.state.derivative
    def rate(self, state: Signal, u: Signal) -> Signal:
        return self.change(state, u)


class _SampledCascade(_CascadeState):
    @_CascadeState.state.update
    def advance(self, state: Signal, u: Signal) -> Signal:
        return self.change(state, u)


class _HeldCascade(_CascadeState):
    @_CascadeState.state.update
    def advance(self, state: Signal, u: Signal, period: float) -> Signal:
        return self.after_hold(state, u, period)


_TIMINGS_OF_CASCADE: dict[Timing, type[LinearSystem]] = {
    "continuous": _ContinuousCascade,
    "sampled": _SampledCascade,
    "held": _HeldCascade,
}
