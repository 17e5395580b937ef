import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ckptcodec as cc
from ckptcodec.tensors import reader
from tests import samples, strategies
from tests.helpers import GOLDEN, assert_same, flip, object_based, peak_memory, write_slices
from tests.samples import GRID, noise


@pytest.fixture
def checkpoint():
    with cc.open(GOLDEN / "v3-slices") as opened:
        yield opened


def test_a_checkpoint_is_a_sorted_mapping(checkpoint):
    assert list(checkpoint) == ["grid", "ids", "words"]
    assert ("ids" in checkpoint, "id" in checkpoint, checkpoint.get("id")) == (True, False, None)
    assert checkpoint.object_graph() is None
    assert len({checkpoint, checkpoint}) == 1


def test_info_describes_a_tensor(checkpoint):
    slices = (np.s_[0:2, 0:3], np.s_[0:2, 3:8], np.s_[2:6, 0:8])
    assert checkpoint.info("grid") == cc.TensorInfo("grid", "float32", (6, 8), 192, slices)
    assert checkpoint.info("words").nbytes > sum(map(len, samples.WORDS))


@pytest.mark.parametrize("name", ["gird", "grid:0", "GRID"])
def test_a_wrong_name_gets_suggestions(checkpoint, name):
    with pytest.raises(KeyError, match="did you mean 'grid'") as raised:
        checkpoint[name]
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.tensor) == (cc.TensorNotFoundError, str(raised.value), name)


@pytest.mark.parametrize("copy", [True, False])
@given(strategies.partitioned(), st.data())
def test_a_partial_read_is_numpys_indexing(path, format, monkeypatch, copy, partitioned, data):
    monkeypatch.setattr(reader, "CHUNK", data.draw(st.sampled_from([8, 40, 1000])))
    whole, slices = partitioned
    index = data.draw(npst.basic_indices(whole.shape, allow_newaxis=True))
    with cc.open(write_slices(path, slices, format)) as checkpoint:
        found = checkpoint.read("w", index, copy=copy)
    assert_same(found, np.asarray(whole[index], whole.dtype))
    assert not copy or (found.flags.owndata and found.flags.writeable)


@pytest.mark.parametrize("index", [6, -7, (0, 0, 0), [0, 1], True, np.True_, 1.5, (..., ...)])
def test_an_index_that_is_not_basic_or_in_range(checkpoint, index):
    with pytest.raises(IndexError):
        checkpoint.read("grid", index)


def test_a_partial_read_touches_only_the_slices_that_it_needs(path, format):
    whole = noise("float32", (3, 300_000))
    rows = [("w", whole, np.s_[i : i + 1, :]) for i in range(3)]
    with cc.open(write_slices(path, rows, format)) as checkpoint:
        flip(checkpoint.files[-1], 1_800_000)
        assert_same(checkpoint.read("w", np.s_[::2, 5:]), whole[::2, 5:])
        with pytest.raises(cc.CorruptCheckpointError, match=r"offset \d+, tensor 'w'.*checksum"):
            checkpoint.read("w", np.s_[1, :1])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.slow
def test_a_large_tensor_is_verified_unless_told_otherwise(path, format, threads, copy):
    array = noise("uint8", (26_000_000,)).view(np.float32)
    with cc.open(cc.save(path, {"w": array}, format, durable=False), threads=threads) as checkpoint:
        assert_same(checkpoint.read("w", copy=copy), array)
        flip(checkpoint.files[-1], 25_000_000)
    with pytest.raises(cc.CorruptCheckpointError, match="checksum"):
        cc.load(path, copy=copy, threads=threads)
    damaged = cc.load(path, copy=copy, verify=False, threads=threads)["w"]
    assert np.count_nonzero(damaged.view(np.uint32) != array.view(np.uint32)) == 1


def test_a_view_is_read_only_and_outlives_the_checkpoint_and_its_file(path, format):
    with cc.open(cc.save(path, {"w": GRID}, format)) as checkpoint:
        view = checkpoint.read("w", np.s_[::-1, 2], copy=False)
    cc.save(path, {"w": -GRID}, format)
    del checkpoint
    gc.collect()
    assert not view.flags.writeable
    assert_same(view, GRID[::-1, 2])


def test_a_closed_checkpoint_says_so(checkpoint):
    checkpoint.close()
    with pytest.raises(ValueError, match="closed"):
        checkpoint["grid"]


def test_threads_can_share_a_checkpoint(path, format):
    tensors = {f"t{i}": noise("float32", (20_000,), i) for i in range(60)}
    with cc.open(cc.save(path, tensors, format)) as checkpoint, ThreadPoolExecutor(8) as pool:
        names = list(tensors) * 5
        for name, array in zip(names, pool.map(checkpoint.read, names), strict=True):
            assert_same(array, tensors[name])


def test_a_pickled_checkpoint_finds_its_files_from_another_folder(path, format, monkeypatch):
    monkeypatch.chdir(path.parent)
    with cc.open(cc.save("m", samples.JOINED, format, shards=2)) as checkpoint:
        pickled = pickle.dumps(checkpoint)
    monkeypatch.chdir(os.pardir)
    assert_same(pickle.loads(pickled), samples.JOINED)


def test_load_takes_names_in_the_order_given():
    assert list(cc.load(GOLDEN / "v3-slices", ["words", "grid"])) == ["words", "grid"]
    assert list(cc.load(GOLDEN / "v3-slices", "ids")) == ["ids"]
    with pytest.raises(cc.TensorNotFoundError):
        cc.load(GOLDEN / "v3-slices", ["grid", "nothing"])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.slow
def test_reading_needs_little_beyond_the_result(path, format, dtype):
    whole = np.zeros((3000, 4000), dtype)
    write_slices(path, [("w", whole, np.s_[:, :1]), ("w", whole, np.s_[:, 1:])], format)
    with cc.open(path, threads=2) as checkpoint:
        assert peak_memory(lambda: checkpoint["w"]) < whole.nbytes + (20 << 20)
        assert peak_memory(lambda: checkpoint.read("w", np.s_[:, 7])) < 20 << 20


def test_the_object_graph_is_the_stored_message():
    with cc.open(GOLDEN / "keras2-slots") as checkpoint:
        graph = checkpoint.object_graph()
        assert graph.ByteSize() == len(checkpoint["_CHECKPOINTABLE_OBJECT_GRAPH"].item())
    assert {child.local_name for child in graph.nodes[0].children} == {"net", "opt", "step"}


@pytest.mark.parametrize("asked", ["dense/kernel", "dense/kernel:0", "dense/kernle"])
def test_a_failed_look_up_suggests_the_key_of_a_variable(path, asked):
    variables = {"net/a": ("dense/kernel", 1.0), "net/b": ("other", 1.0)}
    with cc.open(cc.save(path, object_based(variables))) as checkpoint:
        advice = r"mean 'net/a/.ATTRIBUTES/VARIABLE_VALUE' \(the variable 'dense/kernel'\)\?"
        with pytest.raises(KeyError, match=advice):
            checkpoint[asked]


def test_a_notebook_shows_a_table_in_which_names_are_text(path):
    tensors = {"<b>$w$\n": np.ones((2, 3))} | {f"layer_{n}": n for n in range(300)}
    with cc.open(cc.save(path, tensors)) as checkpoint:
        pass
    shown = ElementTree.fromstring(f"<div>{checkpoint._repr_html_()}</div>")
    rows = [[cell.text for cell in row.iter("code")] for row in shown.iter("tr")]
    assert rows[1] == ["<b>$w$\\n", "float64", "[2, 3]", "48 B"]
    assert [row[0] for row in rows[2:]] == [f"layer_{n}" for n in range(199)]
    assert "301 tensors" in shown.findtext("p/code")
