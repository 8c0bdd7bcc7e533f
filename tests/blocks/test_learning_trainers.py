"""Each trainer against differences of its loss, or against the same rule written out in NumPy."""

import numpy as np
import pytest

import wireloom as wl
import wireloom_blocks as b
from wireloom.functions import sigmoid, softmax

RNG = np.random.default_rng(5)
X, TARGETS = RNG.normal(size=(12, 3)), RNG.dirichlet([1, 1], size=12)
W, BIAS = RNG.normal(size=(2, 3)), RNG.normal(size=2)


def slopes(loss, point):
    """Return central differences, which are good to about 1e-9."""
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([(loss(point + step) - loss(point - step)) / 2e-6 for step in steps], point.shape)


def layer(activation="linear", **fields):
    d = wl.Diagram()
    d.add("p", b.Patterns(data=X, targets=TARGETS))
    d.add("n", b.Layer(size=2, activation=activation, weights=W, bias=BIAS, **fields), inputs=["p.x"])
    return d


def with_backprop(d, enable=None, loss=b.SquaredError, **fields):
    d.add("e", loss(), inputs=["n", "p.target"])
    d.add("r", b.Backprop(trains="n", **fields), inputs=["e", enable])
    return d


def both(result):
    return np.column_stack([result.final["n.weights"], result.final["n.bias"]])


def net(weights, rows):
    return X[rows] @ weights[:, :-1].T + weights[:, -1]


START = np.column_stack([W, BIAS])


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize(("batch", "average"), [(1, True), (3, True), (3, False)])
def test_backprop_follows_its_optimizer_and_drops_an_unfinished_batch(optimizer, batch, average, debug):
    weights, mean, square = START, 0, 0
    for count in range(1, 11 // batch + 1):
        rows = slice((count - 1) * batch, count * batch)

        def loss(w, rows=rows):
            return np.sum((np.tanh(net(w, rows)) - TARGETS[rows]) ** 2)

        g, error = slopes(loss, weights) / (batch if average else 1), loss(weights) / batch
        if optimizer == "adam":
            mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g**2
            g = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
        elif optimizer == "momentum":
            g = mean = 0.9 * mean + g
        weights = weights - 0.05 * g
    d = with_backprop(layer("tanh"), rate=0.05, optimizer=optimizer, batch=batch, average=average)
    result = d.run(t_end=11, debug=debug)
    assert both(result) == pytest.approx(weights, abs=1e-6)
    assert result.final["r.error"] == pytest.approx(error, abs=1e-6)
    assert np.isinf(result["r.error"][:batch]).all() and np.isfinite(result["r.error"][batch:]).all()


@pytest.mark.parametrize(("activation", "f"), [("linear", np.positive), ("sigmoid", sigmoid), ("softmax", softmax)])
def test_the_delta_rule_descends_half_the_squared_error(activation, f):
    d = layer(activation)
    d.add("r", b.DeltaRule(trains="n", rate=0.1, batch=4), inputs=["p.x", "n", "p.target"])
    result = d.run(t_end=4)

    def loss(w):
        return np.mean((f(net(w, slice(4))) - TARGETS[:4]) ** 2)  # Over two outputs, the mean is half the sum.

    assert both(result) == pytest.approx(START - 0.1 * slopes(loss, START), abs=1e-8)
    assert result.final["r.error"] == pytest.approx(loss(START))


def test_the_delta_rule_takes_an_output_measured_behind_a_delay():
    d = wl.Diagram()
    d.add("u", b.GaussianNoise())
    d.add("line", b.DelayLine(taps=3), inputs=["u"])
    d.add("n", b.Layer(size=1, use_bias=False, weights=0), inputs=["line[:2]"])
    d.add("heard", b.UnitDelay(), inputs=["n"])
    d.add("r", b.DeltaRule(trains="n", rate=0.05), inputs=["line[1:]", "heard", "line[1] - 2*line[2]"])
    assert d.run(t_end=2000, seed=1).final["n.weights"][0] == pytest.approx([1, -2])


def test_the_perceptron_rule_descends_the_perceptron_criterion():
    labels = (TARGETS > 0.5) * 1.0
    d = layer("step")
    d.add("r", b.PerceptronRule(trains="n", rate=0.1, batch=12), inputs=["p.x", "n", "p.target > 0.5"])
    result, rows = d.run(t_end=12), slice(12)
    criterion = slopes(lambda w: np.sum(np.maximum(0, (1 - 2 * labels) * net(w, rows))) / 12, START)
    assert both(result) == pytest.approx(START - 0.1 * criterion, abs=1e-8)
    assert result.final["r.error"] == pytest.approx(np.mean((net(START, rows) >= 0) != labels))


@pytest.mark.parametrize("forgetting", [1.0, 0.9])
def test_recursive_least_squares_leaves_no_slope_in_the_weighted_squared_error(forgetting):
    d = layer()
    rule = b.RecursiveLeastSquares(trains="n", forgetting=forgetting, covariance=10)
    d.add("r", rule, inputs=["p.x", "n", "p.target"])

    def loss(w):
        squares = np.sum((net(w, slice(12)) - TARGETS) ** 2, axis=1)
        return forgetting ** np.arange(11, -1, -1) @ squares + forgetting**12 / 10 * np.sum((w - START) ** 2)

    assert slopes(loss, both(d.run(t_end=12))) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("forgetting", [1.0, 0.9])
def test_recursive_least_squares_finds_the_same_fit_in_any_units(forgetting):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 4)), rng.normal(size=40)
    x[0, 0], x[:, 3] = 1e-17, 0  # One input starts as rounding, and another never moves.
    ages = np.sqrt(forgetting) ** np.arange(39, -1, -1)
    expected = np.linalg.lstsq(np.column_stack([x[:, :3], np.ones(40)]) * ages[:, None], y * ages)[0]
    units = np.array([1e-5, 1e9, 1e-12, 1])
    d = wl.Diagram()
    d.add("p", b.Patterns(data=np.column_stack([x * units, y]), target=4))
    d.add("n", b.Layer(size=1, weights=[[0, 0, 0, 7]]), inputs=["p.x"])
    d.add("r", b.RecursiveLeastSquares(trains="n", forgetting=forgetting), inputs=["p.x", "n", "p.target"])
    final = d.run(epochs=1).final
    assert final["n.weights"][0] * units == pytest.approx([*expected[:3], 7], rel=1e-8)
    assert final["n.bias"] == pytest.approx(expected[3], rel=1e-8)


@pytest.mark.parametrize("forgetting", [1.0, 0.9])
def test_recursive_least_squares_stays_calm_on_inputs_that_repeat_each_other(forgetting):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(3000, 8)), 0.1 * rng.normal(size=3000)
    x[:20] *= np.geomspace(1e-17, 1, 20)[:, None]  # They start from rest, so the first fits are huge.
    inputs = np.column_stack([x, x[:, 0] + x[:, 1] / 3])
    y = x @ np.arange(8.0) + noise
    d = wl.Diagram()
    d.add("p", b.Patterns(data=np.column_stack([inputs, y]), target=9))
    d.add("n", b.Layer(size=1, weights=0, use_bias=False), inputs=["p.x"])
    d.add("r", b.RecursiveLeastSquares(trains="n", forgetting=forgetting), inputs=["p.x", "n", "p.target"])
    (weights,) = d.run(epochs=1).final["n.weights"]
    ages = np.sqrt(forgetting) ** np.arange(2999, -1, -1)
    assert inputs @ weights == pytest.approx(x @ np.linalg.lstsq(x * ages[:, None], y * ages)[0], abs=1e-8)
    assert np.abs(weights).max() < 20


def oja(weights, **fields):
    d = wl.Diagram()
    d.add("p", b.Patterns(data=X))
    d.add("n", b.Layer(size=len(weights), use_bias=False, weights=weights), inputs=["p.x"])
    d.add("r", b.OjaRule(trains="n", batch=12, **fields), inputs=["p.x", "n"])
    return d


def test_ojas_rule_descends_the_reconstruction_error_from_orthonormal_weights():
    start = np.linalg.qr(W.T).Q.T
    expected = start - 0.1 * slopes(lambda w: np.sum((X - X @ w.T @ w) ** 2) / 24, start)
    assert oja(start, rate=0.1).run(epochs=1).final["n.weights"] == pytest.approx(expected, abs=1e-8)


def test_ojas_rule_finds_the_first_principal_component():
    found = oja([[0.3, 0.2, 0.1]], rate=0.2).run(epochs=1000, record=[]).final["n.weights"][0]
    assert abs(found) == pytest.approx(abs(np.linalg.svd(X).Vh[0]))


@pytest.mark.parametrize(
    ("trainer", "inputs"),
    [
        (b.Backprop(trains="n", rate=0.1), ["sum((n - p.target)**2)"]),
        (b.Backprop(trains="n", rate=0.1, batch=2, optimizer="adam"), ["sum((n - p.target)**2)"]),
        (b.DeltaRule(trains="n", rate=0.1, batch=3), ["p.x", "n", "p.target"]),
        (b.PerceptronRule(trains="n", rate=0.1), ["p.x", "n", "p.target"]),
        (b.OjaRule(trains="n", rate=0.01, batch=2), ["p.x", "n"]),
        (b.RecursiveLeastSquares(trains="n", forgetting=0.9), ["p.x", "n", "p.target"]),
    ],
)
def test_a_disabled_sample_is_as_good_as_absent(trainer, inputs):
    gated, sparse = layer(), layer()
    gated.add("r", trainer, inputs=[*inputs, "t % 2 == 0"])
    sparse.add("r", trainer, inputs=inputs)
    first, second = gated.run(epochs=1), sparse.run(epochs=1, parameters={"p.rows": range(0, 12, 2)})
    assert both(first) == pytest.approx(both(second)) and not np.allclose(both(first), START)
    assert first.final["r.error"] == pytest.approx(second.final["r.error"])


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("period", [None, 1, 0.5])
def test_cross_entropy_has_the_right_gradient_where_a_probability_underflows(period, debug):
    d = wl.Diagram(settings={"period": 1})
    d.add("n", b.Layer(size=2, activation="softmax", weights=[[2000], [0]], period=period), inputs=["[1]"])
    d.add("e", b.CrossEntropy(), inputs=["n", "[0, 1]"])
    d.add("r", b.Backprop(trains="n", rate=1, period=1), inputs=["e"])
    result = d.run(t_end=1, debug=debug)
    assert result.final["n.weights"].tolist() == [[1999], [1]]
    if period is None and not debug:
        assert result["e"][0] == 2000


def test_cross_entropy_is_stable_after_a_softmax_of_constants_and_skips_zero_targets():
    d = wl.Diagram()
    d.add("s", b.Softmax(), inputs=["[1000, 0, -inf]"])
    d.add("stable", b.CrossEntropy(), inputs=["s", "[0, 1, 0]"])
    d.add("plain", b.CrossEntropy(), inputs=["[0.5, 0.5, 0]", "[1, 0, 0]"])
    final = d.run(t_end=0).final
    assert (final["stable"], final["plain"]) == (1000, pytest.approx(np.log(2)))


@pytest.mark.parametrize(("activation", "f"), [("softmax", softmax), ("sigmoid", sigmoid)])
def test_cross_entropy_descends_by_its_differences(activation, f):
    result = with_backprop(layer(activation), loss=b.CrossEntropy, rate=0.1).run(t_end=1)
    expected = START - 0.1 * slopes(lambda w: -TARGETS[0] @ np.log(f(net(w, 0))), START)
    assert both(result) == pytest.approx(expected, abs=1e-8)


def test_backprop_trains_radial_units_and_a_recurrent_layer():
    first = {"u.centers": W, "u.width": np.array([1.0, 2]), "n.weights": W[:, :2], "n.feedback": W[:, 1:]}
    d = wl.Diagram()
    d.add("p", b.Patterns(data=X, targets=TARGETS))
    d.add("u", b.RadialBasis(centers=W, width=first["u.width"]), inputs=["p.x"])
    d.add("n", b.Recurrent(size=2, weights=W[:, :2], feedback=W[:, 1:]), inputs=["u"])
    d.add("r", b.Backprop(trains=["u", "n"], rate=1), inputs=["sum((n - p.target)**2)", "t == 1"])

    def respond(v, x, context):
        units = np.exp(-np.sum((x - v["u.centers"]) ** 2, axis=1) / (2 * v["u.width"] ** 2))
        return np.tanh(v["n.weights"] @ units + v["n.feedback"] @ context)

    context, final = respond(first, X[0], np.zeros(2)), d.run(t_end=2).final
    for name, value in first.items():
        g = slopes(lambda v, name=name: np.sum((respond(first | {name: v}, X[1], context) - TARGETS[1]) ** 2), value)
        assert final[name] == pytest.approx(value - g, abs=1e-8)


def test_each_replica_learns_as_it_would_alone_at_its_own_rate():
    d = wl.Diagram(parameters={"rate": {"linspace": [0.01, 0.1]}})
    d.add("p", b.Patterns(data=X, targets=TARGETS, order="shuffled"))
    d.add("n", b.Layer(size=2, activation="softmax"), inputs=["p.x"])
    model = with_backprop(d, loss=b.CrossEntropy, rate="rate", optimizer="adam").compile(epochs=3, replicas=9, seed=1)
    weights = model.run().final["n.weights"]
    assert np.array_equal(weights[4], model.run(replica=4).final["n.weights"])
    assert len(np.unique(weights[:, 0, 0])) == 9


@pytest.mark.parametrize("size", [2, 40])
def test_a_diverging_rate_is_named(size):
    d = wl.Diagram()
    d.add("p", b.Patterns(data=X))
    d.add("n", b.Layer(size=size), inputs=["p.x"])
    d.add("r", b.Backprop(trains="n", rate=50), inputs=["sum(n**2)"])
    with pytest.raises(wl.SimulationError, match="lower rate"):
        d.run(t_end=10_000, record=[])


@pytest.mark.parametrize(
    ("trainer", "inputs", "message"),
    [
        (b.DeltaRule(trains="n", rate=1), ["p.x", "n", "p.target[0]"], "size 2 .* size 1"),
        (b.PerceptronRule(trains="n", rate=1), ["p.x[:2]", "n", "p.target"], r"weights of 'n' .* \(2, 3\)"),
        (b.Backprop(trains="n", rate=1), ["n"], "one number"),
        (b.Backprop(trains="n", rate=1), ["sum(floor(n))"], "'n': floor is in the way"),
        (b.Backprop(trains="n", rate=1), ["sum(n > 0)"], "'n': a comparison"),
        (b.Backprop(trains="n", rate=1), ["sum(stop_gradient(softmax(n)))"], "'n': stop_gradient is in the way"),
        (b.Backprop(trains="n", rate=1), ["sum(step(sigmoid(floor(n))))"], "'n': (floor|a comparison)"),
        (b.Backprop(trains="n", rate=1), ["sum(floor(sigmoid(n)))"], "'n': floor is in the way"),
        (b.Backprop(trains="n", rate=1), ["sum(p.x)"], "does not depend"),
        (b.Backprop(trains="n", rate=-1), ["sum(n)"], "'rate' must be 0 or above"),
    ],
)
def test_a_trainer_that_cannot_work_says_why(trainer, inputs, message):
    d = layer()
    d.add("r", trainer, inputs=inputs)
    with pytest.raises(wl.DiagramError, match=message):
        d.run(t_end=1)


class Affine(wl.Block):
    x = wl.Input()
    parts = wl.State({"w": W, "b": BIAS}, trainable=True)

    @wl.output
    def y(self, x, parts):
        return parts["w"] @ x + parts["b"]


@pytest.mark.parametrize("fields", [{}, {"optimizer": "adam", "batch": 2}])
def test_a_dict_of_arrays_is_trained_and_frozen_like_separate_states(fields):
    d = with_backprop(layer(), rate=0.1, **fields)
    expected = d.run(epochs=1).final
    d.replace("n", Affine())
    parts = d.frozen(d.run(epochs=1))["n"].parts
    assert parts["w"] == pytest.approx(expected["n.weights"]) and parts["b"] == pytest.approx(expected["n.bias"])


def test_the_gradient_passes_through_an_algebraic_loop():
    d = wl.Diagram()
    d.add("n", b.Layer(size=1, weights=[[0.2]], bias=1), inputs=["n"])
    d.add("r", b.Backprop(trains="n", rate=0.01), inputs=["n"])
    # n = bias/(1 - weight)
    assert both(d.run(t_end=1))[0] == pytest.approx([0.2 - 0.01 / 0.8**2, 1 - 0.01 / 0.8])
