"""Local regression along gene abundance."""

import numpy as np

_N_ANCHORS = 32


def local_fit(
    x: np.ndarray, y: np.ndarray, span: float, *, weights: np.ndarray | None = None, linear: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth `y` (a value or a row for each `x`) with tricube weights on the nearest `span` of `x`.

    The local model is a line or a constant. Returns increasing anchors that cover `x` and the fit
    at each, to be interpolated, so that the work is linear in the number of points.
    """
    order = np.argsort(x, kind="stable")
    x, y = x[order], y[order]
    weights = np.ones(len(x)) if weights is None else weights[order]
    levels = np.linspace(0, 1, _N_ANCHORS)
    anchors = np.union1d(np.quantile(x, levels), np.linspace(x[0], x[-1], _N_ANCHORS))
    n_near = int(np.clip(span * len(x), 1, len(x)))
    first = np.searchsorted((x[:-n_near] + x[n_near:]) / 2, anchors)
    # The window is widened a little, so that tied points at its edge still have weight.
    reaches = np.maximum(anchors - x[first], x[first + n_near - 1] - anchors) * 1.0001 + 1e-6

    fits = np.empty((len(anchors), *y.shape[1:]))
    for index, (anchor, reach) in enumerate(zip(anchors, reaches, strict=True)):
        near = slice(*np.searchsorted(x, [anchor - reach, anchor + reach]))
        distance = (x[near] - anchor) / reach
        taper = 1 - np.abs(distance) * distance * distance
        kernel = weights[near] * taper * taper * taper
        kernel /= kernel.sum()
        if linear:
            centre = kernel @ distance
            distance -= centre
            spread = kernel @ distance**2
            if spread > 1e-6:  # otherwise the points are too close together to give a slope
                kernel *= 1 - distance * (centre / spread)
        fits[index] = kernel @ y[near]
    return anchors, fits
