"""Have TensorFlow write tests/golden/. Run by `make golden`."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from types import ModuleType

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.core.util import saved_tensor_slice_pb2

from scripts import oracle
from tests import samples

ROOT = Path(__file__).parents[1]
GOLDEN = ROOT / "tests" / "golden"


def tables() -> None:
    oracle.save(GOLDEN / "v3-dtypes", samples.of_each(samples.V3_DTYPES), "v3")
    oracle.save(GOLDEN / "bundle-dtypes", samples.of_each(samples.BUNDLE_DTYPES), "bundle")
    for format in ("v3", "bundle"):
        oracle.save_slices(GOLDEN / f"{format}-slices", samples.SLICES, format)

    # Every tensor has slices in both shards.
    halves = samples.SLICES[::2], samples.SLICES[1::2]
    for number, half in enumerate(halves):
        oracle.save_slices(GOLDEN / f"v3-sharded-{number:05}-of-00002", half, "v3")
        oracle.save_slices(GOLDEN / f"part{number}", half, "bundle")
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=[str(GOLDEN / "part0"), str(GOLDEN / "part1")],
        destination_prefix=str(GOLDEN / "bundle-sharded"),
        delete_old_dirs=False,
    )


def digests() -> None:
    """These files are too large to commit, but their hashes hold us to the same bytes."""
    with tempfile.TemporaryDirectory() as folder:
        for format in ("v3", "bundle"):
            oracle.save(Path(folder, format), samples.block_boundaries(), format)
        files = sorted(Path(folder).iterdir())
        found = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    (GOLDEN / "block-boundaries.json").write_text(json.dumps(found, indent=2) + "\n")


def streams() -> None:
    """Records from make_tensor_proto, which adds type and shape and favours tensor_content."""
    contents = saved_tensor_slice_pb2.SavedTensorSlices()
    records = [contents]
    for name, (array, dtype) in samples.of_each(samples.TENSOR_PROTO_DTYPES).items():
        listed = contents.meta.tensor.add(name=name, type=tf.as_dtype(dtype).as_datatype_enum)
        listed.shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
        extents = listed.slice.add()
        for _ in array.shape:
            extents.extent.add()
        records.append(saved_tensor_slice_pb2.SavedTensorSlices())
        records[-1].data.name = name
        records[-1].data.slice.CopyFrom(extents)
        records[-1].data.data.CopyFrom(tf.make_tensor_proto(array))
    for suffix, compression in (("", ""), ("-gzip", "GZIP"), ("-zlib", "ZLIB")):
        with tf.io.TFRecordWriter(str(GOLDEN / f"stream{suffix}"), compression) as writer:
            for record in records:
                writer.write(record.SerializeToString())


def variants() -> None:
    def tensor_list(values: list[float]) -> tf.Tensor:
        scalar = tf.constant([], tf.int32)
        return tf.raw_ops.TensorListFromTensor(tensor=tf.constant(values), element_shape=scalar)

    tf.raw_ops.SaveV2(
        prefix=str(GOLDEN / "bundle-variants"),
        tensor_names=["one", "two"],
        shape_and_slices=["", ""],
        tensors=[tensor_list([1.0]), tf.stack([tensor_list([2.0, 3.0]), tensor_list([4.0])])],
    )


def trained(library: ModuleType, optimizer: object) -> object:
    """A model of 42 parameters, after one step."""
    library.utils.set_random_seed(0)
    layers = library.layers
    model = library.Sequential(
        [
            library.Input((3,)),
            layers.Dense(4, name="hidden"),
            layers.BatchNormalization(name="norm"),
            layers.Dense(2, name="output"),
        ]
    )
    model.compile(optimizer, "mse", metrics=["mae"])
    model.fit(np.eye(3), np.ones((3, 2)), verbose=0)
    return model


def object_based() -> None:
    model = trained(tf_keras, tf_keras.optimizers.legacy.Adam())
    step = tf.Variable(1, name="step")
    tf.train.Checkpoint(step=step, opt=model.optimizer, net=model).write(
        str(GOLDEN / "keras2-slots")
    )

    with tempfile.TemporaryDirectory() as folder:
        trained(tf_keras, tf_keras.optimizers.Adam()).save(folder)
        for file in Path(folder, "variables").iterdir():
            shutil.copy(file, GOLDEN / file.name.replace("variables", "keras2-saved-model"))

    tf.train.Checkpoint(rng=tf.random.Generator.from_seed(0)).write(str(GOLDEN / "generator"))

    # Here the shortest path to each weight leads through the optimizer.
    model = trained(keras, keras.optimizers.Adam())
    tf.train.Checkpoint(a=model.optimizer, model=model).write(str(GOLDEN / "keras3"))


if __name__ == "__main__":
    shutil.rmtree(GOLDEN, ignore_errors=True)
    GOLDEN.mkdir()
    for write in (tables, digests, streams, variants, object_based):
        write()
