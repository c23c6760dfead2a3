"""How often `nls` finds the optimum with no start, on curves in random units and on those of field_curves.py.

Run ``python tests/benchmarks/starts.py [data sets per family]``. A fit counts as found if its sum of squares is
no more than that of SciPy's local fit from the true parameters.
"""

import runpy
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special

import nlinfer

FUNCTIONS = {**vars(np), "erf": special.erf, "expit": special.expit, "gamma": special.gamma}
FUNCTIONS |= {"erfc": special.erfc, "voigt_shape": special.voigt_profile}
FIELDS = runpy.run_path(str(Path(__file__).with_name("field_curves.py")))["CURVES"]

# The curve, the range of x, and each parameter's true value in terms of the units X and Y and a draw u(low, high).
FAMILIES = {
    "saturation": ("a*x/(b+x)", (0, 1), "a=Y, b=X*u(.03,.6)"),
    "substrate inhibition": ("a*x/(b+x+x**2/c)", (0, 1), "a=Y, b=X*u(.03,.2), c=X*u(.2,.8)"),
    "two-site binding": ("a*x/(b+x)+c*x/(d+x)", (1e-3, 1), "a=Y, b=X*u(.003,.01), c=Y*u(.5,2), d=X*u(.1,.4)"),
    "Hill": ("d+(a-d)/(1+(x/c)**b)", (1e-3, 1), "a=Y, d=Y*u(0,.3), c=X*u(.01,.2), b=u(.7,3)"),
    "five-parameter": ("d+(a-d)/(1+(x/c)**b)**g", (1e-3, 1), "a=Y, d=Y*.1, c=X*u(.01,.1), b=u(1,3), g=u(.5,2)"),
    "hormesis": ("(a+f*x)/(1+(x/c)**b)", (1e-3, 1), "a=Y, f=Y/X*u(10,40), c=X*u(.03,.1), b=u(2,4)"),
    "logistic growth": ("K/(1+(K-n)/n*exp(-r*x))", (0, 1), "K=Y, n=Y*u(.01,.1), r=u(6,14)/X"),
    "calendar logistic": ("a/(1+exp(-(x-m)/s))", (40, 41), "a=Y, m=X*u(40.3,40.7), s=X*u(.04,.15)"),
    "Richards": ("a/(1+exp(b-c*x))**(1/d)", (0, 1), "a=Y, b=u(3,7), c=u(9,15)/X, d=u(.6,2)"),
    "Gompertz": ("a*exp(-b*exp(-c*x))", (0, 1), "a=Y, b=u(3,12), c=u(4,10)/X"),
    "Bertalanffy": ("L*(1-exp(-k*(x-t0)))", (0, 1), "L=Y, k=u(2,6)/X, t0=-X*u(0,.2)"),
    "Chapman": ("a*(1-exp(-b*x))**c", (0.02, 1), "a=Y, b=u(3,7)/X, c=u(1.5,4)"),
    "stretched decay": ("c+a*exp(-(x/t)**b)", (0, 1), "c=Y*u(0,1), a=Y, t=X*u(.1,.4), b=u(.5,2.5)"),
    "two decays": ("a*exp(-k*x)+b*exp(-m*x)", (0, 1), "a=Y, k=u(15,40)/X, b=Y*u(.3,2), m=u(1,4)/X"),
    "absorption": ("D*ka/(ka-ke)*(exp(-ke*x)-exp(-ka*x))", (0, 1), "D=Y, ka=u(12,40)/X, ke=u(2,5)/X"),
    "Ricker": ("a*x*exp(-b*x)", (0, 1), "a=Y/X, b=u(2,9)/X"),
    "lactation": ("a*x**b*exp(-c*x)", (0.01, 1), "a=Y/X**.5, b=u(.2,1.5), c=u(2,6)/X"),
    "power with offset": ("a+b*x**c", (0.02, 1), "a=Y, b=Y/X**1.5, c=1.5"),
    "Arrhenius": ("A*exp(-E/x)", (1, 1.3), "A=Y*1e6, E=X*u(10,20)"),
    "Antoine": ("A-B/(x+C)", (1, 2), "A=Y*5, B=Y*X*u(2,4), C=-X*u(.3,.8)"),
    "logarithm": ("a+b*log(x+c)", (0, 1), "a=Y, b=Y*u(.5,2), c=X*u(.01,.1)"),
    "rational": ("(a+b*x)/(1+c*x+d*x**2)", (0, 1), "a=Y, b=Y/X*u(5,15), c=u(-2,2)/X, d=u(8,20)/X**2"),
    "Gaussian on a slope": (
        "h*exp(-(x-m)**2/(2*s**2))+a+b*x",
        (2, 3),
        "h=Y, m=X*u(2.2,2.8), s=X*u(.03,.1), a=Y, b=Y/X",
    ),
    "Lorentzian dip": ("c-h/(1+((x-m)/w)**2)", (5, 6), "c=Y*2, h=Y, m=X*u(5.2,5.8), w=X*u(.02,.1)"),
    "two peaks": (
        "a*exp(-((x-m)/s)**2)+b*exp(-((x-n)/t)**2)",
        (0, 1),
        "a=Y, m=X*u(.25,.4), s=X*u(.05,.1), b=Y*u(.4,1), n=X*u(.5,.75), t=X*u(.05,.12)",
    ),
    "log-normal peak": ("a*exp(-log(x/m)**2/(2*s**2))", (0.01, 1), "a=Y, m=X*u(.1,.4), s=u(.2,.7)"),
    "sine": ("c+a*sin(w*x+p)", (0, 1), "c=Y*u(-2,2), a=Y, w=u(8,45)/X, p=u(-3,3)"),
    "damped cosine": ("a*exp(-x/t)*cos(2*pi*x/T+p)", (0, 1), "a=Y, t=X*u(.2,.8), T=X*u(.13,.4), p=u(-3,3)"),
    "resonance": ("a/sqrt((f**2-x**2)**2+(g*x)**2)", (0.05, 1), "a=Y*X**2, f=X*u(.3,.7), g=X*u(.05,.2)"),
    "error function": ("a+b*erf((x-m)/s)", (-1, 1), "a=Y, b=Y*u(.5,2), m=X*u(-.5,.5), s=X*u(.1,.4)"),
    "light response": ("P*tanh(a*x/P)-R", (0, 1), "P=Y, a=Y/X*u(2,8), R=Y*u(0,.2)"),
    "plateau": ("a+b*minimum(x,c)", (0, 1), "a=Y, b=Y/X*u(1,4), c=X*u(.3,.7)"),
    "broken stick": ("a+b*x+c*maximum(x-k,0)", (0, 1), "a=Y, b=Y/X, c=-Y/X*u(2,4), k=X*u(.3,.7)"),
    "water retention": ("r+(s-r)/(1+(a*x)**n)**(1-1/n)", (1e-4, 1), "r=Y*.1, s=Y, a=u(30,300)/X, n=u(1.4,3)"),
    "shear thinning": ("e*(1+(l*x)**2)**((n-1)/2)", (1e-3, 1), "e=Y, l=u(10,100)/X, n=u(.2,.7)"),
    "diode": ("s*expm1(x/v)", (0, 1), "s=Y*1e-3, v=X*u(.1,.3)"),
}


def make_case(name, seed):
    """Return a family's formula, data, SciPy's function and the true parameters."""
    curve, (low, high), truth = FAMILIES[name]
    rng = np.random.default_rng([seed, *name.encode()])
    X, Y = 10 ** rng.uniform(-4, 4, 2)
    params = eval(f"dict({truth})", {"X": X, "Y": Y, "u": rng.uniform})
    x = X * (np.geomspace if 0 < low <= 1e-3 else np.linspace)(low, high, rng.integers(30, 200))

    def function(x, *values):
        return eval(curve, {**FUNCTIONS, **dict(zip(params, values, strict=True)), "x": x})

    mean = function(x, *params.values())
    y = mean + rng.uniform(0.005, 0.04) * np.ptp(mean) * rng.normal(size=len(x))
    return f"y ~ {curve}", pd.DataFrame({"x": x, "y": y}), function, np.array([*params.values()])


def least_squares(function, data, truth):
    """Return the sum of squares that SciPy reaches from the true parameters."""
    unit = data.y.std()
    with np.errstate(all="ignore"):
        fit = optimize.least_squares(lambda b: (function(data.x.values, *(b * truth)) - data.y) / unit, truth / truth)
    return 2 * fit.cost * unit**2


def curve_fit_squares(function, data, size):
    try:
        params = optimize.curve_fit(function, data.x.values, data.y.values, np.ones(size))[0]
    except RuntimeError:
        return np.inf
    return np.sum((function(data.x.values, *params) - data.y.values) ** 2)


def main(families, case, count):
    warnings.simplefilter("ignore")
    rows = []
    for name in families:
        for seed in range(count):
            formula, data, function, truth = case(name, seed)
            began = time.process_time()
            objective = nlinfer.nls(formula, data).fit().objective
            seconds, best = time.process_time() - began, least_squares(function, data, truth) * (1 + 1e-5)
            rows.append((name, objective <= best, curve_fit_squares(function, data, len(truth)) <= best, seconds))
    table = pd.DataFrame(rows, columns=["family", "found", "curve_fit", "seconds"])
    print(table.groupby("family", sort=False).agg({"found": "mean", "curve_fit": "mean", "seconds": "median"}).round(3))
    print(f"nlinfer found {table.found.sum()} of {len(table)} in a median of {table.seconds.median():.3f} s;", end=" ")
    print(f"curve_fit found {table.curve_fit.sum()}.")


def field_case(name, seed):
    """Return the same for a curve of field_curves.py, in its field's own units and design."""
    curve, inputs, params, noise = FIELDS[name]

    def function(_, *values):
        return eval(curve, {**FUNCTIONS, **inputs, **dict(zip(params, values, strict=True))})

    mean = function(None, *params.values())
    y = mean + noise * np.ptp(mean) * np.random.default_rng([seed, *name.encode()]).normal(size=len(mean))
    return f"y ~ {curve}", pd.DataFrame({**inputs, "y": y}), function, np.array([*params.values()], float)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    main(FAMILIES, make_case, count)
    main(FIELDS, field_case, count)
