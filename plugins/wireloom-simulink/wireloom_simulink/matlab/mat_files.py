"""The variables in .mat files, and in the model workspace of an .slx file."""

import pickle
import struct
import subprocess
import sys
import zlib
from functools import lru_cache

import numpy as np

from wireloom_simulink.errors import Refusal
from wireloom_simulink.files.parts import MOST_BYTES
from wireloom_simulink.matlab.interpreter import Unknown, Value

_LITTLE_ENDIAN_5 = b"\x00\x01IM"
_HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + _LITTLE_ENDIAN_5
_COMPRESSED_ELEMENT = 15
# Only the first reading tells which arrays are complex, and only the second which whole numbers are doubles.
_READER = """
import io, pickle, sys
from scipy.io import loadmat
content = sys.stdin.buffer.read()
pickle.dump([loadmat(io.BytesIO(content), mat_dtype=is_typed) for is_typed in (False, True)], sys.stdout.buffer)
"""


def mat_variables(content: bytes) -> dict[str, Value]:
    """Return the variables of a .mat file. A model workspace is one nameless struct of them, without the header."""
    is_bare = content.startswith(_LITTLE_ENDIAN_5)
    if is_bare:
        content = _HEADER + content[8:]
    try:
        _check_unpacked_size(content)
    except zlib.error as error:
        raise Refusal(f"it is damaged ({error})") from None
    stored, typed = _read_twice(content)
    if not is_bare:
        return {name: _value(name, stored[name], typed[name]) for name in typed if not name.startswith("__")}
    variables = _value("", stored.get("__function_workspace__"), typed.get("__function_workspace__"))
    if not isinstance(variables, dict):
        raise Refusal("it is not in a format that can be read")
    return variables


@lru_cache(maxsize=1)
def _read_twice(content: bytes) -> list[dict[str, object]]:
    """Return the variables as they are stored, and in MATLAB's classes.

    SciPy's reader can crash on a damaged file, so it gets a process of its own.
    """
    done = subprocess.run([sys.executable, "-P", "-c", _READER], input=content, capture_output=True, check=False)
    if done.returncode == 0:
        return pickle.loads(done.stdout)
    if b"NotImplementedError" in done.stderr:
        raise Refusal("it has the format 7.3. Save it with the option -v7")
    raise Refusal("it is damaged, or no .mat file")


def _check_unpacked_size(content: bytes) -> None:
    order = {b"IM": "<", b"MI": ">"}.get(content[len(_HEADER) - 2 : len(_HEADER)])
    position = len(_HEADER)
    room = MOST_BYTES
    while order and position + 8 <= len(content):
        kind, length = struct.unpack_from(f"{order}II", content, position)
        position += 8 + length
        if kind == _COMPRESSED_ELEMENT:
            room -= len(zlib.decompressobj().decompress(content[position - length : position], room + 1))
        if room < 0:
            raise Refusal(f"it unpacks to more than the limit of {MOST_BYTES >> 20} MiB")


def _value(name: str, stored: object, typed: object) -> Value:
    if type(stored) is np.ndarray and type(typed) is np.ndarray:
        if typed.dtype.names and typed.size == 1:
            return {key: _value(key, stored[key].item(), typed[key].item()) for key in typed.dtype.names}
        if typed.dtype.kind == "U" and typed.size == 1:
            return str(typed.item())
        if typed.dtype in (np.float64, np.bool_) and not np.iscomplexobj(stored):
            return typed
    return Unknown(f"{name!r} is not an array of real doubles, nor a struct of them")
