"""What a summary adds for a model whose coefficients do not read as slopes: average effects, and the link test."""

from __future__ import annotations

from nlinfer.errors import InputError
from nlinfer.report.summary import Summary
from nlinfer.results.diagnostics import link_test
from nlinfer.results.fit import Fit
from nlinfer.results.margins import average_effects

#: A link test whose p-value is below this gets a word of advice.
_DOUBTFUL = 0.05


def with_effects(summary: Summary, fit: Fit, alpha: float) -> Summary:
    """Add both to the `summary` of a model that ``summarizes_effects``, or the reason that there is none."""
    if not getattr(fit.model, "summarizes_effects", False):
        return summary
    try:
        effects = average_effects(fit, alpha).rename_axis("Average effect")
        summary.add_table(effects, alpha)
        summary.notes.append(
            f"An average effect is the change in {fit.model.endog_names} for a unit of the variable, or from the "
            "first level. The coefficients are on the scale of z."
            + " A variable at which the mean jumps has no such effect."
            * bool(effects["estimate"].isna().any())
        )
    except InputError as reason:
        summary.notes.append(f"No average effects: {reason}")
    try:
        test = link_test(fit)
        advice = " The link does not suit these data: compare ols, or another form." if test.pvalue < _DOUBTFUL else ""
        summary.notes.append(f"{test}{advice}")
    except InputError as reason:
        summary.notes.append(f"No link test: {reason}")
    return summary
