"""The solvers that come with Wireloom."""

import math

from wireloom.dynamics.solvers.explicit import EULER, HEUN, RK4, RK45
from wireloom.dynamics.solvers.stiff.implicit import Implicit
from wireloom.dynamics.solvers.stiff.rosenbrock import RODAS5P
from wireloom.dynamics.solvers.stiff.switching import StiffnessSwitching

SOLVERS = {
    "euler": EULER,
    "heun": HEUN,
    "rk4": RK4,
    "rk45": RK45,
    "stiff": Implicit(RODAS5P),
    "rosenbrock": Implicit(RODAS5P, small_system=math.inf),
    "auto": StiffnessSwitching(RK45, Implicit(RODAS5P)),
}
