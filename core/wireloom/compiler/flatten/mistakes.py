"""What flattening does with a mistake: a run raises the first, and an inspection lists them all."""

from dataclasses import dataclass, field

from wireloom.errors import DiagramError
from wireloom.model.formulas.formula import is_name


@dataclass
class Mistakes:
    """Takes the mistakes that flattening finds. Unless `are_listed`, it raises the first."""

    are_listed: bool = False
    problems: list[DiagramError] = field(default_factory=list)
    faulty: set[str] = field(default_factory=set)
    """The paths of the blocks with problems."""
    unopened: set[str] = field(default_factory=set)
    """The paths of the faulty blocks whose outputs are unknown."""

    def report(self, error: DiagramError, entry: object = None, prefix: str = "") -> None:
        """Raise a mistake, or list it. `entry` is the formula that has it, if any."""
        if not self.are_listed:
            raise error from error.__cause__
        if not self.names_unopened(entry, prefix):
            self.problems.append(error)
        self.faulty.add(error.block or "")

    def report_routing(self, error: DiagramError) -> None:
        """Report a mistake in the routes of entities, unless a block is missing from them."""
        if self.unopened:
            self.faulty.add(error.block or "")
        else:
            self.report(error)

    def names_unopened(self, entry: object, prefix: str) -> bool:
        """Say whether an entry names a block whose outputs are unknown. Its failure is then no mistake of its own."""
        texts = [item for item in (entry if isinstance(entry, list) else [entry]) if isinstance(item, str)]
        paths = [
            f"{prefix}{name}." for text in texts for name in ([text] if is_name(text) else getattr(text, "names", ()))
        ]
        return any(path.startswith(f"{faulty}.") for path in paths for faulty in self.unopened)
