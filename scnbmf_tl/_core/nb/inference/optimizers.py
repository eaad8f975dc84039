"""The optimiser, which may be any first-order one from optax."""

from typing import TypeAlias

import jax
import numpy as np
import optax

Optimizer: TypeAlias = optax.GradientTransformation


class _Adam(optax.GradientTransformation):
    """The default, with a name under which its compiled programs can be kept on disk."""

    def __repr__(self) -> str:
        return "ADAM"


# The objective changes between rounds, so the moments forget sooner than Adam's usual ones.
# The large ε keeps a gradient that is only rounding error from being scaled up to a full step.
ADAM = _Adam(*optax.adam(1.0, b1=0.7, b2=0.9, eps=1e-2))


def as_optimizer(optimizer: object) -> Optimizer:
    """Accept None for Adam, an optax optimiser, or a function that makes one from a rate."""
    if optimizer is None:
        return ADAM
    made = optimizer(1.0) if callable(optimizer) else optimizer
    if not isinstance(made, optax.GradientTransformation):
        raise TypeError(
            f"`optimizer` must be an optax optimiser, like `optax.adagrad(1.0)`, not {optimizer!r}."
        )
    probe = jax.ShapeDtypeStruct((2, 2), np.float32)
    try:
        jax.eval_shape(lambda values: made.update(values, made.init(values), values), probe)
    except TypeError as error:
        raise TypeError(
            "`optimizer` needs more than gradients, as a line search does. Pass a first-order one "
            "such as `optax.adagrad(1.0)`."
        ) from error
    return made


def fingerprint(optimizer: Optimizer) -> np.ndarray:
    """Return two steps on a toy problem, which tell optimisers apart across processes."""
    values = np.full((2, 2), 0.5, np.float32)
    first, state = optimizer.update(values, optimizer.init(values), values)
    return np.array([first, optimizer.update(first, state, values)[0]])
