import json
import subprocess
import sys
import time

import pytest

from branchwork.store import lease
from branchwork.store.lease import AlreadyRunning, Holder, current_driver, hold
from support.simulation import MemoryStore

HOLDER = """
import sys
from branchwork.store import open_store
from branchwork.store.lease import hold
with hold(open_store(sys.argv[1]), "trial"):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.3)


def test_a_live_holder_is_named_and_a_killed_one_is_replaced_without_waiting(store, caplog):
    command = [sys.executable, "-c", HOLDER, store.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert current_driver(store, "trial").pid == other.pid
        with pytest.raises(AlreadyRunning, match=f"process {other.pid} on"), hold(store, "trial"):
            pass
        other.kill()
    assert current_driver(store, "trial") is None
    with hold(store, "trial") as number:
        assert number == 2
    assert "waiting" not in caplog.text


def test_a_lease_with_fields_of_a_newer_version_is_read():
    store, key = MemoryStore(), "campaigns/trial/leases/00000001.json"
    with hold(store, "trial"):
        fields = json.loads(store.get(key))
        store.put(key, json.dumps(fields | {"added_later": 1}).encode())
        assert current_driver(store, "trial").pid == fields["pid"]


@pytest.mark.usefixtures("quick_beats")
def test_a_silent_holder_on_another_host_is_replaced_after_a_wait(caplog):
    store = MemoryStore()
    far = Holder(host="far", space="far", pid=1, born=0, beat=time.time() + 3600)
    store.put("campaigns/trial/leases/00000001.json", far.model_dump_json().encode())
    with hold(store, "trial") as number:
        assert number == 2
    assert "sign of life from process 1 on far" in caplog.text


@pytest.mark.usefixtures("quick_beats")
def test_a_holder_that_only_its_heartbeat_shows_is_left_alone(monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 60)
    store = MemoryStore()
    with hold(store, "trial"), pytest.raises(AlreadyRunning), hold(store, "trial"):
        pass
    assert current_driver(store, "trial") is None


def test_a_process_that_reuses_the_holders_id_is_not_the_holder():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        assert Holder.this_process().replace(pid=stranger.pid, born=-100).seen_alive() is False
