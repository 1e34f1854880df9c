"""These tests use `retain serve` as its clients do. .ci/serve runs them."""

import pytest
from server import ROOT, Server


@pytest.fixture(scope="session")
def server():
    """A tiny model with random weights and a chat template."""
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def austen():
    """The bundled model, which writes English and has no chat template."""
    with Server(model=ROOT / "models/austen") as running:
        yield running
