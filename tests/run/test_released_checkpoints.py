"""Checkpoints that release 0.1.0 wrote. `expected.json` has what that release read from them and went on to."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wireloom as wl

RELEASED = Path(__file__).with_name("released")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "entities"])
def test_a_released_checkpoint_goes_on_as_it_would_have(name):
    expected = EXPECTED[name]
    sim = wl.resume(RELEASED / f"{name}.ckpt")
    assert sim.t == expected["saved_at"]
    for signal, value in expected["saved"].items():
        assert_array_equal(sim[signal], value)
    sim.advance(expected["end"])
    for signal, value in expected["final"].items():
        # Far below the solver's tolerance, so a solver that had lost its step size would fail.
        assert_allclose(sim[signal], value, rtol=1e-9)
    result = sim.result()
    assert (len(result.t), result.stats["steps"]) == (expected["rows"], expected["steps"])
    assert {block: len(times) for block, times in result.events.items()} == expected["events"]


def test_released_entities_and_timers_are_in_place_though_later_draws_differ():
    expected = EXPECTED["entities"]
    sim = wl.resume(RELEASED / "entities.ckpt")
    assert {signal: sim[signal] for signal in expected["saved"]} == expected["saved"]
    # The file has a departure at 17.8416 of an entity born at 15.7226, and an arrival at 18.0788.
    before = 9 * sim["out.mean_time"]
    for t, left, come in (17.8415, 9, 10), (17.8417, 10, 10), (18.0787, 10, 10), (18.0789, 10, 11):
        sim.advance(t)
        assert (sim["out.count"], sim["door.count"]) == (left, come)
    assert 10 * sim["out.mean_time"] - before == pytest.approx(17.84158712209778 - 15.722618278814645)
    sim.advance(40)
    assert sim["door.count"] == sim["gate.present"] + sim["desk.present"] + sim["out.count"] > 20
    assert len(sim.result().t) == expected["rows"]
