import os

import pytest

import ckptcodec as cc
from tests.helpers import snapshot


@pytest.mark.parametrize("name", ["convert", "merge", "average"])
def test_the_folder_then_stands_for_the_result(tmp_path, command, name):
    source = cc.save(tmp_path / "old", {"w": 1.0}, "bundle")
    new, escaped = ('né"w', 'né\\"w') if os.name == "posix" else ("néw", "néw")
    assert command(name, source, tmp_path / new, "--state-file").status == 0
    assert cc.compat.latest_checkpoint(tmp_path) == str(tmp_path / new)
    assert (tmp_path / "checkpoint").read_text("utf-8").splitlines() == [
        f'model_checkpoint_path: "{escaped}"',
        f'all_model_checkpoint_paths: "{escaped}"',
    ]


def test_a_runs_own_list_stays_as_it_is(tmp_path):
    rest = 'all_model_checkpoint_paths: "old"\nall_model_checkpoint_timestamps: 5.5\n'
    rest += "last_preserved_timestamp: 2.5\n"
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "old"\n{rest}')
    cc.convert({"w": 1.0}, tmp_path / "new", shards=2, state_file=True)
    assert (
        tmp_path / "checkpoint"
    ).read_text() == f'model_checkpoint_path: "new-?????-of-00002"\n{rest}'


@pytest.mark.parametrize("name", ["m.safetensors", "checkpoint"])
def test_what_it_could_not_name_is_refused_first(tmp_path, name):
    with pytest.raises(ValueError, match="state file"):
        cc.convert({"w": 1.0}, tmp_path / name, state_file=True)
    assert not snapshot(tmp_path)


def test_a_dry_run_writes_none(tmp_path):
    cc.convert({"w": 1.0}, tmp_path / "m", state_file=True, dry_run=True)
    assert not snapshot(tmp_path)
