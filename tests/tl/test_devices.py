"""Several devices and several hosts. They need processes of their own, started with JAX's flags."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import jax
import numpy as np
import pytest

import scnbmf_tl as snb
from scnbmf_tl._core import compiled, device_blocks

OPTIONS = {"batch_key": "batch", "max_cells": 251}
NMF_OPTIONS = {"scale_genes": True, "max_cells": 251}
WORKER = f"""
import os, sys
import anndata, jax, numpy
folder, address, own, number, dies = sys.argv[1:]
if int(number) > 1:
    options = dict(coordinator_bind_address=address, heartbeat_timeout_seconds=10)
    jax.distributed.initialize(address, int(number), int(own), **options)
import scnbmf_tl
from scnbmf_tl._adata import stream
from scnbmf_tl._core.nb.inference import solver

read, rows = stream.read_rows, []
def read_and_record(stored, span, slot):
    rows.extend([span.start, span.stop] if isinstance(span, slice) else span)
    return read(stored, span, slot)
stream.read_rows = read_and_record
if own == dies:
    solver.take_round = lambda *_, **__: os._exit(1)
adata = anndata.read_h5ad(f"{{folder}}/counts.h5ad", backed="r")
scnbmf_tl.tl.nbmf(adata, 4, device=jax.devices(), **{OPTIONS})
found = dict(factors=adata.obsm["X_nbmf"], rows=rows, devices=jax.device_count())
scnbmf_tl.tl.project(adata, adata, device=jax.devices(), key_added="placed")
scnbmf_tl.tl.nmf(adata, 3, device=jax.devices(), **{NMF_OPTIONS})
found.update(placed=adata.obsm["placed"], usages=adata.obsm["X_nmf"])
numpy.savez(f"{{folder}}/{{own}}.npz", **found)
"""


@pytest.fixture
def single(tmp_path):
    """Fits on one device, of a number of cells that nothing divides."""
    adata = snb.datasets.simulate(307, 200, n_comps=4, mean_count=3.0, n_batches=2)
    adata.write_h5ad(tmp_path / "counts.h5ad")
    snb.tl.nbmf(adata, 4, device="cpu", **OPTIONS)
    snb.tl.nmf(adata, 3, device="cpu", **NMF_OPTIONS)
    return adata.obsm


def run_workers(folder, n_hosts, n_devices, dies=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(n_devices),
        "no_proxy": "127.0.0.1",
    }

    def run(own):
        command = [sys.executable, "-c", WORKER, *map(str, (folder, address, own, n_hosts, dies))]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180)

    with ThreadPoolExecutor(n_hosts) as pool:
        return list(pool.map(run, range(n_hosts)))


@pytest.mark.parametrize(("n_hosts", "n_devices"), [(1, 4), (2, 1)])
def test_devices_and_hosts_match_one_device(single, tmp_path, n_hosts, n_devices):
    for own, worker in enumerate(run_workers(tmp_path, n_hosts, n_devices)):
        assert worker.returncode == 0, worker.stderr
        with np.load(tmp_path / f"{own}.npz") as found:
            assert found["devices"] == n_hosts * n_devices
            share = 307 * own // n_hosts, 307 * (own + 1) // n_hosts
            assert (found["rows"].min(), found["rows"].max()) == share
            for name in ("factors", "placed"):
                np.testing.assert_allclose(found[name], single["X_nbmf"], atol=2e-3)
            np.testing.assert_allclose(found["usages"], single["X_nmf"], rtol=1e-3, atol=0.05)


def test_when_a_host_dies_the_other_fails_with_a_message(single, tmp_path):
    survivor, _ = run_workers(tmp_path, n_hosts=2, n_devices=1, dies=1)
    assert survivor.returncode != 0
    assert any(word in survivor.stderr.lower() for word in ("connection", "heartbeat"))
    assert not list(tmp_path.glob("*.npz"))


def test_a_device_cannot_be_listed_twice(counts):
    with pytest.raises(ValueError, match="different devices"):
        snb.tl.nbmf(counts, 4, device=["cpu", "cpu"])


def test_every_kernel_lowers_for_accelerators_in_full_float32(monkeypatch):
    compile_on_cpu, programs = compiled._compile, {}

    def record(function, static, structure, kinds):
        shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype, _ in kinds]
        programs[function] = (
            lambda *leaves: jax.tree.leaves(function(*static, *structure.unflatten(leaves))),
            shapes,
        )
        return compile_on_cpu(function, static, structure, kinds)

    monkeypatch.setattr(compiled, "_compile", record)
    monkeypatch.setattr(device_blocks, "is_cpu", lambda _: False)
    adata = snb.datasets.simulate(300, 200, n_comps=4, mean_count=3.0, n_batches=2)
    options = {"covariate_keys": "batch", "l1": 1, "zero_inflated": True, "max_cells": 200}
    snb.tl.nbmf(adata, 4, device="cpu", **options)
    names = {function.__name__ for function in programs}
    assert names >= {"_expand", "_cell_step", "_step", "_assess_block", "_place_block"}
    for platform, (function, shapes) in product(["cuda", "tpu"], programs.values()):
        exported = jax.export.export(jax.jit(function), platforms=[platform])(*shapes)
        lines = exported.mlir_module().splitlines()
        assert all("HIGHEST, HIGHEST" in line for line in lines if "stablehlo.dot_general" in line)
        assert not any("xf64>" in line or "_callback" in line for line in lines)
