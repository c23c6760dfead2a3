"""Numerical solutions by SciPy's LSODA (Petzold 1983), which changes method by itself when a system is stiff.

Each integration has a budget of evaluations. From where one blows up or spends that, its solution is NaN.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from itertools import count, pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nlinfer.core import Array
from nlinfer.core.algebra import Call, substitute
from nlinfer.core.ode.sensitivities import Equations, equations, jacobian
from nlinfer.core.ode.system import System, Trajectories, crossing
from nlinfer.core.threads import stop_if_interrupted


class Effort(NamedTuple):
    """How well to integrate.

    Attributes
    ----------
    tolerance : float
        The relative error of a step.
    depth : float
        The fraction of its size down to which a state keeps that relative error.
    budget : int
        The most evaluations of the rates in one integration.
    spell : int
        More evaluations than the sharpest turn of a stiff solution takes.
    salvages : bool
        Whether a solution that fails is found again for the times before that, as a prediction needs.
    """

    tolerance: float
    depth: float
    budget: int
    spell: int
    salvages: bool


#: For a fit. Robertson's stiff reactions take 2,000 evaluations, and an oscillation about 150 a cycle.
EXACT = Effort(1e-9, 1e-4, 100_000, 2500, salvages=True)
#: For ranking starts.
ROUGH = Effort(1e-4, 1e-2, 3000, 300, salvages=False)
#: Slopes decide only steps and standard errors, so their errors may be this many times larger, up to the second.
_SLOPE_SLACK, _LOOSEST = 300, 3e-3
#: A state that stays below this fraction of its depth is integrated again at its own size, up to so many times in all.
_OVERRATED, _MOST_PASSES = 0.01, 4
#: That size is also looked for at these fractions of the first time.
_EARLY = np.array([1e-3, 1e-2, 1e-1])
#: If a spell adds less than this fraction to the time, the solution is at a pole, or is chattering about one.
_HEADWAY = 1e-4
#: After a jump that it was not told of, LSODA can keep its tiny step for good. It then begins afresh, up to this often.
_RESTARTS = 4
#: LSODA refuses to integrate to a time within this factor of its first.
_CLOSE = 1 + 1e-13
#: Where rates use the time, no step is longer than this fraction of it all, so that a pulse is not stepped over.
_LONGEST_STEP = 0.02
#: Older versions of LSODA keep their work in global variables, and the filters of warnings are global too.
_LOCK = threading.RLock()


class _StalledError(Exception):
    """An integration cannot get past a time. Its arguments are that, and the solution there if it is known."""


def _stall(time: float, y: Array | None = None) -> NoReturn:
    raise _StalledError(time, y)


class _Allowance:
    """Grants an integration its evaluations a spell at a time, for as long as it makes headway."""

    def __init__(self, effort: Effort) -> None:
        self.left, self.spell, self.time = effort.budget, effort.spell, -np.inf

    def __call__(self, y: Array, time: float) -> int:
        if self.left <= 0:
            _stall(time)
        if time - self.time <= _HEADWAY * time:
            _stall(time, y.copy())
        self.left, self.time = self.left - self.spell, time
        return self.spell


def _rescue(careful: Callable[..., list[Any]], essential: int, constants: Array, y: Array, time: float) -> Array:
    """Return the rates where floats fail, as in the logarithm of a state that is still zero."""
    rates = np.array(careful(*y, np.float64(time), *constants))
    if not np.isfinite(rates[:essential]).all():  # a step may overshoot zero, under a root or a power
        rates = np.array(careful(*np.maximum(y[:essential], 0), *y[essential:], np.float64(time), *constants))
    if not np.isfinite(rates[:essential]).all():
        _stall(time)
    return np.where(np.isfinite(rates), rates, 0)


def _switch_times(system: System, constants: Array, sensitive: bool) -> Array:
    """Return the time of each switch, and its slopes in the parameters, ``(count, 1 + slopes, switches)``."""
    trees = []
    for switch in system.switches:
        at_zero, at_one = (substitute(crossing(switch), {system.time: time}) for time in (0.0, 1.0))
        trees.append(Call("/", (at_zero, Call("-", (at_zero, at_one)))))
    return system.values(tuple(trees), constants, sensitive)


class _Trajectory:
    """One solution, from its `start`, ``(1 + slopes, states)``, past its `switches`, ``(1 + slopes, switches)``."""

    def __init__(self, system: System, constants: Array, start: Array, switches: Array, effort: Effort) -> None:
        self.system, self.constants, self.start, self.switches, self.effort = system, constants, start, switches, effort
        self.equations = equations(system, len(start) > 1)

    def rates(self, middle: float) -> Callable[[Array, float], Any]:
        """Return the rates in the stretch of time around `middle`."""
        return self._bound(self.equations, middle, self.start.shape[1])

    def stiffness(self, middle: float) -> Callable[[Array, float], Array]:
        """Return their Jacobian, which is compiled only if the system turns out to be stiff."""

        @cache
        def compiled() -> tuple[Callable[[Array, float], Any], Array]:
            entries, places = jacobian(self.system, len(self.start) > 1)
            return self._bound(entries, middle, 0), places

        def matrix(y: Array, time: float) -> Array:
            (entries, places), found = compiled(), np.zeros((len(y), len(y)))
            found.put(places, entries(y, time))
            return found

        return matrix

    def _bound(self, function: Equations, middle: float, essential: int) -> Callable[[Array, float], Any]:
        """Give a function its constants. The integration stalls where its first `essential` values are undefined."""
        constants = [middle, *self.constants.tolist()]
        rescue = partial(_rescue, function.careful, essential, np.array(constants))
        renew = _Allowance(self.effort)
        try:
            return function.bind(renew, rescue, *constants)
        except (ArithmeticError, ValueError):  # NumPy's numbers are slower, but divide by zero
            calls = count()

            def slowly(y: Array, time: float) -> Array:
                if not next(calls) % self.effort.spell:
                    renew(y, time)
                return rescue(y, time)

            return slowly

    def stretch(self, y: Array, times: Array, tolerances: tuple[Array, Array]) -> Array:
        """Integrate from the first of `times`, where the solution is `y`, to each of them."""
        if not self.system.has_events:
            return self._lsoda(y, times, tolerances)
        found = [y]
        for begin, end in pairwise(times):
            found.append(self._past_events(found[-1], begin, end, tolerances))
        return np.array(found)

    def _past_events(self, y: Array, begin: float, end: float, tolerances: tuple[Array, Array]) -> Array:
        for _ in range(_RESTARTS):
            try:
                return self._lsoda(y, np.array([begin, end]), tolerances)[-1] if end > begin * _CLOSE else y
            except _StalledError as stalled:
                begin, y = stalled.args
                if y is None:
                    raise
        _stall(begin)

    def _lsoda(self, y: Array, times: Array, tolerances: tuple[Array, Array]) -> Array:
        from scipy.integrate import odeint

        middle, budget = (times[0] + times[-1]) / 2, self.effort.budget
        rates, matrix = self.rates(middle), self.stiffness(middle)
        longest = 0.0 if self.system.autonomous else _LONGEST_STEP * times[-1]
        rtol, atol = tolerances
        found, report = odeint(
            rates, y, times, Dfun=matrix, rtol=rtol, atol=atol, hmax=longest, mxstep=budget, full_output=True
        )
        if "successful" not in report["message"]:
            _stall(times[np.argmax(~(report["tcur"] >= times[1:])) + 1])
        return found

    def run(self, times: Array, sizes: Array) -> Array:
        """Return the solution at positive `times`, ``(times, 1 + slopes, states)``, if the states have these sizes."""
        shape, effort = self.start.shape, self.effort
        units = np.abs(self.constants[: shape[0] - 1])
        rtol, atol = np.full(shape, min(effort.tolerance * _SLOPE_SLACK, _LOOSEST)), np.empty(shape)
        rtol[0], atol[0] = effort.tolerance, effort.tolerance * effort.depth * sizes
        atol[1:] = rtol[1:] * sizes / np.where(units > 0, units, 1)[:, None]
        tolerances = rtol.ravel(), atol.ravel()
        if not self.switches.size:
            return self.stretch(self.start.ravel(), np.append(0, times), tolerances)[1:].reshape(-1, *shape)
        moments, firsts = np.unique(self.switches[0], return_index=True)
        inner = (moments >= 0) & (moments < times[-1])
        edges = [0.0, *moments[inner], times[-1]]
        y, found = self.start.ravel(), np.empty((len(times), self.start.size))
        for i, (begin, end) in enumerate(pairwise(edges)):
            if i:  # a later switch leaves the old rates at work for longer
                before = (edges[i - 1] + begin) / 2 if begin else -1e-9 * end
                old, new = (
                    np.array(self.rates(middle)(y, begin)[: shape[1]]) for middle in (before, (begin + end) / 2)
                )
                y = y + np.outer(np.append(0, self.switches[1:, firsts[inner][i - 1]]), old - new).ravel()
            close = begin * _CLOSE
            found[(times > begin) & (times <= close)] = y
            if end > close:
                own = (times > close) & (times <= end)
                values = self.stretch(y, np.concatenate([[begin], times[own], [end]]), tolerances)
                found[own], y = values[1:-1], values[-1]
        return found.reshape(-1, *shape)

    def scaled(self, times: Array) -> Array:
        """Return `run`, with absolute tolerances that suit the states in whatever units they have."""
        sizes = np.abs(self.start[0])
        if sizes.all():
            return self.run(times, sizes)
        sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
        # A state that begins at zero may rise and die away before the first time, so it is also watched before then.
        early = times[0] * _EARLY
        for _ in range(_MOST_PASSES):
            found = self.run(np.append(early, times), sizes)
            peaks = np.maximum(np.abs(found[:, 0]).max(0), np.abs(self.start[0]))
            overrated = (peaks > 0) & (peaks < _OVERRATED * self.effort.depth * sizes)
            if not overrated.any():
                break
            sizes = np.where(overrated, peaks, sizes)
        return found[len(early) :]

    def solve(self, times: Array) -> Array:
        """Return the solution at rising `times`; NaN before time zero, and from where it cannot be followed."""
        found = np.full((len(times), *self.start.shape), np.nan)
        found[times == 0] = self.start
        wanted = (times > 0) & np.isfinite(self.start).all() & np.isfinite(self.constants).all()
        for _ in range(1 + self.effort.salvages):
            try:
                if wanted.any():
                    found[wanted] = self.scaled(times[wanted])
                break
            except _StalledError as stalled:
                wanted &= times < min(stalled.args[0], times[wanted][-1])
        return found


def _by_differences(system: System, constants: Array, times: Array, effort: Effort) -> Array:
    """Return a solution whose slopes are central differences, since the sensitivity equations would miss an event."""
    size = len(system.parameters)
    steps = effort.tolerance ** (1 / 3) * np.where(constants[:size] == 0, 1, np.abs(constants[:size]))
    moves = np.eye(len(constants), size) * steps
    moved = constants[:, None] + np.column_stack([0 * constants, moves, -moves])
    parts = zip(moved.T, system.values(system.initial, moved, False), _switch_times(system, moved, False), strict=True)
    found = np.concatenate([_Trajectory(system, *own, effort).solve(times) for own in parts], 1)
    found[:, 1 : 1 + size] = (found[:, 1 : 1 + size] - found[:, 1 + size :]) / (2 * steps[:, None])
    found[np.isnan(found).any((1, 2))] = np.nan
    return found[:, : 1 + size]


def integrate(
    system: System, paths: Trajectories, start: Array, chosen: Array, effort: Effort
) -> dict[tuple[int, int], Array]:
    """Solve the `chosen` trajectories from their `start`, ``(count, 1 + slopes, states)``.

    Returns each one's solution, ``(times, 1 + slopes, states)``, by the first and last of its rows.
    """
    switches, stops = _switch_times(system, paths.constants, start.shape[1] > 1), paths.stops
    solved: dict[tuple[bytes, bytes], Array] = {}
    found = {}
    with _LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*full_output")
        for i in chosen.tolist():
            stop_if_interrupted()
            constants, times = paths.constants[:, i], paths.times[paths.starts[i] : stops[i]]
            key = constants.tobytes(), times.tobytes()  # members of a batch often begin alike
            if key not in solved and system.has_events and start.shape[1] > 1:
                solved[key] = _by_differences(system, constants, times, effort)
            elif key not in solved:
                solved[key] = _Trajectory(system, constants, start[i], switches[i], effort).solve(times)
            found[paths.starts[i], stops[i]] = solved[key]
    return found
