"""The results of a fit with absorbed effects."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NoReturn, cast

import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.rows import Block
from nlinfer.data.frame import Data, PerRow
from nlinfer.errors import InputError, listing
from nlinfer.formula.expressions.hypotheses import Hypothesis
from nlinfer.formula.linear.absorbed import AbsorbedTerm
from nlinfer.inference.absorbed import AbsorbedEstimate
from nlinfer.inference.covariance.multiway import MultiwayClusters
from nlinfer.inference.covariance.periods import Periods
from nlinfer.inference.hypotheses.nesting import same_rows
from nlinfer.inference.prediction import fitted_mean
from nlinfer.results.fit import Fit
from nlinfer.results.parametric import Results
from nlinfer.results.ratio_tests import NotNestedError
from nlinfer.results.tests import HypothesisTest
from nlinfer.samples.sample import Sample


def absorbed_terms(sample: Sample) -> Sequence[AbsorbedTerm]:
    """Return the terms that a sample's design absorbs, if any."""
    return getattr(sample.reader.design, "absorbed", ())


def refuse_panel(source: Any) -> None:
    """Refuse to simulate the coverage of a model or a fit with absorbed effects, several ways or a time column."""
    sample = getattr(getattr(source, "model", source), "sample", None)
    dependence = getattr(source.covariance.kind, "dependence", None) if isinstance(source, Results) else None
    if (isinstance(sample, Sample) and absorbed_terms(sample)) or isinstance(dependence, (MultiwayClusters, Periods)):
        raise InputError(
            "coverage takes no absorbed effects, clusters in several ways or time column. Fit each simulated data "
            "set in a loop, and count how often its conf_int() holds the truth."
        )


def _new_mean(estimate: AbsorbedEstimate, block: Block) -> Array:
    """Return the mean at any rows: its limit if they are like those set aside, and NaN where it has no estimate."""
    mean = estimate.mean
    values = np.where(mean.determines(block), fitted_mean(estimate, block), np.nan)
    sides = estimate.limits.sides(block)
    low, high = np.array(estimate.family.link.limits, float)
    return np.where(np.isin(sides, estimate.family.receding), np.where(sides < 0, low, high), values)


def _refusal(name: str, needs: str, instead: str = "") -> Callable[..., NoReturn]:
    def refuse(*args: Any, **keywords: Any) -> NoReturn:
        raise InputError(
            f"{name} needs {needs}, which absorbing them does not give. {instead}Write a factor of up to a few "
            "hundred levels as a term, such as C(firm)."
        )

    refuse.__doc__ = f"Refuse, since it needs {needs}."
    return refuse


class AbsorbedResults(Results):
    """A fit with absorbed effects. `params` holds the other coefficients.

    Its rows are those that were not set aside. Its overall tests and `llnull` keep the effects.
    """

    estimate: AbsorbedEstimate

    @cached_property
    def absorbed_effects(self) -> dict[str, pd.Series]:
        """The effect of each level, by term.

        The first term carries the constant. In the others, the first level of each connected set is zero.
        """
        estimate = self.estimate
        fit, factors = estimate.mean.fit, estimate.mean.factors
        effects = factors.normalize(fit.effects - estimate.params[0] @ fit.shifts)
        effects = np.where(np.concatenate(factors.counts) > 0, effects, np.nan)
        effects = np.where(estimate.limits.levels == 0, effects, estimate.limits.levels)
        terms = zip(absorbed_terms(self.model.sample), factors.spans, strict=True)
        return {term.label: pd.Series(effects[span], term.levels.copy(), name=term.label) for term, span in terms}

    def __getattr__(self, name: str) -> Any:
        if re.fullmatch("HC[0-3]_se|cov_HC[0-3]", name):
            other = self.get_robustcov_results(name.replace("_se", "").replace("cov_", ""))
            return other.cov_params().to_numpy() if name.startswith("cov") else other.bse
        return super().__getattr__(name)

    def predict(self, exog: Data = None, *, exposure: PerRow = None, offset: PerRow = None) -> pd.Series:
        mean = self._mean if exog is None else partial(_new_mean, self.estimate)
        return self.model.sample.predict(mean, exog, {"exposure": exposure, "offset": offset})

    @cached_property
    def _overall(self) -> Array:
        return self._coefficients.identity[self.problem.free]

    @cached_property
    def _averaging(self) -> Fit:
        """The fit for averages over all the rows, also those set aside. They depend on the effects' common level."""
        model = copy.copy(self.model)
        vars(model)["sample"] = self.model.sample.whole
        vars(model)["labels"] = self.model.labels.append(pd.Index([""]))
        return Fit(model, self.covariance.kind.of(self.estimate.with_level()))

    def _dropped(self, restricted: Results) -> Array:
        """Return the restrictions that leave out what a smaller fit does."""
        mine, theirs = self.model, restricted.model
        labels = [{term.key for term in absorbed_terms(model.sample)} for model in (mine, theirs)]
        dropped = ~mine.labels.isin(theirs.labels) & self.problem.free
        nested = labels[0] == labels[1] and theirs.labels.isin(mine.labels).all() and dropped.any()
        if not (nested and mine.family.nests(theirs.family) and same_rows(mine.problem, theirs.problem)):
            raise NotNestedError(
                "with absorbed effects, the restricted fit must have the same rows, family and effects, and some of "
                "this fit's coefficients. Test a hypothesis such as 'x = 0', or compare their aic.",
                "not nested" if labels[0] == labels[1] else "the effects differ",
            )
        first, second = (np.asarray(model.problem.rows.whole().offset) for model in (mine, theirs))
        if not np.array_equal(first, second):
            raise NotNestedError("the fits differ in their exposure or offset. Compare their aic.")
        return self._coefficients.identity[dropped]

    def _refuse_infinite(self, hypothesis: Hypothesis) -> None:
        """Refuse to restrict a coefficient that is infinite, since the rows that show it have been set aside."""
        involved = self._coefficients.restrictions(hypothesis).jacobian.any(0)
        if (infinite := involved & self.estimate.undefined[0] & ~self.estimate.aliased[0]).any():
            names = listing(self.model.labels[infinite].tolist())
            raise InputError(f"no finite estimate of {names} exists, because {self.estimate.separation}")

    def _test(self, test: Callable[[Hypothesis], HypothesisTest], restricted: Results | Hypothesis) -> HypothesisTest:
        if not isinstance(restricted, Results):
            self._refuse_infinite(restricted)
            return test(restricted)
        return replace(test(cast(Hypothesis, self._dropped(restricted))), hypothesis=repr(restricted.model.formula))

    def lr_test(self, restricted: Results | Hypothesis) -> HypothesisTest:
        return self._test(super().lr_test, restricted)

    def score_test(self, restricted: Results | Hypothesis) -> HypothesisTest:
        return self._test(super().score_test, restricted)

    get_prediction = _refusal("get_prediction", "the errors of the effects", "Use predict for the means alone. ")
    inverse_predict = _refusal("inverse_predict", "the errors of the effects")
    plot = _refusal("plot", "the errors of the effects", "Use plot_coefficients, or plot what means() returns. ")
    get_influence = _refusal("get_influence", "the exact leverage of the effects")
    plot_diagnostics = _refusal("plot_diagnostics", "the exact leverage of the effects", "Plot resid. ")
    dispersion_test = _refusal("dispersion_test", "the exact leverage of the effects")
    lack_of_fit = _refusal("lack_of_fit", "a column for each of the effects")
    heteroskedasticity_test = _refusal("heteroskedasticity_test", "a column for each of the effects")
    link_test = _refusal("link_test", "a column for each of the effects")
