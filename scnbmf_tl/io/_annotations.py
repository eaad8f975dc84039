"""From cells of text to tables of annotations."""

import math
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from ._cells import is_word, is_zero_padded, to_number
from ._names import is_name_heading


def to_grid(rows: list[list[str]]) -> pd.DataFrame:
    """Make a table of text from rows of any lengths."""
    return pd.DataFrame(dict(enumerate(zip_longest(*rows, fillvalue=""))))


def to_frame(
    names: Iterable[str], annotations: Iterable[tuple[Any, Iterable[str]]], decimal: str
) -> pd.DataFrame:
    """Make annotations from (heading, cells): numbers where all are, and otherwise categories."""
    frame = pd.DataFrame(index=pd.Index(list(names)))
    for heading, cells in annotations:
        key = heading.replace("/", "_")  # a slash would nest in an .h5ad file
        while key in frame or key == "_index":
            key += "_"
        numbers = np.array([to_number(cell, decimal) for cell in cells])
        is_text = is_name_heading(heading) or any(
            is_word(cell) or is_zero_padded(cell) or (math.isnan(number) and cell[:1].isdecimal())
            for cell, number in zip(cells, numbers, strict=True)
        )
        if is_text or np.isnan(numbers).all():
            frame[key] = pd.Categorical([cell or None for cell in cells])
        else:
            is_whole = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
            frame[key] = numbers.astype(np.int64) if is_whole else numbers
    return frame
