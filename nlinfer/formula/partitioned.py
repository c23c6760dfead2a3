"""The rows of a Dask DataFrame. Each worker reads its own partition as a `Sample`, by one shared design."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import dask
import numpy as np
import pandas as pd

from nlinfer.core import Array
from nlinfer.core.partitions import PartitionedRows, compute, portable, unavailable
from nlinfer.core.rows import Block, LocalRows, Rows, spread_positions
from nlinfer.errors import DataError, InputError
from nlinfer.formula.frame import Frame, Table, is_dask, unknown_name
from nlinfer.formula.new import NewRows
from nlinfer.formula.reader import Reader, Specification
from nlinfer.formula.sample import Sample, outside_columns

T = TypeVar("T")

#: The most rows that are kept at hand, for warm starts and searches.
_PILOT = 2**18


def _with_columns(data: Any, per_row: Mapping[str, Any]) -> tuple[Any, dict[str, str]]:
    """Return the frame with each per-row argument as a column, and those columns' names."""
    roles = {}
    for role, value in per_row.items():
        if isinstance(value, str) and value not in data.columns:
            raise DataError(unknown_name(value, data.columns))
        if not (isinstance(value, str) or is_dask(value) or np.ndim(value) == 0):
            raise InputError(
                f"on a Dask DataFrame, {role} must be a column's name or a Dask Series, not values in memory."
            )
        roles[role] = value if isinstance(value, str) else f"{role}="
        data = data if isinstance(value, str) else data.assign(**{roles[role]: value})
    return data, roles


def _only(data: Any, names: list[str]) -> Any:
    """Leave the other columns unread."""
    return data[[column for column in data.columns if str(column) in names]]


def _lazily(data: Any, function: Callable[[pd.DataFrame], pd.Series]) -> Any:
    return data.map_partitions(portable(function), meta=(None, float))


def lazy_predict(reader: Reader, function: Callable[[Block], Array], data: Any, per_row: Mapping[str, Any]) -> Any:
    """Return a Dask Series of a value for each row of a Dask DataFrame."""
    data, roles = _with_columns(data, per_row)
    for name in set(reader.design.inputs) - set(map(str, data.columns)):
        raise DataError(unknown_name(name, data.columns))

    def predict(part: pd.DataFrame) -> pd.Series:
        new = NewRows.read(reader, Frame(part), roles)
        return new.series(new.rows.collect(function))

    return _lazily(_only(data, [*reader.design.inputs, *roles.values()]), predict)


class _Survey(NamedTuple):
    """A partition's numbers of usable and incomplete rows, some of its rows, and its rows by label."""

    usable: int
    dropped: int
    span: tuple[float, float]
    examples: pd.DataFrame
    drawn: pd.DataFrame
    tallies: dict[str, pd.Series]


class _Recipe(NamedTuple):
    """How a worker reads a partition: `roles` and `labelled` name columns, and `known` codes the clusters."""

    reader: Reader
    roles: dict[str, str]
    labelled: dict[str, str]
    known: pd.Index | None = None

    def sample(self, part: pd.DataFrame) -> Sample:
        return Sample(self.reader, Frame(part), self.roles)

    def codes(self, sample: Sample, role: str, known: pd.Index) -> Array:
        codes, labels = sample.labels(role, self.labelled[role])
        return known.get_indexer(labels)[codes]

    def rows(self, part: pd.DataFrame) -> LocalRows:
        sample = self.sample(part)
        return sample.with_groups(None if self.known is None else self.codes(sample, "cluster", self.known))

    def survey(self, quota: int, part: pd.DataFrame) -> _Survey:
        sample = self.sample(part)
        usable, count = sample.usable(part), len(sample.table.index)
        y = self.reader.outcome(sample.table) if count else np.zeros(0)
        labelled = {role: sample.labels(role, column) for role, column in self.labelled.items()}
        return _Survey(
            count,
            sample.dropped,
            (y.min(initial=np.inf), y.max(initial=-np.inf)),
            usable.iloc[self.reader.examples(sample.table)].copy(),
            usable.iloc[spread_positions(count, min(quota, max(count // 16, 64)))].copy(),
            {role: pd.Series(np.bincount(codes), labels) for role, (codes, labels) in labelled.items()},
        )


class PartitionedSample(Sample):
    """The usable rows of a Dask DataFrame, which stay where they are."""

    def __init__(
        self, specification: Specification, data: Any, per_row: Mapping[str, Any], support: str, missing: str
    ) -> None:
        self.reader = reader = Reader(*specification.resolve(list(map(str, data.columns))), support, missing)
        self.sources = {role: value if isinstance(value, str) else None for role, value in per_row.items()}
        self._data, self._roles = _with_columns(data, per_row)
        recipe, parts = _Recipe(reader, self._roles, {}), self._project(self._data, {}).to_delayed()
        for factor in reader.factors:
            if not all(hasattr(kind, "merge") for kind in factor.transforms):
                raise unavailable(f"{factor.label!r}, unlike center, standardize and poly,")
        reader.memorize(lambda feed: compute(lambda part: feed(recipe.sample(part).table), parts))
        surveys, rows = self._survey(self._data, recipe)
        examples = pd.concat([rows.pilot, *(survey.examples for survey in surveys if survey.usable)])
        self._examples = recipe.sample(examples)
        if outside := outside_columns(reader, rows.count):
            raise InputError(
                f"on a Dask DataFrame, a formula takes its rows from columns; {next(iter(outside))!r} is not one."
            )
        self._examples.learn_design()
        # Code that looks at other rows would see only its own partition.
        self._examples.check_repeatable([reader.response])
        self._settle(surveys, rows)

    def _project(self, data: Any, labelled: Mapping[str, str]) -> Any:
        reader = self.reader
        return _only(data, [*reader.response.inputs, *reader.design.inputs, *self._roles.values(), *labelled.values()])

    def _survey(self, data: Any, recipe: _Recipe) -> tuple[list[_Survey], PartitionedRows]:
        """Count the rows in one pass, and draw the same share of every partition."""
        parts = self._project(data, recipe.labelled).to_delayed()
        surveys = compute(partial(recipe.survey, max(_PILOT // len(parts), 64)), parts)
        filled = [survey for survey in surveys if survey.usable]
        if not filled:
            raise DataError(f"no rows are left to fit; {sum(survey.dropped for survey in surveys)} are incomplete.")
        share = min(len(survey.drawn) / survey.usable for survey in filled)
        pilot = pd.concat([s.drawn.iloc[spread_positions(len(s.drawn), round(share * s.usable) or 1)] for s in filled])
        sources = [part for part, survey in zip(parts, surveys, strict=True) if survey.usable]
        return surveys, PartitionedRows(recipe.rows, sources, np.array([survey.usable for survey in filled]), pilot)

    def _settle(self, surveys: list[_Survey], rows: PartitionedRows) -> None:
        self.rows, self.dropped = rows, sum(survey.dropped for survey in surveys)
        self.span = min(survey.span[0] for survey in surveys), max(survey.span[1] for survey in surveys)

    @property
    def table(self) -> Table:  # type: ignore[override]
        raise unavailable("this")

    def _labelled(self, given: Mapping[str, Any]) -> tuple[Any, _Recipe, dict[str, pd.Series], PartitionedRows]:
        """Return the frame and the recipe for per-row labels, the rows by label, and rows that carry any clusters."""
        data, labelled = _with_columns(self._data, {role: value for role, value in given.items() if value is not None})
        surveys, rows = self._survey(data, recipe := _Recipe(self.reader, self._roles, labelled))
        tallies = {
            role: pd.concat([survey.tallies[role] for survey in surveys if survey.usable]).groupby(level=0).sum()
            for role in labelled
        }
        recipe = recipe._replace(known=tallies["cluster"].index if "cluster" in tallies else None)
        return data, recipe, tallies, PartitionedRows(recipe.rows, rows.sources, rows.counts, rows.pilot)

    def clustered(self, cluster: Any) -> tuple[Rows, pd.Index]:
        _, _, tallies, rows = self._labelled({"cluster": cluster})
        return rows, tallies["cluster"].index

    def select(self, by: Any, label: Any) -> PartitionedSample:
        data, labelled = _with_columns(self._data, {"by": by})
        recipe, sample = _Recipe(self.reader, self._roles, labelled), copy.copy(self)

        def choose(part: pd.DataFrame) -> pd.DataFrame:
            own = recipe.sample(part)
            return own.usable(part).loc[recipe.codes(own, "by", pd.Index([label])) == 0]

        sample._data = data.map_partitions(portable(choose), meta=data._meta)
        sample._settle(*self._survey(sample._data, recipe._replace(labelled={})))
        return sample

    def by_group(
        self, by: Any, cluster: Any, many: Callable[[LocalRows, Array], T], one: Callable[[Rows], T]
    ) -> list[tuple[pd.Index, T]]:
        data, recipe, tallies, rows = self._labelled({"by": by, "cluster": cluster})
        labels = tallies["by"].index.rename(by if isinstance(by, str) else None)
        large = tallies["by"].to_numpy() > max(rows.counts.max(), _PILOT)
        found = []
        for i in np.flatnonzero(large):
            group = self.select(by, labels[i])
            found.append((labels[[i]], one(group.rows if cluster is None else group.clustered(cluster)[0])))

        def mark(numbered: tuple[int, pd.DataFrame]) -> pd.DataFrame:
            number, part = numbered
            sample = recipe.sample(part)
            codes = recipe.codes(sample, "by", labels)
            return sample.usable(part).assign(**{"code=": codes, "order=": number}).loc[~large[codes]]

        def fit(part: pd.DataFrame) -> tuple[pd.Index, T] | None:
            part = part.sort_values("order=", kind="stable")
            present, codes = np.unique(part["code="], return_inverse=True)
            return (labels[present], many(recipe.rows(part), codes)) if len(part) else None

        if not large.all():
            meta = self._project(data, recipe.labelled)._meta.assign(**{"code=": 0, "order=": 0})
            marked = list(map(dask.delayed(portable(mark)), enumerate(rows.sources)))
            shuffled = dask.dataframe.from_delayed(marked, meta, verify_meta=False).shuffle("code=")
            found += filter(None, compute(fit, shuffled.to_delayed()))
        return found

    def series(self, function: Callable[[Block], Array]) -> Any:
        recipe = _Recipe(self.reader, self._roles, {})
        return _lazily(self._project(self._data, {}), lambda part: recipe.sample(part).series(function))

    def predict(self, function: Callable[[Block], Array], data: Any, per_row: Mapping[str, Any]) -> Any:
        if data is None and all(value is None for value in per_row.values()):
            return self.series(function)
        return super().predict(function, self._data if data is None else data, per_row)

    def check_repeatable(self, others: Any = ()) -> None:
        self._examples.check_repeatable()

    def _new_frame(self, data: Any) -> Frame:
        if is_dask(data):
            raise unavailable("an interval for each row")
        return super()._new_frame(data)
