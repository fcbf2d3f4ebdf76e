"""Selecting pairs of a destination and an object, so that neither alone says anything about the outcome."""

import numpy as np
from scipy.optimize import linprog

_MAX_PAIRS_PER_DESTINATION = 3  # of each sign
_MAX_PAIRS_PER_OBJECT = 4


def select_balanced_pairs(signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the indices of the heaviest set of pairs in which each row and each column has as many 1s as -1s.

    `signs` are [destinations, objects]: 1 for a collision, -1 for none, and 0 for a pair that must not be selected.
    The constraints are those of a circulation in a network, so the linear program's optimum is integral.
    """
    pairs = np.argwhere(signs)
    if not len(pairs):
        return pairs
    memberships = np.vstack([pairs[:, axis] == np.arange(length)[:, None] for axis, length in enumerate(signs.shape)])
    limits = np.repeat([_MAX_PAIRS_PER_DESTINATION, _MAX_PAIRS_PER_OBJECT], signs.shape)
    pair_signs = signs[*pairs.T]
    solution = linprog(
        -weights[*pairs.T],
        A_ub=memberships * (pair_signs > 0),
        b_ub=limits,
        A_eq=memberships * pair_signs,
        b_eq=np.zeros(len(memberships)),
        bounds=(0, 1),
        method="highs-ds",
    )
    return pairs[solution.x > 0.5]
