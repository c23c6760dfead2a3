"""The influence of each row on a fit."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.distributions import f_tail
from nlinfer.inference.diagnostics.influence import Deletions, deletions
from nlinfer.results.fit import Fit


class Influence:
    """What leaving out each row would change, under statsmodels' names and labelled by the data's index.

    The measures are exact for `ols`, and come from one Newton step for other models.

    Attributes
    ----------
    hat_matrix_diag : Series
        The leverage.
    resid_studentized_internal, resid_studentized : Series
        Residuals over their standard deviation.
    resid_studentized_external : Series
        The same, with the row left out of the fit. For counts it is the root of the fall in deviance.
    cooks_distance : tuple of Series
        Cook's distance, and its upper tail in F.
    dffits : tuple of Series and float
        The change in the row's own fitted value in standard errors, and the usual threshold.
    cov_ratio : Series
        The determinant of the classical covariance without the row, over that with it.
    dfbeta, dfbetas : DataFrame
        The estimates less those without the row; then in standard errors.
    """

    def __init__(self, fit: Fit) -> None:
        measures = Deletions._make(map(fit.model.sample.first_copies, deletions(fit.covariance, fit.measures.scale)))
        index, rank = fit.model.sample.table.index, fit.measures.rank

        def labelled(values: Array) -> pd.Series:
            return pd.Series(values, index)

        distance = measures.displacement**2 / rank
        self.hat_matrix_diag = labelled(measures.leverage)
        self.resid_studentized = self.resid_studentized_internal = labelled(measures.internal)
        self.resid_studentized_external = labelled(measures.external)
        self.cooks_distance = labelled(distance), labelled(f_tail(distance, rank, fit.measures.df_resid))
        self.dffits = labelled(measures.displacement) / measures.shrink, 2 * np.sqrt(rank / fit.measures.nobs)
        self.cov_ratio = measures.shrink ** (2 * rank) / (1 - self.hat_matrix_diag)
        self.dfbeta = pd.DataFrame(measures.change, index, fit.model.labels.copy())
        self.dfbetas = pd.DataFrame(measures.scaled_change, index, fit.model.labels.copy())

    def summary_frame(self) -> pd.DataFrame:
        """Return leverage, standard_resid, student_resid, cooks_d, dffits, and dfb_<name> for each parameter.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> data = nlinfer.datasets.load("trees")
        >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
        >>> round(float(res.get_influence().summary_frame().leverage.sum()))
        3
        """
        columns = {
            "leverage": self.hat_matrix_diag,
            "standard_resid": self.resid_studentized_internal,
            "student_resid": self.resid_studentized_external,
            "cooks_d": self.cooks_distance[0],
            "dffits": self.dffits[0],
        }
        return pd.concat([pd.DataFrame(columns), self.dfbetas.add_prefix("dfb_")], axis=1)

    def __repr__(self) -> str:
        frame = self.summary_frame().iloc[:, :5]
        worst = frame.nlargest(5, "cooks_d").to_string(float_format="{:.3g}".format)
        return f"The most influential of {len(frame):,} rows, by Cook's distance:\n{worst}"
