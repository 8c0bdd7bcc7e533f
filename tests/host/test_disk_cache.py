import math
import os
import subprocess
import sys

import pytest

from wireloom.host import disk_cache
from wireloom.host.disk_cache import cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WIRELOOM_CACHE", str(tmp_path))
    return tmp_path / "machine_code"


def entries(folder):
    return sorted(folder.glob("*/*.code"))


def test_an_entry_is_made_once(folder):
    assert cached("a", lambda: b"first") == b"first"
    assert cached("a", lambda: b"second") == b"first"
    assert cached("b", lambda: b"third") == b"third"


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?", bytes.swapcase])
def test_a_damaged_entry_is_made_again(folder, damage):
    cached("a", lambda: b"first")
    [entry] = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("a", lambda: b"second") == b"second"
    assert cached("a", lambda: b"third") == b"second"


def test_an_entry_under_another_name_is_not_believed(folder):
    cached("a", lambda: b"a")
    cached("b", lambda: b"b")
    one, other = entries(folder)
    kept = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(kept)
    assert cached("a", lambda: b"new") == b"new"


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert cached("a", lambda: b"first") == b"first"
    assert cached("a", lambda: b"second") == b"second"


def test_an_empty_variable_turns_the_cache_off(monkeypatch, tmp_path):
    monkeypatch.setenv("WIRELOOM_CACHE", "")
    monkeypatch.chdir(tmp_path)
    cached("a", lambda: b"first")
    assert cached("a", lambda: b"second") == b"second"
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_a_folder_that_others_can_write_is_not_used(folder):
    cached("a", lambda: b"first")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert cached("a", lambda: b"second") == b"second"


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SHELVES", 1)
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 35_000)
    for key in "abc":
        cached(key, lambda: bytes(10_000))
    for entry in entries(folder):
        os.utime(entry, (0, 0))
    cached("a", bytes)
    cached("d", lambda: bytes(20_000))
    assert len(entries(folder)) == 2
    assert len(cached("a", bytes)) == 10_000


DECAY = """
import sys
import wireloom as wl
from wireloom.backends.llvm import jit
from wireloom_blocks import Integrator
if sys.argv[1] == "cached":
    del jit.optimized
d = wl.Diagram("Decay")
d.add("x", Integrator(initial=1.0), inputs=["-x"])
print(float(d.run(t_end=1, dt=0.01).final["x"]))
"""


def test_a_second_process_runs_without_compiling(folder):
    first, second = (subprocess.check_output([sys.executable, "-c", DECAY, how]) for how in ("new", "cached"))
    assert first == second
    assert float(first) == pytest.approx(math.exp(-1), rel=1e-9)


def test_an_entry_too_large_for_its_shelf_leaves_the_others(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SHELVES", 1)
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 35_000)
    cached("small", lambda: b"kept")
    assert len(cached("large", lambda: bytes(40_000))) == 40_000
    assert cached("small", bytes) == b"kept"
