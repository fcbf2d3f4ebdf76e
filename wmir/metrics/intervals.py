"""95% intervals and tests whose sampling unit is the environment, since views of one home are correlated.

Each function takes an `estimate` and its jackknife `replicates`: the same metric without each environment in turn.
"""

import math
from functools import cache

import numpy as np
from scipy.special import stdtr, stdtrit

MIN_ENVIRONMENTS = 5
_ROUNDING_ERROR = 1e-12

type Interval = list[float]


def compute_wilson_interval(rate: float, replicates: np.ndarray, row_count: float) -> Interval:
    """Return Wilson's interval with t(G-1), at the effective sample size that the jackknife variance implies.

    That size is at most `row_count`, which is also used when all environments have the same rate.
    """
    sample_size = row_count
    if variance := _compute_variance(replicates):
        sample_size = min(sample_size, rate * (1 - rate) / variance)
    weight = _get_critical_value(len(replicates)) ** 2 / sample_size
    center = (rate + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    # Rounding must not leave a rate of 0 or 1 outside its interval.
    return [max(min(center - margin, rate), 0.0), min(max(center + margin, rate), 1.0)]


def compute_t_interval(estimate: float, replicates: np.ndarray, lower_bound: float, upper_bound: float) -> Interval:
    """Return the jackknife t interval, clipped to the bounds."""
    margin = _get_critical_value(len(replicates)) * math.sqrt(_compute_variance(replicates))
    return [max(estimate - margin, lower_bound), min(estimate + margin, upper_bound)]


def compute_p_value(estimate: float, replicates: np.ndarray) -> float:
    """Return the two-sided p-value for a true value of 0."""
    standard_error = math.sqrt(_compute_variance(replicates))
    if standard_error > _ROUNDING_ERROR:
        return 2 * float(stdtr(len(replicates) - 1, -abs(estimate) / standard_error))
    # All environments have the same value, so t is undefined and the sign test applies.
    return 0.5 ** (len(replicates) - 1) if abs(estimate) > _ROUNDING_ERROR else 1.0


def _compute_variance(replicates: np.ndarray) -> float:
    return float((len(replicates) - 1) * replicates.var())


@cache
def _get_critical_value(environment_count: int) -> float:
    return float(stdtrit(environment_count - 1, 0.975))
