"""Keeps machine code between processes, in a private folder of bounded size.

The cache only ever saves time. If its folder cannot be used, or an entry is damaged, the code is made again.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

FOLDER_VARIABLE = "WIRELOOM_CACHE"
"""The environment variable that names another folder. If it is empty, nothing is cached."""
MOST_BYTES = 2**28
SHELVES = 64
"""Entries are spread over this many subfolders, each with its share of the bytes, so a write lists few files."""
SMALLEST_ENTRY = 4096
"""A file takes at least one block of the disk."""
_DIGEST_BYTES = hashlib.sha256().digest_size


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """Return the bytes kept under `key`. If there are none, call `make`, and keep what it returns."""
    name = hashlib.sha256(key.encode()).digest()
    try:
        folder = _private_folder()
    except OSError:
        folder = None
    if folder is None:
        return make()
    entry = folder / f"{name[0] % SHELVES:02}" / f"{name.hex()}.code"
    with suppress(OSError):
        stored = entry.read_bytes()
        checksum, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if checksum == _checksum(name, content):
            with suppress(OSError):
                os.utime(entry)
            return content
    content = make()
    if _DIGEST_BYTES + len(content) > MOST_BYTES // SHELVES:  # It would only push all others off its shelf.
        return content
    with suppress(OSError):
        entry.parent.mkdir(mode=0o700, exist_ok=True)
        # A reader that meets a half-written entry finds the checksum wrong, so no lock is needed.
        entry.write_bytes(_checksum(name, content) + content)
        _remove_oldest(entry)
    return content


def _checksum(name: bytes, content: bytes) -> bytes:
    return hashlib.sha256(name + content).digest()


def _private_folder() -> Path | None:
    """Return the cache's folder, or None if it is turned off or others could put code into it."""
    chosen = os.environ.get(FOLDER_VARIABLE, platformdirs.user_cache_dir("wireloom", appauthor=False))
    if not chosen:
        return None
    folder = Path(chosen, "machine_code")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    is_shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077)
    return None if is_shared else folder


def _remove_oldest(newest: Path) -> None:
    """Remove the entries beside `newest` that were used longest ago, until their shelf is within its share."""
    entries = [(entry.stat(), entry) for entry in newest.parent.glob("*.code")]
    entries.sort(key=lambda pair: (pair[1] == newest, pair[0].st_mtime), reverse=True)
    room = MOST_BYTES // SHELVES
    for status, entry in entries:
        room -= max(status.st_size, SMALLEST_ENTRY)
        if room < 0:
            entry.unlink(missing_ok=True)
