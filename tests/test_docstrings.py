"""Every public function and method documents its arguments and its result, and its example prints what it shows."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import nlinfer

MODULES = [importlib.import_module(found.name) for found in pkgutil.walk_packages(nlinfer.__path__, "nlinfer.")]
NAMES = {"nlinfer": nlinfer, "np": np, "pd": pd}
EXAMPLES = [test for module in MODULES for test in doctest.DocTestFinder().find(module, globs=NAMES) if test.examples]
REFERENCE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")


def public_functions():
    """The functions in the API reference, and the methods of the models and results there."""
    for path in re.findall(r"auto(?:class|function):: (\S+)", REFERENCE):
        found = pkgutil.resolve_name(path)
        if not inspect.isclass(found):
            yield path, found
        elif not found.__module__.startswith("nlinfer.families"):
            for name, method in inspect.getmembers(found, inspect.isfunction):
                if not name.startswith("_") and method.__module__.startswith("nlinfer"):
                    yield f"{path}.{name}", getattr(found, name)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example):
    plt.switch_backend("agg")
    failures = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed
    plt.close("all")
    assert not failures


def test_every_public_function_is_documented_in_full():
    lacking = {}
    for path, function in public_functions():
        arguments = set(inspect.signature(function).parameters) - {"self", "results"}
        wanted = ["Returns", "Examples", *["Parameters"] * bool(arguments)]
        lacking[path] = [section for section in wanted if f"{section}\n---" not in (inspect.getdoc(function) or "")]
    assert not {path: sections for path, sections in lacking.items() if sections}


def test_constructors_show_their_keywords():
    assert {"start", "bounds", "loss", "weights"} < set(inspect.signature(nlinfer.nls).parameters)
    with pytest.raises(nlinfer.errors.InputError, match=r"choose from .*'exposure'"):
        nlinfer.poisson("y ~ x", {"x": [1], "y": [1]}, exposures=1)
