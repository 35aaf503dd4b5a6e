"""HTTP as pip's settings ask for it: certificates, trusted hosts, a proxy and credentials."""

import functools
import ssl
import warnings
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InsecureRequestWarning

from edgebuild.core import process
from edgebuild.core.credentials import public_url
from edgebuild.core.errors import DownloadError
from edgebuild.core.files import human_size
from edgebuild.core.http import HttpStatusError, new_session
from edgebuild.wheels.pip_settings import PipSettings

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_CONNECT_SECONDS = 10
_KEYRING_SECONDS = 60


class Page(NamedTuple):
    address: str  # after any redirect
    content: bytes


class Transport:
    def __init__(self, settings: PipSettings, page_limit: int) -> None:
        self._page_limit = page_limit
        self._settings = settings
        self._adapter = _Adapter(settings)
        self.session = new_session(self._adapter)

    def log_in(self, address: str) -> None:
        """Send the address's login with every later request to its host. requests itself reads ~/.netrc."""
        parts = urlsplit(address)
        if not parts.username or _origin(address) in self._adapter.logins:
            return
        user, password = unquote(parts.username), unquote(parts.password or "")
        if not password and self._settings.asks_keyring:
            password = _keyring_password(address, user)
        self._adapter.logins[_origin(address)] = (user, password)

    def has_login(self, address: str) -> bool:
        return _origin(address) in self._adapter.logins or bool(requests.utils.get_netrc_auth(address))

    def page(self, address: str, *, read: bool = True) -> Page | None:
        """None if there is no such page. Without `read`, its content is left empty."""
        timeouts = (min(_CONNECT_SECONDS, self._settings.timeout), self._settings.timeout)
        try:
            with self.session.get(address, headers={"Accept": _ACCEPT}, stream=True, timeout=timeouts) as response:
                if response.status_code in (requests.codes.not_found, requests.codes.gone):
                    return None
                if not response.ok:
                    raise HttpStatusError(address, response)
                return Page(response.url, _content(response, self._page_limit) if read else b"")
        except (requests.RequestException, ValueError) as cause:
            # The cause is dropped, since its text repeats the address with the password.
            raise DownloadError(
                "download-failed",
                f"Could not read {public_url(address)} ({type(cause).__name__}).",
                "Check the address, the network, and pip's proxy and cert settings.",
            ) from None

    def small_file(self, address: str) -> bytes:
        """Nothing if the server will not give it: some forbid what they lack."""
        try:
            page = self.page(address)
        except HttpStatusError as failure:
            if failure.status not in (requests.codes.unauthorized, requests.codes.forbidden):
                raise
            return b""
        return page.content if page else b""


def _keyring_password(address: str, user: str) -> str:
    for service in (public_url(address), _origin(address)[1]):
        answer = process.run(["keyring", "get", service, user], timeout=_KEYRING_SECONDS)
        if answer.ok:
            return answer.stdout.strip("\n")
    return ""


def _content(response: requests.Response, limit: int) -> bytes:
    content = bytearray()
    for chunk in response.iter_content(2**16):
        content += chunk
        if len(content) > limit:
            raise DownloadError(
                "download-too-large",
                f"{public_url(response.url)} is larger than {human_size(limit)}, the limit for an index's page.",
                "Check that the address is that of a package index.",
            )
    return bytes(content)


class _Adapter(HTTPAdapter):
    """Decides for each request, so that a link or a redirect to another host gets no password and no trust."""

    def __init__(self, settings: PipSettings) -> None:
        super().__init__()
        self._settings = settings
        self.logins: dict[tuple[str, str], tuple[str, str]] = {}

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:  # type: ignore[override]
        address, settings = request.url or "", self._settings
        if _origin(address) in self.logins:
            request.prepare_auth(self.logins[_origin(address)])
        if settings.trusts(address):
            options["verify"] = False
        elif settings.cert:
            options["verify"] = settings.cert
        if settings.proxy:
            options["proxies"] = {"http": settings.proxy, "https": settings.proxy}
        options["cert"] = settings.client_cert
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InsecureRequestWarning)
            return super().send(request, **options)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify is True and host["scheme"] == "https":
            pool["ssl_context"] = self._system_certificates
        return host, pool

    @functools.cached_property
    def _system_certificates(self) -> ssl.SSLContext:
        """pip trusts the system's authorities, such as a company's own, beside those that requests brings."""
        return ssl.create_default_context()


def _origin(address: str) -> tuple[str, str]:
    parts = urlsplit(address)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()
