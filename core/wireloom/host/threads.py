"""Runs tasks ahead of their consumer, on an executor or on threads, and gives their results in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Task = TypeVar("Task")

_TASKS_AHEAD_PER_THREAD = 4
"""Threads go on with later tasks while a slow task holds up the order, but their results take memory."""


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(submit: Callable[[Task], Any], tasks: Iterable[Task], ahead: int) -> Generator[Any, None, None]:
    """Submit the tasks, and yield their futures in order.

    Only `ahead` further tasks are submitted at any time, so memory does not grow with the number of tasks.
    """
    pending: deque[Any] = deque()
    try:
        for task in tasks:
            pending.append(submit(task))
            if len(pending) > ahead:
                yield pending[0]
                pending.popleft()
        while pending:
            yield pending[0]
            pending.popleft()
    finally:
        for future in pending:
            future.cancel()


def on_threads(
    run: Callable[[Task], T], tasks: Iterable[Task], threads: int, stop: Callable[[], None] = lambda: None
) -> Generator[T, None, None]:
    """Yield `run(task)` for each task, in order. `stop` is called at the end, and must make running tasks return soon.

    The calling thread is one of the threads. If it only waited, each result would wake it, to take a core and the GIL
    from the other threads.
    """
    if threads == 1:
        yield from map(run, tasks)
        return
    pool = _Pool(run)
    numbered = enumerate(tasks)
    try:
        pool.submit(islice(numbered, _TASKS_AHEAD_PER_THREAD * threads))
        pool.start(min(threads, pool.submitted) - 1)
        number = 0
        while number < pool.submitted:
            pool.submit(islice(numbered, 1))
            yield pool.result(number)
            number += 1
    finally:
        stop()
        pool.close()


class _Pool(Generic[Task, T]):
    """Threads that run numbered tasks. The futures and locks of an executor would hold the GIL far longer."""

    def __init__(self, run: Callable[[Task], T]) -> None:
        self.submitted = 0
        self._run = run
        self._threads: list[Thread] = []
        self._unclaimed: SimpleQueue[tuple[int, Task] | None] = SimpleQueue()
        """A thread ends when it takes None."""
        self._results: dict[int, T] = {}
        self._errors: dict[int, BaseException] = {}
        self._ended: SimpleQueue[None] = SimpleQueue()
        """Gets an item whenever a task ends, which wakes the thread that waits for a result."""

    def submit(self, numbered_tasks: Iterable[tuple[int, Task]]) -> None:
        """Add tasks, which threads claim in this order."""
        for numbered_task in numbered_tasks:
            self._unclaimed.put(numbered_task)
            self.submitted += 1

    def start(self, count: int) -> None:
        """Start some threads."""
        for number in range(count):
            self._threads.append(Thread(target=self._work, name=f"wireloom_{number}"))
            self._threads[-1].start()

    def _work(self) -> None:
        while numbered_task := self._unclaimed.get():
            self._attempt(*numbered_task)
            self._ended.put(None)

    def _attempt(self, number: int, task: Task) -> BaseException | None:
        """Run a task, and keep its result or its error. Return the error too."""
        try:
            self._results[number] = self._run(task)
        except BaseException as error:
            self._errors[number] = error
        return self._errors.get(number)

    def _claim(self) -> tuple[int, Task] | None:
        try:
            return self._unclaimed.get_nowait()
        except Empty:
            return None

    def result(self, number: int) -> T:
        """Return a task's result or raise its error. Until it has ended, run the tasks that no thread has claimed."""
        while number not in self._results:
            if number in self._errors:
                raise self._errors.pop(number)
            if (numbered_task := self._claim()) is None:
                self._ended.get()
            elif isinstance(error := self._attempt(*numbered_task), KeyboardInterrupt):
                raise error
        while not self._ended.empty():  # Otherwise the queue would grow with the number of tasks.
            self._ended.get()
        return self._results.pop(number)

    def close(self) -> None:
        """Drop the unclaimed tasks, and wait for the threads to end."""
        while self._claim():
            pass
        for _ in self._threads:
            self._unclaimed.put(None)
        for thread in filter(Thread.is_alive, self._threads):
            thread.join()
