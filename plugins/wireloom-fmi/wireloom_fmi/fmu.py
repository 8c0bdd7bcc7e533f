"""The block."""

from typing import Any, Literal

import wireloom as wl


class FMU(wl.Composite):
    """A model from an FMU `file` (FMI 2 or 3), with the inputs, outputs and parameters of its description.

    By default the `interface` is co-simulation if the FMU offers it: the FMU then advances by one `period` at each
    instant. In model exchange the diagram's solver integrates it, and locates its events. `parameters` sets
    parameters and start values by name; `outputs` may list any variables. `feedthrough` overrides what the
    description says about outputs that depend on inputs. Each replica has its own instance.

    An FMU is native code, so a diagram's file that has one must be loaded with `trust=True`.
    """

    runs_code = True

    file: wl.File
    interface: Literal["co-simulation", "model-exchange"] | None = None
    parameters: dict[str, Any] = {}  # noqa: RUF012 (fields are copied and frozen)
    outputs: tuple[str, ...] | None = None
    feedthrough: bool | None = None

    def contents(self) -> wl.Contents:
        from wireloom_fmi.description import describe
        from wireloom_fmi.wiring import contents

        description = describe(self.file, self.interface)
        if not description.co_simulation and (self.period is not None or self.offset):
            raise ValueError(
                "Model exchange is continuous, so it takes no 'period' or 'offset'. Set interface = 'co-simulation'."
            )
        return contents(description, self.parameters, self.outputs, self.feedthrough)
