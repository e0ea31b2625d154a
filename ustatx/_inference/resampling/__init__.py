"""The resamplers of the permutation and bootstrap tests."""

from ustatx._inference.resampling.base import Resampler
from ustatx._inference.resampling.label_permutation import LabelPermutationResampler
from ustatx._inference.resampling.row_permutation import RowPermutationResampler
from ustatx._inference.resampling.wild_bootstrap import WildBootstrapResampler

RESAMPLERS: dict[str, type[Resampler]] = {
    resampler.null: resampler
    for resampler in (LabelPermutationResampler, RowPermutationResampler, WildBootstrapResampler)
}
