from types import SimpleNamespace

import pytest

from branchwork.campaign.executors import Executors
from branchwork.config.loading import parse_campaign
from support.simulation import MemoryStore, make_setup


@pytest.mark.parametrize(("parallel", "slots", "warns"), [("null", 4, False), (2, 2, False), (6, 6, True)])
def test_slots_default_to_what_fits_and_more_earn_a_warning(caplog, parallel, slots, warns):
    text = f"""
        name: a
        workload: {{kind: metabbo}}
        search: {{parallel: {parallel}}}
        budget: {{experiments: 9}}
    """
    roomy = SimpleNamespace(capacity=lambda resources: 4)
    executors = Executors(make_setup(MemoryStore()), {"train": roomy, "evaluate": roomy}, None)

    assert executors.slots(parse_campaign(text.encode(), "a.yaml")) == slots
    assert ("leaves room for 4" in caplog.text) == warns
