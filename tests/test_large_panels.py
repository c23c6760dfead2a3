"""The routes that large panels take, with their sizes shrunk."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import both, firms_by_years
from threadpoolctl import threadpool_limits

import nlinfer
from nlinfer.core import thresholds


@pytest.fixture(scope="module")
def data():
    return firms_by_years()


@pytest.mark.parametrize("routes", [{"DENSE_CELLS": 0}, {"DENSE_LEVELS": 0}, {"DENSE_CELLS": 0, "DENSE_LEVELS": 0}])
def test_every_route_order_and_unit_gives_one_answer(data, monkeypatch, routes):
    formula = "count ~ x + z | firm + year + kind"
    expected = nlinfer.poisson(formula, data).fit(cluster="region")
    for name, value in {**routes, "BLOCK_ROWS": (32, 64), "BLOCK_ENTRIES": 64, "PROPOSAL_ROWS": 3}.items():
        monkeypatch.setattr(thresholds, name, value)
    other = data[::-1].assign(x=data.x * 1e-6 + 1, count=data["count"] * 1e9, firm=data.firm.astype(str))
    found = nlinfer.poisson(formula, other).fit(cluster="region")
    assert_allclose(found.tvalues, expected.tvalues, rtol=1e-6)
    assert found.df_resid == expected.df_resid


@pytest.fixture(scope="module")
def movers():
    """Shuffled workers, of whom only the last move among firms. One has many rows, and some have no events."""
    rng = np.random.default_rng(2)
    worker = np.where(rng.random(1500) < 0.2, 70, rng.integers(150, size=1500))
    firm = rng.integers(12, size=(3, 150))[rng.integers(3, size=1500) * (worker > 60), worker]
    effect = rng.normal(size=150)[worker] + rng.normal(size=12)[firm] / 3
    frame = pd.DataFrame({"worker": worker * 10**12, "firm": firm, "year": rng.integers(4, size=1500)})
    frame = frame.assign(x=rng.normal(size=1500) + effect, w=rng.uniform(0.5, 2, 1500), town=worker % 7)
    return frame.assign(count=rng.poisson(np.exp(0.3 * frame.x + effect - 1)), team=worker // 4)


@pytest.mark.filterwarnings("ignore::nlinfer.errors.EstimationWarning")
@pytest.mark.parametrize("cluster", [None, "worker", "firm", "town", "team", ["worker", "year"]])
@pytest.mark.parametrize("terms", ["worker + firm", "year + firm + worker"])
@pytest.mark.parametrize("name", ["ols", "poisson"])
def test_pieces_change_no_answer(movers, monkeypatch, name, terms, cluster):
    monkeypatch.setattr(thresholds, "EXACT_LEVERAGE_ENTRIES", 0)
    absorbed, dummies = both(name, "count ~ x", terms, movers, weights="w")
    whole, exact = absorbed.fit(cluster=cluster), dummies.fit(cluster=cluster)
    assert_allclose(whole.params, exact.params[["x"]], rtol=1e-6)
    # Several ways are made positive in more directions when there are dummies, which raises their errors.
    assert_allclose(whole.bse, exact.bse[["x"]], rtol=0.15 if isinstance(cluster, list) else 0.06)
    monkeypatch.setattr(thresholds, "PIECE_ROWS", 90)
    monkeypatch.setattr(thresholds, "SPARSE_SUM_ROWS", 50)
    monkeypatch.setattr(thresholds, "BLOCK_ROWS", (200, 200))
    for rows, cells in [(movers, 4), (movers.sort_values("worker"), 0)]:
        monkeypatch.setattr(thresholds, "DENSE_CELLS", cells)
        pieces = getattr(nlinfer, name)(f"count ~ x | {terms}", rows, weights="w").fit(cluster=cluster)
        assert len(pieces.estimate.mean.factors.pieces.pieces) > 5
        assert_allclose(pieces.to_frame(), whole.to_frame(), rtol=1e-6)
        assert_allclose(pieces.df_inference, whole.df_inference, rtol=1e-6)
        assert_allclose(pieces.resid.sort_index(), whole.resid, atol=1e-7)


def test_the_wild_bootstrap_pairs_rows_with_their_own_draws(movers, monkeypatch):
    monkeypatch.setattr(thresholds, "EXACT_LEVERAGE_ENTRIES", 0)
    model = nlinfer.poisson("count ~ x | worker + firm", movers)
    whole = model.fit(cluster="town").bootstrap(20, kind="wild").params
    monkeypatch.setattr(thresholds, "PIECE_ROWS", 90)
    assert_allclose(model.fit(cluster="town").bootstrap(20, kind="wild").params, whole, rtol=1e-6)


@pytest.mark.parametrize("name", ["ols", "poisson"])
def test_a_large_panel_needs_under_three_times_its_frame(monkeypatch, name):
    monkeypatch.setattr(thresholds, "PIECE_ROWS", 2**12)
    monkeypatch.setattr(thresholds, "BLOCK_ROWS", (2**12, 2**12))
    rng, rows = np.random.default_rng(0), 400_000
    unit, year, x = rng.integers(rows // 40, size=rows), rng.integers(30, size=rows), rng.normal(size=rows)
    frame = pd.DataFrame({"unit": 7 * unit, "year": year, "x": x, "y": rng.poisson(np.exp(x / 3) * (unit > 9))})
    getattr(nlinfer, name)("y ~ x | unit + year", frame[:50_000]).fit(cluster="unit")  # imports are not the fit's
    tracemalloc.start()
    with threadpool_limits(2):
        getattr(nlinfer, name)("y ~ x | unit + year", frame).fit(cluster="unit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * frame.memory_usage().sum()


def test_a_chain_of_firms_is_solved_exactly():
    rng, worker = np.random.default_rng(0), np.arange(3000).repeat(4)
    firm = worker + np.tile([0, 0, 1, 1], 3000)
    x, noise = rng.normal(size=(2, len(worker)))
    chain = pd.DataFrame({"worker": worker, "firm": firm, "x": x + firm, "y": x + noise + 2.0 * firm})
    res = nlinfer.ols("y ~ x | worker + firm", chain).fit()
    # In a tree of levels, the effects fit each cell's mean.
    within = chain[["x", "y"]] - chain.groupby(["worker", "firm"])[["x", "y"]].transform("mean")
    assert res.converged
    assert res.df_resid == 5999
    assert_allclose(res.params.x, within.x @ within.y / (within.x @ within.x), rtol=1e-9)
