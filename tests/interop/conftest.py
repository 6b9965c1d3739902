import pytest
from support.processes import Server
from support.proxy import Proxy


@pytest.fixture(scope="class")
def link(serve):
    with Proxy(serve.grpc) as proxy:
        yield proxy


@pytest.fixture(scope="class")
def worker(link, engine_flags):
    with Server("worker", "--corrector", link.address, *engine_flags, grpc=None) as worker:
        yield worker
