"""A real engine pulls from a small registry on loopback."""

import gzip
import hashlib
import io
import json
import tarfile
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest
from docker.errors import ImageNotFound

from branchwork.errors import UserError
from branchwork.execution.docker.engine import provide_image

pytestmark = pytest.mark.slow

LOGIN = b64encode(b"someone:a-password").decode()
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.contents.get(self.path.rpartition("/")[2])
        status = 401 if self.headers["Authorization"] != f"Basic {LOGIN}" else 404 if content is None else 200
        content = content if status == 200 else b""
        self.send_response(status)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Type", MANIFEST)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Docker-Content-Digest", digest(content))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(engine):
    """It has one image, of one layer, and asks for a password."""
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as files:
        files.addfile(tarfile.TarInfo(uuid4().hex))
    layer, rootfs = (
        gzip.compress(archive.getvalue()),
        {"type": "layers", "diff_ids": [digest(archive.getvalue())]},
    )
    config = json.dumps({"os": "linux", "architecture": engine.version()["Arch"], "rootfs": rootfs}).encode()

    def entry(kind, content):
        return {
            "mediaType": f"application/vnd.docker.{kind}",
            "size": len(content),
            "digest": digest(content),
        }

    parts = {
        "config": entry("container.image.v1+json", config),
        "layers": [entry("image.rootfs.diff.tar.gzip", layer)],
    }
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST} | parts).encode()
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.contents = {"": b"", "1": manifest} | {
            digest(each): each for each in (manifest, config, layer)
        }
        server.host, server.layer = f"127.0.0.1:{server.server_port}", digest(layer)
        server.image = f"{server.host}/private:1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
    with suppress(ImageNotFound):
        engine.images.remove(server.image)


def sign_in(registry, monkeypatch):
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", json.dumps({"auths": {registry.host: {"auth": LOGIN}}}))


def test_a_private_image_is_pulled_with_the_login_in_a_variable(engine, registry, monkeypatch):
    with pytest.raises(UserError, match="cannot be pulled"):
        provide_image(engine, registry.image, pull=True)
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", "someone:a-password")
    with pytest.raises(UserError, match=r"^DOCKER_AUTH_CONFIG must hold the JSON of a Docker config.json$"):
        provide_image(engine, registry.image, pull=True)
    sign_in(registry, monkeypatch)

    provide_image(engine, registry.image, pull=True)

    assert engine.images.get(registry.image).tags == [registry.image]


def test_a_pull_that_fails_midway_says_why(engine, registry, monkeypatch):
    sign_in(registry, monkeypatch)
    registry.contents[registry.layer] = gzip.compress(b"another layer")

    with pytest.raises(UserError, match=r"cannot be pulled: .*(verification failed|unexpected|digest)"):
        provide_image(engine, registry.image, pull=True)
