"""Ensembles whose chunks pass through a small memory, a batch at a time, with no Python in between."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import wireloom as wl
from wireloom.backends.cpu import kernel
from wireloom.backends.cpu.replica_memory import CpuMemory
from wireloom.backends.cpu.shortcut import RelayedRoutine
from wireloom.dynamics.loop.controls import Status
from wireloom.run.driver import Chunk
from wireloom.run.ensemble import pieces, probing, spans
from wireloom_blocks import EnsembleStatistics, Gain, Histogram, Integrator, WhiteNoise


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(kernel, "BATCH_PACKS", 2)
    monkeypatch.setattr(kernel, "REFILLED_BATCH_PACKS", 2)
    monkeypatch.setattr(kernel, "WINDOW_NUMBERS", 1500)
    monkeypatch.setattr(pieces, "LEAST_WORK", 1)
    monkeypatch.setattr(pieces, "LARGEST_PIECE", 64)


@pytest.fixture
def pauses_after_each_round(monkeypatch):
    monkeypatch.setattr(kernel.CpuKernel, "shortcut", lambda self, routine: RelayedRoutine(routine, seconds=0))


def decay(solver, probed=False):
    d = wl.Diagram(parameters={"k": {"linspace": [0, 2]}, "start": {"uniform": [[1, 2], [3, 4]]}})
    d.settings.update(t_end=1, seed=1, record_every=0.03, solver=solver, dt=0.01)
    d.add("x", Integrator(initial="start"), inputs=["-k*x"])
    d.add("twice", Gain(gain=2), inputs=["x"])
    if probed:
        d.add("stats", EnsembleStatistics(), inputs=["x[1]"])
    return d


def has_several_batches(job):
    sizes = spans.sizes_of(job)
    return sizes.chunk > 2 * sizes.batch


@pytest.mark.parametrize("solver", ["rk4", "rk45"])
@pytest.mark.parametrize("probed", [False, True])
def test_each_replica_has_its_own_exact_solution(solver, probed, small_batches):
    model = decay(solver, probed).compile(replicas=5003, threads=2)
    assert has_several_batches(model.job({}))
    result = model.run()
    k, start = result.parameters["k"], result.parameters["start"]
    assert_allclose(result.final["x"], start * np.exp(-k)[:, None], rtol=1e-7)
    assert_array_equal(result.final["twice"], 2 * result.final["x"])
    if solver == "rk4":
        assert result.stats["steps"] == 100 * 5003
    if probed:
        exact = start[:, 1:] * np.exp(-k[:, None] * result.t)
        assert_allclose(result["stats.mean"], exact.mean(axis=0), rtol=1e-7)
        assert_allclose(result["stats.min"], exact.min(axis=0), rtol=1e-7)


@pytest.mark.parametrize("solver", ["rk4", "rk45"])
@pytest.mark.parametrize("rows", [2, 23, 34])
def test_recordings_have_every_row_of_every_replica(solver, rows, small_batches, monkeypatch):
    monkeypatch.setattr(kernel, "WINDOW_NUMBERS", 23 * 5 * 64)
    model = decay(solver).compile(replicas=3003, threads=2, t_end=(rows - 1) * 0.03, record=["twice", "x[1]", "x"])
    assert has_several_batches(model.job({}))
    result = model.run()
    exact = result.parameters["start"][:, None] * np.exp(-result.parameters["k"][:, None] * result.t)[..., None]
    assert len(result.t) == rows
    assert_allclose(result["x"], exact, rtol=1e-5)
    assert_array_equal(result["twice"], 2 * result["x"])
    assert_array_equal(result["x[1]"], result["x"][..., 1])


def test_python_calls_no_kernel_for_whole_batches(small_batches, monkeypatch):
    model = decay("rk45", probed=True).compile(replicas=4096, threads=1, record=["x"])
    model.run()
    monkeypatch.setattr(CpuMemory, "run", lambda memory: pytest.fail("Python has called a kernel"))
    assert model.run()["stats.count"][-1] == 4096


def walks():
    d = wl.Diagram(parameters={"gain": 1.0}, settings={"t_end": 1, "dt": 0.04, "seed": 2, "on_failure": "drop"})
    d.add("w", WhiteNoise())
    d.add("x", Integrator(), inputs=["gain*w + 0*sqrt(x + 3)"])
    d.add("stats", EnsembleStatistics(), inputs=["x"])
    d.add("bins", Histogram(low=-1, high=1, bins=3), inputs=["x"])
    return d


@pytest.mark.parametrize(("points", "replicas"), [(1, 6001), (130, 48), (3, 20_000)])
def test_batches_change_no_bit(points, replicas, small_batches, monkeypatch):
    def run():
        return wl.sweep(walks(), {"gain": np.linspace(1, 1.2, points)}, replicas=replicas, threads=2, record=["x"])

    in_batches = run()
    monkeypatch.setattr(spans, "_needs_python_in_each_batch", lambda job: True)
    monkeypatch.setattr(kernel.CpuKernel, "shortcut", lambda self, routine: None)
    at_once = run()
    assert 0 < at_once.failed.mean() < 0.05
    for name in "failed", "t_final", "stats":
        np.testing.assert_equal(getattr(in_batches, name), getattr(at_once, name))
    assert_array_equal(in_batches.final["x"], at_once.final["x"])
    for name in at_once:
        assert_array_equal(in_batches[name], at_once[name], err_msg=name)


def test_an_error_names_the_first_replica_that_fails_in_a_later_batch(small_batches):
    levels = np.full(5000, 2.0)
    levels[[811, 812, 1200]] = 0.5, 0.25, 0.1
    d = wl.Diagram(parameters={"level": {"values": levels}}, settings={"t_end": 1, "dt": 0.1, "threads": 1})
    d.add("x", Integrator(), inputs=["sqrt(level - t)"])
    assert has_several_batches(d.compile().job({}))
    with pytest.raises(wl.SimulationError) as raised:
        d.run()
    assert raised.value.replica == 811
    assert np.flatnonzero(raised.value.result.failed).tolist() == [811, 812]


def test_an_interrupt_keeps_the_finished_batches_of_a_chunk(small_batches, pauses_after_each_round):
    model = decay("rk4", probed=True).compile(replicas=2**15, threads=1)
    sizes, calls = spans.sizes_of(model.job({})), []

    def progress(done):
        calls.append(done)
        return len(calls) < 12

    with pytest.raises(wl.Interrupted) as raised:
        model.run(progress=progress)
    result = raised.value.result
    x = result.final["x"]
    assert 0 < len(x) < sizes.chunk
    assert_array_equal(x, model.run().final["x"][: len(x)])
    assert result["stats.count"][-1] == len(x) == result.stats["steps"] / 100
    assert result["stats.mean"][-1] == pytest.approx(x[:, 1].mean())


def test_progress_counts_the_batches_of_a_chunk(small_batches, pauses_after_each_round):
    seen = []
    decay("rk4").run(replicas=8192, threads=1, progress=seen.append)
    assert len(set(seen)) > 3 * spans.CHUNKS_PER_THREAD
    assert np.diff([0, *seen]).max() < 0.5 / spans.CHUNKS_PER_THREAD


def test_a_budget_that_suits_one_replica_is_not_kept_for_thousands():
    job = decay("rk4").compile(replicas=4096).job({"t_end": 1000})
    chunk = Chunk(job, 4096)
    chunk.set_horizon(1000)
    chunk.begin(0, 1, batches=1)
    for _ in range(10):
        chunk.pace(Status.OUT_OF_BUDGET, seconds=1e-9)
    chunk.start(0)
    assert chunk.memory.run() == Status.OUT_OF_BUDGET


def test_an_interrupt_while_summaries_merge_loses_none(small_batches, monkeypatch):
    model, merge, merges = decay("rk4", probed=True).compile(replicas=4096, threads=1), probing.SummaryTree._merged, []

    def interrupted(*arguments):
        merges.append(None)
        if len(merges) == 31:
            raise KeyboardInterrupt
        return merge(*arguments)

    monkeypatch.setattr(probing.SummaryTree, "_merged", interrupted)
    with pytest.raises(wl.Interrupted) as raised:
        model.run()
    result = raised.value.result
    assert 0 < result["stats.count"][-1] == len(result.final["x"]) < 4096


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    points=st.integers(1, 40),
    units=st.integers(1, 30),
    batches=st.integers(1, 9),
    threads=st.integers(1, 16),
    runs=st.integers(1, 3000),
    has_probes=st.booleans(),
    has_own_pace=st.booleans(),
)
def test_chunks_cover_the_replicas_in_whole_batches(points, units, batches, threads, runs, has_probes, has_own_pace):
    """With probes, a batch here is whole pieces of one point."""
    sizes = spans.Sizes(8 * units * batches, 8 * units)
    runs += sizes.chunk if has_probes else 0
    job = SimpleNamespace(
        replicas=points * runs,
        runs_per_point=runs,
        has_processes=False,
        kernel=SimpleNamespace(chunk_multiple=8, largest_chunk=512),
        loop=SimpleNamespace(has_own_pace=has_own_pace),
        build=SimpleNamespace(assembly=SimpleNamespace(probe_inputs=has_probes)),
    )
    end = 0
    for first, count in spans.spans_of(job, sizes, threads):
        assert first == end
        assert 0 < count <= sizes.chunk
        assert count < sizes.batch or count % sizes.batch == 0
        end += count
        if has_probes:
            assert first // runs == (end - 1) // runs
            assert first % runs % sizes.batch == 0
    assert end == job.replicas


def test_final_outputs_wait_for_the_last_call_so_their_time_does_not_hold_back_the_budget(monkeypatch):
    had_outputs, pace = [], Chunk.pace

    def look_and_pace(chunk, status, seconds):
        had_outputs.append(chunk.memory.read(chunk.loop.system.outputs.targets[0]).any())
        pace(chunk, status, seconds)

    monkeypatch.setattr(kernel, "FIRST_CALL_WORK", 1)
    monkeypatch.setattr(Chunk, "pace", look_and_pace)
    decay("rk4").run(replicas=8, threads=1)
    *earlier, last = had_outputs
    assert earlier and not any(earlier) and last
