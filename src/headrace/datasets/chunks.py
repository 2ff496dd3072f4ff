"""Putting compressed chunks straight into a netCDF-4 file whose variables are already defined.

The netCDF library deflates on one core, five times slower than ISA-L, and takes longer to define a small file's
variables than it takes to do all the rest.
"""

import contextlib
import os
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from headrace.extras import require
from headrace.quality.checks import Array

_CHUNK_BYTES = 1 << 20


def chunk_shape(values: Array, unlimited: bool) -> tuple[int, ...]:
    """Whole rows, about a megabyte in all. A short unlimited dimension is rounded up, so that more files are alike."""
    rows = -(-len(values) // -(-values.nbytes // _CHUNK_BYTES))
    return (-(-rows // 256) * 256 if unlimited and 256 < rows == len(values) else rows, *values.shape[1:])


def fill_in(
    path: Path, arrays: Mapping[str, tuple[Array, int]], level: int, attributes: Mapping[str, str] = {}
) -> None:
    """Write arrays, each with the rows in its chunks, and add text attributes to the file."""
    h5py = require("h5py", "ingest")
    long = any(len(values) > rows for values, rows in arrays.values())
    threads = int(os.environ.get("POLARS_MAX_THREADS") or os.cpu_count() or 1)
    with contextlib.ExitStack() as stack:
        each = stack.enter_context(ThreadPoolExecutor(threads)).map if long else map
        file = h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDWR)
        stack.callback(file.close)
        for name, (values, rows) in arrays.items():
            with contextlib.closing(h5py.h5d.open(file, name.encode())) as stored:
                if stored.shape != values.shape:
                    stored.set_extent(values.shape)
                starts = range(0, len(values), rows)
                chunks = each(partial(_packed, rows=rows, level=level), [values[n : n + rows] for n in starts])
                for start, chunk in zip(starts, chunks, strict=True):
                    stored.write_direct_chunk((start, *[0] * (values.ndim - 1)), chunk)
        for name, text in attributes.items():
            value, kind = np.array(text.encode()), h5py.h5t.C_S1.copy()
            kind.set_size(value.itemsize)
            with contextlib.closing(
                h5py.h5a.create(file, name.encode(), kind, h5py.h5s.create(h5py.h5s.SCALAR))
            ) as made:
                made.write(value, mtype=kind)


def _packed(part: Array, rows: int, level: int) -> bytes:
    """A chunk as HDF5's shuffle and deflate filters leave it."""
    from isal import isal_zlib

    shuffled = np.zeros((part.itemsize, rows * part[0].size), np.uint8)
    shuffled[:, : part.size] = np.ascontiguousarray(part).view(np.uint8).reshape(-1, part.itemsize).T
    data = shuffled.reshape(-1).data
    return isal_zlib.compress(data, 1) if level == 1 else zlib.compress(data, level)
