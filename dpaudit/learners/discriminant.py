"""Fisher's linear discriminant: the best linear score for two Gaussians with one covariance."""

from collections.abc import Callable, Sequence

import numpy as np

from dpaudit.base.arrays import Array, Reals


def fit_discriminant(
    sides: Sequence[Array], compute_ridge: Callable[[Array], Reals]
) -> tuple[Array, Array]:
    """Return a weight for each row of the two `sides`, and their regularized pooled covariance.

    `compute_ridge` maps the covariance to the values that are added to its diagonal.
    """
    centred = np.hstack([side - side.mean(axis=1, keepdims=True) for side in sides])
    covariance = centred @ centred.T / centred.shape[1]
    covariance = covariance + compute_ridge(covariance) * np.eye(len(covariance))
    return np.linalg.solve(covariance, sides[0].mean(axis=1) - sides[1].mean(axis=1)), covariance
