import os
from contextlib import closing

import pytest

from hpo.backends.local import LocalBackend
from tests.support.cluster import ADDRESS, INSIDE, Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with closing(Cluster(hidden=tmp_path_factory.getbasetemp())) as started:
        started.start()
        yield started


@pytest.fixture(scope="module")
def backend(request):
    """With two workers."""
    if INSIDE in os.environ:
        from hpo.backends.cluster.backend import RayBackend

        request.getfixturevalue("cluster")
    with closing(RayBackend(ADDRESS) if INSIDE in os.environ else LocalBackend(2)) as opened:
        yield opened
