import email.utils
import itertools
import os
import pickle
import re
import shutil
import socket
import ssl
import subprocess
import sys
import time
import traceback
from types import SimpleNamespace

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.storage.remote import failures
from tests import samples
from tests.helpers import assert_same, corpus, peak_memory, write_slices
from tests.servers.web import serving_files
from tests.tools.test_verify import large


@pytest.mark.parametrize(
    ("format", "shards", "end"),
    [
        *(
            ("bundle", 2, end)
            for end in ("m", "m.index", "m.data-00001-of-00002", "", "checkpoint")
        ),
        *(("v3", 3, end) for end in ("m", "m-?????-of-00003", "m-00001-of-00003", "")),
        *((format, 1, "m") for format in ("v3", "v3-stream")),
    ],
)
def test_paths_resolve_without_a_listing(web, format, shards, end):
    (folder := web.folder / "a run").mkdir()
    write_slices(folder / "m", samples.SLICES, format, shards=shards)
    (folder / "checkpoint").write_text('model_checkpoint_path: "m"')
    web.fault = lambda path: None if path.endswith("?signature=1") else 403
    with cc.open(f"{web.url}/a run/{end}?signature=1") as checkpoint:
        assert_same(pickle.loads(pickle.dumps(checkpoint)), samples.JOINED)
        assert all(file.startswith(f"{web.url}/a run/m") for file in checkpoint.files)


@pytest.mark.parametrize("folder", corpus("savedmodel*"))
def test_a_saved_model(web, folder):
    shutil.copytree(folder, web.folder / "model")
    assert not cc.diff(f"{web.url}/model", folder).summary.has_changes()


def test_a_remote_state_file_cannot_lead_to_a_local_file(web):
    (web.folder / "run").mkdir()
    (web.folder / "run" / "checkpoint").write_text(
        f'model_checkpoint_path: "{cc.save(web.folder / "m", {})}"'
    )
    with pytest.raises(FileNotFoundError):
        cc.open(f"{web.url}/run/")


@pytest.mark.parametrize("format", ["v3", "bundle", "safetensors"])
def test_only_what_is_needed_is_fetched(web, command, format):
    small = {f"small{i}": np.ones(100) for i in range(200 * (format != "safetensors"))}
    cc.save(web.folder / "m", large(names="abcdefgh") | small, format)
    assert command("ls", f"{web.url}/m").status == 0
    assert (len(web.log) <= 6, sum(size for _, size in web.log) < 200_000) == (True, True)
    with cc.open(f"{web.url}/m") as checkpoint:
        web.log.clear()
        assert_same(checkpoint["c"], large()["c"])
    assert sum(size for _, size in web.log) < 1.1 * large()["c"].nbytes
    web.log.clear()
    assert_same(cc.load(f"{web.url}/m", small), small)
    assert len(web.log) <= 8


@pytest.mark.parametrize("fault", [503, "short"])
def test_a_passing_fault_is_retried_but_not_for_ever(web, fault):
    cc.save(web.folder / "m", large())
    calls = itertools.count()
    web.fault = lambda path: None if next(calls) % 3 == 2 else fault
    assert_same(cc.load(f"{web.url}/m", threads=1), large())
    with cc.open(f"{web.url}/m") as checkpoint:
        web.fault, web.log[:] = lambda path: fault, []
        with pytest.raises(cc.CheckpointError, match=r"HTTP 503|cut short"):
            checkpoint["c"]
    assert len(web.log) <= 8


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["no ranges", "no length", "gzipped"])
def test_a_server_without_ranges_is_spooled_to_disk(web, fault):
    tensors = large() | {"w": np.zeros(3 << 20)}
    cc.save(web.folder / "m", tensors, "bundle")
    web.fault = lambda path: fault
    with cc.open(f"{web.url}/m") as checkpoint:
        assert_same(checkpoint, tensors)
    assert len([path for path, _ in web.log if ".data" in path]) == 2


def test_a_download_is_not_held_in_memory(web):
    cc.save(web.folder / "m", {"w": np.zeros(3 << 20)})
    words = [sys.executable, "-u", "-m", "http.server", "0", "-b", "127.0.0.1", "-d", web.folder]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            url = re.search(r"http://[0-9.:]+", server.stdout.readline().decode())[0]
            cc.open(f"{url}/m").close()  # for the imports
            assert (
                peak_memory(lambda: cc.open(f"{url}/m", read_size=1 << 20).read("w", 0)) < 8 << 20
            )
        finally:
            server.kill()


def test_a_range_that_is_shorter_than_asked_is_continued(web):
    cc.save(web.folder / "m", large())
    web.fault = lambda path: "capped"
    assert_same(cc.load(f"{web.url}/m"), large())


def test_a_gz_file_that_is_said_to_be_encoded_is_read_as_it_is(web):
    cc.save(web.folder / "m.tfrecord.gz", {"w": samples.noise("float32", (50_000,))})
    web.fault = lambda path: "said gzip"
    assert not cc.diff(
        f"{web.url}/m.tfrecord.gz", web.folder / "m.tfrecord.gz"
    ).summary.has_changes()


SIGNED = "?name=inline%3B+m%2A%3d%27%27&scope=a%2Fb%3Ac&tilde=%7E&list=[1,2]|3"


@pytest.mark.parametrize("is_redirected", [False, True])
def test_a_signed_url_reaches_the_server_byte_for_byte(web, is_redirected):
    cc.save(web.folder / "m=~", large())
    target = f"/m%3D%7e{SIGNED}"
    moved = 302, {"Location": target}
    web.fault = lambda path: None if path == target else moved if path == "/link" else 403
    assert_same(cc.load(web.url + ("/link" if is_redirected else target)), large())


@pytest.mark.parametrize("as_date", [False, True])
def test_it_waits_as_long_as_the_server_asks(web, monkeypatch, as_date):
    cc.save(web.folder / "m", {"w": 1})
    asked, pauses = email.utils.formatdate(time.time() + 30, usegmt=True) if as_date else 30, []
    monkeypatch.setattr(failures, "time", SimpleNamespace(time=time.time, sleep=pauses.append))
    web.fault = lambda path: None if pauses else (429, {"Retry_After": asked})
    assert cc.load(f"{web.url}/m")["w"] == 1
    assert pauses == [pytest.approx(30, abs=5)]
    web.fault = lambda path: (503, {"Retry_After": 3600})
    with pytest.raises(cc.CheckpointError, match="in 3600 seconds"):
        cc.load(f"{web.url}/m")


@pytest.mark.parametrize("status", [202, 302])
def test_a_reply_that_is_not_the_file_is_not_taken_for_it(web, command, status):
    cc.save(web.folder / "m", large(), "bundle")
    web.fault = lambda path: status if ".data" in path else None
    result = command("verify", f"{web.url}/m")
    assert result.status == 2
    assert f"HTTP {status}" in result.err


@pytest.mark.parametrize("options", [{}, {"headers": {"authorization": "Bearer x"}}])
def test_the_proxy_in_the_environment_is_used(web, monkeypatch, options):
    cc.save(web.folder / "m", {"w": 1})
    (netrc := web.folder / "netrc").write_text("machine 127.0.0.1 login me password other")
    for name, value in {"http_proxy": web.url, "no_proxy": "", "netrc": str(netrc)}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/m"
        assert cc.load(url, storage_options=options)["w"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"X-Key": "k"}},
        {"client_kwargs": {"headers": {"X-Key": "k"}}, "block_size": 5},
        {"https": {"headers": {"X-Key": "k"}}, "s3": {"anon": True}},
        {"http": {"headers": {"X-Key": "k"}}, "https": {"headers": {"X-Key": "other"}}},
    ],
)
def test_storage_options_are_fsspecs(web, options):
    cc.save(web.folder / "m", large())
    assert_same(cc.load(f"{web.url}/m", storage_options=options), large())
    assert {headers["X-Key"] for _, headers in web.requests} == {"k"}


def test_a_file_replaced_during_a_read(web):
    with cc.open(
        f"{web.url}/{os.path.basename(cc.save(web.folder / 'm', large(1)))}"
    ) as checkpoint:
        cc.save(web.folder / "m", large(2))
        with pytest.raises(cc.CheckpointError, match="replaced"):
            checkpoint["b"]


@pytest.mark.parametrize(
    ("fault", "message"), [(403, "denied"), (404, "404"), (500, "500"), (None, "")]
)
def test_secrets_stay_out_of_errors_output_and_traces(web, command, fault, message):
    cc.save(web.folder / "m", large(), "bundle")
    url = f"{web.url.replace('//', '//me:hunter' + '2@')}/m?signature=hunter" + "2"
    web.fault = lambda path: fault
    reports = [web.folder / "trace.json", web.folder / "page.html"]
    said = [command("stats", url, "--trace", reports[0], "--html", reports[1], "--profile")]
    said += [command(name, url, *flag) for name in ("ls", "verify") for flag in ((), ["--json"])]
    assert {result.status for result in said} <= ({1, 2} if fault else {0})
    if fault:
        with pytest.raises(cc.CheckpointError, match=message) as caught:
            cc.load(url)
        said += traceback.format_exception(caught.value)
    assert "hunter2" not in str([said, [file.read_text() for file in reports if file.exists()]])


def test_it_cannot_be_written_to(web):
    with pytest.raises(cc.UnsupportedError, match="only be read"):
        cc.save(f"{web.url}/m", {})


def test_urls_that_differ_in_their_query_are_different_checkpoints(web, command):
    cc.save(web.folder / "m", {"w": 1.0})
    result = command("average", f"{web.url}/m?v=1", f"{web.url}/m?v=2", web.folder / "mean")
    assert "the mean of 2 checkpoints" in result.out


def test_an_outage_is_not_damage(web, command):
    cc.save(web.folder / "m", large(), "bundle")
    requests = itertools.count()  # the first finds the data file, and the others read it
    web.fault = lambda path: 503 if ".data" in path and next(requests) else None
    assert command("verify", f"{web.url}/m").status == 2


@pytest.mark.parametrize(("format", "denied"), [("bundle", ".data"), ("v3", "00001-of")])
def test_nor_is_a_refusal(web, command, format, denied):
    cc.save(web.folder / "m", large(), format, shards=2)
    web.fault = lambda path: 403 if denied in path else None
    for words in (["verify"], ["salvage", web.folder / "out"]):
        result = command(words[0], f"{web.url}/m", *words[1:])
        assert result.status == 2
        assert "denied" in result.err


def test_a_redirect_with_a_space_is_followed(web):
    cc.save(web.folder / "my model", {"w": 1})
    web.fault = lambda target: (302, {"Location": "/my model?a=b c%2F"}) if target == "/m" else None
    assert cc.load(f"{web.url}/m")["w"] == 1
    assert "/my%20model?a=b%20c%2F" in [target for target, _ in web.requests]


def test_a_certificate_is_blamed_until_it_is_trusted(tmp_path):
    trustme = pytest.importorskip("trustme", reason="trustme is not installed")
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    cc.save(tmp_path / "m", {"w": 1})
    with serving_files(tmp_path, tls=context) as server:
        with pytest.raises(cc.CheckpointError, match=r"certificate.*SSL_CERT_FILE"):
            cc.load(f"{server.url}/m")
        listing = [sys.executable, "-m", "ckptcodec", f"{server.url}/m"]
        trusting = os.environ | {"SSL_CERT_FILE": str(tmp_path / "authority.pem")}
        done = subprocess.run(listing, env=trusting, capture_output=True, text=True, timeout=60)
    assert "1 tensor" in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "snapshots URL",
        "stats M --html URL",
        "ls M --trace=URL",
        "diff M M URL",
        "convert M out --rename URL",
        "convert M out --format URL",
        "show M URL",
        "match M M --write-rules URL",
        "--file_name=M URL",
        "ls M --storage-options key=SECRET",
        "URL M extra --sort URL",
    ],
)
def test_no_usage_error_shows_a_secret(web, command, path, arguments):
    url = web.url.replace("//", "//me:SECRET@") + "/x?token=SECRET"
    cc.save(path, {"w": 1})
    words = [word.replace("M", str(path)).replace("URL", url) for word in arguments.split()]
    result = command(*words)
    assert result.status == 2
    assert "SECRET" not in result.out + result.err
