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
from wireloom.backends.gpu import backend, device, lane_by_lane
from wireloom.backends.interface import Program
from wireloom.cli import main
from wireloom.cli.gallery import gallery
from wireloom.ir.primitives.elementwise import cast
from wireloom.ir.program import Variable, body, repeat, when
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
    monkeypatch.setattr(backend, "LARGEST_CHUNK", 2048)
    monkeypatch.setattr(backend, "FEWEST_REPLICAS_IN_LANES", 1000)
    monkeypatch.setattr(backend, "MOST_WORK_IN_LANES", np.inf)
    monkeypatch.setattr(backend, "WINDOW_NUMBERS", 50_000)
    monkeypatch.setattr(backend, "CALL_CYCLES", 1)
    monkeypatch.setattr(device, "STAGING_WORDS", 4096)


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


def random_program(rng, given):
    """Return nested branches and loops on some variables, with the variables and the table that they write."""
    kept, rows, table = [Variable((2,)) for _ in range(3)], Variable((3, 2)), Variable((2,), storage="table")
    shared = Variable()

    def write_body(variables, values, depth):
        def value():
            a, b = (
                rng.choice(variables).get() if rng.random() < 0.6 else values[rng.integers(len(values))] for _ in "ab"
            )
            return np.sin(a * rng.normal() + b[::-1] + shared.get())

        def row():
            return cast(2 * value()[0] + 1, "i")

        for _ in range(4):
            match rng.integers(9 if depth < 3 else 5):
                case 0:
                    values = [*values, value(), rows.at(row()), table.at(row())]
                case 1:
                    variables = [*variables, Variable.holding(value())]
                case 2:
                    (rows, table)[rng.integers(2)].put(row(), value())
                case 3 | 4:
                    rng.choice(variables).set(value())
                case 5:
                    with repeat(row()):
                        write_body(variables, values, depth + 1)
                case _:
                    with when(value()[0] > -0.3, rare=rng.random() < 0.7):
                        write_body(variables, values, depth + 1)

    with body() as statements, repeat(2):
        write_body(kept, [given.get()], 0)
        shared.set(shared.get() + 1)
    return Program(statements, [given, rows, *kept]), table


@pytest.mark.parametrize("seed", range(15))
def test_lanes_that_take_turns_at_rare_branches_give_the_processors_bits(seed, gpu, monkeypatch):
    monkeypatch.setattr(lane_by_lane, "LONG_BRANCH", 0)
    rng, given = np.random.default_rng(seed), Variable((2,), storage="own")
    program, table = random_program(rng, given)
    inputs, results = rng.normal(size=(1001, 2)), []
    for kernel in devices.backend_of("gpu").compile(program).kernel(1001), devices.PROCESSOR.compile(program).kernel():
        memory = kernel.memory(1001)
        memory.new_table(table, 3)
        memory.write(given, inputs)
        memory.run()
        results.append([memory.read_rows(table, 3), *map(memory.read, program.exposed)])
    for found, expected in zip(*results, strict=True):
        assert_array_equal(found, expected)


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


def test_a_run_leaves_a_bounded_memory_to_the_next_which_gives_it_up_if_need_be(stand_in):
    stand_in.total_bytes = whole = stand_in.free_bytes = 2**25
    model = lag(device="gpu", threads=1).compile()

    def held_after(replicas):
        model.run(replicas=replicas)
        gc.collect()
        return set(stand_in.allocations), whole - stand_in.free_bytes

    assert held_after(1000) == held_after(1000)
    held = [held_after(replicas)[1] for replicas in range(1100, 2000, 100)]
    assert whole / 32 < max(held) < whole / 16 + 10_000
    stand_in.free_bytes = 0
    assert_same(model.run(replicas=1050), model.run(replicas=1050, device="cpu"))


def test_the_second_gpu_gets_its_own_context_and_a_third_is_refused(stand_in):
    contexts = set()
    stand_in.on_launch = lambda: contexts.update(context for *_, context in stand_in.allocations.values())
    lag().run(device="gpu:1")
    assert contexts == {2}
    with pytest.raises(wl.DiagramError, match="no GPU 2: this machine has 2"):
        lag().run(device="gpu:2")


def test_too_little_memory_a_lost_device_and_ctrl_c_keep_the_replicas_so_far(stand_in, monkeypatch):
    monkeypatch.setattr(device, "SPARE_SHARE", 0)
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
    may_differ = r"\s(?:add|sub|mul|mad|div)\.f64|\.approx|\.ftz|\.extern"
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


def test_nvidias_assembler_takes_every_elementary_function(tmp_path):
    d = lag(replicas=1000, device="gpu")
    unary = "sin cos tan arcsin arctan sinh tanh exp expm1 log log1p erf lgamma floor round sqrt"
    formulas = [f"{name}(x)" for name in unary.split()] + ["x**k", "fmod(x, k)", "x // k", "arctan2(x, k)"]
    d.add("all", lib.Expression(formula=f"[{', '.join(formulas)}]"))
    check_assembles(d.compile().job({}).kernel.text, tmp_path)
