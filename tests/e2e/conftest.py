import pytest
from support.clients import Reflected
from support.processes import MODEL, Server


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """One server for all tests that can share it. Each uses a user of its own."""
    data = tmp_path_factory.mktemp("data")
    with Server("serve", "--model", MODEL, "--data", data, "--log-level", "debug") as server:
        yield server


@pytest.fixture(scope="session")
def api(serve):
    return Reflected(serve)


@pytest.fixture
def user(request):
    return request.node.name[:200]


@pytest.fixture
def notes():
    return [
        "Ana moved to Porto in January, and now lives in a small flat above a bakery there.\n",
        "Ana is allergic to peanuts, and carries an adrenaline pen wherever she goes.\n",
        "Ana has a grey cat called Biscuit, who hides whenever the vacuum cleaner is on.\n",
        "Ana takes cello lessons on Wednesday evenings, and practises with a mute at home.\n",
    ]
