"""The blocked loss and gradient, against dense formulas that share no code with them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse, stats

from scnbmf_tl._core.device_blocks import Blocks
from scnbmf_tl._core.nb.inference.assessment import assess
from scnbmf_tl._core.nb.inference.cells import lay_out
from scnbmf_tl._core.nb.inference.dispersions import tabulate_saturated
from scnbmf_tl._core.nb.inference.state import Estimate, Job
from scnbmf_tl._core.nb.inference.steps import initial_state, take_round
from scnbmf_tl._core.nb.model.elbo import Penalty
from scnbmf_tl._core.nb.model.family import Family
from scnbmf_tl._core.nb.model.predictor import Design, Terms
from scnbmf_tl._core.nb.model.priors import Priors
from scnbmf_tl._core.sharding import resolve_mesh

N_CELLS, N_GENES = 23, 11


@pytest.fixture(scope="module")
def case():
    """Two factors, a gene covariate, a covariate and three batches, in blocks that need padding."""
    rng = np.random.default_rng(0)
    counts = sparse.csr_array(rng.poisson(1.5, (N_CELLS, N_GENES)), dtype=np.float32)
    design = Design(
        library_sizes=rng.lognormal(0, 0.3, N_CELLS),
        covariates=rng.normal(size=(N_CELLS, 1)),
        batches=rng.integers(3, size=N_CELLS),
        levels=np.arange(3)[:, None],
        n_levels=3,
    )
    effects = rng.normal(0, 0.4, (3, N_GENES))
    blocks, designs = lay_out(counts, design, effects, 7, resolve_mesh("cpu"))
    dispersions = rng.lognormal(size=N_GENES)
    saturated = tabulate_saturated(counts, dispersions)
    job = Job(
        counts, design, effects, blocks, designs, saturated, np.zeros(N_GENES), None, Penalty()
    )
    priors = Priors(
        Terms.of(2, 1, design),
        cells=np.array([0.5, 0.2, 0.1, 0, 0]),
        rows=np.array([0.3, 0.4, 0, 100, 1]),
        gene_scales=rng.lognormal(0, 0.3, N_GENES),
        floor=0,
    )
    cells = np.hstack([rng.normal(0, 0.4, (N_CELLS, 3)), design.fixed_columns()])
    genes, variances = rng.normal(0, 0.4, (5, N_GENES)), rng.uniform(0.01, 0.05, (5, N_GENES))
    variances[2] = 0
    family = Family(dispersions)
    estimate = Estimate(blocks.split(cells), genes, variances, family, dispersions, priors)
    found = assess(job, estimate)
    cell_variances = blocks.join([block.variances for block in found.uncertainty])
    return job, found, counts.toarray(), cells, cell_variances.astype(float)


def dense_loss(case, cells, genes, cell_variances):
    """Expected negative log-likelihood to second order, with fixed weights, plus KL divergences."""
    job, found, counts, assessed_cells, _ = case
    estimate, effects = found.estimate, job.batch_effects[job.design.batches]
    priors, sizes, gene_variances = estimate.priors, 1 / estimate.trend, estimate.gene_variances

    def means(cells, genes):
        return job.design.library_sizes[:, None] * jnp.exp(cells @ genes + effects)

    def divergence(means, variances, prior):
        prior = np.broadcast_to(prior, means.shape)
        means, variances, prior = (x[prior > 0] for x in (means, variances, prior))
        return (jnp.log(prior / variances) + (means**2 + variances) / prior - 1).sum() / 2

    weights = 1 / (1 / means(assessed_cells, estimate.gene_side) + 1 / sizes)
    uncertainty = (cells**2 + cell_variances) @ (genes**2 + gene_variances) - cells**2 @ genes**2
    gene_priors = priors.rows[:, None] * np.where(np.arange(5)[:, None] < 2, priors.gene_scales, 1)
    # An inverse gamma density with its mode at 1, relative to that mode.
    scales = 1 / priors.gene_scales + np.log(priors.gene_scales) - 1
    return (
        -jax.scipy.stats.nbinom.logpmf(counts, sizes, sizes / (sizes + means(cells, genes))).sum()
        + (weights * uncertainty).sum() / 2
        + divergence(cells, cell_variances, priors.cells)
        + divergence(genes, gene_variances, gene_priors)
        + scales.sum()
    )


def test_the_loss_is_the_negative_elbo_at_the_cells_best_variances(case):
    _, found, _, cells, variances = case
    with jax.enable_x64(True):
        loss, slope = jax.value_and_grad(dense_loss, 3)(
            case, cells, found.estimate.gene_side, variances
        )
    assert found.loss == pytest.approx(float(loss), rel=1e-5)
    np.testing.assert_allclose(np.asarray(slope)[:, :3], 0, atol=1e-4)


def test_the_log_likelihood_is_scipys(case):
    job, found, counts, cells, _ = case
    logs = cells @ found.estimate.gene_side + job.batch_effects[job.design.batches]
    means, sizes = job.design.library_sizes[:, None] * np.exp(logs), 1 / found.estimate.trend
    expected = stats.nbinom.logpmf(counts, sizes, sizes / (sizes + means)).sum()
    assert found.log_likelihood == pytest.approx(expected, rel=1e-5)


def test_a_plain_step_is_newtons_for_each_value_by_autodiff(case):
    job, found, _, cells, variances = case
    estimate, sgd = found.estimate, optax.sgd(1.0)
    state = initial_state(job, estimate, sgd)
    moved = take_round(job, estimate, found, optimizer=sgd, state=state, rates=np.ones(1)).estimate
    with jax.enable_x64(True):
        gradients = jax.grad(dense_loss, (1, 2))(case, cells, estimate.gene_side, variances)
    steps = job.blocks.join(moved.cell_side) - cells, moved.gene_side - estimate.gene_side
    for step, gradient, scale in zip(
        steps, gradients, (variances, estimate.gene_variances), strict=True
    ):
        np.testing.assert_allclose(step, -scale * np.asarray(gradient), atol=1e-5)


@pytest.mark.parametrize("on_host", [True, False])
def test_blocks_hold_every_count_once(case, on_host, monkeypatch):
    monkeypatch.setattr("scnbmf_tl._core.device_blocks.is_cpu", lambda _: on_host)
    blocks = Blocks(sparse.csr_array(case[2]), 7, resolve_mesh("cpu"))
    dense, _ = blocks.visit(lambda _, counts, total: (np.array(counts), total))
    np.testing.assert_array_equal(blocks.join(dense), case[2])
    assert not dense[-1][2:].any()
