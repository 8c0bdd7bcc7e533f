"""A GPU, through NVIDIA's binding of its driver. No other module calls the driver.

Each thread has its own stream, so its copies overlap another's kernel. Every method waits until its work is done.
"""

import ctypes
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np

from wireloom.backends.gpu.spares import Spares
from wireloom.backends.memory_layout import WORD_BYTES
from wireloom.errors import DiagramError, SimulationError

SPARE_SHARE = 1 / 16
"""So much of a GPU's memory may stay allocated after its use, for the next run."""
STAGING_WORDS = 2**19
"""Downloads pass through buffers of this size in page-locked memory, to which a GPU copies at full speed."""
SINGLE_PRECISION_UNITS = 64
"""A multiprocessor has at least so many."""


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
            handle, attribute = _answer(driver.cuDeviceGet(ordinal)), driver.CUdevice_attribute
            self._context = _answer(driver.cuDevicePrimaryCtxRetain(handle))
            words = _answer(driver.cuDeviceTotalMem(handle)) // WORD_BYTES
            multiprocessors, slowdown = (
                _answer(driver.cuDeviceGetAttribute(wanted, handle))
                for wanted in (
                    attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                    attribute.CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO,
                )
            )
        except _DriverError as error:
            raise DiagramError(f"No GPU can be used: NVIDIA's driver reports {error}. {advice}") from None
        except RuntimeError as error:  # The binding has not found the driver's library.
            raise DiagramError(f"No GPU can be used: NVIDIA's driver is not installed. {advice}") from error
        self.units: float = multiprocessors * SINGLE_PRECISION_UNITS / slowdown
        """About how many operations on float64 it starts in each cycle."""
        self._stream = driver.CU_STREAM_PER_THREAD
        self._spares = Spares(int(SPARE_SHARE * words), partial(self._release, "cuMemFree"))
        self._staging: list[np.ndarray] = []
        """The buffers that no thread is using. They are never freed."""

    def _call(self, name: str, *args: Any, waits: bool = False) -> Any:
        """Call the driver in this GPU's context, and leave the thread in the context that it had.

        A call that `waits` ends with the work on this thread's stream, also after Ctrl-C.
        """
        driver = self._driver
        try:
            _answer(driver.cuCtxPushCurrent(self._context))
            try:
                return _answer(getattr(driver, name)(*args))
            finally:
                try:
                    if waits:
                        _answer(driver.cuStreamSynchronize(self._stream))
                finally:
                    driver.cuCtxPopCurrent()
        except _DriverError as error:
            if str(error) == "CUDA_ERROR_OUT_OF_MEMORY":
                if self._spares.trim(0):
                    return self._call(name, *args, waits=waits)
                raise SimulationError(
                    f"GPU {self._ordinal} has too little free memory. End other programs on it, set 'threads' to 1, "
                    "or make the diagram's arrays, delays or probes smaller."
                ) from None
            raise SimulationError(
                f"GPU {self._ordinal} failed: NVIDIA's driver reports {error} from {name}. "
                "It may stay unusable until this process ends."
            ) from None

    def _release(self, name: str, handle: Any) -> None:
        with suppress(SimulationError):  # A lost device holds nothing any more.
            self._call(name, handle)

    def allocate(self, words: int) -> "Allocation":
        """Return memory that has not been cleared."""
        size = max(words, 1)
        address = self._spares.take(size) or int(self._call("cuMemAlloc", WORD_BYTES * size))
        allocation = Allocation(address, words)
        weakref.finalize(allocation, self._spares.put, address, size).atexit = False
        return allocation

    def clear(self, address: int, words: int) -> None:
        """Set some words to zero."""
        if words:
            self._call("cuMemsetD32Async", address, 0, 2 * words, self._stream, waits=True)

    def upload(self, address: int, array: np.ndarray) -> None:
        """Copy an array of words to the GPU."""
        if array.size:
            array = np.ascontiguousarray(array)
            self._call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self._stream, waits=True)

    def download(self, address: int, row_words: int, dtype: type, target: np.ndarray) -> None:
        """Fill each row of a matrix from the start of a row of words."""
        rows_at_once, staging = max(STAGING_WORDS // row_words, 1), self._staging_buffer()
        try:
            for row, column in product(range(0, len(target), rows_at_once), range(0, target.shape[1], STAGING_WORDS)):
                part = target[row : row + rows_at_once, column : column + STAGING_WORDS]
                source = address + WORD_BYTES * (row * row_words + column)
                size = WORD_BYTES * ((len(part) - 1) * row_words + part.shape[1])
                self._call("cuMemcpyDtoHAsync", staging.ctypes.data, source, size, self._stream, waits=True)
                part[...] = np.ndarray(part.shape, dtype, staging.data, strides=(WORD_BYTES * row_words, WORD_BYTES))
        finally:
            self._staging.append(staging)

    def _staging_buffer(self) -> np.ndarray:
        try:
            return self._staging.pop()
        except IndexError:
            address = int(self._call("cuMemAllocHost", WORD_BYTES * STAGING_WORDS))
            return np.ctypeslib.as_array((ctypes.c_double * STAGING_WORDS).from_address(address))

    def load(self, ptx: bytes) -> "Function":
        """Have the driver compile a module, and return its function `kernel`."""
        image = np.frombuffer(ptx + b"\0", np.uint8)
        module = self._call("cuModuleLoadData", image.ctypes.data)
        function = Function(self._call("cuModuleGetFunction", module, b"kernel"))
        weakref.finalize(function, self._release, "cuModuleUnload", module).atexit = False
        return function

    def launch(self, function: "Function", blocks: int, threads: int, parameters: Sequence[int]) -> None:
        """Run a function with parameters of 64 bits each, and wait for it."""
        typed = tuple(parameters), (ctypes.c_ulonglong,) * len(parameters)
        grid, block = (blocks, 1, 1), (threads, 1, 1)
        self._call("cuLaunchKernel", function.handle, *grid, *block, 0, self._stream, typed, 0, waits=True)


class Allocation:
    """Memory on a GPU, which is given up with this object."""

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
