"""Tests redirects, proxies, certificates and Enterprise Server's paths."""

import base64
import errno
import io
import itertools
import os
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading

import pytest

from flaky_numeric.github.api import Api, User
from flaky_numeric.github.errors import GitHubError, TransientError
from support.fake_github import PULL, TOKEN, FakeGitHub

COMMENTS = f"issues/{PULL}/comments"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)


@pytest.fixture
def other():
    with FakeGitHub() as server:
        yield server


def api_of(url):
    return Api(url, "o/r", TOKEN, sleep=lambda _: None)


def redirect(status, url):
    return status, b"", {"Location": url}


@pytest.mark.parametrize("status", [301, 307])
def test_a_write_follows_a_renamed_repository(hub, status):
    hub.faults = {0: redirect(status, f"/repos/o/r/{COMMENTS}")}
    api_of(hub.url).create(COMMENTS, lambda: False, body="text")
    assert [comment["body"] for comment in hub.comments] == ["text"]


def test_a_write_that_is_told_to_read_instead_fails(hub):
    hub.faults = {0: redirect(303, f"/repos/o/r/{COMMENTS}")}
    with pytest.raises(GitHubError, match="points to another server"):
        api_of(hub.url).create(COMMENTS, lambda: False, body="text")
    assert len(hub.traffic) == 1


def test_endless_redirects_fail(hub):
    hub.faults = {"always": redirect(301, f"/repos/o/r/{COMMENTS}")}
    with pytest.raises(GitHubError):
        api_of(hub.url).get(COMMENTS, list)


@pytest.mark.parametrize("how", ["redirect", "next page"])
def test_a_request_is_not_led_to_another_server(hub, other, how):
    url = f"{other.url}/repos/o/r/{COMMENTS}"
    hub.faults = {0: redirect(301, url) if how == "redirect" else (200, [], {"Link": f'<{url}>; rel="next"'})}
    with pytest.raises(GitHubError, match="points to another server"):
        list(api_of(hub.url).pages(COMMENTS, dict))
    assert not other.traffic


def test_a_download_that_has_left_the_server_does_not_get_the_token_back(hub, other):
    hub.add_artifact("results", b"content")
    number = hub.artifacts[0][0]["id"]
    hub.faults = {0: redirect(302, f"{other.url}/storage/1")}
    other.faults = {0: redirect(302, f"{hub.url}/storage/{number}")}
    api_of(hub.url).download(f"actions/artifacts/{number}/zip", file := io.BytesIO(), 100)
    assert file.getvalue() == b"content"
    assert [request.token for request in (*hub.traffic, *other.traffic)] == [TOKEN, "", ""]


@pytest.mark.parametrize(
    "answer",
    [(200, b'{"number": ', {}), (200, b"{}", {"Content-Length": 100})],
    ids=["cut JSON", "short body"],
)
def test_an_answer_that_is_cut_off_is_asked_for_again(hub, answer):
    hub.faults = {0: answer}
    assert api_of(hub.url).get(f"pulls/{PULL}", dict)["number"] == PULL


def test_a_download_that_is_cut_off_is_asked_for_again(hub):
    hub.add_artifact("results", b"content")
    hub.faults = {1: (200, b"con", {"Content-Length": 7})}
    api_of(hub.url).download(f"actions/artifacts/{hub.artifacts[0][0]['id']}/zip", file := io.BytesIO(), 100)
    assert file.getvalue() == b"content"


def test_a_full_disk_is_not_taken_for_a_broken_download(hub):
    class FullDisk(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left")

    hub.add_artifact("results", b"content")
    with pytest.raises(OSError, match="No space left"):
        api_of(hub.url).download(f"actions/artifacts/{hub.artifacts[0][0]['id']}/zip", FullDisk(), 100)


def test_a_download_is_not_led_to_a_local_file(hub, tmp_path):
    (tmp_path / "file").write_text("content")
    hub.faults = {"always": redirect(302, (tmp_path / "file").as_uri())}
    with pytest.raises(TransientError):
        api_of(hub.url).download("actions/artifacts/1/zip", io.BytesIO(), 100)


def test_a_socks_proxy_for_all_programs_is_passed_over(hub, other, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", other.origin.replace("http", "socks5"))
    assert api_of(hub.url).get(f"pulls/{PULL}", dict)["number"] == PULL


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used_with_its_credentials(hub, other, monkeypatch, variable):
    monkeypatch.setenv(variable, other.origin.replace("http://", "me:p%40s/s#%E4@"))
    api_of(hub.url).get(f"pulls/{PULL}", dict)
    assert not hub.traffic
    assert base64.b64decode(other.traffic[0].proxy_credentials) == b"me:p@s/s#\xe4"
    assert f"http://{other.traffic[0].host}" == hub.origin


@pytest.mark.parametrize(("networks", "is_exempt"), [("name, 127.0.0.0/8", True), ("10.0.0.0/8", False)])
def test_no_proxy_may_list_a_range_of_addresses(hub, other, monkeypatch, networks, is_exempt):
    monkeypatch.setenv("http_proxy", other.origin)
    monkeypatch.setenv("no_proxy", networks)
    api_of(hub.url).get(f"pulls/{PULL}", dict)
    assert bool(hub.traffic) == is_exempt


def test_each_host_of_a_download_has_its_own_proxy(hub, other, monkeypatch):
    monkeypatch.setenv("http_proxy", other.origin)
    monkeypatch.setenv("no_proxy", hub.origin.removeprefix("http://"))
    hub.add_artifact("results", b"content")
    other.artifacts = hub.artifacts
    api_of(hub.url).download(f"actions/artifacts/{hub.artifacts[0][0]['id']}/zip", io.BytesIO(), 100)
    assert [request.path.split("/")[1] for request in hub.traffic] == ["repos"]
    assert [request.path.split("/")[1] for request in other.traffic] == ["storage"]


@pytest.mark.parametrize(("hub", "path"), [("", "/graphql"), ("/api/v3", "/api/graphql")], indirect=["hub"])
def test_where_an_app_asks_for_its_login(hub, path):
    hub.user = {"login": "app[bot]", "type": "Bot"}
    assert api_of(hub.url).is_us(User(**hub.user))
    assert [request.path for request in hub.traffic] == [path]


@pytest.fixture
def private_server(tmp_path):
    """Yield a fake GitHub with a certificate that nobody trusts, and that certificate's file."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=fake -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with FakeGitHub(tls=context) as server:
        yield server, str(certificate)


def test_a_private_authority_is_trusted_only_where_the_job_names_it(private_server, monkeypatch):
    url, certificate = private_server[0].url, private_server[1]
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, certificate)
            assert api_of(url).get(f"pulls/{PULL}", dict)["number"] == PULL
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", f"{certificate}.missing")
    with pytest.raises(TransientError, match="SSLCertVerificationError"):
        api_of(url).get(f"pulls/{PULL}", dict)


class Tunnel(socketserver.StreamRequestHandler):
    """Answers CONNECT for the user `me` with no password, and keeps what it was sent in clear."""

    def handle(self):
        head = b"".join(itertools.takewhile(bytes.strip, self.rfile))
        self.server.heads.append(head)
        if base64.b64encode(b"me:") not in head:
            return self.wfile.write(b"HTTP/1.1 407 Who?\r\n\r\n")
        port = int(head.split()[1].rpartition(b":")[2])
        with socket.create_connection(("127.0.0.1", port)) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            peers = {server: self.connection, self.connection: server}
            while data := (sender := select.select(peers, [], [])[0][0]).recv(65536):
                peers[sender].sendall(data)
        return None


@pytest.fixture
def tunnel(private_server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", private_server[1])
    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.heads, proxy.address = [], f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()


def test_https_goes_through_a_tunnel_that_does_not_see_the_token(private_server, tunnel, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://me:@{tunnel.address}")
    assert api_of(private_server[0].url).get(f"pulls/{PULL}", dict)["number"] == PULL
    (head,) = tunnel.heads
    assert TOKEN.encode() not in head
    (request,) = private_server[0].traffic
    assert (f"https://{request.host}", request.proxy_credentials) == (private_server[0].origin, "")


def test_a_proxy_that_refuses_is_named(private_server, tunnel, monkeypatch):
    monkeypatch.setenv("https_proxy", tunnel.address)
    with pytest.raises(TransientError, match="the proxy answered 407"):
        api_of(private_server[0].url).get(f"pulls/{PULL}", dict)


def test_a_tls_proxy_is_not_sent_its_password_in_clear(private_server, tunnel, monkeypatch):
    monkeypatch.setenv("https_proxy", f"https://me:@{tunnel.address}")
    with pytest.raises(GitHubError, match="must begin with http://"):
        api_of(private_server[0].url).get(f"pulls/{PULL}", dict)
    assert not tunnel.heads


def test_a_malformed_proxy_is_named_without_its_password(hub, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://me:secret%40127.0.0.1:1")
    with pytest.raises(GitHubError, match="its URL is malformed") as raised:
        api_of(hub.url).get(f"pulls/{PULL}", dict)
    assert raised.value.__suppress_context__


@pytest.mark.parametrize("proxy", ["http://127.0.0.1", "http://127.0.0.1:/"])
def test_a_proxy_with_no_port_is_asked_on_port_80(private_server, monkeypatch, proxy):
    asked = set()

    def refuse(address, *_):
        asked.add(address)
        raise ConnectionRefusedError

    monkeypatch.setenv("https_proxy", proxy)
    monkeypatch.setattr(socket, "create_connection", refuse)
    with pytest.raises(TransientError):
        api_of(private_server[0].url).get(f"pulls/{PULL}", dict)
    assert asked == {("127.0.0.1", 80)}
