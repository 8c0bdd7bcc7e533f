import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from study_diagrams import GALLERY, diagram

import wireloom as wl
from wireloom_blocks import Integrator

AIRLINER = wl.load(GALLERY / "airliner.toml").compile()


def level_flight(speed, altitude):
    targets = {"speed": speed, "climb": 0}
    return wl.trim(AIRLINER, ["throttle", "elevator"], targets, "height", parameters={"altitude": altitude})


@pytest.mark.parametrize(
    ("speed", "altitude", "published"),
    [(170, 0, (0.297, -25.7, 22.1)), (500, 0, (0.293, 2.46, 0.580)), (500, 30_000, (0.204, -4.10, 5.43))],
)
def test_the_airliner_has_its_published_trim(speed, altitude, published):
    point = level_flight(speed, altitude)
    assert_allclose([*point.parameters.values(), np.degrees(point.states["alpha.x"])], published, rtol=3e-3)
    model = wl.linearize(AIRLINER, ["throttle", "elevator"], ["speed", "pitch"], at=point)
    assert "not at rest" not in model.summary()
    # Lanchester's phugoid, which leaves out the short period and the change of density.
    slow = np.sort(model.poles.imag[model.poles.imag > 0])[0]
    assert slow == pytest.approx(2**0.5 * 32.17 / speed, rel=0.2)


def test_a_trimmed_diagram_stays_there(tmp_path):
    point = level_flight(400, 10_000)
    point.diagram.save(tmp_path / "trimmed.toml")
    final = wl.load(tmp_path / "trimmed.toml").run(t_end=50).final
    assert_allclose([final["speed"], final["height"]], [400, 10_000], rtol=1e-7)
    assert "ignored" in point.summary()
    assert len(point.plot().axes[0].patches) == 14
    assert "not at rest: " in wl.linearize(AIRLINER, "elevator", "speed").summary()


def test_what_cannot_be_trimmed_is_named():
    with pytest.raises(wl.DiagramError, match=r"more targets \(2\) than free parameters \(1\)"):
        wl.trim(AIRLINER, "throttle", {"speed": 300, "climb": 0}, "height")
    with pytest.raises(wl.DiagramError, match=r"speed.*'throttle' has no effect"):
        level_flight(1200, 0)
    with pytest.raises(wl.DiagramError, match=r"'hieght'.*Did you mean 'height"):
        wl.trim(AIRLINER, ignore="hieght")
    with pytest.raises(wl.DiagramError, match=r"'x\.x' cannot rest"):
        wl.trim(diagram('x = { type = "Integrator", inputs = ["exp(-x)"] }'))


BALANCE = diagram(
    'v = { type = "Integrator", inputs = ["(pull*unit - x - x**3/unit**2)*rate**2 - v*rate"] }\n'
    'x = { type = "Integrator", inputs = ["v"] }',
    "unit = 1\nrate = 1\npull = 10",
).compile()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(-12, 12), st.integers(-9, 9))
def test_units_do_not_matter(length, time):
    point = wl.trim(BALANCE, parameters={"unit": 10.0**length, "rate": 10.0**time})
    assert_allclose([point.states["x.x"], point.states["v.x"]], [2 * 10.0**length, 0], rtol=1e-9)


@pytest.mark.parametrize("period", ["", ", period = 0.1"])
def test_controllers_filters_and_delays_start_at_rest_from_a_saturation(period):
    d = diagram(f"""
    pid = {{ type = "PID", kp = 2, ki = 1, kd = 0.1, low = -4, high = 4, inputs = ["6 - seen"]{period} }}
    late = {{ type = "Delay", delay = 0.1, inputs = ["pid"] }}
    plant = {{ type = "TransferFunction", num = [2], den = [1, 3, 1], inputs = ["late"] }}
    seen = {{ type = "LowPass", tau = 0.1, initial = -1, inputs = ["plant"] }}
    stats = {{ type = "TimeStatistics", inputs = ["seen"] }}
    """)
    result = wl.trim(d).diagram.run(t_end=2, record=["pid", "seen"])
    assert_allclose(result["pid"], 3, rtol=1e-7)
    assert_allclose(result["seen"], 6, rtol=1e-7)


def test_a_limit_is_a_steady_state_and_a_relay_has_none():
    tank = diagram('x = { type = "Integrator", high = 2, inputs = ["5 - x"] }')
    point = wl.trim(tank)
    assert point.states == {"x.x": 2}
    assert point.diagram.run(t_end=1).final["x"] == 2
    with pytest.raises(wl.DiagramError, match="limit cycle"):
        wl.trim(wl.load(GALLERY / "thermostat.toml"))


def test_fields_elements_and_algebraic_loops():
    d = diagram("""
    flow = { type = "Expression", formula = "gain - flow**3" }
    gain = { type = "Gain", gain = 1, inputs = [2] }
    s = { type = "Integrator", initial = [0, 7], inputs = ["[flow - s[0], s[0]]"] }
    """)
    point = wl.trim(d, "gain.gain", {"s[0]": 2}, ignore="s[1]")
    assert point.parameters == pytest.approx({"gain.gain": 5})
    assert_allclose(point.states["s.x"], [2, 7])
    assert point.rates == pytest.approx({"s.x[1]": 2})
    assert_allclose(wl.linearize(d, "gain.gain", "flow", at=point).D, [[2 / 13]])


def test_only_a_state_of_the_block_can_be_overridden():
    d = diagram('c = { type = "PID", ki = 1, inputs = [0] }')
    assert d.run(t_end=0, parameters={"c.integral": 3}).final["c"] == 3
    with pytest.raises(wl.DiagramError, match="lagged"):
        d.run(t_end=0, parameters={"c.lagged": 3})


def test_what_the_motion_conserves_keeps_its_first_value():
    assert_allclose(list(wl.trim(wl.load(GALLERY / "stiff_reaction.toml")).states.values()), [0, 0, 1], atol=1e-6)
    tanks = diagram("""
    pipe = { type = "Delay", delay = 2, inputs = ["a"] }
    a = { type = "Integrator", initial = 9, inputs = ["b/2 - a"] }
    b = { type = "Integrator", initial = 1, inputs = ["pipe - b/2"] }
    """).compile()
    # The pipe holds twice what a does, and so does b.
    assert wl.trim(tanks).states == pytest.approx({"a.x": 2, "b.x": 4, "pipe.x": 2})
    assert wl.trim(tanks, targets={"a": 3}).states["b.x"] == pytest.approx(6)


def test_a_queue_is_refused_only_where_it_is_read():
    with pytest.raises(wl.DiagramError, match="trim cannot take block 'a'"):
        wl.trim(wl.load(GALLERY / "furnaces.toml"))
    d = diagram('a = { type = "Arrivals", interval = 1 }\nout = { type = "Sink", inputs = ["a"] }')
    d.add("x", diagram('x = { type = "Integrator", inputs = [0] }')["x"], inputs=["2 - x"])
    assert wl.trim(d).states == {"x.x": 2}


def test_weights_are_trimmed_unless_they_are_random():
    d = diagram(
        'n = { type = "Layer", size = 1, inputs = ["[x]"] }\nx = { type = "Integrator", inputs = ["n[0] - x"] }'
    )
    with pytest.raises(wl.DiagramError, match=r"'n\.weights', whose first values are random"):
        wl.trim(d)
    point = wl.trim(d, "n.bias", {"x": 3}, parameters={"n.weights": [[-1]]})
    assert_allclose(point.parameters["n.bias"], [6])
    assert_allclose(wl.linearize(d, "n.weights", "x", at=point).B, [[3]])
    assert point.diagram.run(t_end=1).final["x"] == pytest.approx(3)


@pytest.mark.parametrize(("a", "b", "x", "y"), [(-3, -3, -1, -1), (0.3, 4, -1, 1), (1.2, 2, 0.4, 1), (3, -3, 1, -1)])
def test_integrators_that_read_each_other_rest_on_their_limits(a, b, x, y):
    """Each either has no rate, or is pushed against its limit."""
    d = wl.Diagram(parameters={"a": a, "b": b})
    d.add("x", Integrator(low=-1, high=1), ["a - y - x/2"])
    d.add("y", Integrator(low=-1, high=1), ["x + b - y"])
    assert wl.trim(d).states == pytest.approx({"x.x": x, "y.x": y})
