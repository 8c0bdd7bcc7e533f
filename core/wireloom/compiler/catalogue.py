"""Which signals a run records or can read, and the names under which users find them."""

from collections.abc import Iterable
from typing import NamedTuple

from wireloom.compiler.flatten.flat import Flat
from wireloom.compiler.flatten.names import Ref
from wireloom.compiler.program_settings import ProgramSettings
from wireloom.errors import DiagramError
from wireloom.model.blocks.block import Block, Probe, output_names


class SignalNames(NamedTuple):
    """Some signals by the titles under which they are listed, and by all names under which they are found."""

    titles: dict[str, Ref]
    aliases: dict[str, Ref]


class Catalogue:
    """The outputs and states of a flat diagram, with their names. Outputs that start with "_" are not listed."""

    def __init__(self, flat: Flat, settings: ProgramSettings) -> None:
        self.titles: dict[Ref, str] = {}
        """The name under which each output and state is listed."""
        self.aliases: dict[str, Ref] = {}
        """Every name of an output or a state."""
        for shown, ref in flat.top_outputs.items():
            if not ref.name.startswith("_"):
                self.titles.setdefault(ref, shown)
        self._top_outputs = list(self.titles)
        self._outputs: list[Ref] = []
        self._states: list[Ref] = []
        self.reports: list[Ref] = []
        """The outputs of the probes over replicas, which are computed outside the kernel, and always recorded."""
        for path, entry in flat.blocks.items():
            self._add_block(path, entry.block)
        for path, exports in flat.names.exports.items():
            if exports:
                self.aliases[path] = flat.resolve(path)
        self.recorded = self._without_reports(self._to_record(flat, settings))
        """The signals in a row."""
        readable_outputs = self._top_outputs if settings.ensemble else self._outputs
        self.readable = self._without_reports([*readable_outputs, *self._states])
        """The signals that can be read at the end of a run, or at a pause."""

    def _add_block(self, path: str, block: Block) -> None:
        outputs = [Ref("output", path, name) for name in output_names(block) if not name.startswith("_")]
        spec = type(block).spec
        states = [Ref("state", path, name) for name in spec.states if name[0] != "_" or name not in spec.gauges]
        (self.reports if isinstance(block, Probe) else self._outputs).extend(outputs)
        self._states += states
        for ref in *states, *outputs:
            is_only_output = ref.kind == "output" and len(outputs) == 1
            self.aliases[f"{path}.{ref.name}"] = ref
            self.titles.setdefault(ref, path if is_only_output else f"{path}.{ref.name}")
        if outputs:
            self.aliases[path] = outputs[0]

    def _to_record(self, flat: Flat, settings: ProgramSettings) -> list[Ref]:
        if settings.record is None:
            return [] if settings.ensemble else self._top_outputs
        if settings.record == "all":
            return self._outputs
        try:
            refs = [flat.resolve(name) for name in settings.record]
        except DiagramError as error:
            raise DiagramError(f"The setting 'record' is wrong. {error}") from None
        for name, ref in zip(settings.record, refs, strict=True):
            if ref not in self.titles:
                self.titles[ref] = name
                self.aliases[name] = ref
        return refs

    def _without_reports(self, refs: Iterable[Ref]) -> list[Ref]:
        reports = set(self.reports)
        return [ref for ref in dict.fromkeys(refs) if ref not in reports]

    def names(self, refs: Iterable[Ref]) -> SignalNames:
        """Return the names of some signals. An output hides a state of the same name."""
        wanted = dict.fromkeys(refs)
        titles = {self.titles[ref]: ref for ref in wanted if self.aliases.get(self.titles[ref], ref) == ref}
        return SignalNames(titles, {name: ref for name, ref in self.aliases.items() if ref in wanted})
