"""New rows of a fit with random effects, and their predictions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nlinfer.core import Array
from nlinfer.core.rows import Block, row_weights
from nlinfer.data.frame import Data, PerRow, is_dask
from nlinfer.errors import EstimationWarning, InputError, check_choice, warn
from nlinfer.inference.mixed import prediction
from nlinfer.inference.mixed.predictors import with_effect_columns
from nlinfer.inference.prediction import mean_band
from nlinfer.results.mixed.fit import MixedFit
from nlinfer.results.prediction import Bands, check_replicates
from nlinfer.samples.new_rows import NewRows, new_frame
from nlinfer.samples.roles import column_key


class GroupedRows(NamedTuple):
    """Rows to predict at, as a `block` with their effects' columns, and their groups' codes; -1 for no known group."""

    new: NewRows
    block: Block
    codes: Array

    @classmethod
    def read(cls, fit: MixedFit, data: Data, per_row: Mapping[str, PerRow], group: str) -> GroupedRows:
        """Read new rows, or the fitted ones if `data` is None."""
        check_choice("group", group, ("own", "typical", "new"))
        if is_dask(data):
            raise InputError("a fit with random effects predicts in memory. Use data.map_partitions(res.predict).")
        sample, grouping = fit.model.pooled.sample, fit.model.grouping
        inputs = list(dict.fromkeys([*sample.reader.design.inputs, *grouping.sample.reader.design.inputs]))
        frame = None if data is None else new_frame(data, inputs, None)
        new = sample.new_rows(frame, per_row)
        complete = slice(None) if new.positions is None else new.positions
        codes = (grouping.codes if frame is None else grouping.codes_of(frame))[complete]
        block = with_effect_columns(new.rows.whole(), grouping.columns(frame)[:, complete])
        if "sigma" in per_row and column_key("sigma") not in new.table.columns:
            block = block._replace(weights=np.full(len(codes), np.nan))  # a new row's own scatter is then unknown
        return cls(new, block, codes if group == "own" else np.full(len(codes), -1))

    def mean(self, fit: MixedFit) -> Array:
        """Return the mean of the response at each."""
        with np.errstate(all="ignore"):
            return fit.typical.family.link.mean(prediction.own_predictor(fit.estimate, self.block, self.codes))


class MixedPrediction(Bands):
    """The `Bands` of each row's own group, of the typical group, or of a new one."""

    def __init__(self, fit: MixedFit, rows: GroupedRows, group: str) -> None:
        self._fit, self._new, self._rows, self._group = fit, rows.new, rows, group
        with np.errstate(all="ignore"):
            self._located = prediction.locate(fit.estimate, fit.covariance, rows.block, rows.codes)

    def _limits(self, alpha: float, replicates: float) -> Array:
        new = (self._rows.codes < 0) & (self._group != "typical")
        return prediction.limits(self._fit.estimate, self._rows.block, self._located, new, alpha, replicates)

    @np.errstate(all="ignore")
    def _mean_band(self, alpha: float) -> tuple[Array, ...]:
        band = mean_band(self._fit.typical.family, *self._located, alpha)
        return (*band[:2], *self._limits(alpha, np.inf)) if self._group == "new" else band

    @np.errstate(all="ignore")
    def band(self, alpha: float = 0.05, replicates: float = 1) -> Array:
        check_replicates(replicates)
        if np.isfinite(replicates):
            if replicates % 1:
                raise InputError(f"with random effects, replicates must be a whole number; got {replicates!r}.")
            if "sigma" in self._fit.model.pooled.sample.sources and np.isnan(row_weights(self._rows.block)).any():
                warn("Limits for a new observation need its sigma, and are NaN. Pass sigma=.", EstimationWarning)
        return self._limits(alpha, replicates)
