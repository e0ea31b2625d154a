"""The Tanimoto kernel on molecular fingerprints."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ustatx import kernels
from ustatx_tanimoto._tile import capsule


class Tanimoto(kernels.Kernel):
    """|A and B| / |A or B|, for rows of zeros and ones. Two empty fingerprints have similarity 1."""

    compiled_tile = capsule
    value_range = (0.0, 1.0)

    def encode(self, rows: NDArray[Any]) -> NDArray[np.uint64]:
        bits = rows == 1
        if not (is_binary := bits | (rows == 0)).all():
            raise ValueError(
                f"the Tanimoto kernel requires fingerprints of zeros and ones, got {rows[~is_binary][0]:g}; "
                "for counts, pass counts > 0"
            )
        words = np.zeros((len(rows), -(-rows.shape[1] // 64) + 1), np.uint64)
        packed_bytes = np.packbits(bits, axis=1)
        words.view(np.uint8)[:, : packed_bytes.shape[1]] = packed_bytes
        words[:, -1] = bits.sum(1)
        return words
