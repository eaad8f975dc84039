"""Several devices and several hosts. They need processes of their own, started with JAX's flags."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
import pytest
from scipy import sparse

import scnbmf_tl as snb
from scnbmf_tl._core import compiled
from scnbmf_tl._core.device_blocks import Layout
from scnbmf_tl._core.nb import descent, passes, programs, projection
from scnbmf_tl._core.nb.design import Design, Rows
from scnbmf_tl._core.nb.likelihood import Noise
from scnbmf_tl._core.sharding import resolve_mesh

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
from scnbmf_tl._core.nb import solver

read, rows = stream.read_rows, []
def read_and_record(stored, span, slot):
    rows.extend([span.start, span.stop])
    return read(stored, span, slot)
stream.read_rows = read_and_record
if own == dies:
    solver.revise = lambda *_, **__: os._exit(1)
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
            assert set(found["rows"]) == {307 * own // n_hosts, 307 * (own + 1) // n_hosts}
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


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_kernel_lowers_for_accelerators_in_full_float32(platform, monkeypatch):
    texts = {}

    def lower(function, mesh, fixed, *examples):
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), examples)
        exporter = jax.export.export(
            jax.jit(lambda *a: jax.tree.leaves(function(*fixed, *a))), platforms=[platform]
        )
        texts[function] = exporter(*shapes).mlir_module()
        return lambda: None

    monkeypatch.setattr(programs, "compile_for", lower)
    mesh, fractions = resolve_mesh("cpu"), sparse.csr_array(np.eye(8, 5, dtype=np.float32) / 2)
    design = Design(np.zeros((8, 1)), np.zeros((8, 1), int), np.zeros(1, int), np.zeros((5, 0)))
    data = passes.deal(mesh, Layout(8, 2, 4), fractions, np.zeros(8), design.levels)
    started = programs.compile_programs(
        mesh, data, Rows.of(3, design), 5, optax.adam(1.0), lasso=True, zero_inflated=True
    )
    for waits_for_its_lowering in started:
        waits_for_its_lowering()
    floats = compiled.floats
    frozen = projection.Frozen(
        floats(3, 5),
        floats(4, 5),
        Noise(floats(5), floats(5)),
        floats(3),
        floats(3, 5),
        floats(3, 3),
    )
    lower(projection.project_blocks, mesh, (mesh,), data, floats(2, 4, 2), frozen)

    for function in (passes.assess, descent.descend, projection.project_blocks):
        lines = texts[function].splitlines()
        products = [line for line in lines if "stablehlo.dot_general" in line]
        assert products
        assert all("HIGHEST, HIGHEST" in line for line in products)
        assert not any("xf64>" in line or "_callback" in line for line in lines)
