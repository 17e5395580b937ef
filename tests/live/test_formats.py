"""Both directions against TensorFlow itself. Run by `make test-tf`."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.util import saved_tensor_slice_pb2

import ckptcodec as cc
from scripts import oracle
from tests import big_endian, samples, strategies
from tests.helpers import (
    GOLDEN,
    arrays,
    assert_same,
    corpus,
    cut,
    expected,
    files_of,
    write_slices,
    write_typed,
)

DTYPES = {"v3": samples.V3_DTYPES, "bundle": samples.BUNDLE_DTYPES}


@pytest.fixture(params=DTYPES)
def format(request):
    return request.param


def restored(path):
    with cc.open(path) as checkpoint:
        return oracle.restore(path, {name: checkpoint.info(name).dtype for name in checkpoint})


@given(st.data())
def test_we_write_its_bytes_and_read_them(tmp_path, format, data):
    typed = data.draw(strategies.checkpoints(DTYPES[format]))
    oracle.save(tmp_path / "theirs", typed, format)
    assert files_of(write_typed(tmp_path / "ours", typed, format)) == files_of(tmp_path / "theirs")
    assert_same(cc.load(tmp_path / "theirs"), arrays(typed))


@given(
    st.lists(
        st.sampled_from([1, 999, 65_500, 65_536, 131_050, 131_070, 600_000]), min_size=1, max_size=6
    ),
    st.integers(0, 20),
)
def test_we_end_blocks_where_it_does(tmp_path, sizes, extra):
    typed = {f"t{i}": (np.ones(n + extra, np.float32), "float32") for i, n in enumerate(sizes)}
    oracle.save(tmp_path / "theirs", typed, "v3")
    assert files_of(cc.save(tmp_path / "ours", arrays(typed), durable=False)) == files_of(
        tmp_path / "theirs"
    )


@given(strategies.partitioned(), st.integers(1, 3))
def test_each_joins_the_others_slices(tmp_path, format, partitioned, shards):
    whole, slices = partitioned
    oracle.save_slices(tmp_path / "theirs", slices, format)
    assert_same(cc.load(tmp_path / "theirs")["w"], whole)
    if format == "bundle" and whole.dtype == object:
        return  # TensorFlow writes these, but cannot join them
    assert_same(
        restored(write_slices(tmp_path / "ours", slices, format, shards=shards))["w"], whole
    )


@pytest.mark.parametrize("shards", [1, 3, 200])
def test_it_restores_our_snappy_and_our_shards(path, format, shards):
    typed = samples.of_each(DTYPES[format])
    typed["large"] = (np.tile(samples.GRID, 30_000), "float32")
    written = write_typed(path, typed, format, compression="snappy", shards=shards)
    assert_same(restored(written), arrays(typed))


@pytest.mark.parametrize(("name", "compression"), [("m.tfrecord", ""), ("m.tfrecord.gz", "GZIP")])
def test_it_reads_our_stream_as_records(tmp_path, name, compression):
    typed = samples.of_each(samples.TENSOR_PROTO_DTYPES)
    dataset = tf.data.TFRecordDataset(write_typed(tmp_path / name, typed), compression)
    first, *rest = (saved_tensor_slice_pb2.SavedTensorSlices.FromString(r.numpy()) for r in dataset)
    listed = {tensor.name: tensor for tensor in first.meta.tensor}
    found = {}
    for record in rest:
        values, tensor = record.data.data, listed[record.data.name]
        values.dtype = tensor.type
        values.tensor_shape.CopyFrom(tensor.shape)
        parsed = tf.io.parse_tensor(values.SerializeToString(), tf.as_dtype(tensor.type))
        array = np.asarray(parsed.numpy(), typed[tensor.name][0].dtype)
        # It sets the unused bits of a negative int4 or int2, which ml_dtypes ignores.
        is_narrow = array.dtype.name in ("int4", "int2")
        found[tensor.name] = array.astype(np.int8).astype(array.dtype) if is_narrow else array
    assert_same(found, arrays(typed))


def test_its_messages_can_be_written_as_records(path):
    parse = saved_tensor_slice_pb2.SavedTensorSlices.FromString
    cc.write_records(
        path, (parse(r.SerializeToString()) for r in cc.iter_records(GOLDEN / "v3-slices"))
    )
    assert path.read_bytes() == (GOLDEN / "v3-slices").read_bytes()


def test_its_tensors_can_be_saved(path):
    typed = samples.of_each(samples.BUNDLE_DTYPES)
    cc.save(path, {name: oracle.tensor(*typed[name]) for name in typed}, "bundle")
    assert files_of(path) == files_of(GOLDEN / "bundle-dtypes")


def test_it_agrees_on_what_a_big_endian_bundle_means(path):
    typed = samples.of_each([*samples.V3_DTYPES, "bfloat16", "uint64"])
    big_endian.write(path, typed)
    assert_same(restored(path), arrays(typed))


@pytest.mark.parametrize("folder", corpus())
def test_it_restores_our_rewrite_of_a_real_checkpoint(path, format, folder):
    original = folder / expected(folder)["open"]
    with cc.open(original) as checkpoint:
        cc.save(path, checkpoint, format)
    assert_same(restored(path), restored(original))


def test_a_tensor_over_two_gibibytes(path, format):
    array = np.arange(540_000_000, dtype=np.int32).view(np.float32).reshape(-1, 1000)
    with cc.open(cc.save(path, {"w": array}, format, durable=False)) as checkpoint:
        assert (len(checkpoint.info("w").slices) > 1) == (format == "v3")
        assert np.array_equal(checkpoint["w"].view(np.int32), array.view(np.int32))
    assert np.array_equal(restored(path)["w"].view(np.int32), array.view(np.int32))
    for file in checkpoint.files:
        (path.parent / file).unlink()


@pytest.mark.parametrize("shards", [1, 2])
def test_a_model_restores_from_our_copy_of_its_checkpoint(tmp_path, shards):
    def objects():
        model = tf_keras.Sequential([tf_keras.Input((3,)), tf_keras.layers.Dense(2)])
        model.compile(tf_keras.optimizers.legacy.Adam(), "mse")
        model.fit(np.eye(3), np.ones((3, 2)), verbose=0)
        iterator = iter(tf.data.Dataset.range(9))  # its state is a variant
        return tf.train.Checkpoint(model=model, optimizer=model.optimizer, iterator=iterator)

    saved, fresh = objects(), objects()
    next(saved.iterator)
    with cc.open(saved.save(tmp_path / "theirs")) as checkpoint:
        copy = cc.save(tmp_path / "ours", checkpoint, "bundle", shards=shards)

    fresh.restore(copy).assert_consumed()

    assert_same(fresh.model(np.eye(3)).numpy(), saved.model(np.eye(3)).numpy())
    assert next(fresh.iterator) == 1


@pytest.mark.parametrize("order", ["ckptcodec, tensorflow", "tensorflow, ckptcodec"])
def test_the_bindings_import_beside_tensorflows(order):
    program = f"import {order}; print(ckptcodec.proto.TensorProto(dtype=3).dtype)"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"3"


def test_tensorflow_restores_what_salvage_made_of_a_file_that_it_cannot_open(path):
    typed = samples.block_boundaries()
    oracle.save(path, typed, "v3")
    cut(path, -200)
    with pytest.raises(tf.errors.OpError):
        oracle.restore(path, {"t00": "float32"})
    report = cc.salvage(path, path.with_name("rescued"))
    wanted = {name: typed[name] for name in report.intact if name.startswith("t")}
    assert len(wanted) > 50
    restored = oracle.restore(report.path, {name: dtype for name, (_, dtype) in wanted.items()})
    assert_same(restored, arrays(wanted))


def test_what_a_failed_save_of_tensorflows_leaves_is_explained(path):
    (path.parent / f"{path.name}.index").mkdir()  # so that the merge fails at its last step
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weights = tf.compat.v1.get_variable("w", initializer=[1.0, 2.0])
        session.run(weights.initializer)
        with pytest.raises(tf.errors.OpError):
            tf.compat.v1.train.Saver(sharded=True).save(session, str(path))
    with pytest.raises(FileNotFoundError, match="unfinished save"):
        cc.open(path)


@pytest.mark.parametrize("dtype", ["float16", "uint16", "uint32", "uint64", "object"])
def test_it_restores_slices_that_it_cannot_join_itself(path, dtype):
    values = np.array([b"a", b"b", b"c", b"d"], object) if dtype == "object" else np.arange(4)
    values = values.astype(dtype)
    with cc.Writer(path, "bundle") as writer:
        writer.add_slice("w", values[:1], [4], [0])
        writer.add_slice("w", values[1:], [4], [1])
    assert tf.train.load_variable(str(path), "w").tolist() == values.tolist()


def test_an_iterator_resumes_after_load_edit_and_save(path):
    root = tf.train.Checkpoint(items=iter(tf.data.Dataset.range(9)), w=tf.Variable(1.0))
    next(root.items)
    root.write(str(path))
    tensors = cc.load(path)
    tensors["w/.ATTRIBUTES/VARIABLE_VALUE"] += 1
    cc.save(path, tensors)

    next(root.items)
    root.read(str(path)).assert_consumed()
    assert next(root.items) == 1
    assert root.w == 2


def test_the_slots_of_a_partitioned_variable_are_sound(path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.get_variable("w", [4, 2], partitioner=v1.fixed_size_partitioner(2))
        v1.train.AdagradOptimizer(0.1).minimize(tf.reduce_sum(weight))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(path))
    assert cc.verify(path).problems == []
