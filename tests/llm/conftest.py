import pytest

from branchwork.ledger.view import CampaignView
from branchwork.llm import Client, Model
from support.model_server import MODEL, ModelServer
from support.simulation import Simulation


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("branchwork.llm.server.FIRST_PAUSE", 0.01)
    with ModelServer() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def client(folder_store, server):
    """Makes the client of a stage of a campaign that has e0001 and e0002 in flight."""
    with Simulation(folder_store) as campaign:
        campaign.propose(), campaign.propose()

    def make(experiment="e0001", tokens=None, cost=None, **model):
        limits = {"token_limit": tokens, "cost_limit": cost}
        view = CampaignView(
            url=folder_store.url, name="trial", experiment=experiment, stage="propose", **limits
        )
        return Client(Model(**{"model": MODEL} | model), view)

    return make
