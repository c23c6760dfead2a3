"""What a fit returns: labels and delegation, with the mathematics in `nlinfer.inference`."""

from __future__ import annotations

from nlinfer.results.calibration import Calibration
from nlinfer.results.diagnostics import Diagnostics
from nlinfer.results.display import Display
from nlinfer.results.intervals import Intervals
from nlinfer.results.margins import Margins
from nlinfer.results.prediction import Predictions
from nlinfer.results.tests import Tests


class Results(Display, Intervals, Predictions, Calibration, Margins, Tests, Diagnostics):
    """A fitted parametric model, with statsmodels' attribute names.

    Vectors are pandas objects, labelled by parameter or by the data's index. A coefficient that the
    data do not determine is NaN, and `notes` says why.

    Attributes
    ----------
    model : Model
        The model that was fitted.
    method : str
        The algorithm that fitted it.
    notes : list of str
        What a reader of these results should be told. The summary prints them.
    """
