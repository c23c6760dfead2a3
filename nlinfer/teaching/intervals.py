"""How often intervals cover the truth, by simulation."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nlinfer.core import Array, Seed
from nlinfer.core.distributions import critical_value
from nlinfer.core.rows import LocalRows
from nlinfer.core.threads import progress, serial_blas
from nlinfer.errors import InputError, NlinferWarning, check_choice, check_fraction
from nlinfer.inference.covariance.base import FitCovariance
from nlinfer.inference.covariance.options import independent_names, parse_covariance
from nlinfer.inference.estimate import Estimate, batch_size, identify
from nlinfer.inference.measures import Measures
from nlinfer.models.parametric import Model
from nlinfer.report.protocols import Parametric
from nlinfer.results.absorbed import refuse_panel
from nlinfer.results.bootstrap import check_reps
from nlinfer.results.parametric import Results
from nlinfer.solvers.solve import solve

#: The kinds of interval that refit each data set, and so take one at a time.
_REFITTING = ("profile", "bootstrap")
_BOOTSTRAP_REPS = 499

Fits = Iterator[tuple[Parametric, Estimate]]


def _simulated(results: Results, reps: int, singly: bool, rng: np.random.Generator) -> Fits:
    """Fit responses drawn from `results`, in batches."""
    problem, block = results.problem, results.problem.rows.whole()
    draw = Measures(results.covariance).simulator()
    size = 1 if singly else batch_size(problem.rows.count * problem.mean.size)
    starts = range(0, reps, size)
    for done in progress(starts, len(starts), "coverage"):
        y = draw(rng, min(size, reps - done))
        batch = replace(problem, rows=LocalRows(block._replace(y=y if len(y) > 1 else y[0])))
        yield results.model, identify(batch, solve(batch, results.estimate.params.repeat(len(y), 0)))


def _generated(generate: Callable[[np.random.Generator], Any], reps: int, rng: np.random.Generator) -> Fits:
    for _ in progress(range(reps), reps, "coverage"):
        refuse_panel(made := generate(rng))
        if isinstance(made, Results):
            yield made.model, made.estimate
        elif isinstance(made, Model):
            yield made, made._estimate(made.problem).estimate
        else:
            raise InputError(
                f"the generator must return a model or a fit, such as nlinfer.ols(...); got {type(made).__name__}."
            )


def _covariance(estimate: Estimate, cov_type: str | None, use_t: bool | None) -> FitCovariance:
    return parse_covariance(estimate.family, cov_type, estimate.problem.rows.clustered, use_t).of(estimate)


def _ends(model: Parametric, estimate: Estimate, kind: str, alpha: float, use_t: bool | None, seed: Seed) -> Array:
    """Return each member's intervals of one `kind`, ``(batch, p, 2)``; NaN where there is none."""
    if kind in _REFITTING:
        options = {"reps": _BOOTSTRAP_REPS, "seed": seed} if kind == "bootstrap" else {}
        results = Results(model, _covariance(estimate, None, use_t))
        ends = results.conf_int(alpha, kind, **options).to_numpy()[None]
    else:
        covariance, identity = _covariance(estimate, kind, use_t), np.eye(len(model.exog_names))
        margin = critical_value(covariance.df(identity), alpha) * covariance.errors(identity)
        ends = np.stack([estimate.params - margin, estimate.params + margin], -1)
    failed = estimate.undefined | ~estimate.solution.converged[:, None]
    return np.where(failed[..., None], np.nan, ends)


def _truth(given: Any, names: list[str]) -> pd.Series:
    """Label the true values, which come by name or in the parameters' order."""
    if not hasattr(given, "keys") and np.shape(given) != (len(names),):
        raise InputError(f"truth must be a dict of true values by name, or list one for each of {names}.")
    truth = pd.Series(given, None if hasattr(given, "keys") else names, float)
    for name in truth.index:
        check_choice("parameter", name, names)
    return truth


def coverage(
    source: Results | Callable[[np.random.Generator], Any],
    kinds: str | Sequence[str] | None = None,
    *,
    truth: Any = None,
    reps: int = 1000,
    alpha: float = 0.05,
    use_t: bool | None = None,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Simulate data sets, and count how often each kind of interval covers the true parameters.

    Parameters
    ----------
    source : Results or callable
        A fit is taken as the truth, and responses are drawn as by its ``simulate``, so the model's assumptions
        hold. To break them, give a function that takes a NumPy generator and returns a model of fresh data, or
        its fit if there are clusters.
    kinds : list of str, optional
        Any ``cov_type`` without settings, "profile" and "bootstrap" (499 replicates). By default, the loss's
        covariances.
    truth : dict, Series or array
        For a function, the true values of the parameters of interest.
    reps : int
    alpha : float
    use_t : bool, optional
        False gives normal intervals.
    seed : int or numpy.random.Generator

    Returns
    -------
    DataFrame
        A row for each interval and parameter: coverage, its Monte Carlo std_error, the median width, and
        failed, the number of data sets that gave no interval and are left out.

    Examples
    --------
    >>> data = nlinfer.datasets.load("trees")
    >>> res = nlinfer.ols("Volume ~ Girth + Height", data).fit()
    >>> bool(nlinfer.teaching.coverage(res, "HC2", reps=200).coverage.between(0.9, 1).all())
    True
    """
    refuse_panel(source)
    check_reps(reps, 1)
    check_fraction("alpha", alpha)
    chosen = [] if kinds is None else np.atleast_1d(kinds).tolist()
    rng, resampling = np.random.default_rng(seed).spawn(2)
    if isinstance(source, Results) and truth is None:
        truth = source.params[source.problem.free].dropna()
        fits = _simulated(source, reps, any(kind in _REFITTING for kind in chosen), rng)
    elif callable(source) and truth is not None:
        fits = _generated(source, reps, rng)
    else:
        raise InputError(
            "coverage needs a fit, whose estimates are the truth; or a function that makes a model from a random "
            "generator, with truth={name: value}."
        )
    drawn: dict[str, list[Array]] = {}
    with serial_blas(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", NlinferWarning)  # what they warn of is counted as failed
        for model, estimate in fits:
            chosen, truth = (
                chosen or independent_names(estimate.family),
                truth if drawn else _truth(truth, model.exog_names),
            )
            # A level that a data set lacks has position -1, and no interval.
            positions = model.labels.get_indexer(truth.index)
            for kind in chosen:
                ends = _ends(model, estimate, kind, alpha, use_t, resampling)
                drawn.setdefault(kind, []).append(np.where(positions[:, None] < 0, np.nan, ends[:, positions]))
    tables = {kind: _tally(np.concatenate(parts), truth) for kind, parts in drawn.items()}
    return pd.concat(tables, names=["interval", "parameter"])


def _tally(ends: Array, truth: pd.Series) -> pd.DataFrame:
    lower, upper = (pd.DataFrame(ends[..., side], columns=truth.index) for side in (0, 1))
    count = (upper - lower).count()
    covered = ((lower <= truth) & (truth <= upper)).sum() / count
    return pd.DataFrame(
        {
            "coverage": covered,
            "std_error": np.sqrt(covered * (1 - covered) / count),
            "width": (upper - lower).median(),
            "failed": len(ends) - count,
        }
    )
