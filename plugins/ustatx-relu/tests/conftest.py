import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="session")
def _limit_blas_threads():
    """Use one BLAS thread: the matrices are small, and extra threads contend on a loaded machine."""
    with threadpool_limits(1):
        yield
