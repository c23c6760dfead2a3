"""The manual builds, and its examples print what it shows. Run this file to rewrite their output and figures."""

import contextlib
import io
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLE = re.compile(r"^(```python\n(.*?)^```\n)(?:\n```text\n.*?^```\n)?", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]\d+)?")
PAGES = [page for page in sorted(DOCS.rglob("*.md")) if EXAMPLE.search(page.read_text("utf-8"))]


def rerun(page):
    """Return the page with fresh output. Its examples share their variables."""
    variables = {}

    def run(match):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(match[2], str(page), "exec"), variables)
        lines = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return match[1] + (f"\n```text\n{lines}```\n" if lines else "")

    plt.switch_backend("agg")
    plt.close("all")
    with pd.option_context("display.width", 120, "display.max_columns", 20):
        return EXAMPLE.sub(run, page.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_print_what_the_page_shows(page):
    fresh, shown = rerun(page), page.read_text("utf-8")
    assert NUMBER.sub("", fresh).split() == NUMBER.sub("", shown).split()
    numbers = [[float(number) for number in NUMBER.findall(text)] for text in (fresh, shown)]
    assert numbers[0] == pytest.approx(numbers[1], rel=0.02, abs=1e-3)
    assert len(plt.get_fignums()) == shown.count(".png)")


def test_the_manual_builds_without_warnings(tmp_path):
    built = subprocess.run([sys.executable, "-m", "sphinx", "-Wq", DOCS, tmp_path], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr


def test_the_readme_example_runs():
    variables = {}
    exec(EXAMPLE.search((DOCS.parent / "README.md").read_text("utf-8"))[2], variables)
    assert variables["res"].converged


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rerun(page), "utf-8")
        for number in plt.get_fignums():
            plt.figure(number).savefig(DOCS / "figures" / f"{page.stem}-{number}.png", dpi=90)
