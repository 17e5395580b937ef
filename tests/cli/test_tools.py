"""diff, stats, convert and average, as commands."""

import json

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import snapshot


@pytest.fixture
def pair(tmp_path):
    old = {"w": np.float32([1, 2]), "gone": 1, "same": [True]}
    new = {"w": np.float32([1, np.nan]), "new\x1b": 1, "same": [True]}
    return cc.save(tmp_path / "old", old), cc.save(tmp_path / "new.npz", new)


def test_diff_exits_as_diff_does(command, pair):
    assert command("diff", pair[0], pair[0]).status == 0
    assert command("diff", *pair, "--include", "same").status == 0
    assert command("diff", pair[0], "absent").status == 2
    status, out, _ = command("diff", *pair)
    assert (status, "\x1b" in out, "same" in out) == (1, False, False)
    assert "same" in command("diff", *pair, "--all").out


def test_json_is_strict(command, pair):
    found = json.loads(command("diff", *pair, "--json").out, parse_constant=pytest.fail)
    assert (found["summary"]["value_changed"], found["tensors"][-1]["max_abs_diff"]) == (
        1,
        "Infinity",
    )
    found = command("stats", pair[1], "--json").json
    assert found["totals"] == {"tensors": 3, "elements": 4, "nan_count": 1, "inf_count": 0}
    assert (found["tensors"][-1]["first_nan"], found["tensors"][-1]["histogram"]["counts"]) == (
        [1],
        [1],
    )


def test_stats_check(command, pair):
    assert command("stats", pair[1]).status == command("stats", pair[0], "--check").status == 0
    status, out, _ = command("stats", pair[1], "--check")
    assert (status, "1, first at [1]" in out, "same" in out) == (1, True, False)


def test_a_page_is_not_written_over_a_checkpoint(command, pair, tmp_path):
    before = snapshot(tmp_path)
    assert command("stats", pair[0], "--html", pair[1]).status == 2
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["convert", "average"])
def test_a_target_is_replaced_only_by_force(command, pair, name):
    assert command(name, *pair).status == 2
    assert "gone" not in cc.open(pair[1])
    assert command(name, *pair, "--force", "--json").json["path"] == pair[1]
    assert "gone" in cc.open(pair[1])


def test_average_takes_weights(command, tmp_path):
    sources = [cc.save(tmp_path / str(value), {"w": value}) for value in (0.0, 4.0)]
    assert (
        cc.load(
            command("average", *sources, tmp_path / "m", "--weights", "1,3", "--json").json["path"]
        )["w"]
        == 3
    )
    assert command("average", *sources, tmp_path / "n", "--weights", "a").status == 2


@pytest.mark.parametrize(
    "content",
    [
        b'{"w": "a b", "gone": "x"}',
        b"# comment\nw -> a b\n\ngone->x  # another\n",
        b'\xef\xbb\xbfold,new\r\n"w","a b"\r\ngone,x,\r\n',
        "sep=;\nw;a b\n;\ngone;x".encode("utf-16"),
        b"w\ta b\ngone\tx\n",
        b'w "a b"\ngone    x\n',
        b"New name,Old name\r\na b,w\r\nx,gone\r\n",
        b"\tFrom\tShape\tTo\tNote\n1\tw\t\ta b\tsee -> this\n\tgone\t[2, 3]\tx\n",
        b"Names for the port;;\nversion 2;May;\n;;\nname;new_name;old_name\n1;a b;w\n2;x;gone\n",
        b"Names of the port\n\nold, new\nw, a b\ngone, x\n",
        b"Renames,\nw,a b\ngone,x\n",
        b"Renames for the port\nw -> a b\ngone -> x\n",
        b"w,a b,the kernel\ngone,x,\n",
        b"1,w,a b\n2,gone,x\n",
        b'old,new,note\r\nw,a b,"two\nlines, ""quoted"""\r\ngone,x,\r\n',
        b"old\tnew\nw\t\t\ta b\ngone\tx\n",
        b"PyTorch name,TF name,Notes\na b,w,the kernel\nx,gone,\n",
        b"tf_name,dtype,torch_name\nw,float32,a b\ngone,float32,x\n",
        b"Our names\tTheir names\na b\tw\nx\tgone\n",
        b"Variable,Type,Rename to\nw,float32,a b\ngone,float32,x\n",
        b"PyTorch,Old\na b,w\nx,gone\n",
        b"TF name,TF shape,New\nw,2x2,a b\ngone,3x3,x\n",
        b"Old name,New shape,New name\nw,2x2,a b\ngone,3x3,x\n",
        b"TF name,TF shape,PyTorch name,PyTorch shape\nw,2x3,a b,3x2\ngone,1x3,x,3x1\n",
        b"Layer name,TF name,Target\nA,w,a b\nB,gone,x\n",
        b"Layer name,TF name,PyTorch name\nA,w,a b\nB,gone,x\n",
        b"TF name,PyTorch name\n,\nw,a b\ngone,x\n",
        b"file,old,new\nm.ckpt,w,a b\nm.ckpt,gone,x\n",
        b"a,dtype,size,T,b\nw,torch.float32,torch.Size([2]),True,a b\ngone,tf.int32,[],False,x",
        b"Old,Note,New\nw,the first kernel,a b\ngone,a step count,x\n",
        b'"w": "a b",\n"gone": "x"\n',
        b"TF -> PyTorch\nnew,old\na b,w\nx,gone\n",
        b"TF -> PyTorch\nw,a b\ngone,x\n",
        b"TF -> PyTorch\nw -> a b\ngone -> x\n",
        b"BERT's TF names,and its PyTorch names\nold,new\nw,a b\ngone,x\n",
        b"Model:,BERT\n#,New layer name,Old layer name\n1,a b,w\n2,x,gone\n",
    ],
)
def test_a_rename_map_as_people_write_it(command, pair, tmp_path, content):
    (tmp_path / "map").write_bytes(content)
    rules = ["--rename", tmp_path / "map", "--rename", "(?<=s)ame=AME"]
    found = command("convert", pair[0], tmp_path / "out", *rules, "--dry-run", "--json").json
    assert found["written"] == {"w": "a b", "gone": "x", "same": "sAME"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"w\n", "line 1"),
        (b"dense/kernel\nw,a\ngone,x", "line 1"),
        (b"old,new,note\nw,,later\n", "line 2"),
        (b"w a b\n", "column 2 or 3"),
        (b"gone,x,done\nw,,later\n", "line 2"),
        (b"w a\nw b", "both"),
        (b"torch,tf\na,w\nb,w", "'w' both to 'a' and to 'b'"),
        (b"TF name,PyTorch name,Flax name\nw,a,b\n", "column 2 or 3"),
        (b"old,new\nwrong,x\nw,a\n", "no 'wrong' to rename"),
        (b"encoder.fc.weight,x\nw,a\n", "no 'encoder.fc.weight' to rename"),
        (b"typo,fc.weight\nw,a\n", "no 'typo' to rename"),
        (b"", "empty"),
        (b"TF name,PyTorch name\n", "no 'TF name' to rename"),
        (b'{"w": 1}', "not text"),
        (b"\xff", "UTF-8"),
    ],
)
def test_a_bad_rename_map(command, pair, tmp_path, content, message):
    (tmp_path / "map").write_bytes(content)
    status, _, err = command("convert", pair[0], tmp_path / "out", "--rename", tmp_path / "map")
    assert (status, message in err) == (2, True)


@pytest.mark.parametrize("separator", [" -> ", ",", " "])
def test_no_pair_of_names_is_taken_for_a_header(command, path, tmp_path, separator):
    names = {"weights": "new_weights", "source_weights": "target_weights", "name": "to"}
    (tmp_path / "map").write_text("\n".join(map(separator.join, names.items())))
    words = [cc.save(path, dict.fromkeys(names, 1)), tmp_path / "out", "--rename", tmp_path / "map"]
    assert command("convert", *words, "--json").json["written"] == names
