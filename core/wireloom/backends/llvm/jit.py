"""Turns LLVM text into machine code for this processor, once for each program."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from wireloom.host.disk_cache import cached

KEPT_PROGRAMS = 128
"""The machine code of this many recent programs stays, besides that of every model still in use."""

MOST_OPTIMIZED_CALLBACKS = 200
"""Allocating registers around more calls of Python takes quadratic time, and Python then dominates the run anyway."""
PASSES = ("always_inliner", "sroa", "sccp", "aggressive_dce", "jump_threading", "simplify_cfg")
"""The emitter has already fused, vectorised and removed repeats, and LLVM's full pipeline would only cost time."""

_lock = threading.Lock()


@cache
def _host() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def register_width() -> int:
    """Return how many float64 a vector register of this processor holds."""
    features = _host()[1].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def _machine(level: int) -> llvm.TargetMachine:
    cpu, features = _host()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu, features=features, opt=level, jit=True)


def _level(text: str) -> int:
    """Return LLVM's level of optimisation for a module."""
    return 0 if text.count("call void %callback") > MOST_OPTIMIZED_CALLBACKS else 2


@contextmanager
def optimized(text: str, machine: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    """Give a module for a target, after the passes."""
    # A context never forgets a constant, so each program has its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        for name in PASSES:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        yield module


def _object_file(text: str) -> bytes:
    """Return a module's machine code, from the cache on disk if some process has made it before."""

    def make() -> bytes:
        machine = _machine(_level(text))
        with optimized(text, machine) as module:
            return machine.emit_object(module)

    recipe = (llvm.llvm_version_info, llvm.get_process_triple(), _host(), PASSES, _level(text))
    return cached(f"{recipe}\n{text}", make)


class MachineCode:
    """A compiled module. `call` takes the address of a header, and releases the GIL."""

    def __init__(self, text: str) -> None:
        code = llvm.ObjectFileRef.from_data(_object_file(text))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(0))
        self._engine.add_object_file(code)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("kernel")
        self.call = self.function("kernel")

    def function(self, name: str) -> Callable[[Any], int]:
        """Return one of the module's functions from an address to an integer."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(self._engine.get_function_address(name))


_compile = lru_cache(KEPT_PROGRAMS)(MachineCode)


def machine_code(text: str) -> MachineCode:
    with _lock:
        return _compile(text)


def assembly(text: str) -> str:
    """Return the machine code as text, for reading."""
    machine = _machine(_level(text))
    with optimized(text, machine) as module:
        return str(machine.emit_assembly(module))
