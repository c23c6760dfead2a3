"""A small panel, and its models with absorbed effects and with dummies."""

import numpy as np
import pandas as pd
from scipy import special

import nlinfer

SLOPES = ["x", "z"]
MODELS = [
    ("ols", "y", {"weights": "w"}),
    ("poisson", "count", {"exposure": "w"}),
    ("logit", "hits", {"trials": "trials"}),
    ("ols_sqrt", "y", {"bound": 30}),
]


def firms_by_years():
    """Draw an unbalanced panel of 40 firms in 10 years, in no order."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"firm": np.arange(40).repeat(10), "year": np.tile(np.arange(2000, 2010), 40)})
    frame = frame.sample(frac=0.85, random_state=0)
    n, effect = len(frame), rng.normal(size=40)[frame.firm] / 2 + rng.normal(size=10)[frame.year - 2000] / 3
    frame = frame.assign(x=rng.normal(size=n) + effect, z=rng.normal(size=n), w=rng.uniform(0.5, 2, n))
    eta = 1 + 0.3 * frame.x - 0.2 * frame.z + effect
    return frame.assign(
        y=eta + rng.normal(size=n),
        count=rng.poisson(frame.w * np.exp(eta)),
        hits=rng.binomial(60, special.expit(eta - 1)),
        trials=60,
        kind=rng.choice(list("abc"), n),
        region=frame.firm % 4,
    )


def both(name, left, terms, data, **options):
    """The model with `terms` absorbed, and with their dummies."""
    cells = {f"f{k}": data.groupby(term.split(":")).ngroup() for k, term in enumerate(terms.split(" + "))}
    dummies = left + "".join(f" + C({name})" for name in cells)
    model = getattr(nlinfer, name)
    return model(f"{left} | {terms}", data, **options), model(dummies, data.assign(**cells), **options)
