"""The studies that start no live run cannot call `setup`, and must not give the result of another model."""

import numpy as np
import pytest

import wireloom as wl
from wireloom_blocks import Integrator


def decay():
    d = wl.Diagram(parameters={"k": 1.0}, settings={"t_end": 2, "setup": lambda sim: sim.set("k", 5.0)})
    d.add("x", Integrator(initial=1), inputs=["-k*x"])
    return d


@pytest.mark.parametrize(
    ("study", "args"),
    [
        (wl.propagate, ()),
        (wl.fit, ({"t": [1.0, 2.0], "x": np.exp([-1.0, -2.0])}, ["k"])),
        (wl.gradient, ("x", "k")),
        (wl.trim, ()),
        (wl.linearize, ("k", "x")),
        (wl.margins, ("x",)),
    ],
)
def test_a_study_that_cannot_call_setup_refuses_it_and_its_remedy_works(study, args):
    with pytest.raises(wl.DiagramError, match=f"{study.__name__} cannot take the setting 'setup'.*setup=None"):
        study(decay(), *args)
    assert str(study(decay(), *args, setup=None))


def test_a_live_run_brings_what_its_setup_did_to_linearize():
    d = decay()
    assert wl.linearize(d, "k", "x", at=d.start()).A[0, 0] == -5
