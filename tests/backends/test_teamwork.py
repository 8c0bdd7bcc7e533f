"""Threads that share the products of a single run."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wireloom as wl
from wireloom.backends.cpu import kernel, team
from wireloom.backends.cpu.function import compiled
from wireloom.backends.llvm.teamwork import IS_PRESENT
from wireloom.ir.node import constant
from wireloom_blocks import Integrator, Layer

UNITS, STEPS, DT = 523, 100, 0.01
RNG = np.random.default_rng(0)
W, START = RNG.normal(size=(UNITS, UNITS)) / UNITS**0.5, RNG.normal(size=UNITS)


def network(kind):
    d = wl.Diagram(parameters={"W": W}, settings={"t_end": STEPS * DT, "dt": DT, "solver": "euler", "record": []})
    if kind == "constant":
        d.add("f", wl.block(lambda x: np.tanh(W @ x))(), inputs=["x"])
    elif kind == "state":
        d.add("f", Layer(size=UNITS, activation="tanh", use_bias=False, weights=W), inputs=["x"])
    d.add("x", Integrator(initial=START), inputs=["tanh(W @ x) - x" if kind == "parameter" else "f - x"])
    return d


@pytest.fixture
def teams(monkeypatch):
    """The teams that runs make, on a machine that seems to have 4 cores."""
    made = []
    monkeypatch.setattr(team, "usable_cores", lambda: 4)
    monkeypatch.setattr(kernel, "Team", lambda *args: made.append(team.Team(*args)) or made[-1])
    return made


@pytest.mark.parametrize("kind", ["constant", "parameter", "state"])
def test_a_single_run_has_the_same_bits_on_any_number_of_threads(kind, teams, monkeypatch):
    expected = START
    for _ in range(STEPS):
        expected = expected + DT * (np.tanh(W @ expected) - expected)
    model = network(kind).compile()
    alone = model.run(threads=1).final["x"]
    assert_allclose(alone, expected, rtol=1e-10, atol=1e-12)
    assert len(teams[-1].desks) == 1
    for threads in 2, 3, None:
        assert_array_equal(model.run(threads=threads).final["x"], alone)
        assert len(teams[-1].desks) == (threads or 4)

    # Helpers that have lost their cores are given parts, and take none.
    monkeypatch.setattr(team.Team, "_start_helpers", lambda self: self.desks[:-1, IS_PRESENT].fill(1))
    for threads in 2, 3, None:
        assert_array_equal(model.run(threads=threads).final["x"], alone)
        assert teams[-1].desks[:-1, :IS_PRESENT].any(axis=1).all()


def test_helpers_end_by_themselves(teams):
    network("constant").run()
    assert len(teams[-1].desks) == 4
    for thread in threading.enumerate():
        if thread.name == "wireloom_helper":
            thread.join(30)
            assert not thread.is_alive()


def test_a_run_goes_on_alone_if_no_thread_can_start(teams, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    model = network("constant").compile()
    expected = model.run(threads=1).final["x"]
    monkeypatch.setattr(team.Thread, "start", refuse)
    assert_array_equal(model.run().final["x"], expected)


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_part_finds_a_row_that_is_read_where_it_lies(is_computed):
    def product(rows, number):
        return constant(W) @ rows.attr.at(number if is_computed else 1)

    assert_allclose(compiled(product)(W[:3], 1), W @ W[1], atol=1e-12)


def test_a_replayed_replica_takes_no_helpers(teams):
    """Replicas that run one by one have a process for each core already."""
    network("constant").run(replicas=3, replica=1)
    assert len(teams[-1].desks) == 1
