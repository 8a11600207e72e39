import pytest

from warm_sessions import warm_sessions


@pytest.fixture
def sessions():
    with warm_sessions() as found:
        yield found
