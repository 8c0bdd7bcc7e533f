"""Replicas with guards or stops that take turns in step must have the bits of replicas that each go alone."""

import numpy as np
import pytest
from same_bits import arrays_of

import wireloom as wl
import wireloom_blocks as lib
from wireloom.backends.cpu import backend, kernel
from wireloom.backends.llvm import jit, refilling
from wireloom.dynamics.loop.integration import Integration

SETTINGS = {"t_end": 3, "dt": 0.01, "replicas": 150, "seed": 1, "threads": 1}


def first_passage():
    """A stop, a forcing with a time event, rows inside steps, a probe, and replicas that fail."""
    settings = {"record": ["x"], "record_every": 0.125, "on_failure": "drop", "t_start": -0.5}
    d = wl.Diagram(parameters={"level": {"uniform": [0.5, 1.5]}}, settings=settings)
    d.add("w", lib.WhiteNoise(intensity=0.5))
    d.add("x", lib.Integrator(), inputs=["w + sqrt(x + 0.6)*where(t > 0.333, cos(t), 0.2)"])
    d.add("arrived", lib.Stop(), inputs=["x > level"])
    d.add("spread", lib.EnsembleStatistics(), inputs=["x"])
    return d


def neurons():
    """Resets at very different rates, which fill the event log, with a threshold that is sampled on a slower clock."""
    d = wl.Diagram(parameters={"drive": {"linspace": [0, 12]}}, settings={"record": ["v"], "solver": "heun"})
    d.add("w", lib.WhiteNoise(intensity=0.1))
    d.add("threshold", lib.UniformNoise(low=0.7, high=1.3, period=0.075))
    d.add("v", lib.Integrator(), inputs={"u": "drive - v + w", "reset": "v - threshold", "value": 0})
    d.add("extremes", lib.TimeStatistics(), inputs=["v"])
    return d


def ruin():
    """No solver, and a stop that is checked at instants."""
    d = wl.Diagram(settings={"record": ["wealth"], "record_every": 0.1})
    d.add("gain", lib.GaussianNoise(period=0.01))
    d.add("wealth", lib.Integrator(initial=8, period=0.01), inputs=["100*gain"])
    d.add("ruined", lib.Stop(), inputs=["wealth < 0"])
    return d


@pytest.mark.parametrize("case", [first_passage, neurons, ruin])
def test_replicas_in_step_have_the_bits_of_replicas_that_go_alone(case, monkeypatch):
    monkeypatch.setattr(jit, "register_width", lambda: 2)
    monkeypatch.setattr(backend, "FEWEST_REPLICAS_IN_STEP", 2)
    monkeypatch.setattr(refilling, "TURN", 15)
    monkeypatch.setattr(refilling, "FEWEST_PACKS_IN_STEP", 2)
    monkeypatch.setattr(kernel, "WINDOW_NUMBERS", 500)
    model = case().compile(**SETTINGS)
    assert "@packs_in_step" in model.job({}).kernel.text
    result = model.run()
    assert len(np.unique(result.t_final)) > 20 or result.stats["events"] > 1000
    monkeypatch.setattr(backend, "LARGEST_STATE_IN_LANES", 0)
    alone = arrays_of(case().run(**SETTINGS))
    for name, array in arrays_of(result).items():
        np.testing.assert_array_equal(array, alone[name], name)


def test_walks_that_end_at_a_stop_take_nearly_all_their_steps_together(monkeypatch):
    take_step = Integration._step

    def counting_lone_steps_as_rejections(self):
        rejections = self._context.replica.rejections
        rejections.set(rejections.get() + (self._context.departures is None))
        take_step(self)

    monkeypatch.setattr(Integration, "_step", counting_lone_steps_as_rejections)
    d = wl.Diagram(settings={"t_end": 30, "dt": 0.002, "replicas": 2000, "seed": 1, "threads": 1, "solver": "euler"})
    d.add("w", lib.WhiteNoise(intensity=0.25))
    d.add("x", lib.Integrator(), inputs=["1 + w"])
    d.add("arrived", lib.Stop(), inputs=["x > 1"])
    result = d.run()
    assert 2000 <= result.stats["rejections"] < 0.01 * result.stats["steps"]
    # The time has the mean 1 and the standard deviation 1/2. Steps that miss a crossing add about 0.013.
    assert result.t_final.mean() == pytest.approx(1.013, abs=4 * 0.5 / np.sqrt(2000))
