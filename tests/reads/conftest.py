import pytest

from branchwork.runtime.forks import ForkServers
from support.reading import Project


@pytest.fixture(scope="module")
def servers():
    with ForkServers() as servers:
        yield servers


@pytest.fixture
def project(tmp_path, servers):
    return Project(tmp_path, servers)
