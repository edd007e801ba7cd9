"""The safetensors layout, written and read a part at a time.

The safetensors library holds a second copy of all the tensors, which doubles training's memory.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from rbmlm.arrays import Tensors

_DTYPES = {"BOOL": "|b1"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"u": (1, 2, 4, 8), "i": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}
_NAMES = {np.dtype(dtype): name for name, dtype in _DTYPES.items()}
_PART_BYTES = 1 << 22


def tensor_parts(tensors: Mapping[str, Any], metadata: dict[str, str]) -> Iterator[bytes]:
    """Yield a file's header, and then its data in small parts. Tensors may be strided views."""
    arrays = [(name, np.atleast_1d(tensor)) for name, tensor in tensors.items()]
    arrays.sort(key=lambda item: (-item[1].itemsize, item[0]))  # the widest first aligns them all
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in arrays:
        span = [end, end := end + array.nbytes]
        header[name] = {"dtype": _NAMES[array.dtype], "shape": array.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for _, array in arrays:
        for part in np.array_split(array, 1 + array.nbytes // _PART_BYTES):
            yield part.tobytes()


def read_tensors(file: BinaryIO, suffix: str = "") -> Tensors:
    """Read the tensors whose names have a suffix.

    Raises ValueError, KeyError or TypeError if the file is malformed.
    """
    size = file.seek(0, 2)
    file.seek(0)
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, (start, stop) = np.dtype(_DTYPES[entry["dtype"]]), entry["data_offsets"]
        if not math.prod(entry["shape"]) * dtype.itemsize == stop - start <= size - file.tell():
            raise ValueError(f"the tensor {name} has the wrong size")
        if not name.endswith(suffix):
            file.seek(stop - start, 1)
            continue
        tensors[name] = np.empty(entry["shape"], dtype)
        file.readinto(tensors[name].reshape(-1).data)  # type: ignore[attr-defined]
    return tensors
