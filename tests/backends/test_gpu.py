"""The GPU's back end. The fixture `gpu` is a real GPU if there is one, and otherwise a stand-in for the driver."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor

import gpu_stand_in
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from same_bits import CASES, arrays_of

import wireloom as wl
import wireloom_blocks as lib
from wireloom.backends import devices
from wireloom.backends.gpu import backend, device, memory
from wireloom.cli import main
from wireloom.cli.gallery import gallery
from wireloom.run import progress
from wireloom.run.ensemble import pieces
from wireloom.run.ensemble.probing import reducers_of


def has_gpu():
    try:
        device.device(0)
    except wl.DiagramError:
        return False
    return True


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Let a few thousand replicas take the paths of millions."""
    monkeypatch.setattr(backend, "MOST_THREADS", 2048)
    monkeypatch.setattr(backend, "FEWEST_REPLICAS_IN_LANES", 1000)
    monkeypatch.setattr(backend, "WINDOW_NUMBERS", 50_000)
    monkeypatch.setattr(backend, "FIRST_CALL_WORK", 1)
    monkeypatch.setattr(memory, "LARGEST_TALLY_ON_HOST", 50)


@pytest.fixture
def stand_in(monkeypatch):
    devices._gpu.cache_clear()
    yield gpu_stand_in.install(monkeypatch)
    devices._gpu.cache_clear()


@pytest.fixture
def gpu(request):
    if not has_gpu():
        request.getfixturevalue("stand_in")


def lag(**settings):
    d = wl.Diagram(parameters={"k": 1.0}, settings={"t_end": 1, "dt": 0.1, "seed": 1, "replicas": 100} | settings)
    d.add("w", lib.WhiteNoise())
    d.add("x", lib.Integrator(), inputs=["w - k*x"])
    d.add("spread", lib.EnsembleStatistics(), inputs=["x"])
    return d


def assert_same(found, expected):
    found, expected = arrays_of(found), arrays_of(expected)
    assert found.keys() == expected.keys()
    for name in expected:
        assert_array_equal(found[name], expected[name], err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_an_ensemble_has_the_processors_bits(name, gpu):
    model = CASES[name]().compile(seed=1)
    assert_same(model.run(device="gpu"), model.run())


def test_large_arrays_that_replicas_share_keep_their_bits_in_lanes(gpu):
    d = lag(replicas=1001)
    d.parameters["comb"] = np.arange(40.0)
    d.add("y", lib.Integrator(), inputs=["sum(cos(comb*t)) + sum(comb[::2]*x)"])
    assert_same(d.run(device="gpu"), d.run())


@pytest.mark.parametrize("is_random", [False, True])
def test_many_vector_parameters_that_are_interleaved_reach_the_gpu(is_random, gpu):
    d = lag(replicas=40)
    for k in range(20):
        d.parameters[f"p{k}"] = {"normal": [[k, 100.0 + k], 1.0]} if is_random else [k, 100.0 + k]
    d.add("y", lib.Integrator(), inputs=["p3 + 2*p19"])
    assert_same(d.run(device="gpu"), d.run())


def test_queues_that_grow_and_their_log_have_the_processors_bits(gpu):
    d = wl.Diagram(settings={"t_end": 700, "seed": 1, "replicas": 40})
    d.add("jobs", lib.Arrivals(interval={"exponential": 0.5}))
    d.add("desk", lib.Station(service={"gamma": [2, 0.5]}), inputs=["jobs"])
    d.add("done", lib.Sink(log=True), inputs=["desk"])
    found, expected = d.run(device="gpu"), d.run()
    assert_same(found, expected)
    assert found.entities["done"].equals(expected.entities["done"])


@pytest.mark.parametrize(("points", "replicas"), [(300, 7), (2, 4500)])
def test_a_sweep_has_the_processors_bits(points, replicas, gpu):
    d, values = lag(replicas=replicas), {"k": np.linspace(1, 2, points)}
    assert_same(wl.sweep(d, values, device="gpu"), wl.sweep(d, values))


def test_a_gradient_has_the_processors_bits(gpu):
    def slopes(**settings):
        found = wl.gradient(wl.load(wl.gallery()["cart_pole"]), "cost", "force.weights", t_end=1, **settings)
        return found.value, found.slopes["force.weights"].tolist()

    assert slopes(device=gpu) == slopes()


def test_a_failure_names_its_replica_as_on_the_processor(gpu):
    model = CASES["pendulums"]().compile(seed=1, on_failure="raise")
    messages = []
    for name in "cpu", "gpu":
        with pytest.raises(wl.SimulationError) as error:
            model.run(device=name)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_a_replay_an_executor_a_progress_bar_and_the_command_line_take_the_setting(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    model = lag(device="gpu").compile()
    result = model.run(progress=True)
    assert model.run(replica=7).final["x"] == result.final["x"][7]
    with ThreadPoolExecutor(2) as executor:
        assert_same(model.run(executor=executor), result)
    lag().save(tmp_path / "lag.toml")
    command = ["run", str(tmp_path / "lag.toml")]
    assert CliRunner().invoke(main, [*command, "--device", "gpu"]).output == CliRunner().invoke(main, command).output


def test_memory_is_flat_in_replicas_and_rows_stay_on_the_device(stand_in, monkeypatch):
    monkeypatch.setattr(pieces, "LARGEST_PIECE", 2048)
    whole = stand_in.free_bytes
    peaks = []
    for replicas in 2**14, 2**16:
        stand_in.least_free_bytes, stand_in.downloaded_bytes = whole, 0
        lag(replicas=replicas, keep_final=False, threads=1, dt=0.01).run(device="gpu")
        peaks.append(whole - stand_in.least_free_bytes)
    assert peaks[1] < 1.1 * peaks[0]
    assert stand_in.downloaded_bytes < 8 * replicas * 101 / 2
    gc.collect()
    assert whole - stand_in.free_bytes < 10_000


def test_the_second_gpu_gets_its_own_context_and_a_third_is_refused(stand_in):
    contexts = set()
    stand_in.on_launch = lambda: contexts.update(context for *_, context in stand_in.allocations.values())
    lag().run(device="gpu:1")
    assert contexts == {2}
    with pytest.raises(wl.DiagramError, match="no GPU 2: this machine has 2"):
        lag().run(device="gpu:2")


def test_too_little_memory_a_lost_device_and_ctrl_c_keep_the_replicas_so_far(stand_in):
    model = lag(replicas=20_000, threads=1, device="gpu").compile()
    launches = []
    stand_in.on_launch = lambda: launches.append(None)
    expected = model.run().final["x"]
    half = len(launches) // 2

    def interrupt():
        raise KeyboardInterrupt

    for mishap, kind, pattern in [
        (interrupt, wl.Interrupted, "interrupted"),
        (lambda: setattr(stand_in, "free_bytes", -(2**40)), wl.SimulationError, "too little free memory"),
        (lambda: setattr(stand_in, "launches_left", 0), wl.SimulationError, "GPU 0 failed.*LAUNCH_FAILED"),
    ]:
        stand_in.free_bytes = 2**32
        steps = iter([*[lambda: None] * half, mishap])
        stand_in.on_launch = lambda: next(steps, lambda: None)()  # noqa: B023
        with pytest.raises(kind, match=pattern) as error:
            model.run()
        finished = error.value.result
        assert 0 < finished.replicas == finished["spread.count"][-1] < 20_000
        assert_array_equal(finished.final["x"], expected[: finished.replicas])


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_without_a_gpu_the_error_says_so():
    with pytest.raises(wl.DiagramError, match=r"No GPU can be used|needs the package cuda-bindings"):
        lag().run(device="gpu")


class Slow(wl.Block):
    traced = False
    u = wl.Input()

    @wl.output
    def y(self, u):
        return u


def test_what_a_gpu_cannot_run_is_named():
    d = lag(device="gpu")
    for settings, pattern in [
        ({"debug": True}, "'debug'"),
        ({"setup": print}, "'setup'"),
        ({"replicas": None}, "Set 'replicas'"),
        ({"device": "cuda"}, '"gpu:1"'),
    ]:
        with pytest.raises(wl.DiagramError, match=pattern):
            d.run(**settings)
    d.add("slow", Slow(), inputs=["x"])
    with pytest.raises(wl.DiagramError, match="'slow' runs as Python"):
        d.run()


def check_assembles(text, folder):
    code = gpu_stand_in.assembled(text, folder)
    may_differ = r"\b(?:add|sub|mul|mad|div)\.f64|\.approx|\.ftz|\.extern"
    assert not re.findall(may_differ, code)


@pytest.mark.parametrize("name", gallery())
def test_nvidias_assembler_takes_each_kernel_of_the_gallery(name, tmp_path):
    try:
        job = wl.load(gallery()[name], trust=True).compile(replicas=1000, device="gpu").job({})
    except wl.DiagramError as error:
        assert re.search("runs (SimPy processes|as Python)", str(error))
        return
    for kernel in job.kernel, *(probe.reducer._kernel for probe in reducers_of(job).values()):
        check_assembles(kernel.text, tmp_path)


def test_nvidias_assembler_takes_every_elementary_function_and_the_tally(tmp_path):
    d = lag(replicas=1000, device="gpu")
    unary = "sin cos tan arcsin arctan sinh tanh exp expm1 log log1p erf lgamma floor round sqrt"
    formulas = [f"{name}(x)" for name in unary.split()] + ["x**k", "fmod(x, k)", "x // k", "arctan2(x, k)"]
    d.add("all", lib.Expression(formula=f"[{', '.join(formulas)}]"))
    check_assembles(d.compile().job({}).kernel.text, tmp_path)
    check_assembles(devices.backend_of("gpu").tally._kernel.text, tmp_path)
