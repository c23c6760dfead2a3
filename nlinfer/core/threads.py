"""A thread pool that borrows the threads BLAS was allowed, and gives them back."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

_lock = threading.Lock()
_in_task = ContextVar("in_task", default=False)
#: Set when the caller of the running task has stopped waiting for it.
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
_borrowers = 0
_allowed: list[int] = []


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, so that sums do not depend on the thread count; yield its own limit.

    The limit is global, so the last of several overlapping callers restores it.
    """
    global _borrowers
    with _lock:
        if not _borrowers:
            _allowed[:] = [library.num_threads for library in _libraries()]
            for library in _libraries():
                library.set_num_threads(1)
        _borrowers += 1
    try:
        # Apple's Accelerate, for one, is invisible to threadpoolctl.
        yield min(_allowed, default=os.cpu_count() or 1)
    finally:
        with _lock:
            _borrowers -= 1
            if not _borrowers:
                for library, count in zip(_libraries(), _allowed, strict=True):
                    library.set_num_threads(count)


def as_task(function: Callable[[T], U], item: T) -> U:
    """Run one of many concurrent tasks, which starts no threads. Overflow is silent: callers test the values."""
    token = _in_task.set(True)
    try:
        with np.errstate(all="ignore"):
            return function(item)
    finally:
        _in_task.reset(token)


def stop_if_interrupted() -> None:
    """End a task whose result is no longer wanted. Ctrl-C reaches only the main thread, so long loops call this."""
    abandoned = _abandoned.get()
    if abandoned is not None and abandoned.is_set():
        raise KeyboardInterrupt


def parallel_map(function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """Yield ``function(item)`` in order."""
    if len(items) < 2 or _in_task.get():
        for item in items:
            with np.errstate(all="ignore"):
                result = function(item)
            yield result
        return
    abandoned = threading.Event()
    with serial_blas() as workers, ThreadPoolExecutor(workers, "nlinfer", _abandoned.set, (abandoned,)) as pool:
        try:
            yield from pool.map(partial(as_task, function), items)
        finally:
            abandoned.set()


def progress_style() -> dict[str, Any]:
    """Return tqdm's settings: a bar appears after two seconds, unless Python has no stderr, as when it is windowed."""
    return {"leave": False, "delay": 2, "disable": sys.stderr is None}


def progress(items: Iterable[T], total: int, label: str) -> Iterable[T]:
    """Yield `items`, with a progress bar if they are slow."""
    from tqdm import tqdm

    return tqdm(items, label, total, **progress_style())
