"""A Ray Data stage that scores texts."""

import pyarrow
from ray.data import ActorPoolStrategy, Dataset

from .._arguments import PathLike, integer, text, wrong_type
from .._model import Backend, Model, portable_path
from .._native import Error
from .._scorer import Score, Scorer
from .._threads import set_num_threads
from ._resources import resources

_TEXTS_AT_ONCE = 16
_TYPES = {int: pyarrow.int64(), float: pyarrow.float64()}


def score(
    dataset: Dataset,
    model: PathLike,
    *,
    column: str = "text",
    prefix: str = "",
    length: int | None = None,
    workers: int | None = None,
    threads: int = 1,
    backend: Backend = "cpu",
) -> Dataset:
    """Adds a column for each field of a Score, named with `prefix`. Each text of `column` is scored
    alone, as by a Scorer with that `length`, and a null gets nulls.

    Every node must find `model`. Each of the `workers` takes `threads` CPUs, and one GPU if
    `backend` is "cuda". By default there are as many as Ray can keep busy.
    """
    if not isinstance(dataset, Dataset):
        raise wrong_type("dataset", "a ray.data.Dataset", dataset)
    return dataset.map_batches(
        Scoring,
        fn_constructor_args=(
            portable_path("model", model),
            text("column", column),
            text("prefix", prefix),
            None if length is None else integer("length", length, least=1),
            integer("threads", threads, least=1),
            backend,
        ),
        batch_size=_TEXTS_AT_ONCE,
        batch_format="pyarrow",
        compute=ActorPoolStrategy(
            size=None if workers is None else integer("workers", workers, least=1)
        ),
        **resources(threads, backend),
    )


class Scoring:
    def __init__(
        self,
        model: str,
        column: str,
        prefix: str,
        length: int | None,
        threads: int,
        backend: Backend = "cpu",
    ) -> None:
        set_num_threads(threads)
        self._model = Model(model).with_backend(backend)
        self._column = column
        self._prefix = prefix
        self._length = length

    def __call__(self, rows: pyarrow.Table) -> pyarrow.Table:
        if self._column not in rows.column_names:
            raise Error(f"there is no column {self._column!r}, but only {rows.column_names}")
        for field in Score._fields:
            if (name := self._prefix + field) in rows.column_names:
                raise Error(f"there is already a column {name!r}; give the scores a prefix")
        scores = [self._score(each) for each in rows[self._column].to_pylist()]
        for field, kind in Score.__annotations__.items():
            values = pyarrow.array([getattr(each, field, None) for each in scores], _TYPES[kind])
            rows = rows.append_column(self._prefix + field, values)
        return rows

    def _score(self, value: object) -> Score | None:
        if value is None:
            return None
        return Scorer(self._model, length=self._length).add(text(self._column, value))
