"""Workers run the caller's code, globals and folder as they are now."""

import importlib
import os
import sys

import pytest

import wireloom as wl
from wireloom_blocks import Constant

MODULE = """
import dataclasses, functools, pathlib, threading
import wireloom as wl

GAIN = 1
LOCK = threading.Lock()
SEEN = []

@dataclasses.dataclass
class Report:
    values: tuple
    def gain(self):
        return GAIN

@functools.cache
def version():
    return {version}

class Scale(wl.Block):
    traced = False
    def gain(self):
        return GAIN
    @wl.output
    def y(self, t):
        return self.gain() * t
    @wl.process
    def note(self, env):
        yield env.timeout(0.5)
        SEEN.append(1)

def setup(sim):
    import late_helper
    SEEN.clear()
    with LOCK:
        return Report((version(), late_helper.VERSION, pathlib.Path("number").read_text(), SEEN))
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Write a version of the modules, move to a folder of that version, and return the reloaded module."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(version):
        # Python takes its cached bytecode for a file of the same length that was written in the same second.
        (tmp_path / "present.py").write_text(MODULE.format(version=version) + "\n" * version)
        (tmp_path / "late_helper.py").write_text(f"VERSION = {version}" + "\n" * version)
        (tmp_path / str(version)).mkdir()
        (tmp_path / str(version) / "number").write_text(str(version))
        monkeypatch.chdir(tmp_path / str(version))
        importlib.invalidate_caches()
        return importlib.reload(importlib.import_module("present"))

    yield write
    for name in "present", "late_helper":
        sys.modules.pop(name, None)


def compiled(module):
    d = wl.Diagram(settings={"t_end": 1, "replicas": 4, "threads": 2, "seed": 1})
    d.add("y", module.Scale())
    return d.compile(setup=module.setup)


def test_our_workers_follow_a_reload_a_global_and_a_change_of_folder(edit):
    for version in 1, 2:
        module = edit(version)
        model = compiled(module)
        for module.GAIN in 1, 2, 1:
            result = model.run()
            assert list(result.final["y"]) == [module.GAIN] * 4
            assert result.returned[3] == module.Report((version, version, str(version), [1]))
        module.GAIN = 5
        assert result.returned[0].gain() == 5


def test_workers_in_the_callers_process_leave_its_classes_alone(edit):
    distributed = pytest.importorskip("distributed")
    module = edit(1)
    options = {"n_workers": 1, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(processes=False, **options) as client:
        compiled(module).run(executor=client)
    module.GAIN = 5
    assert module.Scale().gain() == 5


def test_a_task_that_kills_every_worker_ends_the_run_with_the_replicas_so_far():
    distributed = pytest.importorskip("distributed")
    d = wl.Diagram(parameters={"n": {"values": list(range(40))}})
    d.add("y", Constant(value="n"))

    def setup(sim):
        if sim["n"] == 39:
            os._exit(1)

    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.Client(scheduler_kwargs={"allowed_failures": 0}, **options) as client,
        pytest.raises(wl.SimulationError, match="died") as caught,
    ):
        d.run(t_end=1, executor=client, setup=setup)
    so_far = list(caught.value.result.final["y"])
    assert so_far and so_far == list(range(len(so_far)))
