"""How data reach the page's scripts. `assets/scripts/base/unpack.js` is the other half."""

import base64
import gzip
import json
from typing import Any

import numpy as np
import pandas as pd

_WEIGHT_STEPS = 10_000
_COLOR_STEPS = 64
_GOLDEN_RATIO = 0x9E3779B1  # its fractional part, in units of 2**-32


def pack(data: Any) -> str:
    """Turn JSON data with arrays in it into base64, in which no name can be taken for markup."""
    body = bytearray()

    def place(array: np.ndarray) -> dict[str, Any]:
        where = {"array": array.dtype.name, "start": len(body), "length": array.size}
        values = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1, 1)
        # The values' first bytes go first, then their second, since like bytes compress best.
        body.extend(values.view(np.uint8).T.tobytes())
        return where

    head = json.dumps(data, default=place, allow_nan=False, separators=(",", ":")).encode()
    whole = len(head).to_bytes(4, "little") + head + body
    return base64.b64encode(gzip.compress(whole, compresslevel=4, mtime=0)).decode()


def records(table: pd.DataFrame) -> list[Any]:
    """Lay out a small table row by row, with null for what is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def rounded(values: np.ndarray) -> np.ndarray:
    """Keep four significant digits or more, in float32 whose last byte compresses away."""
    mantissas, exponents = np.frexp(np.asarray(values, np.float32))
    return np.ldexp(np.round(mantissas * 2**16) / 2**16, exponents).astype(np.float32)


def pack_weights(weights: np.ndarray) -> dict[str, Any]:
    """Count the ten-thousandths of the largest weight, from 0 up, that each weight reaches.

    The cut-offs are rounded as those of `tl.biclusters` are, so the page's thresholds pick the
    same members from half the bytes. A weight of zero reaches none.
    """
    largest = weights.max(initial=0)
    cutoffs = (np.arange(_WEIGHT_STEPS + 1) / _WEIGHT_STEPS).astype(weights.dtype) * largest
    levels = np.searchsorted(cutoffs, weights, side="right") * (weights > 0)
    return {"levels": levels.astype(np.uint16), "steps": _WEIGHT_STEPS, "largest": float(largest)}


def pack_signed(values: np.ndarray) -> dict[str, Any]:
    """Store values in whole steps of a colour scale around zero that ignores the outer 1%."""
    limit = float(np.percentile(np.abs(values), 99)) if values.size else 0.0
    step = (limit or float(np.abs(values).max(initial=0)) or 1) / _COLOR_STEPS
    steps = np.round(values / step).clip(-(2**15), 2**15 - 1).astype(np.int16)
    return {"steps": steps, "step": step, "limit": step * _COLOR_STEPS}


def spread_out(positions: np.ndarray) -> np.ndarray:
    """Order positions so that the first few, however many, are spread evenly over them all.

    The scripts use the same order, and so can tell which subsamples of the page's are fair.
    """
    return positions[np.argsort((positions.astype(np.int64) + 1) * _GOLDEN_RATIO % 2**32)]
