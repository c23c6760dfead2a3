"""The rows of a Dask DataFrame. Each worker reads its own partition as a `Sample`, by one shared design."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import dask
import numpy as np
import pandas as pd

from nlinfer.core import Array, thresholds
from nlinfer.core.partitions import PartitionedRows, compute, portable, unavailable
from nlinfer.core.rows import Block, LocalRows, Rows, stratified_positions
from nlinfer.data.frame import Data, Frame, PerRow, Table, is_dask, spellings
from nlinfer.errors import DataError, InputError, UnpairedRowsError
from nlinfer.families.support import Support
from nlinfer.formula.linear.ordered import named_order
from nlinfer.samples.lazy import lazily, only_columns, with_columns
from nlinfer.samples.reader import Reader
from nlinfer.samples.sample import Sample, outside_columns
from nlinfer.samples.specification import Specification

T = TypeVar("T")


def _concatenate(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Join partitions. pandas would turn categories that differ between them into plain numbers."""
    joined = pd.concat(parts)
    lost = [name for name in joined if joined[name].dtype != "category" and parts[0][name].dtype == "category"]
    return joined.astype(dict.fromkeys(lost, "category"))


def _fingerprint(data: Data, names: Collection[str]) -> int:
    """Return a hash of some columns that does not depend on the order or the division of the rows."""

    def part_hash(part: pd.DataFrame) -> int:
        return int(pd.util.hash_pandas_object(part[sorted(part.columns, key=str)], index=False).to_numpy().sum())

    return sum(compute(part_hash, only_columns(data, names).to_delayed())) % 2**64


class _Survey(NamedTuple):
    """A partition's numbers of usable, repeated and incomplete rows, some of its rows, and its rows by label."""

    usable: int
    repeated: int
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

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        reader = self.reader
        return [*reader.response.inputs, *reader.design.inputs, *self.roles.values(), *self.labelled.values()]

    def sample(self, part: pd.DataFrame) -> Sample:
        return Sample(self.reader, Frame(part), self.roles)

    def codes(self, sample: Sample, role: str, known: pd.Index) -> Array:
        codes, labels = sample.labels(role, self.labelled[role])
        return known.get_indexer(labels)[codes]

    def rows(self, part: pd.DataFrame) -> LocalRows:
        sample = self.sample(part)
        return sample.with_clusters(None if self.known is None else self.codes(sample, "cluster", self.known))

    def survey(self, quota: int, part: pd.DataFrame) -> _Survey:
        sample = self.sample(part)
        usable, count = sample.usable(part), len(sample.table.index)
        y = self.reader.outcome(sample.table) if count else np.zeros(0)
        labelled = {role: sample.labels(role, column) for role, column in self.labelled.items()}
        return _Survey(
            count,
            count if sample.frequency is None else int(sample.frequency.sum()),
            sample.dropped,
            (y.min(initial=np.inf), y.max(initial=-np.inf)),
            usable.iloc[self.reader.examples(sample.table)].copy(),
            usable.iloc[stratified_positions(count, min(quota, max(count // 16, 64)))].copy(),
            {role: pd.Series(np.bincount(codes), labels) for role, (codes, labels) in labelled.items()},
        )


@dataclass(frozen=True, eq=False)
class _Graph:
    """The `Partitions` of the columns `names` of `data`, as a `recipe` found them."""

    data: Data
    names: frozenset[str]
    recipe: _Recipe
    tasks: list[Any]
    count: int
    pilot: pd.DataFrame
    _joined: dict[tuple[str, frozenset[str]], _Graph] = field(default_factory=dict)

    holds_data = True

    @classmethod
    def survey(cls, data: Data, recipe: _Recipe, more: Collection[str] = ()) -> tuple[list[_Survey], _Graph]:
        """Count the rows in one pass, and draw the same share of every partition."""
        names = frozenset([*recipe.names, *more])
        tasks = only_columns(data, names).to_delayed()
        surveys = compute(partial(recipe.survey, max(thresholds.HELD_ROWS // len(tasks), 64)), tasks)
        filled = [survey for survey in surveys if survey.usable]
        if not filled:
            raise DataError(f"no rows are left to fit; {sum(survey.dropped for survey in surveys)} are incomplete.")
        fraction = min(len(survey.drawn) / survey.usable for survey in filled)
        drawn = [s.drawn.iloc[stratified_positions(len(s.drawn), round(fraction * s.usable) or 1)] for s in filled]
        return surveys, cls(data, names, recipe, tasks, sum(survey.repeated for survey in filled), _concatenate(drawn))

    def joined(self, other: _Graph) -> _Graph:
        """Return a graph with the columns of both, from whichever frame has them all."""
        key = dask.base.tokenize(other.data), other.names
        if other is self or (key[0] == dask.base.tokenize(self.data) and other.names <= self.names):
            return self
        if key not in self._joined:
            self._joined[key] = _Graph.survey(self._host(other), self.recipe, self.names | other.names)[1]
        return self._joined[key]

    def _host(self, other: _Graph) -> Any:
        for host, guest in ((self, other), (other, self)):
            if guest.names <= spellings(host.data.columns).keys():
                same = dask.base.tokenize(host.data) == dask.base.tokenize(guest.data)
                if same or _fingerprint(host.data, guest.names) == _fingerprint(guest.data, guest.names):
                    return host.data
                raise UnpairedRowsError("the fits are of different data. Fit both to the same Dask DataFrame.")
        raise InputError(
            "neither fit's Dask DataFrame has all the columns of the other, so their rows cannot be paired. "
            "Fit both to one DataFrame, and give weights or clusters as its columns."
        )


class PartitionedSample(Sample):
    """The usable rows of a Dask DataFrame, which stay where they are."""

    def __init__(
        self, specification: Specification, data: Data, per_row: Mapping[str, PerRow], support: Support, missing: str
    ) -> None:
        self.reader = reader = Reader(*specification.resolve(spellings(data.columns)), support, missing)
        self.sources = {role: value if isinstance(value, str) else None for role, value in per_row.items()}
        self._data, self._roles = with_columns(data, per_row)
        recipe = _Recipe(reader, self._roles, {})
        parts = only_columns(self._data, recipe.names).to_delayed()
        for factor in reader.factors:
            for text in named_order(factor):
                raise unavailable(f"{text!r}, which depends on the order of the rows,")
            if not all(hasattr(kind, "merge") for kind in factor.transforms):
                raise unavailable(f"{factor.label!r}, unlike center, standardize and poly,")
        reader.memorize(lambda feed: compute(lambda part: feed(recipe.sample(part).repeated_table()), parts))
        surveys, graph = _Graph.survey(self._data, recipe)
        examples = _concatenate([graph.pilot, *(survey.examples for survey in surveys if survey.usable)])
        self._examples = recipe.sample(examples)
        if outside := outside_columns(reader, graph.count):
            raise InputError(
                f"on a Dask DataFrame, a formula takes its rows from columns; {next(iter(outside))!r} is not one."
            )
        self._examples.learn_design()
        # Code that looks at other rows would see only its own partition.
        self._examples.check_repeatable([reader.response])
        self._settle(surveys, graph)

    def _settle(self, surveys: list[_Survey], graph: _Graph) -> None:
        self.rows = PartitionedRows(graph, graph.recipe.rows)
        self.dropped = sum(survey.dropped for survey in surveys)
        self.span = min(survey.span[0] for survey in surveys), max(survey.span[1] for survey in surveys)

    @property
    def table(self) -> Table:  # type: ignore[override]
        raise unavailable("this")

    def example_table(self) -> Table:
        return self._examples.table

    def _labelled(self, given: Mapping[str, Any]) -> tuple[Any, _Recipe, dict[str, pd.Series], PartitionedRows]:
        """Return the frame and the recipe for per-row labels, the rows by label, and rows that carry any clusters."""
        data, labelled = with_columns(self._data, {role: value for role, value in given.items() if value is not None})
        surveys, graph = _Graph.survey(data, recipe := _Recipe(self.reader, self._roles, labelled))
        tallies = {
            role: pd.concat([survey.tallies[role] for survey in surveys if survey.usable]).groupby(level=0).sum()
            for role in labelled
        }
        recipe = recipe._replace(known=tallies["cluster"].index if "cluster" in tallies else None)
        return data, recipe, tallies, PartitionedRows(graph, recipe.rows)

    def clustered(self, cluster: PerRow) -> tuple[Rows, pd.Index]:
        _, _, tallies, rows = self._labelled({"cluster": cluster})
        return rows, tallies["cluster"].index

    def select(self, by: PerRow, label: Any) -> PartitionedSample:
        data, labelled = with_columns(self._data, {"by": by})
        recipe, sample = _Recipe(self.reader, self._roles, labelled), copy.copy(self)

        def choose(part: pd.DataFrame) -> pd.DataFrame:
            own = recipe.sample(part)
            return own.usable(part).loc[recipe.codes(own, "by", pd.Index([label])) == 0]

        sample._data = data.map_partitions(portable(choose), meta=data._meta)
        sample._settle(*_Graph.survey(sample._data, recipe._replace(labelled={})))
        return sample

    def by_group(
        self, by: PerRow, cluster: PerRow, many: Callable[[LocalRows, Array], T], one: Callable[[Rows], T]
    ) -> list[tuple[pd.Index, T]]:
        data, recipe, tallies, rows = self._labelled({"by": by, "cluster": cluster})
        labels = tallies["by"].index.rename(by if isinstance(by, str) else None)
        large = tallies["by"].to_numpy() > max(2 * rows.count // len(rows.partitions.tasks), thresholds.HELD_ROWS)
        found = []
        for i in np.flatnonzero(large):
            group = self.select(by, labels[i])
            found.append((labels[[i]], one(group.rows if cluster is None else group.clustered(cluster)[0])))

        def mark(numbered: tuple[int, pd.DataFrame]) -> pd.DataFrame:
            number, part = numbered
            sample = recipe.sample(part)
            codes = recipe.codes(sample, "by", labels)
            order = (number << 40) + np.arange(
                len(codes)
            )  # a shuffle keeps neither the partitions' order nor the rows'
            return sample.usable(part).assign(**{"code=": codes, "order=": order}).loc[~large[codes]]

        def fit(part: pd.DataFrame) -> tuple[pd.Index, T] | None:
            part = part.sort_values("order=", kind="stable")
            present, codes = np.unique(part["code="], return_inverse=True)
            return (labels[present], many(recipe.rows(part), recipe.sample(part)._copies(codes))) if len(part) else None

        if not large.all():
            meta = only_columns(data, recipe.names)._meta.assign(**{"code=": 0, "order=": 0})
            marked = list(map(dask.delayed(portable(mark)), enumerate(rows.partitions.tasks)))
            shuffled = dask.dataframe.from_delayed(marked, meta, verify_meta=False).shuffle("code=")
            found += filter(None, compute(fit, shuffled.to_delayed()))
        return found

    def series(self, function: Callable[[Block], Array]) -> Any:
        recipe = _Recipe(self.reader, self._roles, {})
        return lazily(only_columns(self._data, recipe.names), lambda part: recipe.sample(part).series(function))

    def predict(self, function: Callable[[Block], Array], data: Data, per_row: Mapping[str, PerRow]) -> Any:
        if data is None and all(value is None for value in per_row.values()):
            return self.series(function)
        return super().predict(function, self._data if data is None else data, per_row)

    def exemplars(self) -> Block:
        return self._examples.exemplars()

    def check_repeatable(self, others: Any = ()) -> None:
        self._examples.check_repeatable()

    def _new_frame(self, data: Data) -> Frame:
        if is_dask(data):
            raise unavailable("an interval for each row")
        return super()._new_frame(data)
