"""Diagram parameters: numbers, arrays, formulas, and distributions that give one value to each replica."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wireloom import laws
from wireloom.errors import DiagramError, quoted
from wireloom.model.formulas.formula import Formula
from wireloom.model.values import as_array, as_formula, holds_text

_CORRELATION_TOLERANCE = 1e-9
"""How far a correlation matrix may be from symmetric, or from positive semidefinite, through rounding."""
_ROUNDING_NOISE = 1e-14
"""A smaller eigenvalue of a correlation matrix counts as 0, since its square root would magnify rounding errors."""


class Distribution(ABC):
    """One value of `shape` for each replica.

    `mean` has that shape, and `covariance` is (size, size), over the flattened value. `count` is the number of
    replicas that the distribution demands, if any. `table` is how it is written in a file.
    """

    mean: np.ndarray
    table: dict[str, Any]
    count: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.mean)

    @property
    def typical(self) -> np.ndarray:
        """A value that some replica can have. The mean of listed values, such as indices, need not be such a value."""
        return self.mean

    @property
    @abstractmethod
    def covariance(self) -> np.ndarray:
        """The covariance matrix of the flattened value."""

    @abstractmethod
    def draw(self, key: int, first: int, count: int, replicas: int) -> np.ndarray:
        """Return the values of `count` replicas from `first` on, of `replicas` in all, as (count, *shape).

        A replica's value does not depend on which other replicas are drawn with it.
        """

    def __repr__(self) -> str:
        return quoted(self.table)


class RandomLaw(Distribution):
    """A distribution whose replicas are independent draws, unlike listed values."""

    @abstractmethod
    def quantiles(self, u: np.ndarray) -> np.ndarray:
        """Return the values for uniform numbers strictly between 0 and 1, which are shaped (count, *shape)."""

    @property
    def dimensions(self) -> int:
        """How many uniform numbers decide one value."""
        return self.mean.size

    def at_points(self, points: np.ndarray) -> np.ndarray:
        """Return the values for points in the unit cube, which are shaped (count, dimensions)."""
        return self.quantiles(points.reshape(len(points), *self.shape))

    def draw(self, key: int, first: int, count: int, replicas: int) -> np.ndarray:
        return self.quantiles(self._uniforms(key, first, count)[..., 0])

    def _uniforms(self, key: int, first: int, count: int, each: int = 1) -> np.ndarray:
        """Return (count, *shape, each) numbers strictly between 0 and 1, from a fixed place in the key's stream."""
        words = math.prod(self.shape) * each
        counter, skip = divmod(first * words, 4)  # Philox gives four words for each value of its counter.
        bits = np.random.Philox(counter=counter, key=key % 2**128).random_raw(skip + count * words)[skip:]
        return (((bits >> np.uint64(12)) + 0.5) * 2.0**-52).reshape(count, *self.shape, each)

    def _normals(self, key: int, first: int, count: int) -> np.ndarray:
        """Return (count, *shape) standard normal numbers, from a fixed place in the key's stream."""
        # Box and Muller's method takes a fixed number of words, which NumPy's ziggurat does not.
        u = self._uniforms(key, first, count, 2)
        return np.sqrt(-2 * np.log(u[..., 0].copy())) * np.cos(2 * np.pi * u[..., 1])


class Uniform(RandomLaw):
    """Uniform between `low` and `high`, for each element independently."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.table = {"uniform": [low, high]}
        self.low, self.high = np.broadcast_arrays(low, high)
        if (self.low > self.high).any():
            raise ValueError("'uniform' takes [low, high], but low is above high")
        self.mean = np.asarray(self.low / 2 + self.high / 2)

    @property
    def covariance(self) -> np.ndarray:
        return np.diag(np.ravel((self.high - self.low) ** 2 / 12))

    def quantiles(self, u: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * u


class Normal(RandomLaw):
    """Normal, for each element independently."""

    def __init__(self, mean: np.ndarray, std: np.ndarray) -> None:
        self.table = {"normal": [mean, std]}
        self.mean, self.std = np.broadcast_arrays(mean, std)
        if (self.std < 0).any():
            raise ValueError("'normal' takes [mean, std], but std is below 0")

    @property
    def covariance(self) -> np.ndarray:
        return np.diag(np.ravel(self.std**2))

    def quantiles(self, u: np.ndarray) -> np.ndarray:
        from scipy.special import ndtri

        return self.mean + self.std * ndtri(u)

    def draw(self, key: int, first: int, count: int, replicas: int) -> np.ndarray:
        return self.mean + self.std * self._normals(key, first, count)


class TruncatedNormal(RandomLaw):
    """The part of a normal distribution that lies between `low` and `high`."""

    def __init__(self, center: np.ndarray, std: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        from scipy.stats import truncnorm

        self.table = {"normal": [center, std], "low": low, "high": high}
        center, std, self.low, self.high = np.broadcast_arrays(center, std, low, high)
        if (std < 0).any() or (self.low >= self.high).any():
            raise ValueError("a truncated 'normal' needs a std of 0 or more, and 'low' below 'high'")
        self.center = center
        self.std = std
        if ((std == 0) & ((center < self.low) | (center > self.high))).any():
            raise ValueError("'normal' has a std of 0 and a mean outside 'low' and 'high'")
        scale = np.where(std > 0, std, 1.0)
        self.ends = (self.low - center) / scale, (self.high - center) / scale
        mean, variance = truncnorm.stats(*self.ends, moments="mv")
        self.mean = np.asarray(center + std * mean)
        self.variance = std**2 * variance

    @property
    def covariance(self) -> np.ndarray:
        return np.diag(np.ravel(self.variance))

    def quantiles(self, u: np.ndarray) -> np.ndarray:
        from scipy.stats import truncnorm

        standard = truncnorm.ppf(u, *self.ends)
        return np.clip(self.center + self.std * standard, self.low, self.high)


class MultivariateNormal(RandomLaw):
    """A normal vector, whose covariance may be singular."""

    def __init__(self, mean: np.ndarray, covariance: np.ndarray) -> None:
        self.table = {"mvnormal": [mean, covariance]}
        if mean.ndim != 1 or not mean.size or covariance.shape != mean.shape * 2:
            raise ValueError(
                f"'mvnormal' takes a vector and a square matrix of its size, not shapes {mean.shape} "
                f"and {covariance.shape}"
            )
        # Judged on correlations, so that elements of very different sizes are held to the same standard.
        std = np.sqrt(np.abs(np.diag(covariance)))
        scale = np.where(std > 0, std, 1.0)
        correlation = covariance / np.outer(scale, scale)
        if not np.isfinite(correlation).all() or not np.allclose(
            correlation, correlation.T, rtol=0, atol=_CORRELATION_TOLERANCE
        ):
            raise ValueError("the covariance of 'mvnormal' is not symmetric")
        variances, axes = np.linalg.eigh(correlation)
        if variances.min() < -_CORRELATION_TOLERANCE:
            raise ValueError("the covariance of 'mvnormal' is not positive semidefinite")
        # The symmetric root is unique, whichever eigenvectors LAPACK picks.
        self.root = std[:, None] * ((axes * np.sqrt(np.where(variances > _ROUNDING_NOISE, variances, 0))) @ axes.T)
        self.mean = mean

    @property
    def covariance(self) -> np.ndarray:
        return self.table["mvnormal"][1]

    def quantiles(self, u: np.ndarray) -> np.ndarray:
        from scipy.special import ndtri

        return self._from_normals(ndtri(u))

    def draw(self, key: int, first: int, count: int, replicas: int) -> np.ndarray:
        return self._from_normals(self._normals(key, first, count))

    def _from_normals(self, normals: np.ndarray) -> np.ndarray:
        values = np.zeros_like(normals)
        # Not a matrix product, whose rounding would depend on the number of rows.
        for index, column in enumerate(self.root.T):
            values += normals[:, index, None] * column
        return self.mean + values


class Linspace(Distribution):
    """Evenly spaced from the first replica to the last. Its moments are the limit for many replicas."""

    def __init__(self, first: np.ndarray, last: np.ndarray) -> None:
        self.table = {"linspace": [first, last]}
        self.first, self.last = np.broadcast_arrays(first, last)
        self.mean = np.asarray(self.first / 2 + self.last / 2)

    @property
    def typical(self) -> np.ndarray:
        return self.first

    @property
    def covariance(self) -> np.ndarray:
        span = np.ravel(self.last - self.first)
        return np.outer(span, span) / 12

    def draw(self, key: int, first: int, count: int, replicas: int) -> np.ndarray:
        step = (self.last - self.first) / max(replicas - 1, 1)
        values = np.multiply.outer(np.arange(first, first + count, dtype=float), step)
        values += self.first
        if replicas > 1 and first < replicas <= first + count:
            values[replicas - 1 - first] = self.last
        return values


class Values(Distribution):
    """A listed value for each replica."""

    def __init__(self, values: np.ndarray) -> None:
        self.table = {"values": values}
        if not values.ndim or not len(values):
            raise ValueError("'values' takes a list with one value for each replica")
        self.values = values
        self.count = len(values)
        self.mean = np.asarray(values.mean(axis=0))

    @property
    def typical(self) -> np.ndarray:
        return np.asarray(self.values[0])

    @property
    def covariance(self) -> np.ndarray:
        centered = (self.values - self.mean).reshape(len(self.values), -1)
        return centered.T @ centered / len(centered)

    def draw(self, key: int, first: int, count: int, replicas: int) -> np.ndarray:
        return self.values[first : first + count]


class ByQuantile(RandomLaw):
    """A law that is drawn through its quantile function, for each element independently."""

    def __init__(self, name: str, *arguments: np.ndarray) -> None:
        self.table = {name: list(arguments) if len(arguments) > 1 else arguments[0]}
        self.name = name
        self.arguments = np.broadcast_arrays(*arguments)
        if not np.all(laws.LAWS[name].fits(*self.arguments)):
            raise ValueError(f"{name!r} takes {laws.LAWS[name].usage}, but found {quoted(self.table[name])}")
        self.mean, self.variance = map(np.asarray, _MOMENTS[name](*self.arguments))

    @property
    def covariance(self) -> np.ndarray:
        return np.diag(np.ravel(self.variance))

    def quantiles(self, u: np.ndarray) -> np.ndarray:
        from scipy.special import gammaincinv, ndtri

        quantiles: dict[str, Callable[..., np.ndarray]] = {
            "exponential": lambda u, mean: -mean * np.log1p(-u),
            "triangular": laws.triangular_quantile,
            "lognormal": lambda u, mean, std: laws.lognormal_from_normal(ndtri(u), mean, std),
            "gamma": lambda u, shape, scale: scale * gammaincinv(shape, u),
            "weibull": lambda u, shape, scale: scale * (-np.log1p(-u)) ** (1 / shape),
        }
        return quantiles[self.name](u, *self.arguments)


def _weibull_moments(shape: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.stats import weibull_min

    return weibull_min.stats(shape, scale=scale)


_MOMENTS: dict[str, Callable[..., tuple[np.ndarray, np.ndarray]]] = {
    "exponential": lambda mean: (mean, mean**2),
    "triangular": lambda a, b, c: ((a + b + c) / 3, ((b - a) ** 2 + (c - b) ** 2 + (c - a) ** 2) / 36),
    "lognormal": lambda mean, std: (mean, std**2),
    "gamma": lambda shape, scale: (shape * scale, shape * scale**2),
    "weibull": _weibull_moments,
}
"""The mean and the variance of the laws that are drawn by their quantiles."""


class Choice(RandomLaw):
    """One of some numbers or arrays, each as likely as its weight says."""

    def __init__(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.table = {"choice": values} if weights is None else {"choice": values, "weights": weights}
        law = laws.LAWS["choice" if weights is None else "weighted choice"]
        if not values.ndim or not np.isfinite(values).all() or not law.fits(*self.table.values()):
            raise ValueError(f"'choice' takes {law.usage}, but found {quoted(self.table)}")
        self.values = values
        self.weights = weights
        self.chances = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
        self.mean = np.asarray(np.tensordot(self.chances, values, 1))

    @property
    def typical(self) -> np.ndarray:
        return np.asarray(self.values[np.argmax(self.chances)])

    @property
    def covariance(self) -> np.ndarray:
        centered = (self.values - self.mean).reshape(len(self.values), -1)
        return centered.T * self.chances @ centered

    @property
    def dimensions(self) -> int:
        return 1

    def at_points(self, points: np.ndarray) -> np.ndarray:
        return laws.chosen(points[:, 0], self.values, self.weights)

    def quantiles(self, u: np.ndarray) -> np.ndarray:
        return self.at_points(u.reshape(len(u), max(self.mean.size, 1)))


_OWN_CLASSES: dict[str, Callable[..., Distribution]] = {
    "uniform": Uniform,
    "normal": Normal,
    "mvnormal": MultivariateNormal,
    "linspace": Linspace,
}
_PAIRS = {"mvnormal": "[mean, covariance]", "linspace": "[first, last]"}
"""The two arguments of the kinds that only a parameter can be."""
KINDS = (*laws.NAMES, *_PAIRS, "values")


def read_parameter(name: str, value: Any) -> np.ndarray | Distribution | Formula:
    """Check a diagram parameter's value, as a user gives it."""
    if isinstance(value, Distribution):
        return value
    try:
        if isinstance(value, Mapping):
            with np.errstate(all="ignore"):
                return _distribution(value)
        return as_formula(value) if holds_text(value) else as_array(value)
    except ValueError as error:
        raise DiagramError(f"Parameter {name!r} is wrong: {error}") from None


def _distribution(table: Mapping[str, Any]) -> Distribution:
    """Return the distribution that a table such as {normal = [0, 1]} describes, or raise `ValueError`."""
    kind = laws.name_in(table, (*_PAIRS, "values"))
    arguments = table[kind]
    if any(map(holds_text, table.values())):
        raise ValueError(f"{kind!r} takes numbers. Draw a plain parameter, and scale it by a formula in another one")
    if kind == "values":
        return Values(as_array(arguments, allow_nan=True))
    if kind == "choice":
        return Choice(as_array(arguments), as_array(table["weights"]) if "weights" in table else None)
    usage, count = (_PAIRS[kind], 2) if kind in _PAIRS else (laws.LAWS[kind].usage, laws.LAWS[kind].arity)
    listed = [arguments] if count == 1 else laws.as_list(arguments)
    if len(listed) != count:
        raise ValueError(f"{kind!r} takes {usage}, but found {quoted(arguments)}")
    arrays = [as_array(argument) for argument in listed]
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(f"{kind!r} takes finite numbers, but found {quoted(arguments)}")
    if len(table) > 1:
        mean, std = arrays
        return TruncatedNormal(mean, std, as_array(table.get("low", -np.inf)), as_array(table.get("high", np.inf)))
    return _OWN_CLASSES[kind](*arrays) if kind in _OWN_CLASSES else ByQuantile(kind, *arrays)
