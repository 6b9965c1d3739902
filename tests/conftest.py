from contextlib import ExitStack

import pytest
from gpu_check import shapes

pytest.register_assert_rewrite("support")

from support.clients import Reflected  # noqa: E402
from support.postgres import Postgres  # noqa: E402
from support.processes import MODEL, Server  # noqa: E402


class Tier:
    """Starts roles that are all stopped with the test."""

    def __init__(self, stack, data):
        self.stack = stack
        self.data = data
        self.records = ""

    def start(self, role, *flags, model=MODEL, data=None, **ports):
        if role in ("store", "serve"):
            flags += ("--data", data or self.data, "--records", self.records)
        flags += ("--model", model) if model and role != "store" else ()
        return self.stack.enter_context(Server(role, *flags, **ports))

    def worker(self, corrector, *flags, **options):
        return self.start("worker", "--corrector", corrector.grpc, *flags, grpc=None, **options)


@pytest.fixture
def tier(tmp_path):
    with ExitStack() as stack:
        yield Tier(stack, tmp_path / "data")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["embedded", "postgres"])
def both_records(request, tier):
    """Runs a test twice, with each place for the tier's records."""
    if request.param == "postgres":
        tier.records = request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(tier):
    return tier.start("store", "--log-level", "debug")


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
def tiny(tmp_path):
    """A model's folder for --random-weights."""
    return shapes.write_model(shapes.SMALL, tmp_path / "tiny")


@pytest.fixture
def user(request):
    return f"{request.path.stem}-{request.node.name}"[:200]


@pytest.fixture
def notes():
    return [
        "Ana moved to Porto in January, and now lives in a small flat above a bakery there.\n",
        "Ana is allergic to peanuts, and carries an adrenaline pen wherever she goes.\n",
        "Ana has a grey cat called Biscuit, who hides whenever the vacuum cleaner is on.\n",
        "Ana takes cello lessons on Wednesday evenings, and practises with a mute at home.\n",
    ]
