"""What every kind of fit shares: fitted values, residuals and predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import Block
from nlinfer.data.frame import Data, PerRow
from nlinfer.report.plots.fit import plot_fit
from nlinfer.report.protocols import Described


def _residual(mean: Callable[[Block], Array], block: Block) -> Array:
    return block.y - mean(block)


class Fitted(ABC):
    """The predictions of a fit that can give the mean of the response at any rows. On Dask data they are lazy."""

    model: Described

    plot = plot_fit

    @property
    @abstractmethod
    def _mean(self) -> Callable[[Block], Array]:
        """The mean of the response at a block of rows."""

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """The mean of each fitted row's response, exposure included; a probability for `logit`."""
        return self.model.sample.series(self._mean)

    @cached_property
    def resid(self) -> pd.Series:
        """The response, or its proportion of the trials, less the fitted value."""
        return self.model.sample.series(partial(_residual, self._mean))

    def predict(self, exog: Data = None, *, exposure: PerRow = None, offset: PerRow = None) -> pd.Series:
        """Return the mean of the response; NaN where an input is missing.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows, or an array for a model made from arrays. By default, the fitted rows.
        exposure, offset : str, array or float, optional
            Needed if the model has them, unless `exog` holds the column that the fit used.

        Returns
        -------
        Series

        Examples
        --------
        >>> data = nlinfer.datasets.load("puromycin")
        >>> res = nlinfer.nls("rate ~ Vm * conc / (K + conc)", data).fit()
        >>> res.predict({"conc": [0.1, 1.0]}).round(1).tolist()
        [119.0, 179.9]
        """
        return self.model.sample.predict(self._mean, exog, {"exposure": exposure, "offset": offset})
