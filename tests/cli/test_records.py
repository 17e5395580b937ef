import io
import sys
from pathlib import Path

import pytest

import ckptcodec as cc
from tests.helpers import GOLDEN


@pytest.mark.parametrize("name", ["v3-sharded", "stream"])
def test_offsets_and_sizes_lead_to_the_records(command, name):
    records = command("records", GOLDEN / name, "--json").json["records"]
    assert len(records) > 7
    for record in records:
        data = Path(record["file"]).read_bytes()[record["offset"] :][: record["size"]]
        message = cc.proto.SavedTensorSlices.FromString(data)
        assert record["kind"] == ("contents" if message.HasField("meta") else "slice")
        assert (record["name"] or "") == message.data.name


def test_the_entries_of_a_bundle(command):
    records = command("records", GOLDEN / "bundle-slices", "--json").json["records"]
    assert [record["kind"] for record in records] == ["header", *["slice"] * 7, *["tensor"] * 3]
    assert (records[3]["slice"], records[3]["key"]) == ("[2:6, :]", "0067726964000101028284807f")


def test_standard_input(command, monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO((GOLDEN / "stream-gzip").read_bytes()))
    monkeypatch.setattr(sys, "stdin", piped)
    lines = command("records", "-").out.splitlines()
    assert lines[0].split() == ["OFFSET", "SIZE", "KIND", "KEY"]
    assert lines[2].split(None, 2)[2] == "slice     float16/matrix [:, :]"


def test_a_damaged_file_is_listed_as_far_as_it_goes(command, path):
    path.write_bytes((GOLDEN / "stream").read_bytes()[:-9])
    result = command("records", path)
    assert result.status == 2
    assert "float16/matrix" in result.out
    assert "file ends" in result.err
