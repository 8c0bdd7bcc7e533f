"""Blocks that differ in their fixed data are still merged, and keep their values."""

import numpy as np
import pytest
from scipy.optimize import brentq

import wireloom as wl
from wireloom_blocks import Expression, Integrator, Layer, Lookup, Patterns


def loops(count):
    """Return a diagram of independent loops, z = sin(t) - k z**p, whose z is negative for half of the time."""
    d = wl.Diagram("Loops", parameters={"drive": 1.0})
    for i in range(count):
        d.add(f"z{i}", Expression(formula=f"drive*sin(t) - 0.1*x - {1.5 + i}*z{i}**{5.0 + 2 * (i % 3)}"))
    d.add("x", Integrator(), inputs=["-x"])
    return d


def tables(count):
    d = wl.Diagram("Tables")
    for i in range(count):
        points = np.linspace(-1, 1, 3 + i) ** 3
        d.add(f"y{i}", Lookup(points=points, values=np.cos(points + i)), inputs=["t - 1.5"])
    return d


def learners(count):
    """Return a diagram of layers with random weights, each fed by a shuffled table of its own length."""
    d = wl.Diagram("Learners")
    for i in range(count):
        d.add(f"p{i}", Patterns(data=np.arange(65 + i), order="shuffled", period=0.5))
        d.add(f"y{i}", Layer(size=3), inputs=[f"p{i}"])
    return d


def test_first_draws_and_shuffles_do_not_depend_on_how_many_blocks_make_them():
    few, many = (learners(count).run(t_end=3, seed=1, replicas=3, record=["y0", "y1"]) for count in (2, 20))
    for name in "y0", "y1":
        np.testing.assert_array_equal(few[name], many[name])
        assert len(np.unique(many[name])) > 9


@pytest.mark.parametrize("diagram", [loops, tables, learners])
def test_the_code_does_not_grow_with_their_number(diagram):
    few, many = (len(diagram(count).compile(t_end=1, dt=0.5).job({}).kernel.text) for count in (20, 60))
    assert many < 1.5 * few


def test_merged_loops_have_their_own_roots():
    result = loops(20).run(t_end=5, record_at=[1.0, 5.0])
    for i in range(20):
        roots = [brentq(lambda z: np.sin(t) - (1.5 + i) * z ** (5 + 2 * (i % 3)) - z, -2, 2) for t in (1, 5)]  # noqa: B023
        assert result[f"z{i}"] == pytest.approx(roots, rel=1e-9)


def test_merged_loops_have_slopes_where_their_numbers_have_none():
    d = loops(20)
    d.add("total", Integrator(), inputs=[" + ".join(f"z{i}" for i in range(20)) + " - total"])
    stiff, explicit = (d.run(t_end=5, solver=solver, rtol=1e-8).final["total"] for solver in ("stiff", "rk45"))
    assert stiff == pytest.approx(explicit, rel=1e-6)


def test_merged_tables_keep_their_ends_and_knots():
    result = tables(30).run(t_end=3, record_at=np.linspace(0, 3, 25).tolist())
    for i in range(30):
        points = np.linspace(-1, 1, 3 + i) ** 3
        assert result[f"y{i}"] == pytest.approx(np.interp(result.t - 1.5, points, np.cos(points + i)), abs=1e-14)
