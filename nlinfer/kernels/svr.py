"""Support vector regression (Smola and Schoelkopf 2004), by scikit-learn, with its cost cross-validated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.linalg import median_size
from nlinfer.core.rows import Block, row_weights
from nlinfer.errors import require
from nlinfer.kernels.features import Kernel

#: The costs that are tried in turn, in standard deviations of the response: two to a decade.
_COSTS = np.geomspace(0.1, 1000, 9)
#: A higher cost is slower to fit, so it must lower the error to this fraction.
_WORTHWHILE = 0.995
_FOLDS = 5


@dataclass(frozen=True)
class Machine:
    """A support vector fit, made on the response in units of its `unit` about its `level`."""

    estimator: Any
    level: float
    unit: float

    @classmethod
    def fit(cls, block: Block, kernel: Kernel, cost: float, epsilon: float) -> Machine:
        """Fit, with `cost` and `epsilon` in the response's units. scikit-learn's tolerance is absolute."""
        level = float(np.median(block.y))
        unit = float(median_size(block.y - level)[0]) or 1.0
        settings = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0, "tol": 1e-4}
        estimator = require("sklearn.svm", "kernel").SVR(
            kernel=kernel.name.removesuffix("nomial"), C=cost / unit, epsilon=epsilon / unit, **settings
        )
        estimator.random_state = 0  # the fit uses no random numbers, but would draw a seed from NumPy's own generator
        return cls(estimator.fit(block.x.T, (block.y - level) / unit, block.weights), level, unit)

    def mean(self, block: Block) -> Array:
        """Return the fit at some rows."""
        return self.level + self.unit * (self.estimator.predict(block.x.T) if len(block.y) else block.y)


def tune_cost(block: Block, kernel: Kernel, epsilon: float) -> float:
    """Raise the support vector machine's C for as long as its absolute error in five-fold cross-validation falls."""
    folds = np.argsort(np.argsort(block.y, kind="stable")) % min(_FOLDS, len(block.y))
    best, least = 0.0, np.inf
    for cost in (block.y.std() or 1) / row_weights(block).mean() * _COSTS:
        error = 0.0
        for fold in np.unique(folds):
            held, machine = block.take(folds == fold), Machine.fit(block.take(folds != fold), kernel, cost, epsilon)
            error += row_weights(held) @ np.abs(held.y - machine.mean(held))
        if error > _WORTHWHILE * least:
            break
        best, least = float(cost), error
    return best
