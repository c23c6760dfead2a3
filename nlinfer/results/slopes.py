"""What a numerical slope of a fit along one variable needs: a step for each row, and a mean that does not jump."""

from __future__ import annotations

from functools import partial

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import LocalRows
from nlinfer.families.links import DIFFERENCE_STEP
from nlinfer.inference.estimate import Estimate
from nlinfer.samples.grid import ReferenceGrid

#: A value within this many standard deviations of zero may need a step far longer than its own size suggests.
_NEAR_ZERO = 1e-4
#: A step of less than this fraction of its value would be mostly rounding.
_LEAST_STEP = 1e-8
#: A change of this fraction of the predictor is known to seven digits. A step that gives less grows by `_GROWTH`.
_RESOLVED, _GROWTH = 1e-9, 30
#: Jumps are sought from this many rows, in this many stretches of the variable.
_PROBES, _STRETCHES = 5, 16
#: Each stretch is cut into this many parts, and then its oddest part is, this many times: to 6e-8 of its length.
_PARTS, _ZOOMS = 8, 8
#: A change that the last cut leaves above this fraction of itself is a jump. A corner's falls to an eighth.
_UNDIMINISHED = 0.9


class Path:
    """A fit's predictor as one numeric variable of a `grid` moves."""

    def __init__(self, estimate: Estimate, grid: ReferenceGrid, name: str) -> None:
        self._estimate, self._grid, self._name = estimate, grid, name
        self._observed = np.asarray(grid.observed[name], float)
        self.values = np.asarray(grid.current(name), float)
        #: Whether the predictor is a straight line in it, and so needs no care.
        self._straight = estimate.problem.mean.linear and grid.enters_bare(name)

    def _predictor(self, positions: Array, values: Array) -> Array:
        rows = LocalRows(self._grid.block_at(positions, {self._name: values}))
        return rows.collect(partial(self._estimate.problem.mean.value, self._estimate.params))[0]

    def _around(self, values: Array, step: Array) -> tuple[Array, Array]:
        # Splines end with the data, so the step is one-sided there.
        low = np.maximum(values - step, np.minimum(self._observed.min(), values))
        return low, np.minimum(values + step, np.maximum(self._observed.max(), values))

    def brackets(self) -> tuple[Array, Array]:
        """Return a point just below each row's value, and one just above."""
        sd, sizes = self._observed.std(), np.abs(self.values)
        # Short steps near zero suit a logarithm, and long ones far from it keep rounding small.
        step = np.maximum(DIFFERENCE_STEP * np.clip(sizes, _NEAR_ZERO * sd, sd), _LEAST_STEP * sizes)
        small = np.flatnonzero(sizes < _NEAR_ZERO * sd)
        if len(small) and not self._straight:
            step[small] = self._shortest_steps(small, step[small[0]])
        return self._around(self.values, step)

    def _shortest_steps(self, positions: Array, longest: float) -> Array:
        """Return steps in proportion to small values, lengthened only as far as rounding requires."""
        values, sizes = self.values[positions], np.abs(self._observed)
        step = np.minimum(DIFFERENCE_STEP * np.where(values == 0, sizes[sizes > 0].min(), np.abs(values)), longest)
        typical = np.median(np.abs(self._predictor(np.arange(len(self.values)), self.values)))
        short = np.flatnonzero(step < longest)
        while len(short):
            below, above = (self._predictor(positions[short], end) for end in self._around(values[short], step[short]))
            short = short[np.abs(above - below) < _RESOLVED * np.maximum(np.abs(above), typical)]
            step[short] = np.minimum(_GROWTH * step[short], longest)
            short = short[step[short] < longest]
        return step

    def jumps(self) -> bool:
        """Whether the predictor jumps anywhere within the variable's observed range."""
        if self._straight:
            return False
        fitted = self._predictor(np.arange(len(self.values)), self._observed)
        probes = np.argsort(fitted)[np.linspace(0, len(fitted) - 1, _PROBES).astype(int)]
        edges = np.unique(np.quantile(np.unique(self._observed), np.linspace(0, 1, _STRETCHES + 1), method="nearest"))
        low, high = np.tile(edges[:-1], _PROBES), np.tile(edges[1:], _PROBES)
        positions, each = probes.repeat((len(edges) - 1) * (_PARTS + 1)), np.arange(len(low))
        oddest = []
        for _ in range(_ZOOMS):
            points = np.linspace(low, high, _PARTS + 1, axis=1)
            changes = np.diff(self._predictor(positions, points.ravel()).reshape(points.shape))
            oddness = np.abs(changes - np.median(changes, 1, keepdims=True))
            part = oddness.argmax(1)
            low, high = points[each, part], points[each, part + 1]
            oddest.append(oddness[each, part])
        visible = oddest[-1] > _RESOLVED * np.abs(fitted).max()
        return bool((visible & (oddest[-1] > _UNDIMINISHED * oddest[-2])).any())
