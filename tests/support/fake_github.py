"""Serves a stateful GitHub on loopback, with paging, permissions, size limits and injectable faults."""

import base64
import difflib
import io
import itertools
import json
import re
import threading
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from support.fake_git import GIT_ROUTES, FakeGit, Refusal

TOKEN = "ghs_TheFakeServersOnlyToken0123456789"
BOT = {"login": "github-actions[bot]", "type": "Bot"}
PERSON = {"login": "maintainer", "type": "User"}
HEAD, BASE, MERGE_BASE = "a" * 40, "b" * 40, "c" * 40
PULL = 7

FAULTS = {
    "5xx": (502, {"message": "Bad Gateway"}, {}),
    "secondary limit": (403, {"message": "You have exceeded a secondary rate limit."}, {}),
    "primary limit": (
        403,
        {"message": "API limit"},
        {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"},
    ),
    "429": (429, {"message": "Too many requests"}, {"Retry-After": "3"}),
    "dropped": None,
    "reply lost": None,
    "5xx after the write": (500, {"message": "Server Error"}, {}),
}
_AFTER_THE_WRITE = ("reply lost", "5xx after the write")


@dataclass
class Exchange:
    verb: str
    path: str
    query: dict
    body: object
    token: str
    host: str = ""
    proxy_credentials: str = ""
    status: int = 0
    reply: object = None
    headers: dict = field(default_factory=dict)


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


class FakeGitHub:
    def __init__(self, prefix="", tls=None):
        self.prefix, self.user, self.can_write, self.has_issues = prefix, BOT, True, True
        self.comments, self.issues, self.labels, self.artifacts = [], [], set(), []
        self.head, self.head_repository, self.files = HEAD, (1, "o:change"), {}
        """`head_repository` is an id and `owner:branch`. Every owner's repository is named `r`."""
        self.base, self.base_ref, self.base_repository, self.pull_state = BASE, "main", "o/r", "open"
        self.workflow_runs = []
        """The runs, newest first, as GitHub lists them. A run with no `path` belongs to every workflow."""
        self.comparisons = {}
        """The status of each `base...head` that is not simply `ahead`."""
        self.parents, self.mainline = {}, []
        """Each known commit's parents; and the default branch's `(time, commit)`, newest first."""
        self.omits_patches, self.can_read_actions = False, True
        self.git = FakeGit(self)
        self.traffic, self.faults, self.before = [], {}, {}
        self._ids, self._lock = itertools.count(100), threading.RLock()
        # Artifacts are served from a second port, as GitHub's are from another host.
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _handler(self)) for _ in range(2)]
        scheme = "https" if tls else "http"
        if tls:
            for server in self._servers:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
        self.origin, self._storage = (
            f"{scheme}://127.0.0.1:{server.server_port}" for server in self._servers
        )
        self.url = self.origin + prefix

    def __enter__(self):
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def add_comment(self, body, user=PERSON):
        self.comments.append({"id": next(self._ids), "body": body, "user": user})
        return self.comments[-1]

    def add_issue(self, title, body="", user=PERSON, labels=(), **fields):
        issue = {"number": next(self._ids), "title": title, "body": body, "user": user, "state": "open"}
        self.issues.append(issue | {"labels": [{"name": name} for name in labels], **fields})
        return self.issues[-1]

    def add_artifact(self, name, content, media_type="application/zip", run=None, **fields):
        """Add an artifact whose `content` is bytes, or the files to zip by name.

        With no `run`, every run lists the artifact.
        """
        content = zipped(content) if isinstance(content, dict) else content
        listed = {"id": next(self._ids), "name": name, "size_in_bytes": len(content), "expired": False}
        listed |= {"workflow_run": {"id": run}} if run else {}
        self.artifacts.append((listed | fields, content, media_type))

    @property
    def open_issues(self):
        return [issue for issue in self.issues if issue["state"] == "open"]

    @property
    def writes(self):
        return [call for call in self.traffic if call.verb != "GET" and "graphql" not in call.path]

    def answer(self, request):
        """Return the answer to a request, or None if the connection is to be dropped.

        A fault is a name in FAULTS, or an answer.
        """
        number = len(self.traffic)
        self.traffic.append(request)
        self.before.pop(number, lambda: None)()
        fault = self.faults.get(number) or self.faults.get("always")
        if not fault or fault in _AFTER_THE_WRITE:
            with self._lock:
                try:
                    request.status, reply = self._route(request)
                except Refusal as refusal:
                    request.status, reply = refusal.args[0], {"message": refusal.args[1]}
                request.reply = reply if isinstance(reply, bytes) else json.loads(json.dumps(reply))
        if isinstance(fault, tuple):
            return fault
        return FAULTS[fault] if fault else (request.status, request.reply, request.headers)

    def _route(self, request):
        if request.path.startswith("/storage/"):
            _, content, media_type = self._artifact(request.path.rpartition("/")[2])
            request.headers["Content-Type"] = media_type
            return 200, content
        if request.token != TOKEN:
            raise Refusal(401, "Bad credentials")
        if request.path.endswith("/graphql"):
            return 200, {"data": {"viewer": {"login": self.user["login"]}}}
        if (request.verb != "GET" and not self.can_write) or (
            request.path.endswith("/user") and self.user["type"] == "Bot"
        ):
            raise Refusal(403, "Resource not accessible by integration")
        given = request.body or {}
        if len(given.get("body", "")) > 65_536 or len(given.get("title", "")) > 256:
            raise Refusal(422, "Validation Failed")
        path = request.path.removeprefix(self.prefix).removeprefix("/repos/o/r")
        for pattern, handle in _ROUTES.items():
            if match := re.fullmatch(pattern, f"{request.verb} {path}"):
                return handle(self, request, *match.groups())
        raise Refusal(404, "Not Found")

    def _page(self, request, items):
        size, page = min(100, int(request.query.get("per_page", 30))), int(request.query.get("page", 1))
        if len(items) > size * page:
            following = urlencode(request.query | {"page": page + 1})
            request.headers["Link"] = f'<{self.origin}{request.path}?{following}>; rel="next"'
        return items[size * (page - 1) : size * page]

    def _pull(self):
        owner, _, branch = self.head_repository[1].partition(":")
        origin = {"id": self.head_repository[0], "full_name": f"{owner}/r"}
        return {
            "number": PULL,
            "state": self.pull_state,
            "head": {"sha": self.head, "ref": branch, "repo": origin},
            "base": {"sha": self.base, "ref": self.base_ref, "repo": {"full_name": self.base_repository}},
        }

    def _list_pulls(self, request):
        if request.query.get("head", "").startswith("o:flaky-numeric/"):
            return self.git.list_pulls(request)
        is_asked_for = request.query.get("head") in (None, self.head_repository[1])
        return 200, [self._pull()] if is_asked_for and self.pull_state == "open" else []

    def _list_pulls_of_commit(self, _, commit):
        """List a commit's pull requests. GitHub leaves out those from forks."""
        return 200, [self._pull()] if commit == self.head and self.head_repository[0] == 1 else []

    def _compare(self, _, span):
        status = self.comparisons.get(span) or self.git.status_of(*span.split("..."))
        return 200, {"status": status, "merge_base_commit": {"sha": MERGE_BASE}}

    def _commit(self, _, commit):
        if commit in self.git.objects:
            return 200, self.git.objects[commit]
        if commit not in self.parents:
            raise Refusal(404, "Not Found")
        return 200, {"sha": commit, "parents": [{"sha": parent} for parent in self.parents[commit]]}

    def _list_commits(self, request):
        until = request.query.get("until", "9999")
        return 200, self._page(request, [{"sha": commit} for time, commit in self.mainline if time <= until])

    def _list_workflow_runs(self, request, file):
        query = request.query
        matching = [
            run
            for run in self.workflow_runs
            if run.get("path", file).rpartition("/")[2] == file
            and query.get("status") in (None, run.get("status"), run.get("conclusion"))
            and query.get("branch") in (None, run.get("head_branch"))
            and query.get("event") in (None, run.get("event"))
        ]
        return 200, {"total_count": len(matching), "workflow_runs": self._page(request, matching)}

    def _list_files(self, request):
        listed = []
        for name, (old, new) in self.files.items():
            patch = "\n".join(list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:])
            entry = {"filename": name, "status": "modified" if old else "added", "changes": 2}
            listed.append(entry if self.omits_patches else entry | {"patch": patch})
        return 200, self._page(request, listed)

    def _content(self, request, path):
        text = dict(zip((MERGE_BASE, self.head), self.files[unquote(path)], strict=True))[
            request.query["ref"]
        ]
        return 200, {
            "type": "file",
            "encoding": "base64",
            "content": base64.encodebytes(text.encode()).decode(),
        }

    def _list_issues(self, request):
        query = request.query
        matching = [
            issue
            for issue in reversed(self.issues)
            if query.get("state", "open") in ("all", issue["state"])
            and ("labels" not in query or {"name": query["labels"]} in issue["labels"])
            and query.get("creator") in (None, issue["user"]["login"])
            and issue.get("updated_at", "9999") >= query.get("since", "")
        ]
        return 200, self._page(request, matching)

    def _create_issue(self, request):
        if not self.has_issues:
            raise Refusal(410, "Issues are disabled for this repo")
        return 201, self.add_issue(user=self.user, **request.body)

    def _edit_issue(self, request, number):
        issue, given = _find(self.issues, "number", number), dict(request.body)
        if "labels" in given:
            given["labels"] = [{"name": name} for name in given["labels"]]
        issue.update(given)
        return 200, issue

    def _add_labels(self, request, number):
        labels = _find(self.issues, "number", number)["labels"]
        labels += [{"name": name} for name in request.body["labels"] if {"name": name} not in labels]
        return 200, labels

    def _create_label(self, request):
        if request.body["name"] in self.labels or len(request.body["description"]) > 100:
            raise Refusal(422, "Validation Failed")
        self.labels.add(request.body["name"])
        return 201, request.body

    def _edit_comment(self, request, number):
        (comment := _find(self.comments, "id", number)).update(request.body)
        return 200, comment

    def _delete_comment(self, _, number):
        self.comments.remove(_find(self.comments, "id", number))
        return 204, b""

    def _artifact(self, number):
        return next(artifact for artifact in self.artifacts if artifact[0]["id"] == int(number))

    def _list_artifacts(self, request, run):
        if not self.can_read_actions:
            raise Refusal(403, "Resource not accessible by integration")
        own = {"id": int(run)}
        listed = [artifact for artifact, *_ in self.artifacts if artifact.get("workflow_run", own) == own]
        return 200, {"artifacts": self._page(request, listed)}

    def _redirect_to_artifact(self, request, number):
        request.headers["Location"] = f"{self._storage}/storage/{number}?signature=private"
        return 302, b""


def _find(items, key, number):
    for item in items:
        if item[key] == int(number):
            return item
    raise Refusal(404, "Not Found")


_ROUTES = {
    "GET /user": lambda hub, _: (200, hub.user),
    "GET /pulls": FakeGitHub._list_pulls,
    f"GET /pulls/{PULL}": lambda hub, _: (200, hub._pull()),
    f"GET /pulls/{PULL}/files": FakeGitHub._list_files,
    **{
        pattern: lambda hub, *given, handle=handle: handle(hub.git, *given)
        for pattern, handle in GIT_ROUTES.items()
    },
    "GET /contents/(.+)": FakeGitHub._content,
    "GET /compare/(.+)": FakeGitHub._compare,
    "GET /git/commits/([^/]+)": FakeGitHub._commit,
    "GET /commits": FakeGitHub._list_commits,
    "GET /commits/([^/]+)/pulls": FakeGitHub._list_pulls_of_commit,
    f"GET /issues/{PULL}/comments": lambda hub, request: (200, hub._page(request, hub.comments)),
    f"POST /issues/{PULL}/comments": lambda hub, request: (
        201,
        hub.add_comment(request.body["body"], hub.user),
    ),
    r"PATCH /issues/comments/(\d+)": FakeGitHub._edit_comment,
    r"DELETE /issues/comments/(\d+)": FakeGitHub._delete_comment,
    "GET /issues": FakeGitHub._list_issues,
    "POST /issues": FakeGitHub._create_issue,
    r"PATCH /issues/(\d+)": FakeGitHub._edit_issue,
    r"POST /issues/(\d+)/labels": FakeGitHub._add_labels,
    "POST /labels": FakeGitHub._create_label,
    "GET /actions/workflows/([^/]+)/runs": FakeGitHub._list_workflow_runs,
    r"GET /actions/runs/(\d+)/artifacts": FakeGitHub._list_artifacts,
    r"GET /actions/artifacts/(\d+)/zip": FakeGitHub._redirect_to_artifact,
}


def _handler(hub):
    class Handler(BaseHTTPRequestHandler):
        # Connections stay open, as GitHub's do. A new one for each request would take most of the time.
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def respond(self):
            url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            token = self.headers.get("Authorization", "").rpartition(" ")[2]
            request = Exchange(
                self.command, url.path, dict(parse_qsl(url.query)), json.loads(sent or "null"), token
            )
            request.host = self.headers["Host"]
            request.proxy_credentials = self.headers.get("Proxy-Authorization", "").rpartition(" ")[2]
            if (answer := hub.answer(request)) is None:
                self.close_connection = True
                return
            status, reply, headers = answer
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(content),
                **headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)
            # A fault that states another length stands for a connection that breaks.
            self.close_connection |= "Content-Length" in headers

        do_GET = do_POST = do_PATCH = do_DELETE = respond

        def log_message(self, *_):
            pass

    return Handler
