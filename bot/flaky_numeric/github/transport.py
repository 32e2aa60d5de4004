"""Sends HTTP requests through the environment's proxies, and gives the token to one server only.

It uses the standard library, because a GPU runner with no package index has only the wheels it was given.
"""

import base64
import contextlib
import functools
import http.client
import ipaddress
import os
import re
import ssl
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.error import URLError
from urllib.parse import SplitResult, unquote_to_bytes, urljoin, urlsplit

from flaky_numeric.github.errors import GitHubError

MAX_REDIRECTS = 20
CHUNK_BYTES = 2**16

CONNECTION_ERRORS = (OSError, http.client.HTTPException, ValueError)
"""What a request raises if it gets no whole answer. The error's text may hold a signed URL."""

_HEADERS = {"Accept": "application/vnd.github+json", "User-Agent": "flaky-numeric"}
_PROXY_REFUSAL = re.compile(r"Tunnel connection failed: (\d{3})")
_REDIRECTS = (301, 302, 303, 307, 308)
# The other redirects ask for a GET, whose success would be taken for the write's.
_REDIRECTS_OF_A_WRITE = (301, 307, 308)


class MisdirectedError(Exception):
    """Says that a link or a redirect leads where the request must not go, or that redirects never end."""


class Transport:
    """Sends one request at a time. Whether to repeat a request is left to the caller."""

    def __init__(self, api_url: str, token: str) -> None:
        self._api_url, self._token = api_url, token
        self._openers = functools.cache(_opener_for)

    @contextlib.contextmanager
    def send(
        self, verb: str, url: str, timeout: float, body: bytes | None = None, allow_other_hosts: bool = False
    ) -> Iterator[http.client.HTTPResponse]:
        """Send a request, follow its redirects, and yield the last response with its body unread."""
        headers = _HEADERS | {"Authorization": f"Bearer {self._token}"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        for _ in range(MAX_REDIRECTS):
            target = urlsplit(url)
            if _origin(target) != _origin(urlsplit(self._api_url)):
                if not allow_other_hosts:
                    raise MisdirectedError
                headers.pop("Authorization", None)
            request = urllib.request.Request(url, body, headers, method=verb)
            if proxy := _proxy_for(target):
                _route_through(proxy, request)
            with self._openers(target.scheme).open(request, timeout=timeout) as response:
                if not (response.status in _REDIRECTS and (location := response.headers.get("location"))):
                    yield response
                    return
            if verb != "GET" and response.status not in _REDIRECTS_OF_A_WRITE:
                raise MisdirectedError
            url = urljoin(url, location)
        raise MisdirectedError


def chunks_of(response: http.client.HTTPResponse) -> Iterator[bytes]:
    """Yield a response's body in pieces, and raise if it ends before its stated length."""
    yield from iter(lambda: response.read(CHUNK_BYTES), b"")
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)


def cause_of(error: Exception) -> str:
    """Return a few words on what broke a request. The error's own text may hold a signed URL."""
    if refusal := _PROXY_REFUSAL.search(str(error)):
        return f"the proxy answered {refusal[1]}"
    return type(error.__context__ if isinstance(error, URLError) and error.__context__ else error).__name__


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _proxy_for(url: SplitResult) -> str | None:
    """Return the proxy that the environment names for a URL, unless `no_proxy` exempts the host."""
    proxies = urllib.request.getproxies()
    # `all_proxy` often names a SOCKS proxy that is meant for other programs.
    for_all = None if proxies.get("all", "").startswith("socks") else proxies.get("all")
    address = proxies.get(url.scheme) or for_all
    if not address or urllib.request.proxy_bypass(url.netloc) or _is_in_exempt_network(url, proxies):
        return None
    return address if "://" in address else f"http://{address}"


def _route_through(proxy: str, request: urllib.request.Request) -> None:
    scheme, _, rest = proxy.partition("://")
    if scheme.lower() != "http":
        # urllib would speak plain HTTP to any proxy, and so send its password in clear.
        raise GitHubError(f"the proxy for {request.type} cannot be used: its URL must begin with http://")
    # A password may hold a `/` or a `#` that nobody has escaped.
    credentials, _, location = rest.rpartition("@")
    if credentials:
        pair = unquote_to_bytes(credentials if ":" in credentials else f"{credentials}:")
        request.add_header("Proxy-Authorization", f"Basic {base64.b64encode(pair).decode()}")
    # Or urllib would name the proxy as the host that is wanted.
    request.add_header("Host", request.host)
    try:
        address = urlsplit(f"//{location}")
        request.set_proxy(address.netloc if address.port else f"{address.netloc.rstrip(':')}:80", "http")
    except ValueError:
        # The error's own text may hold the password.
        raise GitHubError(f"the proxy for {request.type} cannot be used: its URL is malformed") from None


def _is_in_exempt_network(url: SplitResult, proxies: dict[str, str]) -> bool:
    """Return whether the host is an address in a range that `no_proxy` lists, such as `10.0.0.0/8`."""
    for entry in proxies.get("no", "").split(","):
        # Most hosts and most entries are names, which raise this.
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def _opener_for(scheme: str) -> urllib.request.OpenerDirector:
    """Return an opener that speaks only HTTP, and gives back every response, redirects and errors too."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    if scheme == "https":
        opener.add_handler(urllib.request.HTTPSHandler(context=_tls_context()))
    return opener


def _tls_context() -> ssl.SSLContext:
    """Return a context that trusts the system's authorities, certifi's, and those that the job names."""
    # OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR by itself.
    context = ssl.create_default_context()
    # A slim container may have no authorities of its own. The GPU job does not install certifi.
    with contextlib.suppress(ImportError):
        import certifi

        context.load_verify_locations(certifi.where())
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
        # The variable may be meant for another container. If the bundle was needed, the handshake fails.
        with contextlib.suppress(OSError):
            context.load_verify_locations(**{"capath" if Path(bundle).is_dir() else "cafile": bundle})
    return context
