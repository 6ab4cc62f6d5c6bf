"""Keys, regions and bad connections, on MinIO."""

import json
import os
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
import pytest

from branchwork.errors import StoreError, UserError
from branchwork.execution.launch import ProcessLauncher
from branchwork.execution.remote import preferring_own_keys, store_variables
from branchwork.execution.request import StageRequest
from branchwork.execution.worker import perform
from branchwork.store import open_store
from branchwork.store.urls import probe
from support.relay import Relay

KEYS = {
    "AWS_ACCESS_KEY_ID": "AccessKeyId",
    "AWS_SECRET_ACCESS_KEY": "SecretAccessKey",
    "AWS_SESSION_TOKEN": "SessionToken",
}


def temporary_keys(**options):
    sts = boto3.Session().client("sts", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    role = {"RoleArn": "arn:minio:iam:::role/unused", "RoleSessionName": "test"}
    keys = sts.assume_role(**role, **options)["Credentials"]
    return {name: keys[field] for name, field in KEYS.items()}


def use(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def relay(s3_url, monkeypatch):
    with Relay(os.environ["AWS_ENDPOINT_URL"]) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        yield relay


def test_the_manuals_policy_is_enough_and_reaches_no_further(s3_url, monkeypatch, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    bucket, prefix = s3_url.removeprefix("s3://").split("/")
    policy = re.search(r"```json\n(.*?)```", manual, re.S)[1]
    use(monkeypatch, temporary_keys(Policy=policy.replace("BUCKET", bucket).replace("PREFIX", prefix)))
    store = open_store(s3_url)
    (large := tmp_path / "large").write_bytes(bytes(9 * 2**20))  # sent in parts

    store.make_bucket()
    probe(store)
    store.upload("a/large", large)

    assert store.download("a/large", tmp_path / "back")
    assert (store.folders(""), store.keys("a")) == (["a"], ["a/large"])
    assert (store.get("absent"), store.size("absent")) == (None, None)
    with pytest.raises(UserError, match="AccessDenied"):
        open_store(f"{s3_url}-other").make_bucket()


def test_aws_region_alone_names_the_region_here_and_for_steps(s3_url, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", "eu-west-2")
    store, signatures = open_store(s3_url), []
    store._client.meta.events.register(
        "before-send", lambda request, **_: signatures.append(request.headers["Authorization"])
    )

    store.put("key", b"")

    assert b"/eu-west-2/s3/" in signatures[0]
    assert store_variables(os.environ)["AWS_REGION"] == "eu-west-2"


def test_a_download_that_is_cut_off_is_tried_again(s3_url, relay, tmp_path):
    store, value = open_store(s3_url), os.urandom(10**6)
    store.put("key", value)

    relay.cuts = 2
    assert (store.get("key"), relay.cuts) == (value, 0)
    relay.cuts = 2
    assert store.download("key", tmp_path / "file")
    assert ((tmp_path / "file").read_bytes(), relay.cuts) == (value, 0)
    relay.cuts = 100
    with pytest.raises(StoreError, match="failed at key"):
        store.get("key")


def test_temporary_keys_that_no_longer_work_are_named_as_such(s3_url, monkeypatch):
    use(monkeypatch, temporary_keys())
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")
    with pytest.raises(UserError, match=r"temporary keys .* have expired; renew them"):
        open_store(s3_url).get("key")

    monkeypatch.delenv("AWS_CREDENTIAL_EXPIRATION")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "FORGOTTEN")  # MinIO deletes a key once it has expired
    for ask in (open_store(s3_url).get, open_store(s3_url).size):
        with pytest.raises(UserError, match=r"refused the temporary keys .* if they have expired, renew"):
            ask("key")


def test_keys_from_a_profile_are_renewed_and_preferred_to_a_drivers(s3_url, monkeypatch, tmp_path):
    drivers, file = temporary_keys(), tmp_path / "keys.json"
    lasting = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    for name in lasting:
        monkeypatch.delenv(name)
    use(monkeypatch, dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(tmp_path / "no")))
    assert preferring_own_keys(drivers) == drivers

    def issue(variables):
        soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        fields = {field: variables[name] for name, field in KEYS.items()}
        file.write_text(json.dumps(fields | {"Version": 1, "Expiration": soon}))

    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {file}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    issue(drivers | {"AWS_ACCESS_KEY_ID": "FORGOTTEN"})
    store = open_store(s3_url)
    issue(drivers)

    assert store.create("key", b"value")
    assert preferring_own_keys(drivers | {"HF_TOKEN": "kept"}) == {"HF_TOKEN": "kept"}
    assert preferring_own_keys(lasting) == lasting


def test_a_logs_traffic_is_in_proportion_to_the_log(s3_url, relay, tmp_path):
    code = "import time\nprint('x' * 10**6)\nfor n in range(40): print(n, flush=True); time.sleep(0.1)"
    request = StageRequest(
        store=s3_url,
        campaign="trial",
        experiment="e0001",
        stage="train",
        workload={"kind": "command"},
        command=[sys.executable, "-c", code],
        params={},
        seed=1,
        root_seed=2,
        splits=None,
        resources={},
    )

    assert perform(request, ProcessLauncher(tmp_path, os.environ)).error is None

    log = open_store(s3_url).get(request.place.log)
    assert log.endswith(b"\n39\n")
    assert relay.sent < 4 * len(log)
