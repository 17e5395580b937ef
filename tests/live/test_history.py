import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import ckptcodec as cc


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_a_run_that_unfreezes_a_layer_moves_as_its_weights_did(tmp_path, library):
    layers = [library.layers.Dense(3, name=name) for name in ("body", "neck", "head")]
    model = library.Sequential([library.Input((3,)), *layers])
    root = tf.train.Checkpoint(model=model)
    manager, kernels = tf.train.CheckpointManager(root, tmp_path, None), []

    def save():
        manager.save()
        kernels.append([layer.get_weights()[0] for layer in layers])

    save()
    for is_trained in (False, True):
        layers[0].trainable = is_trained
        model.compile(library.optimizers.Adam(), "mse")
        root.optimizer = model.optimizer
        model.fit(np.eye(3), np.ones((3, 3)), verbose=0)
        save()

    wanted = np.linalg.norm(np.diff(kernels, axis=0), axis=(2, 3))
    found = cc.history(tmp_path).tensors
    last_two = {t.name: t for t in cc.diff(*manager.checkpoints[1:]).tensors}
    assert sum(tensor.is_weight for tensor in found.values()) == 6
    for layer, distances in zip(layers, wanted.T, strict=True):
        ending = f"{layer.name}/kernel"
        (key,) = (k for k, t in found.items() if t.is_weight and t.variable.endswith(ending))
        assert found[key].distances[1:] == pytest.approx(distances, rel=1e-5)
        before = found[key].l2_norms[1]
        assert last_two[key].relative_l2 == pytest.approx(distances[1] / before, rel=1e-5)
