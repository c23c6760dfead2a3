"""A few small classic data sets, as R distributes them."""

from __future__ import annotations

from importlib.resources import files

import pandas as pd

from nlinfer.errors import check_choice

#: What each data set holds, the R package that it comes from, and the source that package credits.
SOURCES = {
    "birthwt": (
        "Low birth weight and its risk factors in 189 births",
        "MASS",
        "Hosmer, D. W. and Lemeshow, S. (1989). Applied Logistic Regression. Wiley.",
    ),
    "dnase": (
        "Optical density against DNase concentration in 11 runs of an ELISA",
        "datasets",
        "Davidian, M. and Giltinan, D. M. (1995). Nonlinear Models for Repeated Measurement Data. Chapman & Hall.",
    ),
    "engel": (
        "Food expenditure against income in 235 Belgian households",
        "quantreg",
        "Koenker, R. and Bassett, G. (1982). Robust tests of heteroscedasticity based on regression quantiles. "
        "Econometrica 50, 43-61.",
    ),
    "puromycin": (
        "The rate of an enzyme reaction against substrate concentration, with and without puromycin",
        "datasets",
        "Treloar, M. A. (1974). Effects of Puromycin on Galactosyltransferase in Golgi Membranes. M.Sc. thesis, "
        "University of Toronto; in Bates, D. M. and Watts, D. G. (1988). Nonlinear Regression Analysis and Its "
        "Applications. Wiley.",
    ),
    "ships": (
        "Damage incidents and months of service, for the 34 classes of cargo ship that saw service",
        "MASS",
        "McCullagh, P. and Nelder, J. A. (1983). Generalized Linear Models. Chapman & Hall.",
    ),
    "theoph": (
        "Serum theophylline (mg/L) at 11 times (h) after one oral dose (mg/kg), in 12 subjects",
        "datasets",
        "Boeckmann, A. J., Sheiner, L. B. and Beal, S. L. (1994). NONMEM Users Guide: Part V. NONMEM Project Group, "
        "University of California, San Francisco; from a study by Robert Upton.",
    ),
    "trees": (
        "The girth, height and timber volume of 31 black cherry trees",
        "datasets",
        "Ryan, T. A., Joiner, B. L. and Ryan, B. F. (1976). The Minitab Student Handbook. Duxbury Press.",
    ),
}


def load(name: str) -> pd.DataFrame:
    """Return a data set, with its description and citation in ``.attrs``.

    Parameters
    ----------
    name : {"birthwt", "dnase", "engel", "puromycin", "ships", "theoph", "trees"}

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> nlinfer.datasets.load("trees").shape
    (31, 3)
    """
    check_choice("data set", name, SOURCES)
    with files(__name__).joinpath(f"{name}.csv").open() as file:
        frame = pd.read_csv(file)
    frame.attrs = dict(zip(("description", "r_package", "citation"), SOURCES[name], strict=True))
    return frame
