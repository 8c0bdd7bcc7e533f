"""Trainers that ignore names share their traces, and each still trains its own blocks by its own fields."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wireloom as wl
from wireloom_blocks import Backprop, DeltaRule, Layer, RecursiveLeastSquares

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([1.0, 2.0])
CALLS = []


def one_sample(trainers, inputs=(), layer=lambda i: {"weights": [[0.0, 0.0]]}):
    """Let trainer i train layer i on the input X, once. A "#" in the trainers' inputs stands for i."""
    d = wl.Diagram()
    for i, trainer in enumerate(trainers):
        d.add(f"layer{i}", Layer(size=1, use_bias=False, **layer(i)), inputs=["[1, 2]"])
        d.add(f"trainer{i}", trainer.replace(trains=f"layer{i}"), inputs=[text.replace("#", str(i)) for text in inputs])
    return d.run(t_end=0.5, period=1).final


def weights(final, count):
    return np.array([final[f"layer{i}.weights"][0] for i in range(count)])


def test_many_trainers_are_traced_a_few_times_and_each_takes_its_own_gradients():
    calls = []

    class Twice(wl.Block):
        ignores_names = True
        trains: wl.Trains
        rate: wl.Param
        loss = wl.Input()

        @wl.adjust
        def descend(self, loss, gradient, trained):
            calls.append(None)
            assert all(layer.size == 1 for layer in gradient.blocks.values())
            ((name, slope),) = gradient(loss).items()
            second = gradient(np.sum(slope**2))[name]
            return {name: -self.rate * (slope + second + trained[name])}

    trainers = [Twice(trains="any", rate=i / 8) for i in range(30)]
    final = one_sample(trainers, ["sum((layer# - #)**2)"], lambda i: {"weights": [[i, 1.0]]})
    # The residual is 2, so the slope is 4 X, and the slope of its square is 16 (X @ X) X.
    assert_allclose(weights(final, 30), [[i, 1] - i / 8 * (4 * X + 80 * X + [i, 1]) for i in range(30)])
    assert len(calls) < 10


def test_each_delta_rule_sees_the_activation_of_its_own_layer():
    final = one_sample(
        [DeltaRule(trains="any", rate=1 + i) for i in range(10)],
        ["[1, 2]", "layer#", "1"],
        lambda i: {"weights": [[0.0, 0.0]], "activation": "sigmoid" if i == 7 else "linear"},
    )
    # At 0 the sigmoid is 1/2, and its slope 1/4.
    assert_allclose(weights(final, 10), [(1 + i) * X * (1 / 8 if i == 7 else 1) for i in range(10)])


def test_each_least_squares_trainer_has_its_own_covariance_and_target():
    trainers = [RecursiveLeastSquares(trains="any", covariance=1 + i) for i in range(10)]
    final = one_sample(trainers, ["[1, 2]", "layer#", "#"])
    assert_allclose(weights(final, 10), [i * (1 + i) * X / (1 + (1 + i) * X @ X) for i in range(10)])


def test_a_memory_is_keyed_by_the_real_names_and_can_be_given_under_them():
    trainer = Backprop(trains="any", rate=0.5, optimizer="momentum", momentum=0.25)
    started = trainer.replace(memory={"error": 0.0, "mean layer2.weights": [[8.0, 4.0]]})
    final = one_sample([trainer, trainer, started], ["#*sum(layer#)"])
    means = [0 * X, -X, np.array([2, 1]) - 2 * X]
    for i, mean in enumerate(means):
        assert list(final[f"trainer{i}.memory"]) == ["error", f"mean layer{i}.weights"]
        assert_allclose(final[f"trainer{i}.memory"][f"mean layer{i}.weights"], [mean])
    assert_allclose(weights(final, 3), 0.5 * np.array(means))


def test_a_key_that_is_a_tuple_has_the_real_name():
    class Summing(wl.Block):
        ignores_names = True
        trains: wl.Trains
        sums = wl.State()

        @sums.initial
        def start(self, trained):
            return {(name, "sum"): value + 1 for name, value in trained.items()}

        @wl.adjust
        def nudge(self, sums, trained):
            return {name: sums[name, "sum"] for name in trained}

    final = one_sample([Summing(trains="any")] * 2)
    assert list(final["trainer1.sums"]) == [("layer1.weights", "sum")]
    assert weights(final, 2).tolist() == [[1, 1]] * 2


class Curious(wl.Block):
    """Breaks its promise: it adds 1 more for each place in which it finds the name "layer0"."""

    ignores_names = True
    trains: wl.Trains
    tally: wl.Param = 0.0
    loss = wl.Input()

    @wl.adjust
    def nudge(self, trained, gradient, loss):
        if self.tally > 0:
            CALLS.append(0)
        seen = self.trains, list(trained), list(gradient(loss)), list(gradient.blocks)
        found = sum("layer0" in str(names) for names in seen)
        return dict.fromkeys(trained, len(CALLS) if self.tally > 0 else 1.0 + found)


@pytest.mark.parametrize("count", [1, 10])
def test_no_name_reaches_a_shared_trace(count):
    final = one_sample([Curious(trains="any")] * count, ["layer#"])
    assert weights(final, count).tolist() == [[1, 1]] * count


def test_a_subclass_sees_the_real_names():
    class Heir(Curious):
        pass

    assert weights(one_sample([Heir(trains="any")] * 3, ["layer#"]), 3).tolist() == [[5, 5], [1, 1], [1, 1]]


@pytest.mark.parametrize("count", [1, 10])
def test_hidden_state_behind_a_parameter_is_found_among_shared_trainers(count):
    trainers = [Curious(trains="any", tally=-i) for i in range(count - 1)] + [Curious(trains="any", tally=1)]
    with pytest.raises(wl.DiagramError, match=rf"trainer{count - 1}.*CALLS"):
        one_sample(trainers, ["layer#"])


def test_a_refusal_has_the_real_name():
    with pytest.raises(wl.DiagramError, match=r"'trainer0'.*the weights of 'layer0' have the shape \(1, 2\)"):
        one_sample([DeltaRule(trains="any", rate=1)] * 3, ["[1, 2, 3]", "layer#", "1"])


def test_a_loss_without_a_gradient_is_refused_for_its_own_trainer():
    with pytest.raises(wl.DiagramError, match="'trainer1' cannot train 'layer1'"):
        one_sample([Backprop(trains="any", rate=1)] * 3, ["layer0"])


def test_a_failure_during_the_run_has_the_real_name():
    class Wary(wl.Block):
        ignores_names = True
        trains: wl.Trains
        u = wl.Input()

        @wl.adjust
        def nudge(self, trained, u):
            if u > 1:
                raise ValueError(f"{list(trained)} is at risk")
            return dict.fromkeys(trained, u)

    with pytest.raises(wl.SimulationError, match=r"trainer2.*\['layer2.weights'\] is at risk"):
        one_sample([Wary(trains="any")] * 3, ["t + #"])
