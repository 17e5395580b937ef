"""As much of the Hugging Face Hub as it takes to read one flat repository through ``hf://``."""

import hashlib
import json
import re
import urllib.parse

import pytest

from tests.servers import Handler, serving

NOWHERE = "http://127.0.0.1:1"


class Repository(Handler):
    """``server.commits`` has the files of each commit, the latest last."""

    def do_GET(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        self.server.log.append(path)
        if found := re.fullmatch(r"/api/models/team/model(?:/revision/(\w+))?", path):
            self.json({"id": "team/model", "sha": f"{self.number(found[1]):040}"})
        elif found := re.fullmatch(r"/api/models/team/model/tree/(\w+)", path):
            files = self.server.commits[self.number(found[1])]
            self.json([self.described(name, data) for name, data in files.items()])
        elif found := re.fullmatch(r"/team/model/resolve/(\w+)/(.+)", path):
            data = self.server.commits[self.number(found[1])][found[2]]
            span = self.span(len(data))
            self.reply(206, data[span.start : span.stop])
        else:
            is_ours = path.startswith("/api/models/team/model/")
            self.reply(404, X_Error_Code="EntryNotFound" if is_ours else "RepoNotFound")

    def number(self, revision):
        return len(self.server.commits) - 1 if revision in (None, "main") else int(revision)

    def described(self, name, data):
        return {
            "type": "file",
            "path": name,
            "size": len(data),
            "oid": hashlib.sha1(data).hexdigest(),
        }

    def json(self, document):
        self.reply(200, json.dumps(document).encode(), Content_Type="application/json")


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", NOWHERE)  # it reads these as it is imported
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "10")
    constants = pytest.importorskip("huggingface_hub.constants", reason="it is not installed")
    assert constants.ENDPOINT == NOWHERE
    with serving(Repository, commits=[]) as server:
        server.via = {"storage_options": {"endpoint": server.url, "token": False}}
        yield server
