"""A relay on loopback in front of a real server, which a test can make faulty."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

_ERROR = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Relay:
    """`url` stands for `target`.

    The next `cuts` answers that are longer than 100 kB are cut off there. For each entry of `errors`, that
    many requests whose first line holds the key are answered with a 500. `sent` counts the requests' bytes,
    and `requests` holds the first line of each.
    """

    def __init__(self, target):
        self._target, self._port, self._open = urlsplit(target), 0, set()
        self.cuts, self.errors, self.sent, self.requests = 0, {}, 0, []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        relay = self

        class Handler(BaseRequestHandler):
            def handle(self):
                relay._serve(self.request)

        class Server(ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True

        self._server = Server(("127.0.0.1", self._port), Handler)
        self._port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self._port}{self._target.path}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        """As a server that has been killed: connections end, and new ones are refused."""
        self._server.shutdown()
        self._server.server_close()
        _end(*self._open)

    def _serve(self, client):
        self._open.add(client)
        with socket.create_connection((self._target.hostname, self._target.port)) as server:
            threading.Thread(target=self._answer, args=(server, client), daemon=True).start()
            with suppress(OSError):
                while chunk := client.recv(2**16):
                    line = chunk.partition(b"\r\n")[0].decode("latin-1")
                    if key := next((key for key, left in self.errors.items() if left and key in line), None):
                        self.errors[key] -= 1
                        client.sendall(_ERROR)
                        break
                    self.sent += len(chunk)
                    if line.endswith(" HTTP/1.1"):
                        self.requests.append(line)
                    server.sendall(chunk)
            _end(server)
        self._open.discard(client)

    def _answer(self, server, client):
        passed = 0
        with suppress(OSError):
            while chunk := server.recv(2**14):
                if (passed := passed + len(chunk)) > 100_000 and self.cuts:
                    self.cuts -= 1
                    break
                client.sendall(chunk)
        _end(client)


def _end(*connections):
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
