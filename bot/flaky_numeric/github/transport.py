"""Sends HTTP requests through the environment's proxies, and gives the token to one server only."""

import contextlib
import functools
import ipaddress
import os
import ssl
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urljoin

import urllib3
from urllib3.util import Url, parse_url

MAX_REDIRECTS = 20

CONNECTION_ERRORS = (urllib3.exceptions.HTTPError, ValueError)
"""What a request raises if it gets no whole answer. The error's text may hold a signed URL."""

_HEADERS = {
    "Accept": "application/vnd.github+json",
    "Accept-Encoding": "gzip",
    "User-Agent": "flaky-numeric",
}
# The other redirects ask for a GET, whose success would be taken for the write's.
_REDIRECTS_OF_A_WRITE = (301, 307, 308)


class MisdirectedError(Exception):
    """Says that a link or a redirect leads where the request must not go, or that redirects never end."""


class Transport:
    """Holds the connections. Whether to repeat a request is left to the caller."""

    def __init__(self, api_url: str, token: str) -> None:
        self._api_url, self._token = api_url, token
        self._pools = functools.cache(_pool_for)

    @contextlib.contextmanager
    def send(
        self, verb: str, url: str, timeout: float, body: bytes | None = None, allow_other_hosts: bool = False
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Send a request, follow its redirects, and yield the last response with its body unread."""
        headers = _HEADERS | {"Authorization": f"Bearer {self._token}"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        for _ in range(MAX_REDIRECTS):
            target = parse_url(url)
            if _origin(target) != _origin(parse_url(self._api_url)):
                if not allow_other_hosts:
                    raise MisdirectedError
                headers.pop("Authorization", None)
            response = self._pools(target.scheme, _proxy_for(target)).urlopen(
                verb,
                url,
                body=body,
                headers=headers,
                timeout=timeout,
                retries=False,
                # urllib3 would keep to one proxy, although the next host may need another.
                redirect=False,
                preload_content=False,
            )
            with contextlib.closing(response):
                if not (location := response.get_redirect_location()):
                    yield response
                    return
            if verb != "GET" and response.status not in _REDIRECTS_OF_A_WRITE:
                raise MisdirectedError
            url = urljoin(url, location)
        raise MisdirectedError


def _origin(url: Url) -> tuple[str | None, str | None, int]:
    return url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80)


def _proxy_for(url: Url) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme or "") or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc or "") or _is_in_exempt_network(url, proxies):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_in_exempt_network(url: Url, proxies: dict[str, str]) -> bool:
    """Return whether the host is an address in a range that `no_proxy` lists, such as `10.0.0.0/8`."""
    for entry in proxies.get("no", "").split(","):
        # Most hosts and most entries are names, which raise this.
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def _pool_for(scheme: str | None, proxy: str | None) -> urllib3.PoolManager:
    context = _tls_context() if scheme == "https" else None
    if proxy is None:
        return urllib3.PoolManager(ssl_context=context)
    address = parse_url(proxy)
    return urllib3.ProxyManager(
        proxy,
        proxy_headers=urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth)),
        proxy_ssl_context=_tls_context() if address.scheme == "https" else None,
        ssl_context=context,
    )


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
