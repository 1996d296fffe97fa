import pytest

from tests.benchmarks.timing import one_core


@pytest.fixture
def pinned():
    with one_core():
        yield
