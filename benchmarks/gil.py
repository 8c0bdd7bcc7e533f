"""How much of a long ensemble holds the GIL, which bounds what threads can gain. It needs Linux.

A timer of processor time interrupts whichever thread is running, and the handler asks Python whether that thread holds
the GIL. The handler is machine code, since one in Python would take the GIL itself. So NumPy's work counts only where
NumPy keeps the GIL. More threads cut a run into more chunks, which shows even on a machine with fewer cores.
"""

import ctypes
import signal
import time

import numpy as np
from ensembles import ENSEMBLES

from wireloom.backends.llvm.jit import MachineCode

SAMPLE_SECONDS = 1e-3
"""The system may round this up to its own tick."""
PROCESSOR_SECONDS = 10
THREADS = (2, 16)

samples = np.zeros(2, np.int64)
"""How many have found the GIL free, and how many held."""
handler = MachineCode(f"""
define void @kernel(i32 %signal) {{
  %held = call i32 inttoptr (i64 {ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p).value} to ptr)()
  %counter = getelementptr i64, ptr inttoptr (i64 {samples.ctypes.data} to ptr), i32 %held
  %before = atomicrmw add ptr %counter, i64 1 monotonic
  ret void
}}""")


def share_of_gil(run):
    """Return the share of the processor time of some calls that held the GIL, and its standard error."""
    run()
    samples[:] = 0
    end = time.process_time() + PROCESSOR_SECONDS
    signal.setitimer(signal.ITIMER_PROF, SAMPLE_SECONDS, SAMPLE_SECONDS)
    while time.process_time() < end:
        run()
    signal.setitimer(signal.ITIMER_PROF, 0)
    share = samples[1] / samples.sum()
    return share, np.sqrt(share * (1 - share) / samples.sum())


ctypes.CDLL(None).signal(signal.SIGPROF, handler.call)
for name, diagram in ENSEMBLES.items():
    for threads in THREADS:
        share, error = share_of_gil(diagram.compile(seed=1, threads=threads).run)
        print(f"{name}, {threads} threads: {share:.1%} ± {error:.1%} holds the GIL")
