"""Curves that a formula may call by name."""

from __future__ import annotations

from typing import NamedTuple


class NamedCurve(NamedTuple):
    """A curve's definition, and what is positive in its usual labelling, where several fit equally."""

    signature: str
    text: str
    positive: tuple[str, ...] = ()

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names that the definition uses."""
        return tuple(self.signature.split())


CURVES = {
    "michaelis_menten": NamedCurve("x vmax km", "vmax * x / (km + x)"),
    "logistic3": NamedCurve("x top ec50 hill", "top / (1 + (ec50 / x) ** hill)"),
    "logistic4": NamedCurve(
        "x bottom top ec50 hill", "bottom + (top - bottom) / (1 + (ec50 / x) ** hill)", ("top - bottom",)
    ),
    "logistic5": NamedCurve(
        "x bottom top c hill asymmetry", "bottom + (top - bottom) / (1 + (c / x) ** hill) ** asymmetry"
    ),
    "logistic": NamedCurve("x top midpoint rate", "top * expit(rate * (x - midpoint))"),
    "gompertz": NamedCurve("x top midpoint rate", "top * exp(-exp(-rate * (x - midpoint)))"),
    "weibull": NamedCurve("x initial final scale shape", "final + (initial - final) * exp(-(x / scale) ** shape)"),
    "asymptotic": NamedCurve("x initial final rate", "final + (initial - final) * exp(-rate * x)"),
    "exp_decay": NamedCurve("x initial rate", "initial * exp(-rate * x)"),
    "biexponential": NamedCurve("x a1 k1 a2 k2", "a1 * exp(-k1 * x) + a2 * exp(-k2 * x)", ("k1 - k2",)),
    "oral_dose": NamedCurve(
        "t dose ka ke volume", "dose * ka / (volume * (ka - ke)) * (exp(-ke * t) - exp(-ka * t))", ("ka - ke",)
    ),
    "gaussian": NamedCurve("x height center sd", "height * exp(-0.5 * ((x - center) / sd) ** 2)", ("sd",)),
    "lorentzian": NamedCurve("x height center hwhm", "height / (1 + ((x - center) / hwhm) ** 2)", ("hwhm",)),
    "voigt": NamedCurve(
        "x height center sd hwhm",
        "height * voigt_shape(x - center, abs(sd), abs(hwhm)) / voigt_shape(0, abs(sd), abs(hwhm))",
        ("sd", "hwhm"),
    ),
    "pseudo_voigt": NamedCurve(
        "x height center hwhm fraction",
        "height * (fraction / (1 + ((x - center) / hwhm) ** 2)"
        " + (1 - fraction) * exp(-log(2) * ((x - center) / hwhm) ** 2))",
        ("hwhm",),
    ),
    "logistic4_log": NamedCurve(
        "log_dose bottom top log_ec50 hill",
        "bottom + (top - bottom) * expit(log(10) * hill * (log_dose - log_ec50))",
        ("top - bottom",),
    ),
    "competitive_inhibition": NamedCurve("x inhibitor vmax km ki", "vmax * x / (km * (1 + inhibitor / ki) + x)"),
    "mixed_inhibition": NamedCurve(
        "x inhibitor vmax km kic kiu", "vmax * x / (km * (1 + inhibitor / kic) + x * (1 + inhibitor / kiu))"
    ),
    "broken_stick": NamedCurve(
        "x knot level before after", "level + before * minimum(x - knot, 0) + after * maximum(x - knot, 0)"
    ),
    "signed_sqrt": NamedCurve("z bound alpha", "bound * alpha * z / (sqrt(alpha * abs(z) + 1) + 1)"),
}

_TURNED_OVER = {"bottom": "top", "top": "bottom", "hill": "-hill"}
#: New values of some of a curve's arguments, under which it is the same curve.
SYMMETRIES = {
    "logistic4": _TURNED_OVER,
    "logistic4_log": _TURNED_OVER,
    "biexponential": {"a1": "a2", "k1": "k2", "a2": "a1", "k2": "k1"},
    "oral_dose": {"ka": "ke", "ke": "ka", "volume": "volume * ke / ka"},
}

#: The curves whose first argument is a dose, which cannot be negative.
LOG_LOGISTIC = ("logistic3", "logistic4", "logistic5")
