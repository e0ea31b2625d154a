"""Projections by dense solvers, on the rows as given: no pooling, and no code of ustatx."""

import numpy as np
from scipy.optimize import minimize, nnls


def combine(y, w, either_sign, positive):
    """The closest sum of any multiples of some columns and positive multiples of others."""
    roots = np.sqrt(w)[:, None]
    basis = np.linalg.qr(roots * either_sign)[0]
    columns, target = (part - basis @ (basis.T @ part) for part in (roots * positive, roots * y[:, None]))
    sizes = np.linalg.norm(columns, axis=0)
    columns = columns[:, sizes > 1e-11] / sizes[sizes > 1e-11]
    explained = columns @ nnls(columns, target[:, 0], maxiter=10**5)[0] if columns.size else 0
    return y - (target[:, 0] - explained) / roots[:, 0]


def generators(x, shape):
    """The columns for `combine`. A shape is a name, or the k of a k-monotone function."""
    knots, x = np.unique(x), x[:, None]
    if not isinstance(shape, str):
        powers = [
            (x > knots[j + shape - 1]) * np.prod(x - knots[j + 1 : j + shape], axis=1, keepdims=True)
            for j in range(len(knots) - shape)
        ]
        return (x - x.mean()) ** np.arange(min(shape, len(knots))), np.hstack([0 * x, *powers])
    one, right, left = np.ones_like(x), np.maximum(x - knots, 0), np.maximum(knots - x, 0)
    return {
        "increasing": (one, 1.0 * (x >= knots)),
        "decreasing": (one, 1.0 * (x <= knots)),
        "convex": (one, np.hstack([right, left, -x, x])),
        "concave": (one, np.hstack([-right, -left, -x, x])),
        "increasing convex": (one, right),
        "decreasing convex": (one, left),
        "increasing concave": (one, -left),
        "decreasing concave": (one, -right),
    }[shape]


def curve(x, y, w, shape):
    return combine(y, w, *generators(x, shape))


def unimodal_error(x, y, w):
    errors = []
    for mode in np.unique(x):
        pairs = [
            (i, j)
            for i in range(len(x))
            for j in range(len(x))
            if x[i] <= x[j] <= mode or x[i] >= x[j] >= mode
        ]
        errors.append(w @ (y - ordered(y, w, pairs)) ** 2)
    return min(errors)


def ordered(y, w, pairs):
    eye = np.eye(len(y))
    rises = np.array([eye[j] - eye[i] for i, j in pairs if i != j]).reshape(-1, len(y))
    # Moreau: what the projection on a cone leaves is the projection on its polar cone.
    return y - combine(y, w, np.empty((len(y), 0)), -rises.T / w[:, None])


def dominated(x):
    return np.argwhere((x[:, None] <= x).all(2))


def additive(x, y, w, shapes):
    positive = np.hstack([generators(column, shape)[1] for column, shape in zip(x.T, shapes, strict=True)])
    return combine(y, w, np.ones((len(y), 1)), positive)


def convex(x, y, w, directions):
    n, d = x.shape
    eye, rows = np.eye(n), []
    for i in range(n):
        rows += [np.r_[eye[j] - eye[i], np.kron(eye[i], x[i] - x[j])] for j in range(n) if j != i]
        rows += [np.r_[0 * y, np.kron(eye[i], row)] for row in np.diag(directions) if row.any()]
    rows, weights, target = np.array(rows), np.r_[w, np.zeros(n * d)] / (w @ y**2), np.r_[y, np.zeros(n * d)]
    found = minimize(
        lambda v: (weights @ (v - target) ** 2, 2 * weights * (v - target)),
        0 * target,
        jac=True,
        constraints={"type": "ineq", "fun": rows.__matmul__, "jac": lambda v: rows},
        method="SLSQP",
        options={"ftol": 1e-30, "maxiter": 1000},
    )
    return found.x[:n]
