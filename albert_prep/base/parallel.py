"""Threads inside one task. They pay off because kernels, Arrow and file I/O release the GIL."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores or 1, math.ceil(int(quota) / int(period))))
    except (OSError, ValueError):  # no such file, or the quota is "max"
        return cores or 1


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    on_exit: Callable[[], None] = lambda: None,
) -> Iterator[R]:
    """Like `map`, on `threads` threads. At most `threads` + 1 items are under way at once.

    After an error it waits for those, so `on_exit` can tell long ones to give up.
    """
    if threads <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="albert_prep")
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        on_exit()
        pool.shutdown(cancel_futures=True)


def one_ahead(items: Iterable[T], threads: int) -> Iterator[T]:
    """The same items. Given `threads` to spare, the next is made while the caller has this one."""
    if threads <= 1:
        yield from items
        return
    rest = iter(items)
    with ThreadPoolExecutor(1, thread_name_prefix="albert_prep") as pool:
        coming = pool.submit(list, islice(rest, 1))
        while found := coming.result():
            coming = pool.submit(list, islice(rest, 1))
            yield found.pop()


def in_background(function: Callable[[], R]) -> R:
    """Calls a long native function on another thread, so that Ctrl-C is heard on this one."""
    result: Future[R] = Future()

    def call() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return result.result()
