"""Time nlinfer and each peer in turn, from the DataFrame to p-values, and check that they agree.

Run ``python tests/benchmarks/speed.py [word ...]`` on an idle machine; words select rows. It needs the
``bench`` extra, and Rscript with quantreg for the rows against R.
"""

import compileall
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import lmfit
import numpy as np
import pandas as pd
import pyfixest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from in_r import time_in_r
from scipy import optimize, stats
from sklearn.linear_model import lasso_path

import nlinfer

MILLION = 10**6
#: pyfixest at its fastest, and steadiest.
LEAN = {"lean": True, "copy_data": False, "store_data": False}
CURVE = "y ~ bottom + (top - bottom) / (1 + exp((mid - x) / width))"
START = {"bottom": 0.5, "top": 8.0, "mid": 4.0, "width": 1.5}


def curve(x, bottom, top, mid, width):
    return bottom + (top - bottom) / (1 + np.exp((mid - x) / width))


def regression(n, p, kind="real", correlation=0.0, ordered=False):
    """Return a formula with p coefficients, and its data."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(p - 1, n)) * np.sqrt(1 - correlation) + rng.normal(size=n) * np.sqrt(correlation)
    eta = 0.3 + rng.uniform(-1, 1, p - 1) @ x / np.sqrt(p)
    draw = {
        "real": lambda: eta + rng.normal(size=n) * (1 + np.abs(x[0]) / 2),
        "count": lambda: rng.poisson(np.exp(eta)),
        "binary": lambda: (rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int),
    }
    frame = pd.DataFrame({"y": draw[kind](), **{f"x{j}": column for j, column in enumerate(x)}})
    return "y ~ " + " + ".join(frame.columns[1:]), frame.sort_values("y", ignore_index=True) if ordered else frame


def curves(count, n):
    rng = np.random.default_rng(0)
    x = np.tile(np.linspace(0, 10, n), count)
    truth = (np.array([1, 10, 5, 1])[:, None] * rng.uniform(0.8, 1.2, (4, count))).repeat(n, 1)
    y = curve(x, *truth) + rng.normal(0, 0.3, len(x))
    return pd.DataFrame({"x": x, "y": y, "id": np.arange(count).repeat(n)})


def ours(name, formula, frame, **options):
    res = getattr(nlinfer, name)(formula, frame, **options).fit()
    return res.params, res.pvalues


def normal_tests(estimates, covariance):
    return estimates, 2 * stats.norm.sf(np.abs(estimates) / np.sqrt(np.diag(covariance)))


def against_pyfixest(n, p, **shape):
    formula, frame = regression(n, p, **shape)

    def peer():
        res = pyfixest.feols(formula, frame, vcov="hetero", **LEAN)
        return res.coef(), res.pvalue()

    return partial(ours, "ols", formula, frame), peer


def against_glum(name, n, p, levels=0, **shape):
    formula, frame = regression(n, p, "count" if name == "poisson" else "binary", **shape)
    if levels:
        labels = np.array([f"site {i:02}" for i in range(levels)])
        frame.insert(1, "site", labels[np.random.default_rng(1).integers(0, levels, n)])
        formula += " + site"

    def peer():
        x = frame.drop(columns="y").astype({"site": "category"} if levels else {})
        family = "poisson" if name == "poisson" else "binomial"
        model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True, robust=True)
        table = model.fit(x, frame.y, store_covariance_matrix=True).coef_table()
        return table["coef"], table["p_value"]

    return partial(ours, name, formula, frame), peer


def against_statsmodels(name, n, p, q=None, **shape):
    formula, frame = regression(n, p, {"poisson": "count", "logit": "binary"}.get(name, "real"), **shape)
    options = {"quantreg": {"q": q}, "ols": {}}.get(name, {"disp": False})

    def peer():
        res = getattr(smf, name)(formula, frame).fit(**options)
        return res.params, res.pvalues

    return partial(ours, name, formula, frame, **({"q": q} if q else {})), peer


def against_r(n, p, q):
    formula, frame = regression(n, p)

    def peer():
        seconds, estimates = time_in_r("quantreg", f'coef(rq({formula}, {q}, d, method = "pfn"))', frame)
        return estimates, None, seconds

    return partial(ours, "quantreg", formula, frame, q=q), peer


def against_least_squares(n, p):
    formula, frame = regression(n, p)

    def peer():
        y, x = frame.y.to_numpy(), frame.assign(y=1.0).to_numpy()
        bound = np.abs(y).max()

        def root(params):
            eta = x @ params
            return eta, np.sqrt(1 + 2 * np.abs(eta) / bound)

        def residuals(params):
            eta, s = root(params)
            return 2 * eta / (s + 1) - y

        found = optimize.least_squares(residuals, np.zeros(p), lambda params: x / root(params)[1][:, None])
        return normal_tests(found.x, np.linalg.inv(found.jac.T @ found.jac) * 2 * found.cost / (n - p))

    return partial(ours, "ols_sqrt", formula, frame), peer


def curve_fit(x, y, start=None):
    return optimize.curve_fit(curve, x, y, list(START.values()) if start is None else start)


def fit_curve(frame):
    return ours("nls", CURVE, frame, start=START)


def against_curve_fit(n):
    frame = curves(1, n)
    return partial(fit_curve, frame), lambda: normal_tests(*curve_fit(frame.x.to_numpy(), frame.y.to_numpy()))


def against_lmfit(n):
    frame = curves(1, n)

    def peer():
        res = lmfit.Model(curve).fit(frame.y.to_numpy(), x=frame.x.to_numpy(), **START)
        return normal_tests(np.array([res.best_values[name] for name in START]), res.covar)

    return partial(fit_curve, frame), peer


def against_a_loop(count, n, start):
    frame = curves(count, n)

    def mine():
        fits = nlinfer.nls(CURVE, frame, start=start).fit_by("id")
        return fits.params["mid"], fits.pvalues

    def peer():
        fits = [curve_fit(part.x.to_numpy(), part.y.to_numpy()) for _, part in frame.groupby("id")]
        estimates, variances = np.array([(params, np.diag(covariance)) for params, covariance in fits]).swapaxes(0, 1)
        return estimates[:, 2], 2 * stats.t.sf(np.abs(estimates) / np.sqrt(variances), n - 4)

    return mine, peer


def against_a_bootstrap_loop(n, reps):
    frame = curves(1, n)

    def peer():
        x, y = frame.x.to_numpy(), frame.y.to_numpy()
        start, draws = curve_fit(x, y)[0], np.random.default_rng(0).integers(0, n, (reps, n))
        return np.std([curve_fit(x[rows], y[rows], start)[0] for rows in draws], axis=0), None

    return lambda: (nlinfer.nls(CURVE, frame, start=START).fit().bootstrap(reps).bse[list(START)], None), peer


def after_the_fit(name, n, p, mine, theirs):
    """Time two functions, each of its own package's fit and the data."""
    formula, frame = regression(n, p, {"poisson": "count", "logit": "binary"}.get(name, "real"))
    ours_fit = getattr(nlinfer, name)(formula, frame).fit()
    their_fit = getattr(smf, name)(formula, frame).fit(**({} if name == "ols" else {"disp": False}))
    return lambda: (mine(ours_fit, frame), None), lambda: (theirs(their_fit, frame), None)


def both_fits(name, n, p, function):
    return after_the_fit(name, n, p, function, function)


def predictions(res, frame):
    return res.predict(frame)


def bands(res, frame):
    return res.get_prediction(frame).summary_frame()["mean"]


def hac(res, frame):
    return res.get_robustcov_results("HAC", maxlags=20).bse


def margins(res, frame):
    return res.get_margeff().margeff


def ratio_test(res, frame):
    return res.lr_test("x0 = 0").statistic


def ratio_by_refit(res, frame):
    smaller = type(res.model)(res.model.endog, np.delete(res.model.exog, 1, 1)).fit(disp=False)
    return 2 * (res.llf - smaller.llf)


def with_clusters(n, p, count):
    formula, frame = regression(n, p)
    frame["id"] = np.random.default_rng(1).integers(0, count, n)

    def mine():
        res = nlinfer.ols(formula, frame).fit(cluster="id")
        return res.params, res.pvalues

    def peer():
        res = pyfixest.feols(formula, frame, vcov={"CRV1": "id"}, **LEAN)
        return res.coef(), res.pvalue()

    return mine, peer


def from_arrays(n, p):
    frame = regression(n, p)[1]
    y, x = frame.y.to_numpy(), np.ascontiguousarray(frame.assign(y=1.0))
    return (
        lambda: ((res := nlinfer.OLS(y, x).fit()).params, res.pvalues),
        lambda: ((res := sm.OLS(y, x).fit(cov_type="HC1")).params, res.pvalues),
    )


def from_a_function(n):
    x, y = curves(1, n)[["x", "y"]].to_numpy().T.copy()
    return (
        lambda: ((res := nlinfer.NLS(y, x, curve, START).fit()).params, res.pvalues),
        lambda: normal_tests(*curve_fit(x, y)),
    )


def profiles(n):
    frame = curves(1, n)
    mine = nlinfer.nls(CURVE, frame, start=START).fit(cov_type="nonrobust")
    theirs = lmfit.Model(curve).fit(frame.y.to_numpy(), x=frame.x.to_numpy(), **START)

    def peer():
        found = lmfit.conf_interval(theirs, theirs, sigmas=[0.95])
        return [[found[name][0][1], found[name][-1][1]] for name in START], None

    return lambda: (mine.conf_int(method="profile"), None), peer


def penalty_path(name, n, p):
    formula, frame = regression(n, p, "count" if name == "poisson" else "real")
    alphas = np.geomspace(0.1, 1e-3, 50)

    def mine():
        path = getattr(nlinfer, name)(formula, frame).regularization_path(alphas, standardize=False)
        return path.params.iloc[:, 1:], None

    def peer():
        x = frame.drop(columns="y")
        if name == "ols":
            return lasso_path(x - x.mean(), frame.y - frame.y.mean(), alphas=alphas)[1].T, None
        model = GeneralizedLinearRegressor(family="poisson", alpha=list(alphas), l1_ratio=1, alpha_search=True)
        return model.fit(x, frame.y).coef_path_, None

    return mine, peer


def in_a_fresh_process():
    compileall.compile_dir(Path(nlinfer.__file__).parent, quiet=1)  # as pip does for the peer

    def run(module):
        path = Path(nlinfer.__file__).parent / "datasets" / "trees.csv"
        code = f"""
import pandas, {module} as m
res = m.ols("Volume ~ Girth + Height", pandas.read_csv({str(path)!r})).fit()
print(res.summary()); print(*res.params)"""
        printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        return list(map(float, printed.splitlines()[-1].split())), None

    return partial(run, "nlinfer"), partial(run, "statsmodels.formula.api")


#: Work, peer, the pair of functions, and how closely the peer's own tolerance lets them agree.
CASES = [
    ("ols, 1e6 x 20", "pyfixest", partial(against_pyfixest, MILLION, 20), 1e-8),
    ("ols, 1e6 x 3", "pyfixest", partial(against_pyfixest, MILLION, 3), 1e-8),
    ("ols, 1e5 x 200", "pyfixest", partial(against_pyfixest, 10**5, 200), 1e-8),
    ("ols, 1e4 x 20", "pyfixest", partial(against_pyfixest, 10**4, 20), 1e-8),
    ("ols, 1e6 x 20, correlated", "pyfixest", partial(against_pyfixest, MILLION, 20, correlation=0.999), 1e-6),
    ("poisson, 1e6 x 20", "glum", partial(against_glum, "poisson", MILLION, 20), 1e-3),
    ("poisson, 1e6 x 20, sorted", "glum", partial(against_glum, "poisson", MILLION, 20, ordered=True), 1e-3),
    ("poisson, 1e6 x 3", "glum", partial(against_glum, "poisson", MILLION, 3), 1e-3),
    ("poisson, 1e5 x 200", "glum", partial(against_glum, "poisson", 10**5, 200), 1e-3),
    ("poisson, 1e4 x 20", "glum", partial(against_glum, "poisson", 10**4, 20), 1e-3),
    ("poisson, 1e6 x 5 and 50 levels", "glum", partial(against_glum, "poisson", MILLION, 5, levels=50), 1e-3),
    ("logit, 1e6 x 20", "glum", partial(against_glum, "logit", MILLION, 20), 1e-3),
    ("lad, 1e6 x 10", "statsmodels", partial(against_statsmodels, "quantreg", MILLION, 10, 0.5), 1e-3),
    ("quantreg at 0.9, 1e6 x 10", "statsmodels", partial(against_statsmodels, "quantreg", MILLION, 10, 0.9), 1e-3),
    ("quantreg at 0.9, 1e4 x 10", "statsmodels", partial(against_statsmodels, "quantreg", 10**4, 10, 0.9), 1e-2),
    ("lad, 1e6 x 10", "R quantreg, pfn", partial(against_r, MILLION, 10, 0.5), 1e-6),
    ("quantreg at 0.9, 1e6 x 10", "R quantreg, pfn", partial(against_r, MILLION, 10, 0.9), 1e-6),
    ("ols_sqrt, 1e6 x 10", "least_squares", partial(against_least_squares, MILLION, 10), 1e-4),
    ("nls, 1e6 rows", "curve_fit", partial(against_curve_fit, MILLION), 1e-5),
    ("nls, 1e4 rows", "curve_fit", partial(against_curve_fit, 10**4), 1e-5),
    ("nls, 50 rows", "curve_fit", partial(against_curve_fit, 50), 1e-5),
    ("nls, 50 rows", "lmfit", partial(against_lmfit, 50), 1e-5),
    ("fit_by, 5,000 curves of 24", "a curve_fit loop", partial(against_a_loop, 5000, 24, START), 1e-4),
    ("fit_by, the same with no start", "the loop, with a start", partial(against_a_loop, 5000, 24, None), 1e-4),
    ("bootstrap, 2,000 of 50 rows", "a curve_fit loop", partial(against_a_bootstrap_loop, 50, 2000), 0.1),
    ("ols, 200 x 5", "statsmodels", partial(against_statsmodels, "ols", 200, 5), 1e-8),
    ("poisson, 200 x 5", "statsmodels", partial(against_statsmodels, "poisson", 200, 5), 1e-6),
    ("logit, 200 x 5", "statsmodels", partial(against_statsmodels, "logit", 200, 5), 1e-6),
    ("lad, 200 x 5", "statsmodels", partial(against_statsmodels, "quantreg", 200, 5, 0.5), 1e-2),
    ("a fresh process", "statsmodels", in_a_fresh_process, 1e-8),
    ("OLS on arrays, 1e6 x 20", "statsmodels", partial(from_arrays, MILLION, 20), 1e-8),
    ("NLS on a function, 1e6 rows", "curve_fit", partial(from_a_function, MILLION), 1e-5),
    ("ols with 100 clusters, 1e6 x 10", "pyfixest", partial(with_clusters, MILLION, 10, 100), 1e-8),
    ("ols with 1e5 clusters, 1e6 x 10", "pyfixest", partial(with_clusters, MILLION, 10, 10**5), 1e-8),
    ("then HAC, 1e6 x 10", "statsmodels", partial(both_fits, "ols", MILLION, 10, hac), 1e-6),
    ("then predict, 1e6 x 10", "statsmodels", partial(both_fits, "poisson", MILLION, 10, predictions), 1e-6),
    ("then get_prediction, 1e5 x 10", "statsmodels", partial(both_fits, "ols", 10**5, 10, bands), 1e-8),
    ("then get_margeff, 1e5 x 10", "statsmodels", partial(both_fits, "logit", 10**5, 10, margins), 1e-6),
    (
        "then lr_test, 1e6 x 10",
        "statsmodels",
        partial(after_the_fit, "poisson", MILLION, 10, ratio_test, ratio_by_refit),
        1e-6,
    ),
    ("then profile intervals, 50 rows", "lmfit", partial(profiles, 50), 1e-3),
    ("lasso path, 1e5 x 50", "scikit-learn", partial(penalty_path, "ols", 10**5, 50), 1e-2),
    ("lasso path, 200 x 1,000", "scikit-learn", partial(penalty_path, "ols", 200, 1000), 0.05),
    ("Poisson lasso path, 1e5 x 50", "glum", partial(penalty_path, "poisson", 10**5, 50), 1e-2),
]


def clock(function):
    """Return the estimates and the best time of as many runs as fit in three seconds, and at least three."""
    times, deadline = [], time.perf_counter() + 3
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        estimates, _, *own = function()
        times.append(own[0] if own else time.perf_counter() - start)
    return np.asarray(estimates), min(times)


def main(words):
    warnings.simplefilter("ignore")
    print("| Work | Peer | nlinfer, ms | Peer, ms | Ratio |\n|---|---|--:|--:|--:|")
    for work, peer, prepare, tolerance in CASES:
        if not words or any(word in f"{work} {peer}" for word in words):
            (mine, my_time), (theirs, their_time) = map(clock, prepare())
            assert np.abs(mine - theirs).max() <= tolerance * np.abs(theirs).max(), f"{work}: the answers differ"
            cells = work, peer, f"{1e3 * my_time:,.1f}", f"{1e3 * their_time:,.1f}", f"{their_time / my_time:.1f}"
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
