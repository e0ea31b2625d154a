"""Hypothesis strategies for edge-case input.

`pytest --hypothesis-profile=extended` runs many more examples, with a new seed each time.
"""

import dataclasses

import numpy as np
from hypothesis import strategies as st

EXTREME_MAGNITUDES = st.sampled_from(
    [1e-300, 1e-200, 1e-160, 1e-100, 1e-40, 1e40, 1e100, 1e160, 1e200, 1e270, 1e300]
)
MODERATE_MAGNITUDES = st.sampled_from([1.0, 0.3, 7.0, 1e-3, 1e3, 1e-9, 1e9])
MAGNITUDES = MODERATE_MAGNITUDES | EXTREME_MAGNITUDES
SIGNED_MAGNITUDES = st.just(0.0) | MAGNITUDES | MAGNITUDES.map(lambda magnitude: -magnitude)
PROBABILITIES = st.sampled_from([0.95, 0.5, 0.05, 1e-12, 1e-300, 1 - 1e-12, 1 - 2**-53])
COUNTS = st.sampled_from([1, 2, 3, 4, 5, 10, 1000, 10**6, 10**12, 10**18, 10**30, 10**400])
ROW_COUNTS = st.integers(1, 9) | st.sampled_from([12, 31, 33, 63, 64, 65, 130])
COLUMN_COUNTS = st.sampled_from([1, 2, 3, 4, 6, 17, 70])

LAYOUTS = {
    "contiguous": lambda x: x,
    "fortran": np.asfortranarray,
    "strided rows": lambda x: x.repeat(2, axis=0)[::2],
    "strided columns": lambda x: x.repeat(2, axis=1)[:, ::2],
    "negative strides": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "broadcast": lambda x: np.broadcast_to(x[:1] if (x == x[:1]).all() else x, x.shape),
    "squeezed": lambda x: x[:, 0] if x.shape[1] == 1 else x,
    "list": np.ndarray.tolist,
    "objects": lambda x: x.astype(object),
}
PATTERNS = {
    "normal": lambda z: z,
    "heavy tails": lambda z: np.sinh(3 * z),
    "ties": np.round,
    "binary": lambda z: 1.0 * (z > 0),
    "constant": np.ones_like,
    "zero": np.zeros_like,
    "a constant column": lambda z: np.where(np.arange(z.shape[1]) == 0, 3.0, z),
    "equal columns": lambda z: z[:, :1] * np.ones(z.shape[1]),
    "repeated rows": lambda z: z[np.arange(len(z)) % 3],
    "one nonzero row": lambda z: z * (np.arange(len(z)) == 1)[:, None],
    "an outlier": lambda z: z * np.where(np.arange(len(z)) == 1, 1e7, 1)[:, None],
    "mixed scales": lambda z: z * 1e-6 ** (np.arange(z.shape[1]) % 3),
}


def is_extreme(*values):
    """Whether some value is so large or small that products of a few such values can leave float64's range."""
    return any(value and not 1e-20 < abs(value) < 1e20 for value in values)


@dataclasses.dataclass(frozen=True)
class MatrixSpec:
    """The parameters of a random matrix. They are faster to draw than its entries, and shorter in a failure report."""

    pattern: str = "normal"
    scale: float = 1.0
    offset: float = 0.0  # in multiples of `scale`
    dtype: str = "f8"
    layout: str = "contiguous"
    seed: int = 0

    @property
    def is_extreme(self):
        return is_extreme(self.scale)

    def generate(self, n, d):
        """Return an (n, d) matrix in this dtype and layout, and the same values as a dense float64 array."""
        values = PATTERNS[self.pattern](np.random.default_rng(self.seed).normal(size=(n, d))) + self.offset
        with np.errstate(over="ignore"):
            values = np.clip(values * self.scale, -1e305, 1e305)
        kind = np.dtype(self.dtype).kind
        if kind in "iu":
            limits = np.iinfo(self.dtype)
            values = np.clip(values, max(limits.min, -(2**53)), min(limits.max, 2**53))
        elif kind == "f":
            max_value = float(min(np.finfo(self.dtype).max, np.finfo(float).max))
            values = np.clip(values, -max_value, max_value)
        stored = values.astype(self.dtype)
        return LAYOUTS[self.layout](stored), stored.astype(np.float64)

    def generate_samples(self, sizes, d):
        """Split one generated matrix into samples of `sizes` rows, and return both representations as lists."""
        formatted, dense = self.generate(sum(sizes), d)
        slices = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
        return [formatted[rows] for rows in slices], [dense[rows] for rows in slices]


def matrix_specs(scales=MAGNITUDES):
    return st.builds(
        MatrixSpec,
        st.just("normal") | st.sampled_from(list(PATTERNS)),
        scales,
        st.just(0.0) | st.sampled_from([-5.0, 1e4, 1.7e9]),
        st.sampled_from(["f8"] * 12 + ["f4", "f4", "f2", "g", "i8", "i2", "u1", "?"]),
        st.sampled_from(list(LAYOUTS)),
        st.integers(0, 99),
    )


def optional_keywords(**strategies):
    """Draw a dictionary of keyword arguments, any of which may be omitted."""
    return st.fixed_dictionaries({}, optional=strategies)
