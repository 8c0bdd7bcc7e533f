"""Random parameters that are spread evenly over an ensemble: on Sobol points, or in a Latin hypercube."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock

import numpy as np

from wireloom.errors import DiagramError
from wireloom.host.memory_limits import check_fits
from wireloom.model.parameters import Distribution, RandomLaw

SOBOL_BITS = 32
"""As many as the number of a replica has."""
_MAKING_TABLE = Lock()
"""One thread makes a table for all. Some releases of SciPy give wrong points to a second thread that asks at once."""


@dataclass(frozen=True)
class UnitPoints:
    """`count` points that fill the open unit cube evenly."""

    method: str
    key: int
    dimensions: int
    count: int

    def __post_init__(self) -> None:
        from scipy.stats import qmc

        if self.method == "sobol" and self.dimensions > qmc.Sobol.MAXDIM:
            raise DiagramError(
                f"Sobol points have at most {qmc.Sobol.MAXDIM:,} dimensions, but the random parameters need "
                f"{self.dimensions:,}. Use fewer, or set 'sampling' to \"latin\"."
            )
        check_fits(4 * self.count * self.dimensions, "The evenly spread parameters", "Use fewer replicas.")

    @property
    def table(self) -> np.ndarray:
        """The points, as (point, dimension)."""
        with _MAKING_TABLE:
            return _table(self)


@lru_cache(maxsize=1)
def _table(points: UnitPoints) -> np.ndarray:
    """Each chunk of a run asks for its own rows, so the last table is kept."""
    from scipy.stats import qmc

    rng = np.random.default_rng(points.key % 2**128)
    if points.method == "latin":
        return np.clip(qmc.LatinHypercube(points.dimensions, seed=rng).random(points.count), 2.0**-53, 1 - 2.0**-53)
    corners = qmc.Sobol(points.dimensions, bits=SOBOL_BITS, seed=rng).random_base2((points.count - 1).bit_length())
    # The middle of each cell is never 0, where a quantile may be infinite.
    return corners[: points.count] + 0.5 ** (SOBOL_BITS + 1)


def dimensions_of(parameters: Mapping[str, object]) -> dict[str, slice]:
    """Give each parameter that is drawn at random its own dimensions of a cube, in the order of the names."""
    spans = {}
    start = 0
    for name in sorted(parameters):
        if isinstance(law := parameters[name], RandomLaw):
            spans[name] = slice(start, start + law.dimensions)
            start += law.dimensions
    return spans


class EvenlyDrawn(Distribution):
    """A law whose replicas take their quantiles from some dimensions of the points."""

    def __init__(self, law: RandomLaw, points: UnitPoints, dimensions: slice) -> None:
        self.mean, self.table = law.mean, law.table
        self._law = law
        self._points = points
        self._dimensions = dimensions

    @property
    def covariance(self) -> np.ndarray:
        return self._law.covariance

    def draw(self, key: int, first: int, count: int, replicas: int) -> np.ndarray:
        return self._law.at_points(self._points.table[first : first + count, self._dimensions])


def evenly_drawn(parameters: Mapping[str, object], name: str, method: str, key: int, count: int) -> Distribution:
    """Return the distribution by which `count` replicas draw one of the parameters, with the setting `sampling`."""
    law = parameters[name]
    assert isinstance(law, Distribution)
    if method == "random" or not isinstance(law, RandomLaw):
        return law
    spans = dimensions_of(parameters)
    return EvenlyDrawn(law, UnitPoints(method, key, max(span.stop for span in spans.values()), count), spans[name])
