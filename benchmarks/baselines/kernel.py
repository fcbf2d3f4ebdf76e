"""The kernel term as its formula reads, for one pair of images."""

import math

import numpy as np


def compute_log_likelihood(query: np.ndarray, item: np.ndarray, beta: float) -> float:
    """Return log P(V|s) for two arrays of [regions, features]."""
    log_normalizer = item.shape[1] / 2 * math.log(2 * math.pi * beta)
    total = 0.0
    for region in query:
        exponents = -np.square(item - region).sum(1) / beta
        maximum = exponents.max()
        total += maximum + math.log(np.exp(exponents - maximum).mean()) - log_normalizer
    return total
