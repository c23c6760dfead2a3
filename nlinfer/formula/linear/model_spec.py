"""A design as statsmodels' ``anova_lm`` reads one."""

from __future__ import annotations

import patsy

from nlinfer.formula.linear.design import Design


def design_info(design: Design) -> patsy.DesignInfo:
    """Return patsy's description of a linear design's terms and columns."""
    info = patsy.DesignInfo(design.names)
    terms = {":".join(term) or "Intercept": patsy.Term(map(patsy.LookupFactor, term)) for term in design.blocks[0]}
    info.term_name_slices = dict(design.terms[0])
    info.term_slices = {terms[name]: columns for name, columns in design.terms[0].items()}
    return info
