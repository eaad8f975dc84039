"""Run tutorials and store their outputs: `python tutorials/refresh.py tutorials/*.ipynb`."""

import base64
import io
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image


def shrink(png):
    """Give a base64 PNG a palette, which takes a fraction of the space."""
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    small = io.BytesIO()
    image.quantize(255, Image.Quantize.MAXCOVERAGE).save(small, "png", optimize=True)
    return base64.b64encode(small.getvalue()).decode()


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False).execute(cwd=path.parent)
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        # Progress bars and warnings hold times and paths, so they are shown but not stored.
        noise = [output for output in cell.outputs if output.get("name") == "stderr"]
        sys.stderr.writelines(output.text for output in noise)
        cell.outputs = [output for output in cell.outputs if output not in noise]
        if "remove-output" in cell.metadata.get("tags", []):
            cell.outputs = []
        for output in cell.outputs:
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = shrink(output.data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name))
