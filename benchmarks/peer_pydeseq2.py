"""PyDESeq2's usual pipeline: `python peer_pydeseq2.py N_CPUS FOLDER...`, in its own environment.

It follows `peer_edger.R`, and tests only the genes that edgeR kept. Each folder gets pydeseq2.csv.
Prints the wall and CPU seconds, the latter without those of worker processes.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pydeseq2.dds import DeseqDataSet
from pydeseq2.default_inference import DefaultInference
from pydeseq2.ds import DeseqStats


def main() -> None:
    warnings.simplefilter("ignore")
    options = {"inference": DefaultInference(n_cpus=int(sys.argv[1])), "quiet": True}
    seconds = np.zeros(2)
    for folder in map(Path, sys.argv[2:]):
        genes = pd.read_csv(folder / "edger.csv")["gene"]
        counts = pd.read_csv(folder / "counts.csv", index_col=0).loc[genes].T
        samples = pd.read_csv(folder / "samples.csv").set_axis(counts.index)
        seconds -= time.perf_counter(), time.process_time()
        data = DeseqDataSet(counts=counts, metadata=samples, design="~donor + condition", **options)
        data.deseq2()
        tests = DeseqStats(data, contrast=["condition", "STIM", "CTRL"], **options)
        tests.summary()
        seconds += time.perf_counter(), time.process_time()
        tests.results_df.to_csv(folder / "pydeseq2.csv", index_label="gene")
    print(*seconds)


if __name__ == "__main__":
    main()
