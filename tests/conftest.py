import os
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from ustatx import _native

_BASE_SETTINGS = settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("seeded", _BASE_SETTINGS, derandomize=True, max_examples=30)
settings.register_profile("extended", _BASE_SETTINGS, max_examples=2000)
settings.load_profile("seeded")


def pytest_configure(config):
    threadpool_limits(1, "blas")  # its idle threads spin, which starves the other pytest worker
    config.addinivalue_line("markers", "slow: a simulation or a very large sum, which `make sanitize` skips")
    config.addinivalue_line("markers", "memory_limited: runs under Linux's RLIMIT_DATA")


def pytest_runtest_setup(item):
    if item.get_closest_marker("memory_limited") and (
        sys.platform != "linux" or "ASAN_OPTIONS" in os.environ
    ):
        pytest.skip("needs Linux, and no AddressSanitizer, which reserves terabytes")


@pytest.fixture
def threaded_blas():
    with threadpool_limits(2, "blas"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(params=_native.INSTRUCTION_SETS)
def each_instruction_set(request, monkeypatch):
    """Run the test on each build of the compiled core that this CPU can run."""
    monkeypatch.setattr(_native, "core", _native.load_core(request.param))
