"""What a run holds on to, and how it shares the machine."""

import gc
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import wireloom as wl
from wireloom.run import progress
from wireloom_blocks import Accumulator, Crossing, EnsembleStatistics, GaussianNoise, Integrator


def noisy():
    d = wl.Diagram("Noisy", parameters={"k": {"uniform": [1, 2]}, "twice": "2*k"}, settings={"t_end": 1, "dt": 0.1})
    d.add("n", GaussianNoise(period=0.1))
    d.add("x", Integrator(), inputs=["n - k*x"])
    d.add("zero", Crossing(), inputs=["x"])
    d.add("all", EnsembleStatistics(), inputs=["x"])
    return d


@pytest.mark.parametrize("replicas", [None, 50])
def test_a_result_outlives_its_program_and_pickles(replicas):
    model = noisy().compile(replicas=replicas, record=["x"])
    job, result = model.job({}), model.run()
    gone = [weakref.ref(each) for each in (model, job.build, job.kernel)]
    del model, job
    gc.collect(), gc.collect()
    assert [ref() for ref in gone] == [None] * 3
    twin = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(twin["x"][..., -1], result.final["x"])
    np.testing.assert_array_equal(twin.parameters["twice"], 2 * result.parameters["k"])
    np.testing.assert_equal(twin.events["zero"], result.events["zero"])


def test_runs_from_several_threads_do_not_disturb_each_other():
    model = noisy().compile(record=["x"])
    cases = [{"seed": n, "t_end": 1 + n % 3, "replicas": 40 if n % 2 else None} for n in range(24)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: model.run(**case)["x"], cases))
    for case, values in zip(cases, together, strict=True):
        np.testing.assert_array_equal(values, model.run(**case)["x"])


def test_without_finals_a_replica_takes_no_more_than_its_flag():
    d = noisy()
    d.remove("zero")
    model, peaks = d.compile(t_end=0.2, replicas=600_000, keep_final=False, threads=1), []
    for replicas in 600_000, 1_400_000:
        tracemalloc.start()
        assert model.run(replicas=replicas)["all.count"][-1] == replicas
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1_000_000


INTERRUPTED = """
import signal, wireloom as wl
from wireloom_blocks import *
d = wl.Diagram(settings={"t_end": 1e9, "dt": 0.01, "record_every": 1e5})
d.add("x", Integrator(), inputs=["1"])
d.add("all", EnsembleStatistics(), inputs=["x"])
signal.signal(signal.SIGALRM, signal.default_int_handler)
for settings in {}, {"replicas": 64, "threads": 2}, {"setup": lambda sim: None}:
    model = d.compile(**settings)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        model.run()
    except wl.Interrupted as stop:
        result = stop.result
        print(result.replicas if result.replicas is not None else abs(result.final["x"] / result.t_final - 1) < 1e-6)
        str(result)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_an_interrupt_keeps_the_result_so_far():
    assert subprocess.check_output([sys.executable, "-c", INTERRUPTED], text=True).split() == ["True", "0", "True"]


def test_a_progress_bar_appears_only_when_wanted(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    noisy().run(replicas=500)
    assert not capsys.readouterr().err
    noisy().run(replicas=500, progress=True)
    assert "Noisy" in capsys.readouterr().err


def test_a_live_run_refuses_what_it_cannot_do():
    d = wl.Diagram(parameters={"k": 1, "twice": "2*k"})
    d.add("n", Accumulator(initial=[0, 0]), inputs=["twice"])
    sim = d.start()
    sim.advance(2)
    sim.set("k", 5)
    sim.advance(4)
    assert sim["twice"] == 10 and sim["n"].tolist() == [16, 16]
    for name, value, message in ("twice", 1, "formula"), ("n.x", [1, 2, 3], "shape"), ("n.x", np.nan, "NaN"):
        with pytest.raises(wl.DiagramError, match=message):
            sim.set(name, value)
    with pytest.raises(wl.DiagramError, match="only forward"):
        sim.advance(3)


def test_a_diagram_without_processes_does_not_import_simpy():
    code = (
        "import sys, wireloom as wl, wireloom_blocks as b; d = wl.Diagram(); d.add('x', b.Integrator(), inputs=[1]);"
        "d.run(t_end=1, replicas=9); d.start().advance(1); print('simpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("replicas", [None, 2])
def test_a_run_that_records_nothing_takes_no_memory_for_its_steps(replicas):
    d = wl.Diagram()
    d.add("sum", Accumulator(), inputs=[1])
    model = d.compile(t_start=2, t_end=2_000_002, record=[], replicas=replicas)
    tracemalloc.start()
    result = model.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.t.tolist() == [2, 2_000_002] and np.all(result.final["sum"] == 2_000_000) and peak < 1e6


def test_a_model_traces_once_for_each_form_of_its_parameters():
    traced = []

    class Counted(wl.Block):
        u = wl.Input()

        @wl.output
        def y(self, u):
            traced.append(np.shape(u))
            return u

    d = wl.Diagram(parameters={"k": 1, "c": 10, "twice": "2*k"}, settings={"t_end": 0, "replicas": 2})
    d.add("y", Counted(), inputs=["twice + c"])
    model = d.compile()

    def run(**parameters):
        before = len(traced)
        return model.run(parameters=parameters).final["y"].tolist(), len(traced) > before

    assert run(k={"values": [1, 2]}, c=20) == ([22, 24], True)
    assert run(k={"values": [3, 4]}, c=30) == ([36, 38], False)
    assert run(k={"values": [3, 4]})[0] == [16, 18]
    assert run(k=[1, 2])[0] == [[12, 14]] * 2
    assert run(k=[3, 4]) == ([[16, 18]] * 2, False)
    assert run(twice=5)[0] == [15, 15]
    assert run(twice="3*c")[0] == [40, 40]
    assert run(k=2) == ([14, 14], False)


def test_a_model_checks_each_new_value_of_a_field():
    d = wl.Diagram(parameters={"s": 1}, settings={"t_end": 1})
    d.add("n", GaussianNoise(std="s"))
    model = d.compile()
    model.run(parameters={"s": 2})
    for _ in range(2):
        with pytest.raises(wl.DiagramError, match="'std'"):
            model.run(parameters={"s": -2})


class Lag(wl.Composite):
    tau: float = 1000.0
    gain: wl.Param = 1.0

    def check(self):
        if self.gain <= 0:
            raise ValueError("Its gain must be positive.")

    def contents(self):
        inner = wl.Diagram(parameters={"tau": 1.0})
        inner.add("y", Integrator(initial=1.0), inputs=["-y / tau"])
        return wl.Contents(inner, {"tau": self.tau / 1000}, ("y",))


def test_a_model_hands_new_values_to_a_composite_as_its_diagram_would():
    d = wl.Diagram(parameters={"k": 1}, settings={"t_end": 1, "dt": 0.01})
    d.add("lag", Lag(gain="k"))
    model = d.compile()
    assert model.run(parameters={"lag.tau": 500.0}).final["lag"] == pytest.approx(np.exp(-2))
    assert wl.propagate(model, parameters={"lag.tau": 500.0}).mean["lag"][-1] == pytest.approx(np.exp(-2))
    for call in model.run, partial(wl.propagate, model):
        with pytest.raises(wl.DiagramError, match="must be positive"):
            call(parameters={"k": -1.0})


def test_a_live_run_that_records_nothing_keeps_no_time_for_its_steps():
    d = wl.Diagram()
    d.add("x", Integrator(), inputs=["cos(t)"])
    sim = d.start(record=[])
    sim.advance(50)
    assert sim.result().t.tolist() == [0, 50] and sim["x"] == pytest.approx(np.sin(50), abs=1e-4)


@pytest.mark.parametrize("linear", [False, True])
def test_departures_need_no_recording(linear):
    d = wl.Diagram(parameters={"k": {"uniform": [1, 3]}})
    d.add("x", Integrator(), inputs=["k"])
    found = wl.perturb(d, linear, t_end=1, dt=0.1, replicas=3, record=[])
    np.testing.assert_allclose(found.delta.final["x"], found.delta.parameters["k"] - 2, atol=1e-12)
    assert found.nominal.t.tolist() == found.delta.t.tolist() == [0, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak of memory from /proc.")
def test_a_large_file_stays_out_of_memory_also_after_many_quick_steps(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((50_000, 800), np.uint8))
    code = """
import pandas, wireloom as wl, wireloom_blocks as b
def run(**source):
    d = wl.Diagram()
    d.add("quick", b.UnitDelay(period=1), inputs=["quick + 1"])
    d.add("p", b.Patterns(**source, period=1, offset=1e6))
    d.add("sum", b.Accumulator(), inputs=["p.x[0]"])
    print(d.run(t_end=1e6 + 50_000, record=[]).final["sum"])
    print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
run(data=[[1, 1]])
run(file="rows.npy")
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    expected, before, total, after = map(float, printed.split())
    assert total == expected >= 50_000
    assert after - before < 160_000, "the kilobytes of half the numbers"
