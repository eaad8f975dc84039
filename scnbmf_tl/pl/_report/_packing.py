"""How data reach the page's scripts. `assets/unpack.js` is the other half."""

import base64
import gzip
import json
from typing import Any

import numpy as np

_WEIGHT_STEPS = 10_000
_SHADES = 254


def pack(data: Any) -> str:
    """Turn JSON data with arrays in it into base64, in which no name can be taken for markup."""
    body = bytearray()

    def place(array: np.ndarray) -> dict[str, Any]:
        body.extend(bytes(-len(body) % 4))  # a typed array starts at a multiple of its width
        where = {"array": array.dtype.name, "start": len(body), "length": array.size}
        body.extend(array.astype(array.dtype.newbyteorder("<")).tobytes())
        return where

    head = json.dumps(data, default=place, allow_nan=False, separators=(",", ":")).encode()
    whole = len(head).to_bytes(4, "little") + head + body
    return base64.b64encode(gzip.compress(whole, compresslevel=4, mtime=0)).decode()


def pack_weights(weights: np.ndarray) -> dict[str, Any]:
    """Count the ten-thousandths of the largest weight, from 0 up, that each weight reaches.

    The cut-offs are rounded as those of `tl.biclusters` are, so the page's thresholds pick the
    same members from half the bytes. A weight of zero reaches none.
    """
    largest = weights.max(initial=0)
    cutoffs = (np.arange(_WEIGHT_STEPS + 1) / _WEIGHT_STEPS).astype(weights.dtype) * largest
    levels = np.searchsorted(cutoffs, weights, side="right") * (weights > 0)
    return {"levels": levels.astype(np.uint16), "steps": _WEIGHT_STEPS, "largest": float(largest)}


def pack_shades(values: np.ndarray, *, signed: bool = False) -> dict[str, Any]:
    """Place values on a colour scale of 1 to 255 that ignores the outer 1%. Missing ones get 0."""
    known = np.isfinite(values)
    low, high = np.percentile(values[known], [0.5, 99.5]) if known.any() else (0, 0)
    if signed:
        low, high = -max(-low, high), max(-low, high)
    shades = np.zeros(len(values), np.uint8)
    shades[known] = 1.5 + _SHADES * np.clip((values[known] - low) / (high - low or 1), 0, 1)
    return {"shades": shades, "low": float(low), "high": float(high), "signed": signed}
