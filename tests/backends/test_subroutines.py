"""A subroutine gives the values of its formulas, wherever it is entered, with one copy of their code."""

import numpy as np
import pytest
from equations import scalars

from wireloom.backends.cpu.function import compiled
from wireloom.ir.node import symbol
from wireloom.ir.program import Variable, loop, when
from wireloom.ir.subroutines import Subroutine


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("size", [3, 40])
def test_a_subroutine_gives_the_bits_of_its_formulas_in_branches_and_loops(size, lanes):
    def program(shares, first, gains):
        def formulas(x, scale):
            return [np.sin(1e18 * x[::-1]) * (gains * gains) + scale * np.exp(gains[0]), (x * x).sum() > scale]

        parameters = symbol((size,)), symbol()
        f = Subroutine(formulas(*parameters), parameters) if shares else formulas
        # The first result and a large value of the caller's must both outlast the later entries.
        earlier, _ = f(first, first[0])
        doubled = Variable.holding(2 * first).get() + earlier
        x, count = Variable.holding(first), Variable.holding(first[1])
        with loop(lambda: count.get() < 3):
            new, is_large = f(x.get(), count.get())
            with when(is_large & (new[0] > 0)):
                x.set(f(new, new[1])[0] - new)
            count.set(count.get() + 1)
        return x.get(), earlier, doubled

    arguments = np.random.default_rng(size).normal(size=(2, 8, size) if lanes > 1 else (2, size))
    shared, in_place = (compiled(lambda *args, s=shares: program(s, *args), lanes)(*arguments) for shares in (1, 0))
    for found, expected in zip(shared, in_place, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_long_derivative_is_compiled_once_and_follows_each_replicas_parameters():
    # Unlike powers of a number near 1 keep the slopes from merging.
    slopes = {f"x{k}": (1.0, f"-{k + 1}*rate*x{k}" + f"*(1 + 1e-300*x{k})" * k) for k in range(14)}
    d = scalars(**slopes)
    d.parameters["rate"] = {"values": [0.5, 2, 3e4]}
    model = d.compile(t_end=1, atol=1e-12, rtol=1e-8)
    result = model.run()
    for k in range(14):
        np.testing.assert_allclose(result.final[f"x{k}"], np.exp(-(k + 1) * np.array([0.5, 2, 3e4])), atol=1e-7)
    assert model.run(replica=1).final["x9"] == result.final["x9"][1]
    assert model.job({}).kernel.text.count("call void @subroutine0") >= 5
