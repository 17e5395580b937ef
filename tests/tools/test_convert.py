import itertools
import re
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import ckptcodec as cc
from tests import samples
from tests.helpers import GOLDEN, arrays, assert_same, corpus, peak_memory, snapshot, write_typed
from tests.tools.test_verify import large, spoil

FORMATS = ["v3", "v3-stream", "bundle", "safetensors", "npz"]
GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
TENSORS = {"a/w": np.float32([1, 2]), "a/b": np.float32([3]), "step": np.array(7)}


@pytest.mark.parametrize(("first", "second"), [*itertools.product(FORMATS, repeat=2)])
def test_between_any_two_formats(tmp_path, first, second):
    tensors = arrays(samples.of_each(["float16", "float32", "int64", "uint8", "bool"]))
    del tensors["nul\0inside"], tensors["/leading"]
    report = cc.convert(cc.save(tmp_path / "a", tensors, first), tmp_path / "b", second)
    with cc.open(report.path) as found:
        assert found.format == report.format == second
        assert_same(found, tensors)


@pytest.mark.parametrize(
    ("source", "target"), [*((f, "v3") for f in FORMATS if f != "bundle"), ("bundle",) * 2]
)
def test_the_default_format(tmp_path, source, target):
    assert cc.convert(cc.save(tmp_path / "a", TENSORS, source), tmp_path / "b").format == target


def test_stored_types_survive_and_shards_are_made(tmp_path):
    source = write_typed(tmp_path / "a", samples.of_each(samples.V3_DTYPES))
    target = cc.convert(source, tmp_path / "b", "bundle", shards=3).path
    assert (len(cc.open(target).files), cc.diff(source, target).summary.has_changes()) == (4, False)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"include": "a/*"}, ["a/b", "a/w"]),
        ({"include": ["a/*", "step"], "exclude": "*/b"}, ["a/w", "step"]),
        ({"rename": {"a/w": "a/b", "a/b": "a/w"}, "include": "a/w"}, ["a/b"]),
        ({"rename": (r"^a/(.)", r"\1.a")}, ["b.a", "step", "w.a"]),
        ({"rename": [(re.compile("/"), "."), {"a.w": "x"}, str.upper]}, ["A.B", "STEP", "X"]),
    ],
)
def test_filtering_and_renaming(path, options, names):
    report = cc.convert(TENSORS, path, **options)
    assert_same(cc.load(path), {new: TENSORS[old] for old, new in report.written.items()})
    assert sorted(report.written.values()) == names
    assert report.dropped == dict.fromkeys(TENSORS.keys() - report.written.keys(), "filtered")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": ("a/.", "x")}, "collide.*'a/b', 'a/w' would become 'x'"),
        ({"rename": {"a/w": "step"}}, "collide"),
        ({"rename": {"typo": "x"}}, "no 'typo' to rename"),
        ({"rename": ("(", "x")}, "cannot rename"),
        ({"rename": ("a", r"\1")}, "cannot rename"),
        ({"rename": ("step", "")}, "new name would be ''"),
        ({"include": "typo"}, "no tensor matches"),
        ({"cast": "int8"}, "floating type"),
        ({"cast": "bfloat16"}, r"'a/b' \(bfloat16\), 'a/w'.*--skip-unsupported"),
        ({"format": "npz", "shards": 2}, "no shards"),
        ({"overwrite": False}, "--force"),
    ],
)
def test_a_refusal_comes_before_any_writing(path, options, message):
    cc.save(path, {"old": 1})
    before = snapshot(path.parent)
    with pytest.raises(cc.CheckpointError, match=message):
        cc.convert(TENSORS, path, **options)
    assert snapshot(path.parent) == before


@pytest.mark.parametrize("format", ["safetensors", "npz"])
def test_only_the_object_graph_goes_with_just_a_note(path, format):
    tensors = TENSORS | {"vocabulary": [b"a"], GRAPH: b""}
    with pytest.raises(cc.UnsupportedError, match=r"hold 'vocabulary' \(string\); nothing"):
        cc.convert(tensors, path, format)
    with pytest.warns(cc.CheckpointWarning, match="vocabulary|object graph"):
        report = cc.convert(tensors, path, format, skip_unsupported=True)
    assert report.dropped == {GRAPH: "unsupported", "vocabulary": "unsupported"}
    with pytest.warns(cc.CheckpointWarning, match="object graph"):
        assert_same(cc.load(cc.convert(tensors, path, format, exclude="voc*").path), TENSORS)


@pytest.mark.parametrize(("cast", "count"), [("float16", 2), ("float8_e4m3fn", 3), ("bfloat16", 0)])
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_cast_touches_only_floats_and_reports_overflow(path, recwarn, cast, count, dry_run):
    values = np.resize(np.float32([0.1]), 300_000)  # large enough to be encoded in two passes
    values[:4] = 1e5, -1e6, np.inf, np.nan
    others = {"i": np.array([70_000]), "c": np.complex64([1j])}
    convert = partial(cc.convert, others | {"w": values}, path, "v3-stream", cast=cast)
    if count:
        with pytest.raises(ValueError, match=f"{count} in 'w'.*--allow-overflow"):
            convert(dry_run=dry_run)
        assert not list(path.parent.iterdir())
    report = convert(dry_run=dry_run, allow_overflow=True)
    assert report.overflows == ({"w": count} if count else {})
    assert [f"{count} in 'w'" in str(w.message) for w in recwarn] == [True] * bool(count)
    if dry_run:
        assert not list(path.parent.iterdir())
    else:
        with np.errstate(all="ignore"):
            assert_same(
                cc.load(path), others | {"w": values.astype(getattr(ml_dtypes, cast, cast))}
            )


def test_slots_go_only_where_their_variable_exists(path):
    slots = [
        "w/Adam",
        "w/Adam_1",
        "w/adam_m",
        "w/adam_v",
        "w/Momentum",
        "w/RMSProp_1",
        "train/w/Adam",
    ]
    slots += ["training/Adam/w/m"]
    kept = ["w", "w/ExponentialMovingAverage", "orphan/Adam", "w/Adamant", "w/m"]
    tensors = {name: np.ones(4, np.float32) for name in slots + kept}
    tensors |= {"beta1_power": np.float32(1), "training/Adam/iter": np.int32(1), "global_step": 1}
    report = cc.convert(tensors, path, strip_optimizer=True)
    assert (list(cc.open(path)), report.stripped_bytes) == (
        sorted([*kept, "global_step"]),
        8 * 16 + 8,
    )


@pytest.mark.parametrize("folder", [*corpus("*t2t*"), *corpus("*tf101*")])
@pytest.mark.filterwarnings("ignore:.*not there")
def test_real_training_checkpoints_lose_two_thirds(path, folder):
    report = cc.convert(folder, path, strip_optimizer=True)
    assert not [name for name in cc.open(path) if re.search("Adam|_power", name)]
    assert report.stripped_bytes == pytest.approx(2 * report.nbytes, rel=0.01)


@pytest.mark.parametrize("name", ["keras2-slots", "keras2-saved-model", "keras3"])
def test_the_graph_decides_what_to_strip_and_then_names_only_what_is_there(path, name):
    cc.convert(GOLDEN / name, path, strip_optimizer=True, rename=("^(?=.*ATTR)", "new/"))
    with cc.open(path) as found:
        keys = {a.checkpoint_key for node in found.object_graph().nodes for a in node.attributes}
        assert keys == set(found) - {GRAPH}
        assert sum(found[key].size for key in keys if found[key].ndim) == 42


@pytest.mark.filterwarnings("ignore::ckptcodec.CheckpointWarning")
def test_readable_names_are_the_variables_own_unless_those_clash(path):
    def node(key, name):
        return {
            "attributes": [{"name": "VARIABLE_VALUE", "checkpoint_key": key, "full_name": name}]
        }

    names = {
        f"{k}/.ATTRIBUTES/VARIABLE_VALUE": n
        for k, n in zip("abc", ["dense/kernel", "V", "V"], strict=True)
    }
    graph = cc.proto.TrackableObjectGraph(nodes=list(itertools.starmap(node, names.items())))
    source = dict.fromkeys(names, 1.0) | {GRAPH: graph.SerializeToString()}
    assert list(cc.open(cc.convert(source, path, readable_names=True).path)) == [
        "b",
        "c",
        "dense/kernel",
    ]


def test_a_damaged_source_leaves_no_target(path, format):
    cc.save(path, large(), format)
    spoil(path, large()["c"])
    before = snapshot(path.parent)
    with pytest.raises(cc.CorruptCheckpointError, match="checksum"):
        cc.convert(path, path.with_name("out.safetensors"))
    assert snapshot(path.parent) == before


@pytest.mark.slow
@pytest.mark.parametrize("target", FORMATS)
def test_memory_stays_flat(path, target):
    cc.save(path, {"w": np.ones(1 << 24, np.float32)}, "bundle", durable=False)
    assert (
        peak_memory(lambda: cc.convert(path, path.with_name("b"), target, cast="float16"))
        < 32 << 20
    )


def test_an_object_with_a_step_and_a_rate_is_not_thereby_an_optimizer(path):
    names = ["w", "iter", "learning_rate"]
    children = [{"node_id": i, "local_name": name} for i, name in enumerate(names, 2)]
    leaves = [{"attributes": [{"name": "VARIABLE_VALUE", "checkpoint_key": n}]} for n in names]
    graph = cc.proto.TrackableObjectGraph(
        nodes=[{"children": [{"node_id": 1}]}, {"children": children}, *leaves]
    )
    source = {name: [1.0] for name in names} | {GRAPH: graph.SerializeToString()}
    with pytest.warns(cc.CheckpointWarning, match="no optimizer state"):
        assert not cc.convert(source, path, strip_optimizer=True).dropped


@pytest.mark.parametrize("folder", corpus("*estimator*"))
def test_the_slots_of_a_partitioned_variable_go_too(path, folder):
    assert len(cc.convert(folder, path, strip_optimizer=True).dropped) == 4


def test_a_rule_that_changes_nothing_gets_a_warning_and_a_foreign_suffix_an_error(path):
    with pytest.warns(cc.CheckpointWarning, match="changes no name"):
        cc.convert(TENSORS, path, rename=("typo", "x"))
    with pytest.raises(ValueError, match=r"do not write \.pt"):
        cc.convert(TENSORS, path.with_suffix(".pt"))
