"""Holds the fake GitHub's git objects and branches, and the pull requests that are opened from them."""

import base64
import hashlib
import json
from urllib.parse import unquote


class Refusal(Exception):
    pass


class FakeGit:
    def __init__(self, hub):
        self.objects, self.branches, self.pulls, self._hub = {}, {}, [], hub
        self.can_push = self.can_open_pulls = True

    def push(self, branch, files, message="A change", mode="100644", amend=False):
        """Commit files to a branch as a person would, and return the commit."""
        tip = self.objects.get(self.branches.get(branch))
        entries = [{"path": path, "mode": mode, "content": text} for path, text in files.items()]
        tree = self._tree_with(tip and tip["tree"]["sha"], entries)
        parents = [parent["sha"] for parent in tip["parents"]] if amend else [tip["sha"]] if tip else []
        self.branches[branch] = self._commit_of(tree, tip["message"] if amend else message, parents)
        return self.branches[branch]

    def file(self, branch, path):
        """Return a file's mode and text."""
        entry = self.objects[self.branches[branch]]["tree"]
        for name in path.split("/"):
            entry = next(child for child in self.objects[entry["sha"]]["tree"] if child["path"] == name)
        return entry["mode"], base64.b64decode(self.objects[entry["sha"]]["content"]).decode()

    def status_of(self, base, head):
        if head not in self.objects:
            return "ahead"
        return "identical" if base == head else "ahead" if self._contains(head, base) else "diverged"

    def _contains(self, commit, ancestor):
        parents = (parent["sha"] for parent in self.objects[commit]["parents"])
        return commit == ancestor or any(self._contains(parent, ancestor) for parent in parents)

    def _stored(self, **fields):
        sha = hashlib.sha1(json.dumps(fields).encode()).hexdigest()
        self.objects[sha] = {"sha": sha, **fields}
        return sha

    def _commit_of(self, tree, message, parents):
        # Like a real one's time, the number makes each commit unlike any other.
        parents = [{"sha": parent} for parent in parents]
        return self._stored(
            tree={"sha": tree}, message=message, parents=parents, node_id=str(len(self.objects))
        )

    def _tree_with(self, base, entries):
        listed = {entry["path"]: entry for entry in self.objects[base]["tree"]} if base else {}
        for entry in entries:
            name, _, rest = entry["path"].partition("/")
            if rest:
                sha = self._tree_with(listed.get(name, {}).get("sha"), [entry | {"path": rest}])
            else:
                sha = self._stored(content=base64.encodebytes(entry["content"].encode()).decode())
            listed[name] = {"path": name, "mode": "040000" if rest else entry["mode"], "sha": sha}
        return self._stored(tree=sorted(listed.values(), key=lambda entry: entry["path"]))

    def _check_may_push(self):
        if not self.can_push:
            raise Refusal(403, "Resource not accessible by integration")

    def create_tree(self, request):
        self._check_may_push()
        return 201, {"sha": self._tree_with(request.body["base_tree"], request.body["tree"])}

    def create_commit(self, request):
        self._check_may_push()
        return 201, {"sha": self._commit_of(*(request.body[key] for key in ("tree", "message", "parents")))}

    def get_branch(self, _, name):
        if unquote(name) not in self.branches:
            raise Refusal(404, "Not Found")
        return 200, {"object": {"sha": self.branches[unquote(name)]}}

    def create_branch(self, request):
        if (name := request.body["ref"].removeprefix("refs/heads/")) in self.branches:
            raise Refusal(422, "Reference already exists")
        self.branches[name] = request.body["sha"]
        return 201, {"object": {"sha": request.body["sha"]}}

    def move_branch(self, request, name):
        if not (request.body.get("force") or self._contains(request.body["sha"], self.branches[name])):
            raise Refusal(422, "Update is not a fast forward")
        self.branches[name] = request.body["sha"]
        return 200, {"object": {"sha": request.body["sha"]}}

    def list_pulls(self, request):
        own = (pull for pull in reversed(self.pulls) if f"o:{pull['head']['ref']}" == request.query["head"])
        return 200, [pull for pull in own if request.query.get("state", "open") in ("all", pull["state"])]

    def create_pull(self, request):
        given = request.body
        if not self.can_open_pulls:
            raise Refusal(403, "GitHub Actions is not permitted to create or approve pull requests.")
        if any(pull["head"]["ref"] == given["head"] and pull["state"] == "open" for pull in self.pulls):
            raise Refusal(422, "Validation Failed")
        ends = {end: {"ref": given[end], "sha": self.branches[given[end]]} for end in ("head", "base")}
        self.pulls.append(
            given | ends | {"number": 900 + len(self.pulls), "state": "open", "user": self._hub.user}
        )
        return 201, self.pulls[-1]

    def edit_pull(self, request, number):
        (pull := self.pulls[int(number) - 900]).update(request.body or {})
        return 200, pull


GIT_ROUTES = {
    r"GET /git/(?:trees|blobs)/(\w+)": lambda git, _, sha: (200, git.objects[sha]),
    "POST /git/trees": FakeGit.create_tree,
    "POST /git/commits": FakeGit.create_commit,
    "GET /git/ref/heads/(.+)": FakeGit.get_branch,
    "POST /git/refs": FakeGit.create_branch,
    "PATCH /git/refs/heads/(.+)": FakeGit.move_branch,
    "POST /pulls": FakeGit.create_pull,
    r"(?:GET|PATCH) /pulls/(9\d\d)": FakeGit.edit_pull,
}
