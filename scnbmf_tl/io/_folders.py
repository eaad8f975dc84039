"""Finding the matrix in the folder that a pipeline wrote."""

from pathlib import Path

from ._matrix_market import is_matrix_name

# Where pipelines put the counts of the cells that they called, in order of preference.
_LAYOUTS = (
    "*",
    "outs/filtered_feature_bc_matrix/*",  # Cell Ranger
    "outs/filtered_feature_bc_matrix.h5",
    "outs/filtered_gene_bc_matrices*/*/*",  # Cell Ranger 2, by genome
    "outs/filtered_gene_bc_matrices_h5.h5",
    "outs/count/filtered_feature_bc_matrix/*",  # its aggr
    "outs/per_sample_outs/*/count/sample_filtered_feature_bc_matrix/*",  # its multi
    "outs/per_sample_outs/*/count/sample_filtered_feature_bc_matrix.h5",
    "outs/per_sample_outs/*/sample_filtered_feature_bc_matrix/*",
    "Solo.out/Gene*/filtered/*",  # STARsolo
    "counts_filtered/*",  # kallisto and bustools
    "af_quant/alevin/*",  # alevin-fry
    "all-sample/DGE_filtered/*",  # Parse
)


def find_matrix(folder: Path) -> Path:
    """Return the one matrix in a pipeline's folder, from whichever of its levels is given."""
    for layout in _LAYOUTS:
        parts = layout.split("/")
        for start in range(len(parts)):
            # A wildcard alone would match any subfolder, so the folder's own name must fit too.
            if parts[start] == "*" and start and not folder.resolve().match(parts[start - 1]):
                continue
            found = [
                file
                for file in sorted(folder.glob("/".join(parts[start:])))
                if layout.endswith(".h5") or _is_main_matrix(file)
            ]
            if len(found) == 1:
                return found[0]
            if found:
                choices = ", ".join(map(str, found))
                raise ValueError(f"this folder holds several matrices. Name one or more: {choices}")
    raise ValueError("this folder is no .zarr and has no matrix.mtx. Name a file in it.")


def _is_main_matrix(file: Path) -> bool:
    """Pass over a matrix's gzipped copy, and STARsolo's of reads that map to several genes."""
    is_copy = file.suffix == ".gz" and file.with_suffix("").exists()
    return is_matrix_name(file) and not (is_copy or file.name.startswith("UniqueAndMult"))
