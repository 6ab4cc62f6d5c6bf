"""What the server answers to, and what it refuses."""

import io
import os
import shutil
import signal
import socket
import subprocess
import tarfile
from base64 import b64encode
from pathlib import Path

import httpx
import pytest

from branchwork import api
from branchwork.errors import UserError
from branchwork.report.links import campaign_path, checkpoint_path, experiment_path, winner_path
from branchwork.store import open_store
from branchwork.store.checkpoints import Checkpoints
from branchwork.store.layout import CampaignKeys
from branchwork.ui.server import serve
from support import edited_original as edited
from support.project import BRANCHWORK
from support.serving import serving
from support.watched import MARKUP, trained


@pytest.fixture
def client(folder_store):
    with serving(folder_store) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        yield client


def test_the_winner_s_address_leads_to_its_files_and_a_link_in_them_stays_a_link(folder_store, fill, client):
    winner = fill(folder_store)
    moved = client.get(winner_path("trial")).next_request.url
    assert (moved.path, moved.fragment) == (f"/{experiment_path('trial', winner)}", "files")
    with tarfile.open(fileobj=io.BytesIO(client.get(checkpoint_path("trial", winner)).content)) as archive:
        assert archive.extractfile(f"trial-{winner}/deep/model.pt").read() == b"\0\1"
        assert archive.getmember(f"trial-{winner}/deep/link").issym()
    assert (
        client.get("campaigns/trial/report.html").text
        == api.report(
            "trial", store=folder_store.url, out=Path(folder_store.url).with_name("report.html")
        ).read_text()
    )


def test_no_address_reaches_a_file_outside_the_campaign(folder_store, fill, client, tmp_path):
    winner = fill(folder_store)
    here, keys = experiment_path("trial", winner), CampaignKeys("trial").stage(winner, "val")
    for key in (f"{keys.artifacts}/link", keys.log):
        Path(folder_store.url, key).parent.mkdir(exist_ok=True)
        Path(folder_store.url, key).symlink_to(tmp_path / "outside.txt")
    up = "%2e%2e/" * 7
    for path in (
        f"{here}/files/train/{up}outside.txt",
        f"{here}/files/train/{up.replace('/', '%2f')}outside.txt",
        f"{here}/files/checkpoint/{tmp_path}/outside.txt",
        f"{here}/files/checkpoint/deep/link",
        f"{here}/files/val/link",
        f"{here}/files/%2e%2e/plot.svg",
        f"{here}/files/train/%00",
        f"{here}/logs/val",
        f"{here}/logs/%2e%2e",
        "campaigns/%2e%2e",
        "campaigns/trial/experiments/%2e%2e/logs/train",
    ):
        assert client.get(f"{path}?download").status_code == 404, path
    assert "not the campaign" not in client.get(here).text


def test_a_log_or_a_file_is_never_sent_as_markup(folder_store, fill, client):
    here = experiment_path("trial", fill(folder_store))
    for path, kind in (
        ("logs/train", "text/plain"),
        ("files/train/plot.svg?download", "application/octet-stream"),
    ):
        response = client.get(f"{here}/{path}")
        assert MARKUP in response.text
        assert response.headers["content-type"].startswith(kind)
        assert response.headers["x-content-type-options"] == "nosniff"
        assert "sandbox" in response.headers["content-security-policy"]


def test_it_only_reads_and_says_what_is_wrong_with_a_request(folder_store, client):
    assert client.get("/").status_code == 200
    assert not Path(folder_store.url).exists()
    trained(folder_store, experiments=2)
    assert {client.request(verb, "campaigns/trial").status_code for verb in ("POST", "PUT", "DELETE")} == {
        405
    }
    for path, code, cause in (
        ("campaigns/trail", 404, "no campaign trail"),
        ("campaigns/trial/experiments/e0009", 404, "no experiment e0009"),
        ("campaigns/trial/experiments?sort=size", 400, "no column size"),
        ("campaigns/trial/experiments?page=two", 400, "not the number of a page"),
        ("compare?name=trial", 400, "two or more"),
    ):
        response = client.get(path)
        assert (response.status_code, cause in response.text) == (code, True), path


def test_a_campaign_that_is_deleted_and_run_again_is_not_shown_as_it_was(folder_store, client):
    trained(folder_store, experiments=3)
    unchanged = {"If-None-Match": client.get("campaigns/trial").headers["etag"]}
    assert client.get("campaigns/trial", headers=unchanged).status_code == 304
    api.delete("trial", store=folder_store.url)
    trained(folder_store, experiments=2)
    page = client.get("campaigns/trial", headers=unchanged).text
    assert ("e0002" in page, "e0003" in page) == (True, False)


def test_a_pruned_checkpoint_is_called_so(folder_store, fill, client):
    winner = fill(folder_store)
    Checkpoints(folder_store, "trial").prune([winner], format_1=False)
    assert "was pruned" in client.get(experiment_path("trial", winner)).text
    assert client.get(checkpoint_path("trial", winner)).status_code == 410


def test_a_store_of_the_first_format_is_served(folder_store, client):
    shutil.copytree(Path(__file__).parents[1] / "stores/format-1/store", folder_store.url)
    winner = api.status("kept", store=folder_store.url).winner
    assert f"{winner} wins" in client.get("campaigns/kept").text
    (name,) = next(Path(folder_store.url).glob(f"**/{winner}/train/checkpoint/*")).iterdir()
    response = client.get(f"{experiment_path('kept', winner)}/files/checkpoint/{name.name}?download")
    assert response.content == name.read_bytes()


def test_without_a_password_it_answers_only_to_the_names_of_loopback(client):
    names = ("localhost:1", "[::1]:1", "127.0.0.1", "localhost.example", "127.0.0.1.example:80")
    assert [client.get("/", headers={"Host": name}).status_code for name in names] == [200] * 3 + [403] * 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.parametrize(("password", "status"), [(None, "403"), ("secret", "200")])
def test_another_user_of_the_machine_needs_a_password(folder_store, password, status):
    with serving(folder_store, password) as url:
        os.seteuid(65534)  # a socket belongs to the user who made it
        try:
            visitor = socket.socket()
        finally:
            os.seteuid(0)
        with visitor:
            visitor.connect(("127.0.0.1", httpx.URL(url).port))
            login = b64encode(b"me:secret").decode()
            visitor.sendall(
                f"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {login}\r\n\r\n".encode()
            )
            assert visitor.recv(100).decode().split()[1] == status


def test_with_a_password_every_page_asks_for_it(folder_store):
    with serving(folder_store, "pä:ss") as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert client.get("/").headers["www-authenticate"].startswith("Basic")
        assert client.get("/campaigns/any", auth=("me", "pä")).status_code == 401
        assert client.get("/", headers={"Authorization": "Basic x"}).status_code == 401
        assert client.get("/", auth=("me", "pä:ss"), headers={"Host": "lab.example"}).status_code == 200
        assert client.get("/health").text == "ok"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_it_does_not_listen_beyond_loopback_without_a_password(folder_store, host):
    with pytest.raises(UserError, match="needs a password"):
        serve(folder_store, host, 0, None, pytest.fail)


def test_a_port_in_use_is_named(folder_store):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="it is in use"):
        serve(folder_store, "127.0.0.1", taken.getsockname()[1], None, pytest.fail)


@pytest.mark.parametrize(
    ("stop", "launcher"),
    [
        pytest.param(signal.SIGINT, [], id="ctrl-c"),
        pytest.param(signal.SIGINT, ["sh", "-c", 'trap "" INT; exec "$@"', "sh"], id="background-job"),
        pytest.param(signal.SIGTERM, [], id="sigterm"),
    ],
)
def test_the_command_prints_its_address_and_stops_at_a_signal(tmp_path, monkeypatch, stop, launcher):
    trained(open_store(tmp_path / ".branchwork"), experiments=2)
    monkeypatch.setenv("BRANCHWORK_UI_PASSWORD", "secret")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*launcher, *BRANCHWORK, "ui", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(trust_env=False, timeout=60) as client:
                assert client.get(url).status_code == 401
                assert "trial" in client.get(url, auth=("", "secret")).text
        finally:
            server.send_signal(stop)
        assert "Traceback" not in server.communicate(timeout=60)[1]
    assert server.returncode == 130


def test_every_page_with_a_result_has_its_caveats(folder_store, client):
    edited.run(folder_store, edited.overfitted, edited.SELF_SCORED)
    trained(folder_store, "other", experiments=2)
    assert "self-scored" in client.get("").text
    pages = [experiment_path("trial", id) for id in (edited.ORIGINAL, edited.EDIT)]
    for page in (*pages, campaign_path("trial"), "compare?name=trial&name=other"):
        text = client.get(page).raise_for_status().text
        assert "the code scores itself" in text
        assert "e0002 led on validation, but was worse than the original" in text
