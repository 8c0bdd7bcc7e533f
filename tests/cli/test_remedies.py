"""What an error advises can be done, and helps."""

import re

import numpy as np
import pytest
from click.testing import CliRunner

import wireloom as wl
from wireloom.cli import main
from wireloom_blocks import EnsembleStatistics, Integrator, Relay


def decay(k=100.0):
    d = wl.Diagram(parameters={"k": k})
    d.add("x", Integrator(initial=1), inputs=["-k*x"])
    return d


def test_a_command_spells_the_settings_that_an_error_names_as_flags(tmp_path):
    decay().save(file := tmp_path / "decay.toml")

    def run(*flags):
        return CliRunner().invoke(main, ["run", str(file), *flags])

    assert "'t_end' is --t-end VALUE." in run().stderr
    unstable = run("--t-end", "1", "--dt", "0.1").stderr
    assert "'dt' is --dt VALUE" in unstable and "'solver' is --solver VALUE" in unstable
    assert run("--t-end", "1", "--dt", re.search(r"dt=([\d.]+)", unstable)[1]).exit_code == 0
    assert "On the command line" not in run("--t-end", "1", "--set", "x.period=0").stderr


def test_the_first_value_that_an_error_names_breaks_the_circle():
    d = wl.Diagram()
    d.add("r", Relay(on_above=0.6, off_below=0.4), inputs=["r"])
    with pytest.raises(wl.DiagramError) as raised:
        d.run(t_end=1)
    state, block = re.search(r"(\w+) = 0 in block '(\w+)'", str(raised.value)).groups()
    assert d.run(t_end=1, parameters={f"{block}.{state}": 0}).final["r"] == 0


def test_a_result_advises_nothing_that_is_set_already_or_was_not_kept():
    d = decay(1.0)
    d.add("spread", EnsembleStatistics(), inputs=["x"])
    model = d.compile(t_end=1, dt=0.1, replicas=2)
    with pytest.raises(wl.WireloomError, match="Name a signal"):
        model.run().interval("spread.mean")
    with pytest.raises(KeyError) as raised:
        model.run(keep_final=False)["x"]
    assert "result.final" not in str(raised.value)


def test_states_that_outgrow_the_memory_together_are_refused_before_they_are_made():
    d = wl.Diagram(parameters={"v": np.ones(11_000)})
    for number in range(400):
        d.add(f"x{number}", Integrator(), inputs=["outer(v, v)"])
    with pytest.raises(wl.DiagramError, match="Make the arrays smaller"):
        d.run(t_end=1, record=[])
