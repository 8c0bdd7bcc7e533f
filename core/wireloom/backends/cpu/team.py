"""The threads that help a single run with its large products. `llvm/teamwork.py` has the rules that they follow."""

import ctypes
import math
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

from wireloom.backends.cpu.replica_memory import address_of, aligned_words
from wireloom.backends.llvm.jit import MachineCode
from wireloom.backends.llvm.teamwork import DESK_WORDS
from wireloom.host.threads import usable_cores

MOST_THREADS = 8
"""One thread hands out all parts, one after another."""
SHORT_CALL_SECONDS = 1e-3
"""After a shorter call of the kernel, as when a user advances step by step, starting a thread would not pay."""


class Team:
    """The helpers of one memory. They start with a call, and end by themselves soon after the work does."""

    def __init__(self, code: MachineCode, call: Callable[[ctypes.c_void_p], int], threads: int) -> None:
        helpers = min(threads, usable_cores(), MOST_THREADS) - 1
        self._code = code
        self._call = call
        words, self.address = aligned_words((helpers + 1) * DESK_WORDS)
        self.desks = words.view("int64").reshape(-1, DESK_WORDS)
        self._threads: list[Thread | None] = [None] * helpers
        self._last_seconds = math.inf

    def call(self, header: ctypes.c_void_p) -> int:
        """Call the kernel, with the helpers at their desks."""
        if self._last_seconds > SHORT_CALL_SECONDS:
            self._start_helpers()
        started = time.perf_counter()
        status = self._call(header)
        self._last_seconds = time.perf_counter() - started
        return status

    def _start_helpers(self) -> None:
        for number, thread in enumerate(self._threads):
            if thread is None or not thread.is_alive():
                thread = self._threads[number] = Thread(target=self._help, args=(number,), name="wireloom_helper")
                with suppress(RuntimeError):  # At the process's limit of threads, or its exit, the leader works alone.
                    thread.start()

    def _help(self, number: int) -> None:
        """As a method, this keeps the desks and the machine code alive for as long as the helper uses them."""
        self._code.function("help")(address_of(self.desks[number]))
