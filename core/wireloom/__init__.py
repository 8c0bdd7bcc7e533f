"""Wireloom simulates block diagrams: blocks in plain NumPy, compiled as a whole.

Names are imported when first used, so that `import wireloom` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wireloom import functions as functions
    from wireloom import plugins as plugins
    from wireloom import testing as testing
    from wireloom.errors import DiagramError as DiagramError
    from wireloom.errors import FallbackWarning as FallbackWarning
    from wireloom.errors import Interrupted as Interrupted
    from wireloom.errors import SimulationError as SimulationError
    from wireloom.errors import WireloomError as WireloomError
    from wireloom.errors import did_you_mean as did_you_mean
    from wireloom.model.block import Block as Block
    from wireloom.model.block import Composite as Composite
    from wireloom.model.block import Contents as Contents
    from wireloom.model.block import Port as Port
    from wireloom.model.block import Probe as Probe
    from wireloom.model.declarations import EntityInput as EntityInput
    from wireloom.model.declarations import EntityInputs as EntityInputs
    from wireloom.model.declarations import EntityOutput as EntityOutput
    from wireloom.model.declarations import Gauge as Gauge
    from wireloom.model.declarations import Input as Input
    from wireloom.model.declarations import Inputs as Inputs
    from wireloom.model.declarations import State as State
    from wireloom.model.declarations import adjust as adjust
    from wireloom.model.declarations import crossing as crossing
    from wireloom.model.declarations import output as output
    from wireloom.model.declarations import process as process
    from wireloom.model.diagram import Diagram as Diagram
    from wireloom.model.entities import Entity as Entity
    from wireloom.model.entities import EntityBlock as EntityBlock
    from wireloom.model.entities import EntityNode as EntityNode
    from wireloom.model.fields import File as File
    from wireloom.model.fields import Param as Param
    from wireloom.model.fields import Trains as Trains
    from wireloom.model.files import load as load
    from wireloom.model.formula import Formula as Formula
    from wireloom.model.function_block import block as block
    from wireloom.model.schema import schema as schema
    from wireloom.model.table_file import TableFile as TableFile
    from wireloom.model.tables import read_table as read_table
    from wireloom.plugins import hookimpl as hookimpl
    from wireloom.run.checkpoints import resume as resume
    from wireloom.run.live import Simulation as Simulation
    from wireloom.run.model import Model as Model
    from wireloom.run.result import Result as Result
    from wireloom.solvers.explicit import Tableau as Tableau
    from wireloom.solvers.stepping import Solver as Solver
    from wireloom.studies.fitting import fit as fit
    from wireloom.studies.linearization import linearize as linearize
    from wireloom.studies.perturbation import perturb as perturb
    from wireloom.studies.propagation import propagate as propagate
    from wireloom.studies.sweeps import sweep as sweep
    from wireloom.studies.validation import cross_validate as cross_validate
    from wireloom.view.boundary import plot_boundary as plot_boundary

_SUBMODULES = ("functions", "plugins", "testing")
_MODULE_OF = {
    "DiagramError": "errors",
    "FallbackWarning": "errors",
    "Interrupted": "errors",
    "SimulationError": "errors",
    "WireloomError": "errors",
    "did_you_mean": "errors",
    "Block": "model.block",
    "Composite": "model.block",
    "Contents": "model.block",
    "Port": "model.block",
    "Probe": "model.block",
    "Entity": "model.entities",
    "EntityBlock": "model.entities",
    "EntityNode": "model.entities",
    "EntityInput": "model.declarations",
    "EntityInputs": "model.declarations",
    "EntityOutput": "model.declarations",
    "Gauge": "model.declarations",
    "Input": "model.declarations",
    "Inputs": "model.declarations",
    "State": "model.declarations",
    "adjust": "model.declarations",
    "crossing": "model.declarations",
    "output": "model.declarations",
    "process": "model.declarations",
    "Diagram": "model.diagram",
    "File": "model.fields",
    "Param": "model.fields",
    "Trains": "model.fields",
    "load": "model.files",
    "Formula": "model.formula",
    "block": "model.function_block",
    "schema": "model.schema",
    "TableFile": "model.table_file",
    "read_table": "model.tables",
    "hookimpl": "plugins",
    "Simulation": "run.live",
    "Model": "run.model",
    "Result": "run.result",
    "propagate": "studies.propagation",
    "perturb": "studies.perturbation",
    "linearize": "studies.linearization",
    "sweep": "studies.sweeps",
    "fit": "studies.fitting",
    "cross_validate": "studies.validation",
    "plot_boundary": "view.boundary",
    "resume": "run.checkpoints",
    "Tableau": "solvers.explicit",
    "Solver": "solvers.stepping",
}
__all__ = [*_MODULE_OF, *_SUBMODULES]

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            value = import_module(f"wireloom.{name}")
        elif name in _MODULE_OF:
            value = getattr(import_module(f"wireloom.{_MODULE_OF[name]}"), name)
        elif name == "__version__":
            value = import_module("importlib.metadata").version("wireloom")
        else:
            raise AttributeError(f"module 'wireloom' has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted(__all__)
