"""Reading and writing files."""

from ._model import read_model, write_model
from ._table import read_table

__all__ = ["read_model", "read_table", "write_model"]
