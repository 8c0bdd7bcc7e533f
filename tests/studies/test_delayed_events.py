"""Slopes through delays, where the times of events move with the parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from wiring import integral, wire

import wireloom as wl
from wireloom_blocks import Delay, Relay, Stop, TimeStatistics

VALUES = {"k": 1.5, "late": 0.7, "a": 0.3}


def slopes(cost, t_end, **blocks):
    found = wl.gradient(wire(VALUES, **blocks), cost, list(VALUES), t_end=t_end, rtol=1e-9)
    return [found.slopes[name] for name in VALUES]


def test_a_jump_keeps_its_shift_through_two_delays_and_the_reset_that_it_sets_off():
    k, _, a = VALUES.values()
    found = slopes(
        "area + 10*age",
        4,
        x=integral("k"),
        y=(Delay(delay="late"), "1.0*(x > a)"),
        z=(Delay(delay="2*late"), "y"),
        area=integral("z*age"),
        age=integral(1, 0.0, "z - 0.5", "0"),
    )
    age = 4 - (a / k + 3 * VALUES["late"])  # The area is age**2/2.
    assert_allclose(found, (age + 10) * np.array([a / k**2, -3, -1 / k]), rtol=1e-6)


def test_a_stop_on_a_delayed_signal_moves_with_it():
    k, late, _ = VALUES.values()
    found = slopes("x + y", 9, x=integral("k"), y=(Delay(delay="late"), "x"), end=(Stop(), "y > a"))
    assert_allclose(found, [late, k, 2], rtol=1e-6)  # The cost is 2*a + k*late.


def test_the_peak_of_a_relay_test_moves_with_the_dead_time():
    k, late, _ = VALUES.values()
    found = slopes(
        "seen.max",
        3,
        relay=(Relay(on_above="a", off_below="-a", on=-1, off=1), "x"),
        y=(Delay(delay="late"), "relay"),
        x=integral("k*y"),
        seen=(TimeStatistics(), "x"),
    )
    assert_allclose(found, [late, k, 1], rtol=1e-6)  # The peak is a + k*late.


def test_a_fit_finds_a_plant_with_dead_time_from_a_relay_test():
    def plant(**values):
        return wire(values, y=(Delay(delay="late"), "sign(0.2 - x)"), x=integral("k*y - x"))

    truth = plant(k=1.5, late=0.7).run(t_end=6, record_every=0.11, rtol=1e-10)
    fit = wl.fit(plant(k=1.4, late=0.65), {"t": truth.t, "x": truth["x"]}, ["k", "late"])
    assert_allclose([fit.parameters["k"], fit.parameters["late"]], [1.5, 0.7], rtol=1e-5)


def test_a_jump_that_moves_in_a_delay_of_zero_is_an_error():
    d = wire({"a": 0.3, "late": 0.0}, x=integral(1), y=(Delay(delay="late"), "1.0*(x > a)"), area=integral("y"))
    with pytest.raises(wl.SimulationError, match=r"'y' failed at t = 0\.3.*delay above 0"):
        wl.gradient(d, "area", "a", t_end=1)
