"""The one way from an earlier stage to a later one, for convenience methods such as `Diagram.run` and `Result.plot`.

Imports otherwise go one way, from the later stages to the earlier ones. A method that hands its object on to a later
stage calls, say, `later.plots.plot(self)`. That imports the module `plots` at the time of the call, so no import circle
forms, and matplotlib is not loaded until something is plotted. The parts of the engine that few diagrams need, such
as entities, are reached in the same way, so that the others need not wait for their import.

To reach another module, add it to the imports below, which give type checkers its types.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from wireloom.host.garbage import importing

_PACKAGES = (
    "wireloom.compiler.entities",
    "wireloom.compiler.methods",
    "wireloom.compiler.switches",
    "wireloom.dynamics.loop",
    "wireloom.export",
    "wireloom.model.files",
    "wireloom.results",
    "wireloom.run",
    "wireloom.run.entities",
    "wireloom.studies",
    "wireloom.view",
)

if TYPE_CHECKING:
    from wireloom.compiler.entities import entity_parts as entity_parts
    from wireloom.compiler.methods import gradients as gradients
    from wireloom.compiler.methods import sampled_states as sampled_states
    from wireloom.compiler.switches import holding as holding
    from wireloom.dynamics.loop import delays as delays
    from wireloom.dynamics.loop import in_step as in_step
    from wireloom.export import exporting as exporting
    from wireloom.model.files import document as document
    from wireloom.model.files import load_save as load_save
    from wireloom.model.files import toml_text as toml_text
    from wireloom.results import exports as exports
    from wireloom.results import writers as writers
    from wireloom.run import compiled_model as compiled_model
    from wireloom.run.entities import keeper as keeper
    from wireloom.studies import evaluate as evaluate
    from wireloom.studies import freeze as freeze
    from wireloom.view import design_figures as design_figures
    from wireloom.view import drawing as drawing
    from wireloom.view import linear_figures as linear_figures
    from wireloom.view import plots as plots
    from wireloom.view import study_figures as study_figures
    from wireloom.view import study_summaries as study_summaries
    from wireloom.view import summary as summary
else:  # Type checkers would accept any misspelt name if they saw a `__getattr__`.

    def __getattr__(name: str) -> ModuleType:
        for package in _PACKAGES:
            if not name.startswith("_") and find_spec(f"{package}.{name}"):
                with importing():
                    module = globals()[name] = import_module(f"{package}.{name}")
                return module
        raise AttributeError(f"None of the packages {', '.join(_PACKAGES)} has a module {name!r}")
