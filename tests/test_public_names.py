import subprocess
import sys
from importlib.metadata import version
from inspect import isfunction

import numpy as np
import pytest

import wireloom as wl
from wireloom import later


def test_every_public_name_can_be_imported():
    assert {"Diagram", "testing"} <= set(wl.__all__)
    assert [name for name in wl.__all__ if not hasattr(wl, name)] == []
    assert wl.__version__ == version("wireloom")


def test_what_a_study_returns_has_a_public_name():
    public = [getattr(wl, name) for name in wl.__all__]
    studies = [each for each in public if isfunction(each) and each.__module__.startswith("wireloom.studies")]
    returned = {study.__annotations__["return"] for study in studies} - {np.ndarray}
    assert len(returned) > 10 and [each for each in returned if each not in public] == []


@pytest.mark.parametrize("module", [wl, later])
def test_a_misspelt_name_is_an_attribute_error(module):
    with pytest.raises(AttributeError, match="Diagarm"):
        _ = module.Diagarm


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import wireloom", {"numpy", "wireloom.model"}),
        ("from wireloom import Diagram", {"wireloom.run", "wireloom.studies", "wireloom.view"}),
    ],
)
def test_later_stages_are_not_imported_before_they_are_used(statement, unwanted):
    code = f"{statement}; import sys; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not unwanted & set(imported)


def test_a_plain_run_imports_no_other_blocks_and_no_optional_stages(tmp_path):
    file = tmp_path / "plain.toml"
    file.write_text('format = 1\n[blocks]\nx = { type = "Integrator", inputs = [1] }')
    script = """
import sys
import wireloom as wl
wl.load(sys.argv[1]).run(t_end=1, dt=0.5)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script, file], text=True).split()
    unused = ("wireloom_blocks.learning", "wireloom.compiler.entities.", "wireloom.dynamics.loop.delay", "networkx")
    assert [name for name in loaded if name.startswith(unused)] == []
