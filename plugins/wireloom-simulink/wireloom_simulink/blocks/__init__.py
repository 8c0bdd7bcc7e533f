"""The translators, a module for each of Simulink's libraries. Importing one registers its block types."""

from wireloom_simulink.blocks import (  # noqa: F401
    arithmetic,
    branches,
    code,
    continuous,
    discrete,
    logic,
    pid,
    routing,
    sources,
    subsystems,
    tables,
)
from wireloom_simulink.blocks.dispatch import translate

__all__ = ["translate"]
