"""The gallery and every standard block, as C under the sanitizers, against live runs."""

import os
import runpy
import shutil
from pathlib import Path

import pytest
from c_programs import STRICT, UNDEFINED_TRAPS, ZIG, CPrograms
from same_bits import network

import wireloom as wl
import wireloom_blocks as lib

TESTS = Path(__file__).parents[1]
CONFORMANCE = runpy.run_path(str(TESTS / "blocks/test_conformance.py"))
STEPS = 50
# Zig has no address sanitizer. Its checks of bounds still cover each array of the memory.
CC = shutil.which(os.environ.get("CC", "gcc"))
PLAIN = [CC] if CC else ZIG
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CC else UNDEFINED_TRAPS
# The sanitizers take minutes to compile the longest programs, so those get them only on request.
LONGEST_SANITIZED = 10**9 if os.environ.get("WIRELOOM_SANITIZE_ALL") else 280_000
ALWAYS_SANITIZED = "bank", "pid_dead_time"  # For entities and delays, whose tables have fixed capacities.


def has_entities(block):
    return isinstance(block, wl.EntityBlock)


def with_blocks(examples, **settings):
    """Put many blocks in one diagram, which shares the cost of the time loop."""
    d = wl.Diagram(parameters={"k": 2}, settings={"period": 0.2, **settings})
    for number, (block, inputs) in enumerate(examples):
        if type(block).spec.trains:
            layer = d.add(f"layer{number}", lib.Layer(size=1), inputs=[CONFORMANCE["U"]])
            block, inputs = block.replace(trains=layer), [entry.replace("layer", layer) for entry in inputs]
        d.add(f"{type(block).__name__}{number}", block, inputs)
    return d


def diagrams():
    found = {file.stem: wl.load(file) for file in sorted((TESTS.parent / "diagrams").glob("*.toml"))}
    examples = [example for example in CONFORMANCE["EXAMPLES"] if not has_entities(example[0])]
    return found | {"blocks": with_blocks(examples, dt=0.1, t_end=5), "network": network()}


DIAGRAMS = diagrams()


@pytest.mark.parametrize("name", DIAGRAMS)
def test_the_export_has_the_bits_of_a_live_run(tmp_path, name):
    diagram, programs = DIAGRAMS[name], CPrograms(tmp_path)
    job = diagram.compile().job({})
    model = programs.add(name, diagram, step=None if job.periods else job.settings.t_end / STEPS, seed=1)
    is_sanitized = name in ALWAYS_SANITIZED or len(model.source) < LONGEST_SANITIZED
    programs.compile(*PLAIN, *(SANITIZERS if is_sanitized else []), *STRICT)
    programs.assert_bits_of_a_live_run(name, diagram, STEPS + 1)
