"""Simulink's solver settings, as the settings of a run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from wireloom_simulink.errors import Refusal
from wireloom_simulink.signals import common_period

_FIXED_STEP_SOLVERS = {
    "ode1": "euler",
    "ode2": "heun",
    "ode3": "simulink.ode3",
    "ode4": "rk4",
    "ode5": "simulink.ode5",
    "FixedStepAuto": "simulink.ode3",
    "FixedStepDiscrete": "euler",
    "ode8": "auto",
    "ode14x": "auto",
    "ode1be": "auto",
}
_VARIABLE_STEP_SOLVERS = {"ode45", "ode23", "ode113", "ode15s", "ode23s", "ode23t", "ode23tb", "daessc", "odeN"}
_VARIABLE_STEP_SOLVERS |= {"VariableStepAuto", "VariableStepDiscrete"}
_DEFAULT_RTOL = 1e-6
"""Wireloom's. A looser tolerance would not bring a run nearer to Simulink's, whose errors are its own."""
_AUTOMATIC_STEPS = 50
_AUTOMATIC_STEP_WITHOUT_END = 0.2
_AUTOMATIC_STEPS_PER_CYCLE = 3


@dataclass
class Timing:
    """What a model's blocks say about its steps."""

    times: set[float] = field(default_factory=set)
    """The periods and offsets that blocks state."""
    frequencies: set[float] = field(default_factory=set)
    """Of periodic sources, in hertz."""
    has_continuous_state: bool = False
    has_zero_crossings: bool = False


class SolverSettings:
    """A model's solver settings. `number` evaluates one of them, and is told whether its variables must be fixed."""

    def __init__(self, parameters: Mapping[str, str], number: Callable[[str, bool], float]) -> None:
        def setting(name: str, default: str = "auto", is_fixed: bool = False) -> float | None:
            code = parameters.get(name, default).strip()
            try:
                return None if code.lower() == "auto" else number(code, is_fixed)
            except Refusal as error:
                self.problems.append(f"{name} = {code!r}: {error}")
                return None

        self.problems: list[str] = []
        self.name = parameters.get("SolverName") or parameters.get("Solver", "ode45")
        self.is_fixed_step = self.name in _FIXED_STEP_SOLVERS
        self.start = setting("StartTime", "0", is_fixed=True) or 0.0
        self.stop = setting("StopTime", "10") or 0.0
        self.step = setting("FixedStep", is_fixed=True) if self.is_fixed_step else setting("MaxStep")
        self.rtol = None if self.is_fixed_step else setting("RelTol")
        self.atol = None if self.is_fixed_step else setting("AbsTol")
        if not self.is_fixed_step and self.name not in _VARIABLE_STEP_SOLVERS:
            self.problems.append(f"the solver {self.name!r} is not known")
        if self.step is not None and not self.step > 0:
            self.problems.append(f"the step is {self.step:g}, but must be above 0")
            self.step = None
        if parameters.get("LoadInitialState") == "on":
            self.problems.append("LoadInitialState = 'on' is not supported. Switch it off, and set initial conditions")

    @property
    def duration(self) -> float:
        """The length of the run, or for an endless one the length that gives Simulink's automatic step."""
        is_finite = 0 < self.stop - self.start < math.inf
        return self.stop - self.start if is_finite else _AUTOMATIC_STEPS * _AUTOMATIC_STEP_WITHOUT_END

    def major_step(self, timing: Timing) -> float | None:
        """Return the time between the solver's steps, or None if that varies."""
        if self.is_fixed_step and self.step is not None:
            return self.step
        if self.is_fixed_step and timing.times:
            return common_period(timing.times)
        cycles = [1 / (_AUTOMATIC_STEPS_PER_CYCLE * frequency) for frequency in timing.frequencies]
        automatic = min([self.duration / _AUTOMATIC_STEPS, *cycles])
        if self.is_fixed_step:
            return automatic
        if timing.has_continuous_state or timing.has_zero_crossings or len(timing.times) > 1:
            return None
        longest = self.step or automatic
        period = min(timing.times, default=longest)
        return period if period <= longest else None

    def settings(self, timing: Timing) -> dict[str, float | str]:
        settings: dict[str, float | str] = {"t_start": self.start} if self.start else {}
        if self.stop < math.inf:
            settings["t_end"] = self.stop
        if self.is_fixed_step:
            settings["dt"] = self.major_step(timing) or 0.0
            if timing.has_continuous_state:
                settings["solver"] = _FIXED_STEP_SOLVERS[self.name]
        elif timing.has_continuous_state:
            if self.step is not None and self.step < self.duration:
                settings |= {"solver": "auto", "dt": self.step}
            if self.rtol is not None and self.rtol < _DEFAULT_RTOL:
                settings["rtol"] = self.rtol
            if self.atol is not None:
                settings["atol"] = self.atol
        return settings

    def notes(self) -> list[str]:
        notes = []
        if _FIXED_STEP_SOLVERS.get(self.name) == "auto":
            notes.append(
                f"The solver {self.name} is replaced by an adaptive one, whose longest step is the fixed step."
            )
        if self.stop == math.inf:
            notes.append("The model has no stop time. Give each run a t_end.")
        return notes
