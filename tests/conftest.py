from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def make_frame(n=200, seed=0):
    """Two regressors and a factor, with a continuous, a count and a binary response."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(0, 2, n), "g": rng.choice(list("abc"), n)})
    eta = 0.3 + 0.5 * frame.x - 0.4 * frame.z + 0.3 * (frame.g == "b")
    return frame.assign(
        y=4 * eta + (0.5 + frame.z) * rng.normal(size=n),
        count=rng.poisson(3 * np.exp(eta)),
        ok=(rng.random(n) < 1 / (1 + np.exp(-2 * eta))).astype(int),
        w=rng.integers(1, 4, n),
    )


@pytest.fixture
def frame():
    return make_frame()


@pytest.fixture(scope="session")
def large():
    """Enough rows for several blocks, a warm start and the quantile band."""
    return make_frame(120_000, seed=1)


@pytest.fixture(
    params=[("ols", "y"), ("ols_sqrt", "y"), ("lad", "y"), ("poisson", "count"), ("logit", "ok")], ids=lambda p: p[0]
)
def make(request):
    """Each linear-predictor model in turn: make(right side, data, **options)."""
    import nlinfer

    name, response = request.param
    return lambda right, data, **options: getattr(nlinfer, name)(f"{response} ~ {right}", data, **options)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the outside reference data are absent")
    return folder
