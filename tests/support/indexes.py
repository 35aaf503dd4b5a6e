"""Package indexes: a folder in the layout of PEP 503, and a server for it on loopback."""

import base64
import contextlib
import functools
import hashlib
import html
import http.server
import os
import threading
from urllib.parse import quote

from tests.support.binaries import pack


def publish(index, name, version, requires=(), *, tag="py3-none-any", metadata="", **attributes):
    """Add a wheel. `attributes` go on its link: `yanked=""` becomes data-yanked."""
    folder = index / name
    folder.mkdir(parents=True, exist_ok=True)
    metadata += "Metadata-Version: 2.1\n" + "".join(f"Requires-Dist: {text}\n" for text in requires)
    stem = name.replace("-", "_")
    members = {f"{stem}-{version}.dist-info/RECORD": b""}
    path = pack(folder, members, name=stem, version=version, tag=tag, metadata=metadata)
    link(path, **attributes)
    return path


def link(path, **attributes):
    data = "".join(f' data-{key.replace("_", "-")}="{html.escape(value)}"' for key, value in attributes.items())
    with (path.parent / "index.html").open("a") as page:
        page.write(f'<a href="{quote(path.name)}#sha256={sha256(path)}"{data}>{path.name}</a>\n')


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def forget_pip_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        login = self.server.login
        if login and self.headers.get("Authorization") != f"Basic {base64.b64encode(login.encode()).decode()}":
            self.send_error(401)
            return
        if self.path.startswith("http://"):  # asked as a proxy
            self.path = "/" + self.path.split("/", 3)[3]
        super().do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder, *, login=None, tls=None):
    """The server has `url`, and `requests`: each path that was asked for, with its Authorization header."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.login, server.requests = login, []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
