"""Inlines subsystems and resolves every name, which leaves plain blocks whose inputs are known."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from wireloom.compiler.flatten.connecting import connect
from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.inlining import Adapter, Inliner
from wireloom.compiler.flatten.mistakes import Mistakes
from wireloom.compiler.flatten.unused_fields import UnusedField
from wireloom.compiler.flatten.warmup import Warmup
from wireloom.errors import DiagramError
from wireloom.host.files_read import collecting_digests
from wireloom.model.blocks.block import Block, Contents
from wireloom.model.diagram import Diagram
from wireloom.model.files.loaded import reading_each_file_once


def flatten(diagram: Diagram, overrides: Mapping[str, Any] | None = None, warm_at: float | None = None) -> Flat:
    """Check a diagram's names, ports and wires. `overrides` replace diagram parameters, or fields as "block.field".

    `warm_at` is the time at which the run's warm-up is over.
    """
    warmup = Warmup(warm_at)
    flat, unused = flatten_adapted(diagram, overrides or {}, warmup.adapt)
    warmup.check_used()
    if unused:
        raise unused[0].error()
    return flat


def flatten_adapted(diagram: Diagram, overrides: Mapping[str, Any], adapt: Adapter) -> tuple[Flat, list[UnusedField]]:
    """Flatten a diagram with each block adapted. Return the fields that have no effect, and do not refuse them."""
    inliner = Inliner(overrides, adapt, Mistakes())
    with reading_each_file_once(), collecting_digests() as files:
        inliner.add_top_level(diagram)
    return replace(connect(diagram, inliner), files=files), inliner.unused


@dataclass(frozen=True)
class Survey:
    """What flattening finds when it goes on after each mistake. `flat` lacks the faulty blocks, or their inputs."""

    flat: Flat
    problems: list[DiagramError]
    faulty: set[str]
    """The paths of the blocks with problems."""
    written: dict[str, Block]
    """Every block by path, composites too, as the user wrote it."""
    contents: dict[str, Contents]
    """What each composite holds."""


def survey(diagram: Diagram, overrides: Mapping[str, Any]) -> Survey:
    """Flatten a diagram, and list the mistakes in its blocks. Only a mistake in its own parameters is raised."""
    mistakes = Mistakes(are_listed=True)
    inliner = Inliner(overrides, lambda path, block, wired: block, mistakes)
    with reading_each_file_once():
        inliner.add_top_level(diagram)
    flat = connect(diagram, inliner)
    problems = mistakes.problems + [unused.error() for unused in inliner.unused]
    return Survey(flat, problems, mistakes.faulty, inliner.written, inliner.contents)
