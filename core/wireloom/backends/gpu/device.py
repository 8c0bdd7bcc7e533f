"""A GPU, through NVIDIA's binding of its driver. No other module calls the driver.

All work goes to the context's default stream, so copies and launches happen in the order in which they are asked for.
"""

import ctypes
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from wireloom.backends.memory_layout import WORD_BYTES
from wireloom.errors import DiagramError, SimulationError


class _DriverError(Exception):
    """A call of the driver has failed. The argument is the name of its status."""


def binding() -> Any:
    """Return the module `cuda.bindings.driver`."""
    try:
        return import_module("cuda.bindings.driver")
    except ImportError as error:
        raise DiagramError(
            "Running on a GPU needs the package cuda-bindings. Install Wireloom with its extra 'gpu', "
            "or try: pip install cuda-bindings"
        ) from error


def _answer(returned: tuple[Any, ...]) -> Any:
    """Return the value of a call of the binding, which gives a status and then perhaps a value."""
    status, *values = returned
    if status.name != "CUDA_SUCCESS":
        raise _DriverError(status.name)
    return values[0] if values else None


class Device:
    """One GPU, in the primary context, which it shares with other libraries in the process."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._driver = driver = binding()
        advice = "Set 'device' to \"cpu\" to run on the processor."
        try:
            _answer(driver.cuInit(0))
            count = _answer(driver.cuDeviceGetCount())
            if ordinal >= count:
                raise DiagramError(f"There is no GPU {ordinal}: this machine has {count}, counted from 0. {advice}")
            self._context = _answer(driver.cuDevicePrimaryCtxRetain(_answer(driver.cuDeviceGet(ordinal))))
        except _DriverError as error:
            raise DiagramError(f"No GPU can be used: NVIDIA's driver reports {error}. {advice}") from None
        except RuntimeError as error:  # The binding has not found the driver's library.
            raise DiagramError(f"No GPU can be used: NVIDIA's driver is not installed. {advice}") from error

    def _call(self, name: str, *args: Any) -> Any:
        """Call the driver in this GPU's context, and leave the thread in the context that it had."""
        driver = self._driver
        try:
            _answer(driver.cuCtxPushCurrent(self._context))
            try:
                return _answer(getattr(driver, name)(*args))
            finally:
                driver.cuCtxPopCurrent()
        except _DriverError as error:
            if str(error) == "CUDA_ERROR_OUT_OF_MEMORY":
                raise SimulationError(
                    f"GPU {self._ordinal} has too little free memory. End other programs on it, set 'threads' to 1, "
                    "or make the diagram's arrays, delays or probes smaller."
                ) from None
            raise SimulationError(
                f"GPU {self._ordinal} failed: NVIDIA's driver reports {error} from {name}. "
                "It may stay unusable until this process ends."
            ) from None

    def _release_with(self, owner: object, name: str, handle: Any) -> None:
        def release() -> None:
            with suppress(SimulationError):  # A lost device holds nothing any more.
                self._call(name, handle)

        weakref.finalize(owner, release).atexit = False

    def allocate(self, words: int) -> "Allocation":
        """Return memory that has not been cleared."""
        allocation = Allocation(int(self._call("cuMemAlloc", WORD_BYTES * max(words, 1))), words)
        self._release_with(allocation, "cuMemFree", allocation.address)
        return allocation

    def clear(self, address: int, words: int) -> None:
        """Set some words to zero."""
        if words:
            self._call("cuMemsetD32", address, 0, 2 * words)

    def upload(self, address: int, array: np.ndarray) -> None:
        """Copy an array of words to the GPU."""
        if array.size:
            array = np.ascontiguousarray(array)
            self._call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)

    def download(self, address: int, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        """Return a copy of some words."""
        array: np.ndarray = np.empty(shape, dtype)
        if array.size:
            self._call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)
        return array

    def load(self, ptx: bytes) -> "Function":
        """Have the driver compile a module, and return its function `kernel`."""
        image = np.frombuffer(ptx + b"\0", np.uint8)
        module = self._call("cuModuleLoadData", image.ctypes.data)
        function = Function(self._call("cuModuleGetFunction", module, b"kernel"))
        self._release_with(function, "cuModuleUnload", module)
        return function

    def launch(self, function: "Function", blocks: int, threads: int, parameters: Sequence[int]) -> None:
        """Run a function with parameters of 64 bits each, and wait for it."""
        typed = tuple(parameters), (ctypes.c_ulonglong,) * len(parameters)
        self._call("cuLaunchKernel", function.handle, blocks, 1, 1, threads, 1, 1, 0, 0, typed, 0)
        self._call("cuCtxSynchronize")


class Allocation:
    """Memory on a GPU, which is freed with this object."""

    def __init__(self, address: int, words: int) -> None:
        self.address = address
        self.words = words

    def at(self, word: int) -> int:
        """Return the address of a word."""
        return self.address + WORD_BYTES * word


class Function:
    """Machine code on a GPU, which is unloaded with this object."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle


_opening = threading.Lock()
opened_devices = cache(Device)


def device(ordinal: int) -> Device:
    """Return a GPU, or raise a `DiagramError` that says why it cannot be used."""
    with _opening:
        return opened_devices(ordinal)
