"""Ridge logistic regression by Newton's method.

Importing scikit-learn for it would take longer than a whole search.
"""

import numpy as np
from scipy.special import expit

from dpaudit.base.arrays import Array, Reals


def fit_logistic(design: Array, hits: Array, totals: Reals, ridge: float, iterations: int) -> Array:
    """Return the weights that best predict `hits` successes in `totals` trials at each point.

    `design` has a row per feature and a column per point. Leading axes are separate problems.
    """
    feature_count = design.shape[-2]
    weights = np.zeros((*design.shape[:-2], 1, feature_count), design.dtype)
    for _ in range(iterations):
        probabilities = expit(weights @ design)
        weighted = design * np.sqrt(probabilities * (1 - probabilities) * totals)
        hessian = weighted @ weighted.mT + ridge * np.eye(feature_count)
        gradient = design @ (hits - totals * probabilities).mT - ridge * weights.mT
        weights += np.clip(np.linalg.solve(hessian, gradient), -2, 2).mT
    return weights[..., 0, :]
