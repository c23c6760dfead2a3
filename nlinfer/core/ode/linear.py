"""Linear systems in closed form, as sums of exponentials, with their derivatives (Jennrich and Bright 1976).

Where eigenvalues nearly coincide those sums cancel. That is measured, and such trajectories are left to the integrator.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Tape
from nlinfer.core.ode.system import System, Trajectories

#: Terms that are this many times their sum still leave it ten digits.
_MOST_CANCELLATION = 1e5
#: Eigenvalues are equal if their exponentials differ by less than this fraction at the last time.
_EQUAL = 1e-9


@lru_cache(maxsize=64)
def _coefficients(system: System) -> tuple[Callable[..., list[Any]], list[tuple[int, int, int]]]:
    """Compile the entries of A and b that are not zero, with their slopes in the parameters.

    Also returns where those go in ``(1 + slopes, size, size)``. The last column is b, which multiplies a further state
    that is always one.
    """
    tape = Tape(system.states + system.constants)
    entries = {}
    for i, rate in enumerate(system.rates):
        value = tape.record(rate)
        for k, entry in enumerate([*tape.gradient(value, system.states), value]):
            for j, part in enumerate([entry, *tape.gradient(entry, system.parameters)]):
                if part != 0:
                    entries[j, i, k] = part
    return tape.compile(list(entries.values())), list(entries)


def _matrices(system: System, constants: Array, start: Array) -> tuple[Array, Array]:
    """Return A and its slopes, and the `start` that goes with them: one state longer if there is any b."""
    (function, places), size = _coefficients(system), len(system.states) + 1
    matrices = np.zeros((len(start), 1 + len(system.parameters), size, size))
    for (j, i, k), entry in zip(places, function(*np.zeros(size - 1), *constants), strict=True):
        matrices[:, j, i, k] = entry
    matrices = matrices[:, : start.shape[1]]
    if not matrices[..., -1].any():
        return matrices[..., :-1, :-1], start
    one = np.zeros((*start.shape[:2], 1))
    one[:, 0] = 1
    return matrices, np.concatenate([start, one], -1)


def _diagonalize(matrix: Array) -> tuple[Array, Array, Array]:
    """Return eigenvalues, eigenvectors and their inverse; NaN for a matrix that has none."""
    sound = np.asarray(np.isfinite(matrix).all((1, 2)))
    roots, vectors = np.linalg.eig(matrix if sound.all() else np.where(sound[:, None, None], matrix, 0))
    sound &= np.linalg.det(vectors) != 0
    if not sound.all():
        roots[~sound], vectors[~sound] = np.nan, np.eye(matrix.shape[-1])
    return roots, vectors, np.linalg.inv(vectors)


def closed_form(system: System, paths: Trajectories, start: Array, observed: list[int]) -> tuple[Array, Array]:
    """Solve a linear system from its `start`, ``(count, 1 + slopes, states)``.

    Returns the `observed` states and their slopes, ``(rows, 1 + slopes, observed)``, and marks the trajectories in
    which those are accurate.
    """
    matrices, first = _matrices(system, paths.constants, start)
    roots, vectors, inverse = _diagonalize(matrices[:, 0])
    last, size = paths.times[paths.stops - 1], roots.shape[-1]
    # In the eigenvectors' basis, entry (k, l) is what state k holds of exp(root_l t).
    modes = first @ inverse.swapaxes(1, 2)
    forcing = inverse[:, None] @ matrices @ (vectors * modes[:, :1])[:, None]
    forcing[:, 0] = 0
    gaps = roots[:, None, :] - roots[:, :, None]
    equal = (np.abs(gaps) * last[:, None, None] <= _EQUAL)[:, None]
    steady = forcing * np.where(equal, 0, 1 / gaps[:, None])
    steady[..., np.arange(size), np.arange(size)] = modes - steady.sum(-1)
    # The same for t exp(root_l t), which a root's own forcing gives.
    terms = np.concatenate([steady, forcing * equal], -1)
    seen = vectors[:, None, observed]

    waves = np.exp(roots[paths.owners] * paths.times[:, None])
    waves = np.concatenate([waves, waves * paths.times[:, None]], -1)
    found = np.einsum("rjik,rk->rji", (seen @ terms)[paths.owners], waves).real
    at_zero = paths.times == 0
    found[at_zero] = start[paths.owners[at_zero]][..., observed]
    waves[at_zero] = 0

    gross = np.einsum("cjik,ck->cji", np.abs(seen) @ np.abs(terms), np.maximum.reduceat(np.abs(waves), paths.starts))
    net = np.maximum.reduceat(np.abs(found), paths.starts)
    # A slope matters in proportion to its state over its parameter.
    sizes = np.abs(paths.constants[: net.shape[1] - 1]).T[..., None]
    net[:, 1:] += np.where(sizes > 0, net[:, :1] / sizes, 0)
    overflows = (roots.real * last[:, None]).max(-1) > np.log(np.finfo(float).max)
    return found, (gross <= _MOST_CANCELLATION * net).all((1, 2)) | overflows
