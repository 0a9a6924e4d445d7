import pytest
from machines import Machines


@pytest.fixture
def machines(tmp_path):
    with Machines(tmp_path) as made:
        yield made
