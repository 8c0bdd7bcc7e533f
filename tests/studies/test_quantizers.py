"""Roundings and switches in a loop, in the studies that work with slopes."""

import numpy as np
import pytest

import wireloom as wl
from wireloom_blocks import Expression, Integrator, Quantizer, Relay, SampleHold, WhiteNoise

WRAPPED = "x - 2*pi*round(x/(2*pi))"


class Converter(wl.Block):
    """Twelve bits for -10 to 10, by way of an integer."""

    u = wl.Input()

    @wl.output
    def y(self, u):
        return np.clip(round(u * 4096 / 20) + 2048, 0, 4095) * 20 / 4096 - 10


def loop(sensor, period=None):
    """x' = u + w - q, where q measures x. The sensor is a block or a formula."""
    d = wl.Diagram(parameters={"u": 0.0})
    d.add("w", WhiteNoise())
    if isinstance(sensor, str):
        d.add("q", Expression(formula=sensor, period=period))
    else:
        d.add("q", sensor.replace(period=period), inputs=["x"])
    d.add("x", Integrator(), inputs=["u + w - q"])
    return d


@pytest.mark.parametrize(
    ("sensor", "gain"),
    [
        (Quantizer(step=0.001), 1),
        (Quantizer(), 1),
        (Converter(), 1),
        ("round(x, 3)", 1),
        ("0.01*ceil(x/0.01)", 1),
        ("x // 0.01 * 0.01", 1),
        ("trunc(100*x)/100 + x", 2),
        (WRAPPED, 1),
        ("round(x, 3) - 2*pi*round(round(x, 3)/(2*pi))", 1),
        ("x - 6.283*floor((x + pi)/(2*pi))", 1),
        ("(x + 1)*stop_gradient(floor(x + 2.5))", 2),
        ("x*floor(t + 3)", 3),
    ],
)
def test_a_linear_model_takes_a_quantizer_as_a_gain_and_a_wrap_as_it_is(sensor, gain):
    assert wl.linearize(loop(sensor), "u", "x").A.item() == pytest.approx(-gain)


@pytest.mark.parametrize("sensor", ["round(x)", "x + floor(x/10 + 2.5)"])
def test_a_linear_model_refuses_a_rounding_that_may_be_either(sensor):
    with pytest.raises(wl.DiagramError, match=r"'q'.*stop_gradient.*Quantizer"):
        wl.linearize(loop(sensor), "u", "x")


def test_a_wrap_is_recognised_across_blocks_and_samples():
    d = wl.Diagram(parameters={"u": 0.0, "turn": 6.0})
    d.add("turns", Expression(formula="turn*round(x/turn)", period=0.1))
    d.add("error", Expression(formula="x - turns", period=0.1))
    d.add("x", Integrator(), inputs=["u - error"])
    assert wl.linearize(d, "u", "x").poles == pytest.approx([0.9])


def test_margins_see_through_a_rounding():
    d = wl.Diagram()
    d.add("h", SampleHold(period=0.1), inputs=["-5*round(x, 3)"])
    d.add("x", Integrator(), inputs=["h"])
    assert wl.margins(d, "h").gain == pytest.approx(4)  # The loop gain is 0.5/(z - 1).


@pytest.mark.parametrize(
    ("sensor", "period"), [(Quantizer(step=0.001), None), ("floor(100*x)/100 * round(1.4)", 0.1), (Converter(), 0.1)]
)
def test_a_fine_rounding_closes_a_noisy_loop(sensor, period):
    variance = 0.1 / (1 - 0.9**2) if period else 0.5
    assert wl.propagate(loop(sensor, period), t_end=10).var["x"][-1] == pytest.approx(variance, rel=1e-4)


def test_jumps_beyond_the_spread_stay_flat():
    moments = wl.propagate(loop(f"({WRAPPED})*floor(x/20 + 1.5) + (x > 5)", 0.1), t_end=10)
    assert moments.var["x"][-1] == pytest.approx(0.1 / (1 - 0.9**2), rel=1e-4)


@pytest.mark.parametrize(
    ("sensor", "period", "what"),
    [("round(x)", 0.1, "rounding"), ("sign(x)", 0.1, "comparison"), (Relay(on_above=1, off_below=-1), None, "")],
)
def test_a_jump_within_the_spread_is_refused(sensor, period, what):
    with pytest.raises(wl.DiagramError, match=rf"'q'.*{what} in it jumps.*replicas"):
        wl.propagate(loop(sensor, period), t_end=10)


def test_linear_departures_follow_the_exact_ones_through_a_fine_rounding():
    d = loop("round(x, 3)", 0.1)
    settings = {"t_end": 10, "dt": 0.1, "replicas": 8, "seed": 1}
    exact, linear = (wl.perturb(d, linear=each, **settings).delta.final["x"] for each in (False, True))
    assert linear == pytest.approx(exact, abs=0.001)  # That is one step.


def test_trim_finds_an_exact_rest_behind_a_quantizer_or_says_why_not():
    d = wl.Diagram(parameters={"wanted": 1.0})
    d.add("q", Quantizer(step=0.01), inputs=["x"])
    d.add("drive", Integrator(), inputs=["wanted - q"])
    d.add("x", Integrator(), inputs=["drive - x"])
    assert wl.trim(d).states["x.x"] == pytest.approx(1, abs=0.005)
    with pytest.raises(wl.DiagramError, match="rounding in block 'q'"):
        wl.trim(d, parameters={"wanted": 1.003})
    assert wl.trim(d, parameters={"wanted": 1.003, "q.step": 1e-12}).states["x.x"] == pytest.approx(1.003)


def test_a_gradient_has_the_true_slope():
    d = wl.Diagram(parameters={"a": 1.2})
    d.add("q", Quantizer(), inputs=["a"])
    d.add("x", Integrator(), inputs=["a*q"])
    assert wl.gradient(d, "x", ["a"], t_end=1).slopes["a"] == pytest.approx(1)


def test_a_rounding_in_an_algebraic_loop_is_refused_unless_its_slope_is_cut():
    with pytest.raises(wl.DiagramError, match="algebraic loop through block 'q'"):
        wl.linearize(loop("x - round(q, 3)"), "u", "x")
    with pytest.raises(wl.DiagramError, match="algebraic loop through block 'q'"):
        wl.propagate(loop("x - 0.1*round(q, 3)"), t_end=1)
    geared = wl.linearize(loop("x - q*stop_gradient(floor(q + 3.5))"), "u", "x")
    assert geared.A.item() == pytest.approx(-1 / 4)
