"""Each estimator and test passes `nan_policy` to the function that validates it."""

import numpy as np
import pytest

import ustatx as ux

NAMES = "mmd2 energy ksd2 hsic dcov2 dcor2 mmd_test energy_test ksd_test hsic_test dcov_test compare_mmd"


@pytest.mark.parametrize("name", NAMES.split())
def test_invalid_nan_policy_is_rejected(name):
    samples = [np.arange(8.0)] * (3 if name == "compare_mmd" else 2)
    with pytest.raises(ValueError, match="nan_policy must be one of 'auto', 'raise', 'omit'"):
        getattr(ux, name)(*samples, nan_policy="propagate")
