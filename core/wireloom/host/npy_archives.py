"""Arrays as the .npy members of a ZIP file, which is what an .npz file is."""

from collections.abc import Mapping
from zipfile import ZipFile

import numpy as np
from numpy.typing import ArrayLike


def add_arrays(archive: ZipFile, arrays: Mapping[str, ArrayLike]) -> None:
    """Write each array as the member NAME.npy. `np.savez` takes names as keywords, so it could not write `file`."""
    for name, array in arrays.items():
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.save(member, array, allow_pickle=False)
