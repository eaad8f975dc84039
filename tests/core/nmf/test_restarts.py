from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import sparse

from scnbmf_tl._core import compiled
from scnbmf_tl._core.nmf import accelerator
from scnbmf_tl._core.nmf.prepared import prepare_matrix
from scnbmf_tl._core.nmf.restarts import NMFSettings, solve_runs
from scnbmf_tl._core.nmf.solver import Tolerance, initial_state
from scnbmf_tl._core.nmf.updates import UpdateRules

ALL_RULES = [UpdateRules(loss, solver) for loss in ("frobenius", "kl") for solver in ("auto", "mu")]
TOLERANCE = Tolerance(np.float32(1e-4), np.float32(1e3))


@pytest.fixture
def prepared():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(1, 2, (40, 3)) @ rng.gamma(1, 1, (3, 70))).astype(np.float32)
    with prepare_matrix(counts, 3, 3, "kl", jax.devices("cpu")[0]) as opened:
        yield opened


def in_jax(prepared, rank, n_runs, container=np.asarray):
    """The same problem on the accelerators' back end, here run by XLA on the CPU."""
    device = jax.devices("cpu")[0]
    backend = accelerator.open_accelerator(container(prepared.matrix), rank, n_runs, device)
    return prepared._replace(backend=backend)


@pytest.mark.parametrize("theta", [None, 0.4])
@pytest.mark.parametrize("rules", ALL_RULES, ids=str)
def test_jax_agrees_with_numpy_in_a_padded_batch(prepared, rules, theta):
    settings = NMFSettings(rules, theta, max_iter=13, tol=0, seed=0)
    padded = in_jax(prepared, rank=5, n_runs=4, container=sparse.csr_array)
    pairs = zip(*(solve_runs(p, settings, 3, 2, "nndsvd") for p in (prepared, padded)), strict=True)
    for expected, found in pairs:
        np.testing.assert_allclose(found.trace, expected.trace, rtol=1e-3)
        np.testing.assert_allclose(found.loadings, expected.loadings, atol=2e-4)


def test_jax_compiles_one_program_for_all_ranks_and_freezes_finished_runs(prepared):
    settings, padded = (
        NMFSettings(UpdateRules("kl", "auto"), None, 995, 1e-4, 0),
        in_jax(prepared, 4, 3),
    )
    before = compiled._compile.cache_info().misses
    for rank in (1, 3):
        pairs = zip(*(solve_runs(p, settings, rank, 5) for p in (prepared, padded)), strict=True)
        for expected, found in pairs:
            assert found.converged
            assert found.loss == pytest.approx(expected.loss, rel=1e-3)
    assert compiled._compile.cache_info().misses == before + 1


@pytest.mark.parametrize("rules", ALL_RULES, ids=str)
def test_rounds_lower_for_accelerators_in_float32_at_full_precision(prepared, rules):
    factors = (np.ones((2, 3, n), dtype=np.float32) for n in prepared.matrix.shape)
    arguments = initial_state(rules, *factors), np.eye(3, dtype=np.float32), np.int32(5), TOLERANCE
    with jax.enable_x64(True):
        export = jax.export.export(
            jax.jit(accelerator._run_round.function, static_argnums=0), platforms=["cuda", "tpu"]
        )
        program = export(rules, accelerator.DenseBlock(prepared.matrix), *arguments).mlir_module()
    assert "xf64" not in program  # Python's scalars pass through as constants, which fold away
    assert program.count("dot_general %") == program.count("[HIGHEST, HIGHEST]") > 0


@pytest.mark.parametrize("rules", ALL_RULES, ids=str)
def test_a_restart_is_the_same_in_any_batch(prepared, rules):
    settings = NMFSettings(rules, None, max_iter=200, tol=1e-3, seed=4)
    alone, together = (
        list(solve_runs(prepared._replace(backend=backend), settings, 3, 5))
        for backend in (prepared.backend._replace(batch_size=size) for size in (1, 4))
    )
    assert len({run.loss for run in alone}) == 5
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_array_equal(one.usages, other.usages)
        np.testing.assert_array_equal(one.trace, other.trace)


def test_a_round_that_overflows_is_undone_and_retried_with_less_momentum(prepared):
    rules = UpdateRules("kl", "auto")
    factors = (np.ones((1, 3, n), dtype=np.float32) for n in prepared.matrix.shape)
    sound = prepared.backend.run_round(rules, initial_state(rules, *factors), None, 1, TOLERANCE)
    overshot = sound.factors._replace(usages_ahead=sound.factors.usages * np.inf)
    undone = prepared.backend.run_round(rules, sound._replace(factors=overshot), None, 1, TOLERANCE)
    np.testing.assert_array_equal(undone.factors.usages, sound.factors.usages)
    assert undone.momentum_limit < sound.momentum_limit
    assert np.isfinite(prepared.backend.run_round(rules, undone, None, 1, TOLERANCE).loss)


def test_batches_shrink_to_the_devices_memory_or_are_refused(prepared, monkeypatch):
    monkeypatch.setattr(accelerator, "_MEMORY_IF_UNKNOWN", 250_000)
    assert in_jax(prepared, 3, 50).backend.batch_size == 4
    small = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 20_000})
    with pytest.raises(MemoryError, match="device='cpu'"):
        accelerator.open_accelerator(prepared.matrix, 3, 1, small)
