"""From a diagram and settings to a study's build, which is cached, so that the next call starts warm."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.flattening import flatten
from wireloom.compiler.flatten.names import Source
from wireloom.compiler.pipeline import Build, Pass, build_diagram
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.compiler.switches.roundings import RoundingName
from wireloom.compiler.variants import form_of
from wireloom.errors import DiagramError, quoted
from wireloom.host.cache import Cache
from wireloom.host.garbage import without_collection
from wireloom.model.blocks.block import Block, Probe
from wireloom.model.diagram import Diagram
from wireloom.model.parameters import Distribution
from wireloom.model.settings import Settings
from wireloom.run.compiled_model import Model, overridden
from wireloom.run.timetable import with_end

T = TypeVar("T")
Subject = Diagram | Model
"""What a study can be made of."""
ENSEMBLE_SETTINGS = ("replicas", "replica", "executor", "device", "on_failure", "keep_final")
_BUILDS_OF_DIAGRAMS = Cache()
"""The builds of diagrams that were not compiled, by their content."""


def diagram_of(subject: Subject) -> Diagram:
    """Return a diagram itself, or the diagram that a model was compiled from."""
    return subject if isinstance(subject, Diagram) else subject.diagram


def _is_self_contained(block: Block) -> bool:
    """Tell whether the package that defines a block's class promises that its blocks depend on their fields alone."""
    package = sys.modules.get(type(block).__module__.partition(".")[0])
    return getattr(package, "SELF_CONTAINED_BLOCKS", False) is True


@dataclass(frozen=True)
class Study:
    """A flattened diagram, and the settings of its runs."""

    flat: Flat
    settings: Settings
    model_builds: Cache | None
    """The cache of builds, if the subject is a compiled model."""
    smoothed: frozenset[RoundingName] = frozenset()
    """The roundings that its builds replace by their means."""

    @classmethod
    def of(cls, subject: Subject, overrides: Mapping[str, Any], parameters: Mapping[str, Any] = {}) -> Self:
        """`overrides` are the caller's settings, and `parameters` come on top of the setting `parameters`."""
        if not isinstance(subject, Subject):
            raise DiagramError(f"A study takes a diagram, but was given {quoted(subject)}. Read a file with wl.load.")
        own = subject.settings if isinstance(subject, Model) else Settings().updated(**subject.settings)
        settings = overridden(own, overrides).updated(parameters=parameters)
        if isinstance(subject, Diagram):
            with without_collection():
                return cls(flatten(subject, settings.parameters, settings.warm_at), settings, None)
        given = overrides.get("parameters", {})
        changed = None if given is None else {**given, **parameters}
        variant, values = subject.variants.of(settings.parameters, changed, settings.warm_at)
        return cls(replace(variant.flat, parameters=values), settings, variant.builds)

    def of_variant(
        self, key: Hashable, diagram: Callable[[], Diagram], overrides: Mapping[str, Any], values: Mapping[str, Any]
    ) -> Self:
        """Return the study of an edited diagram, with more `overrides`, and with `values` for some of its parameters.

        A compiled model remembers the edited diagram, and its builds, by the `key` of the edit.
        """
        settings = self.settings.updated(parameters={**overrides, **values})
        with without_collection():
            flat = flatten(diagram(), settings.parameters, settings.warm_at)
        if self.model_builds is None:
            return type(self)(flat, settings, None)
        return type(self)(flat, settings, self.model_builds.get(("variant", key), Cache))

    def updated(self, **settings: Any) -> Self:
        """Return the study with some settings changed."""
        return replace(self, settings=self.settings.updated(**settings))

    @property
    def runs_in_lanes(self) -> bool:
        """Whether replicas can share a kernel. With SimPy processes or `setup`, each is a single run."""
        return not (self.flat.has_processes or self.settings.setup)

    def for_replicas(self) -> Self:
        """Return the study in which replicas record only what an ensemble does, even if each is a single run."""
        return self if self.runs_in_lanes else self.updated(record=self.settings.record or (), envelope=False)

    def without_ensemble(self) -> Self:
        """Return the study for one run, without the settings and the probes that only replicas need."""
        return self.without_probes().updated(**dict.fromkeys(ENSEMBLE_SETTINGS))

    def without_probes(self) -> Self:
        """Return the study without the probes over replicas."""
        return self._without_blocks(
            {path for path, entry in self.flat.blocks.items() if isinstance(entry.block, Probe)}
        )

    def without_idle_observers(self, wanted: Iterable[str] = ()) -> Self:
        """Leave out each block that only observes, unless it is recorded, `wanted` or read by another block."""
        blocks = self.flat.blocks
        read = {ref.block for entry in blocks.values() for source in entry.sources for ref in source.refs.values()}
        for name in *wanted, *(self.settings.record or ()):
            read |= {name, name.rpartition(".")[0]}
        classes = {path: type(entry.block) for path, entry in blocks.items()}
        observers = {path for path, cls in classes.items() if cls.only_observes is True and not cls.stops}
        return self._without_blocks(observers - read)

    def with_gaussian_noise(self) -> Self:
        """Return the study in which other noise is Gaussian, with the same means and covariances, where blocks can."""
        blocks = {path: replace(e, block=type(e.block).as_gaussian(e.block)) for path, e in self.flat.blocks.items()}
        return replace(self, flat=replace(self.flat, blocks=blocks))

    def _without_blocks(self, paths: set[str]) -> Self:
        flat, record = self.flat, self.settings.record
        blocks = {path: entry for path, entry in flat.blocks.items() if path not in paths}
        top = {name: ref for name, ref in flat.top_outputs.items() if ref.block not in paths}
        if isinstance(record, tuple):
            record = tuple(name for name in record if paths.isdisjoint([name, name.rpartition(".")[0]]))
        return replace(self, flat=replace(flat, blocks=blocks, top_outputs=top)).updated(record=record)

    def build(self, *passes: Pass, ensemble: bool = False) -> Build:
        """Return the diagram built with some passes. It is made anew unless it would equal a build made before."""
        settings = replace(ProgramSettings.of(self.settings, ensemble), smoothed=self.smoothed)
        # A pass may put the moments of a distribution into the program.
        key = ensemble, passes, self.smoothed
        return self.cached(key, lambda: build_diagram(self.flat, settings, passes), bool(passes))

    def cached(self, key: Hashable, make: Callable[[], T], reads_distributions: bool = False) -> T:
        """Return what `make` traces from the diagram, unless it is known by this key for parameters of these forms."""
        flat = self.flat
        forms = {
            name: form_of(value)
            for name, value in flat.parameters.items()
            if not isinstance(value, Source) and not (reads_distributions and isinstance(value, Distribution))
        }
        content: object
        if self.model_builds is not None:
            cache = self.model_builds
            parameters = [forms.get(name, value) for name, value in flat.parameters.items() if form_of(value)]
            content = parameters, [(path, type(entry.block).__qualname__) for path, entry in flat.blocks.items()]
        elif all(_is_self_contained(entry.block) for entry in flat.blocks.values()):
            cache = _BUILDS_OF_DIAGRAMS
            content = replace(flat, parameters=flat.parameters | forms)  # type: ignore[arg-type]
        else:
            # Other blocks may read globals, which each compile must read anew.
            with without_collection():
                return make()
        digest = hashlib.blake2b(pickle.dumps(content)).digest()
        return cache.get((ProgramSettings.of(self.settings), key, digest), make)

    def settings_with_end(self, build: Build) -> Settings:
        """Return the settings with `t_end` worked out."""
        settings = with_end(self.settings, build)
        if settings.t_end is None:
            raise DiagramError("The run has no end. Set 't_end'.")
        return settings
