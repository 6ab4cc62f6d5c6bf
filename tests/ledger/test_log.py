import multiprocessing
import zlib

import pytest

from branchwork.errors import StoreError, UserError
from branchwork.ledger.events import Proposed
from branchwork.ledger.log import PACK, Ledger, Superseded
from branchwork.search.repeats import next_id
from branchwork.store import open_store
from support.racing import record_everything
from support.simulation import MemoryStore, Simulation

THIRD = "campaigns/trial/ledger/00000003.json"


def a_root(history):
    return Proposed(id=next_id(history), trace=0, params={"x": 0.5}, seed=0, source="test")


@pytest.fixture
def finished():
    with Simulation(MemoryStore()) as run:
        return run.search().conclude()


def test_the_ledger_alone_rebuilds_the_history(finished):
    copy = MemoryStore()
    for key in finished.store.keys("campaigns/trial/ledger"):
        copy.put(key, finished.store.get(key))
    assert vars(Ledger.of(copy, "trial").history) == vars(finished.history)


def test_eight_racing_writers_leave_one_unforked_ledger(store):
    with Simulation(store, budget={"experiments": 40}, search={"merge": 0}) as run:
        ids = [run.propose().id for _ in range(40)]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(8) as pool:
        written = pool.starmap(record_everything, [(store.url, manager.Barrier(8))] * 8, chunksize=1)

    history = Ledger.of(open_store(store.url), "trial").history
    assert sorted(id for mine, _ in written for id in mine) == ids
    assert all(seen == list(history.experiments) for _, seen in written)
    assert history.last.number == 1 + 40 + 40


def test_a_writer_whose_lease_was_taken_over_writes_nothing_more():
    store = MemoryStore()
    with Simulation(store) as stalled:
        Ledger.of(store, "trial").append(a_root, driver=2, clock=0)
        with pytest.raises(Superseded):
            stalled.propose()
    assert [proposal.source for proposal in Ledger.of(store, "trial").history.proposals.values()] == ["test"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:40],
        lambda entry: b"[]",
        lambda entry: entry.replace(b'"trace":1', b'"trace":2'),
    ],
)
def test_a_damaged_entry_is_named(finished, damage):
    finished.store.put(THIRD, damage(finished.store.get(THIRD)))
    with pytest.raises(StoreError, match=f"{THIRD} is damaged"):
        Ledger.of(finished.store, "trial")


def test_a_missing_or_misplaced_entry_is_named(finished):
    finished.store.delete(THIRD)
    with pytest.raises(StoreError, match=f"{THIRD} is missing"):
        Ledger.of(finished.store, "trial")
    finished.store.put(THIRD, finished.store.get(THIRD.replace("3.json", "4.json")))
    with pytest.raises(StoreError, match="it holds entry 4"):
        Ledger.of(finished.store, "trial")


def test_a_newer_format_is_refused_by_version(finished):
    finished.store.put(THIRD, b'{"format": 4, "anything": "else"}')
    with pytest.raises(UserError, match="has format 4, and this Branchwork reads up to 3"):
        Ledger.of(finished.store, "trial")


@pytest.mark.parametrize("kind", [b"proposed", b"unheard-of"])
def test_a_newer_format_is_refused_though_its_checksum_matches(finished, kind):
    body = finished.store.get(THIRD).partition(b',"crc32"')[0]
    body = body.replace(b'"format":3', b'"format":4').replace(b"proposed", kind)
    finished.store.put(THIRD, body + b',"crc32":"%08x"}\n' % zlib.crc32(body))
    with pytest.raises(UserError, match="has format 4, and this Branchwork reads up to 3"):
        Ledger.of(finished.store, "trial")


def test_packs_give_the_same_history_in_fewer_requests():
    store = MemoryStore()
    with Simulation(store, budget={"experiments": PACK + 10}) as run:
        run.search()
    fetched = []
    store.get = lambda key: fetched.append(key) or store.values.get(key)
    assert vars(Ledger.of(store, "trial", packed=True).history) == vars(run.history)
    assert len(fetched) < 30


def test_an_unknown_campaign_suggests_the_nearest(finished):
    with pytest.raises(UserError, match="did you mean 'trial'"):
        Ledger.of(finished.store, "trail")
