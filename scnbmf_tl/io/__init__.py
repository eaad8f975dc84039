"""Reading and writing files."""

from ._model import read_model, write_model
from ._read import read
from ._table import read_table
from ._write import write

__all__ = ["read", "read_model", "read_table", "write", "write_model"]
