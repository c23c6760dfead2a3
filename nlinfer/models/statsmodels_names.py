"""statsmodels' spellings of the keywords of ``fit``, and what its functions read from a model."""

from __future__ import annotations

from typing import Any, NamedTuple

from nlinfer.errors import InputError
from nlinfer.formula.linear.design import Design
from nlinfer.formula.linear.model_spec import design_info
from nlinfer.solvers.methods import SolverOptions

#: They only control what statsmodels prints or keeps.
_IGNORED = ("disp", "full_output", "warn_convergence", "skip_hessian")
#: Its ways to solve least squares, all of which give the answer of our default.
_EXACT_METHODS = ("pinv", "qr")
_INSTEAD = {
    "scale": "For a dispersion estimated by Pearson's statistic, pass cov_type='quasi'.",
    "vcov": "Choose a quantile fit's covariance with cov_type=.",
    "max_iter": "Write maxiter=.",
    "q": "Only quantreg has a quantile; for a curve, pass loss=nlinfer.losses.Quantile(q).",
}


def solver_options(
    method: str | None, maxiter: int | None, tol: float | None, settings: dict[str, Any]
) -> SolverOptions:
    """Return what the keywords of ``fit`` ask of the algorithm."""
    for keyword in settings.keys() & _INSTEAD:
        raise InputError(f"fit has no keyword {keyword!r}. {_INSTEAD[keyword]}")
    method = method.lower() if isinstance(method, str) else method
    kept = {keyword: value for keyword, value in settings.items() if keyword not in _IGNORED}
    return SolverOptions(None if method in _EXACT_METHODS else method, maxiter, tol, kept)


class ModelData(NamedTuple):
    """A model's ``data``, from which ``anova_lm`` reads its terms, under either name that statsmodels has used."""

    param_names: list[str]
    design_info: object
    model_spec: object

    @classmethod
    def of(cls, design: Design) -> ModelData:
        """Describe a linear design."""
        info = design_info(design)
        return cls(list(design.names), info, info)
