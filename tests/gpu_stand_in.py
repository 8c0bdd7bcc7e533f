"""A stand-in for NVIDIA's driver, which runs a GPU's kernels on the host, one thread after another.

It compiles for the host the same LLVM text that would become PTX. It is stricter than the driver:
fresh memory holds rubbish, and a copy or a store outside an allocation, or a call outside the context, is an error.
Work on a stream is put off until its thread waits for it.
"""

import ctypes
import enum
import subprocess
import threading
from functools import partial
from importlib.metadata import PackageNotFoundError, files

import numpy as np
import pytest

from wireloom.backends.gpu import backend, device, entry, ptx
from wireloom.backends.llvm import jit

Status = enum.Enum("Status", ["CUDA_SUCCESS", "CUDA_ERROR_OUT_OF_MEMORY", "CUDA_ERROR_LAUNCH_FAILED"])
Attribute = enum.Enum(
    "Attribute",
    ["CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT", "CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"],
)
OK = Status.CUDA_SUCCESS
RUBBISH = 0x7FF4DEADBEEF0123
MARGIN = 512
"""The words of rubbish on both sides of an allocation, which must stay as they are."""

# The header holds the threads in a block, the threads in all, and the kernel's parameters. Threads run backwards.
LAUNCHER = """
@block = internal global i32 0
@place = internal global i32 0
define void @kernel(ptr %header) {{
entry:
  %size = load i32, ptr %header
  %all.at = getelementptr i64, ptr %header, i64 1
  %all = load i32, ptr %all.at
  {loads}
  br label %next
next:
  %left = phi i32 [%all, %entry], [%number, %next]
  %number = sub i32 %left, 1
  %b = udiv i32 %number, %size
  %p = urem i32 %number, %size
  store i32 %b, ptr @block
  store i32 %p, ptr @place
  call void @thread({arguments})
  %more = icmp ne i32 %number, 0
  br i1 %more, label %next, label %done
done:
  ret void
}}
"""


def on_host(text):
    for intrinsic, variable in (entry.BLOCK_NUMBER, "@block"), (entry.THREAD_IN_BLOCK, "@place"):
        text = text.replace(f"declare i32 {intrinsic}()", "").replace(
            f"call i32 {intrinsic}()", f"load i32, ptr {variable}"
        )
    text = text.replace("ptx_kernel void @kernel", "void @thread")
    types = ["i64", "i64"] + ["ptr"] * (len(entry.PARAMETERS) - 2)
    loads = [
        f"%at{n} = getelementptr i64, ptr %header, i64 {n + 2}\n%a{n} = load {kind}, ptr %at{n}"
        for n, kind in enumerate(types)
    ]
    arguments = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(types))
    return jit.machine_code(text + LAUNCHER.format(loads="\n".join(loads), arguments=arguments))


class HostDriver:
    """The functions of `cuda.bindings.driver` that Wireloom calls."""

    CU_STREAM_PER_THREAD = 2
    CUdevice_attribute = Attribute

    def __init__(self):
        self.sources = {}
        self.host_buffers = []
        self.allocations = {}
        self.total_bytes = self.free_bytes = 2**32
        self.least_free_bytes = self.free_bytes
        self.launches_left = np.inf
        self.downloaded_bytes = 0
        self.on_launch = lambda: None
        self._thread = threading.local()
        self._lock = threading.RLock()

    def ptx_of(self, text):
        """Stands for the real function, and saves the time of making PTX that nothing here could run."""
        image = f"module {len(self.sources)}".encode()
        self.sources[image] = text
        return image

    def cuInit(self, flags):
        return (OK,)

    def cuDeviceGetCount(self):
        return OK, 2

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceTotalMem(self, ordinal):
        return OK, self.total_bytes

    def cuDeviceGetAttribute(self, attribute, ordinal):
        return OK, 2

    def cuDevicePrimaryCtxRetain(self, ordinal):
        return OK, ordinal + 1

    def cuCtxPushCurrent(self, context):
        vars(self._thread).setdefault("contexts", []).append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self._thread.contexts.pop()

    def _status(self):
        assert self._thread.contexts
        return OK if self.launches_left >= 0 else Status.CUDA_ERROR_LAUNCH_FAILED

    def cuMemAlloc(self, size):
        assert size > 0
        with self._lock:
            if size > self.free_bytes:
                return Status.CUDA_ERROR_OUT_OF_MEMORY, None
            words = np.full(size // 8 + 2 * MARGIN, RUBBISH)
            address = words.ctypes.data + 8 * MARGIN
            self.allocations[address] = words, size, self._thread.contexts[-1]
            self.free_bytes -= size
            self.least_free_bytes = min(self.least_free_bytes, self.free_bytes)
        return self._status(), address

    def cuMemAllocHost(self, size):
        buffer = np.full(size // 8, RUBBISH)
        self.host_buffers.append(buffer)
        return self._status(), buffer.ctypes.data

    def cuMemFree(self, address):
        with self._lock:
            self.free_bytes += self.allocations.pop(int(address))[1]
        return (self._status(),)

    def _check_span(self, address, size):
        with self._lock:
            spans = list(self.allocations.items())
        owners = [context for start, (_, length, context) in spans if start <= address <= start + length - size]
        assert owners == self._thread.contexts[-1:], "not within an allocation of this context"

    def _enqueue(self, stream, work, *args):
        assert stream == self.CU_STREAM_PER_THREAD
        vars(self._thread).setdefault("queue", []).append(partial(work, *args))
        return (self._status(),)

    def cuStreamSynchronize(self, stream):
        assert stream == self.CU_STREAM_PER_THREAD
        for work in vars(self._thread).pop("queue", []):
            work()
        return (self._status(),)

    def cuMemsetD32Async(self, address, value, count, stream):
        assert value == 0
        self._check_span(address, 4 * count)
        return self._enqueue(stream, ctypes.memset, address, 0, 4 * count)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._check_span(target, size)
        return self._enqueue(stream, ctypes.memmove, target, source, size)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._check_span(source, size)
        self.downloaded_bytes += size
        return self._enqueue(stream, ctypes.memmove, target, source, size)

    def cuModuleLoadData(self, image):
        with self._lock:
            return self._status(), on_host(self.sources[ctypes.string_at(image)])

    def cuModuleGetFunction(self, module, name):
        assert name == b"kernel"
        return self._status(), module

    def cuModuleUnload(self, module):
        return (self._status(),)

    def cuLaunchKernel(self, function, x, y, z, threads, threads_y, threads_z, shared, stream, parameters, extra):
        values, types = parameters
        assert x > 0 and 0 < threads <= 1024 and (y, z, threads_y, threads_z) == (1, 1, 1, 1)
        assert len(values) == len(entry.PARAMETERS) and all(ctypes.sizeof(kind) == 8 for kind in types)
        header = np.array([threads, x * threads, *values], np.int64)
        self.on_launch()
        return self._enqueue(stream, self._run, function, header)

    def _run(self, function, header):
        with self._lock:
            self.launches_left -= 1
            function.call(header.ctypes.data)
            for words, _, _ in list(self.allocations.values()):
                assert (words[:MARGIN] == RUBBISH).all() and (words[-MARGIN:] == RUBBISH).all()


def install(monkeypatch):
    """Let every GPU be a new stand-in, and return that."""
    driver = HostDriver()
    monkeypatch.setattr(device, "binding", lambda: driver)
    monkeypatch.setattr(device, "opened_devices", device.cache(device.Device))
    monkeypatch.setattr(backend, "ptx_of", driver.ptx_of)
    return driver


def assembled(text, folder):
    """Return a module's PTX, once NVIDIA's assembler has accepted it."""
    try:
        (assembler,) = (file.locate() for file in files("nvidia-cuda-nvcc-cu12") if file.stem == "ptxas")
    except PackageNotFoundError:
        pytest.skip("NVIDIA's assembler is not installed")
    source = folder / "kernel.ptx"
    source.write_bytes(ptx.ptx_of(text))
    command = [assembler, "--gpu-name", "sm_90", "--opt-level", "0", source, "--output-file", folder / "kernel.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return source.read_text()
