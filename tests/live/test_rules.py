"""After rules, --ema and merge, TensorFlow restores the right values into the right objects."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import ckptcodec as cc
from tests.live.test_convert import KINDS, assert_weights

X = np.arange(12, dtype=np.float32).reshape(4, 3) / 9
v1 = tf.compat.v1


def stack(library, *widths, inputs=3):
    layers = [library.layers.Dense(n) if n else library.layers.Dropout(0.1) for n in widths]
    return library.Sequential([library.Input((inputs,)), *layers])


def two_part(library):
    class Model(library.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.head = stack(library, 4, 3), library.layers.Dense(2)

        def call(self, x):
            return self.head(self.encoder(x))

    (model := Model())(X)
    return model


def train(model, optimizer):
    model.compile(optimizer, "mse")
    model.train_on_batch(X, np.ones(model(X).shape))
    return model


def write(path, **objects):
    return tf.train.Checkpoint(**objects).write(str(path))


def convert(source, *rules, **options):
    return cc.convert(source, f"{source}-new", rules=list(rules), **options).path


@pytest.mark.parametrize("kind", KINDS)
def test_a_part_moves_to_a_new_place(tmp_path, kind):
    library, optimizer = KINDS[kind]
    trained, fresh = train(two_part(library), optimizer()), stack(library, 4, 3)
    source = write(tmp_path / "a", model=trained)
    target = convert(source, {"from": "model/encoder/{rest}", "to": "backbone/{rest}"})
    tf.train.Checkpoint(backbone=fresh).read(
        target
    ).expect_partial().assert_existing_objects_matched()
    assert_weights(fresh, trained.encoder)

    as_before = two_part(library)
    untouched = as_before.encoder.get_weights()
    tf.train.Checkpoint(model=as_before).read(target).expect_partial()
    assert_weights(as_before.head, trained.head)
    np.testing.assert_equal(as_before.encoder.get_weights(), untouched)


@pytest.mark.parametrize("kind", KINDS)
def test_unwrapping_takes_the_optimizer_along(tmp_path, kind):
    library, optimizer = KINDS[kind]
    trained, fresh = (train(stack(library, 4, 2), optimizer()) for _ in range(2))
    target = convert(write(tmp_path / "a", model=trained), {"from": "model/{x}", "to": "{x}"})
    tf.train.Checkpoint(fresh).read(target).assert_consumed()
    for model in (trained, fresh):
        model.train_on_batch(X, np.zeros((4, 2)))
    assert_weights(fresh, trained)


@pytest.mark.parametrize("optimizer", [tf_keras.optimizers.legacy.Adam, v1.train.MomentumOptimizer])
def test_slots_follow_their_variables_and_their_optimizer(tmp_path, optimizer):
    def stepped(value):
        variable, stepper = tf.Variable(value), optimizer(0.1, 0.9)
        stepper.apply_gradients([(variable * 2, variable)])
        return variable, stepper

    old, old_optimizer = stepped(X)
    source = write(tmp_path / "a", net=tf.train.Checkpoint(w=old), optimizer=old_optimizer)
    (top, _), (bottom, new_optimizer) = stepped(np.ones((1, 4), "f")), stepped(np.ones((2, 4), "f"))
    target = convert(
        source,
        {
            "from": "net/w",
            "to": ["top", "a/b"],
            "rearrange": "i o -> o i",
            "split": 0,
            "parts": [1, 2],
        },
        {"from": "optimizer/{rest}", "to": "opt/{rest}", "optional": True},
    )
    root = tf.train.Checkpoint(top=top, a=tf.train.Checkpoint(b=bottom), opt=new_optimizer)
    root.read(target).expect_partial().assert_existing_objects_matched()
    np.testing.assert_array_equal(tf.concat([top, bottom], 0), old.numpy().T)
    for name in old_optimizer.get_slot_names():
        wanted = old_optimizer.get_slot(old, name).numpy().T[1:]
        np.testing.assert_array_equal(new_optimizer.get_slot(bottom, name), wanted)


def shift(old, new):
    return {"from": f"layer_with_weights-{old}/{{x}}", "to": f"layer_with_weights-{new}/{{x}}"}


def test_shifting_makes_room_for_a_layer(tmp_path):
    old, new = stack(tf_keras, 3, 3), stack(tf_keras, 3, 0, 3, 3)
    old.save_weights(source := str(tmp_path / "a"))
    inserted = new.layers[0].get_weights()
    new.load_weights(convert(source, shift(0, 1), shift(1, 2)))
    np.testing.assert_equal(new.get_weights(), inserted + old.get_weights())


def test_shifting_closes_the_gap_of_a_layer(tmp_path):
    old, new = stack(tf_keras, 3, 0, 3, 3), stack(tf_keras, 3, 3)
    old.save_weights(source := str(tmp_path / "a"))
    drop = {"from": "layer_with_weights-0/{x}", "drop": True}
    new.load_weights(convert(source, drop, shift(1, 0), shift(2, 1))).assert_consumed()
    np.testing.assert_equal(new.get_weights(), old.get_weights()[2:])


def test_a_nested_model_comes_out_of_a_saved_model(tmp_path):
    inner, fresh = stack(tf_keras, 4, 3), stack(tf_keras, 4, 3)
    tf_keras.Sequential([tf_keras.Input((3,)), inner, tf_keras.layers.Dense(1)]).save(
        tmp_path / "m"
    )
    rules = {"unmatched": "drop", "rule": [{"from": "layer_with_weights-0/{x}", "to": "{x}"}]}
    fresh.load_weights(
        cc.convert(tmp_path / "m", tmp_path / "b", rules=rules).path
    ).assert_consumed()
    assert_weights(fresh, inner)


def test_a_variable_by_its_own_name_a_tied_one_and_a_table(tmp_path):
    def table():
        return tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)

    tied, words = tf.Variable([1.0]), table()
    words.insert(["a"], tf.constant([5], tf.int64))
    decoder = tf.train.Checkpoint(
        tied=tied, own=tf.Variable([2.0], name="scale"), more=tf.Variable(3)
    )
    source = write(tmp_path / "a", a=tf.train.Checkpoint(tied=tied, words=words), b=decoder)
    target = convert(source, {"from": "scale", "to": "s"}, {"from": "a/{x}", "to": "c/{x}"})

    tied, scale, words = tf.Variable([0.0]), tf.Variable([0.0]), table()
    parts = {"b": tf.train.Checkpoint(tied=tied), "c": tf.train.Checkpoint(words=words)}
    tf.train.Checkpoint(s=scale, **parts).read(target).expect_partial()
    assert (tied[0], scale[0], words.lookup(tf.constant("a"))) == (1, 2, 5)


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_kerass_averages(tmp_path, library):
    def build():
        layers = [library.layers.Dense(4), library.layers.BatchNormalization()]
        return library.Sequential([library.Input((3,)), *layers])

    trained, fresh = train(build(), library.optimizers.Adam(0.1, use_ema=True)), build()
    trained.train_on_batch(X, np.zeros((4, 4)))
    source, before = write(tmp_path / "a", model=trained), trained.get_weights()
    target = cc.convert(source, tmp_path / "b", ema=True, strip_optimizer=True).path
    tf.train.Checkpoint(model=fresh).read(target).expect_partial()
    trained.optimizer.finalize_variable_values(trained.trainable_variables)
    assert_weights(fresh, trained)
    assert not np.array_equal(before[0], fresh.get_weights()[0])


def test_tf1s_averages(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        with v1.variable_scope("net"):
            averaged, plain = v1.get_variable("w", (3,)), v1.get_variable("b", (3,))
            update = (averages := tf.train.ExponentialMovingAverage(0.5)).apply([averaged])
        for step in (v1.global_variables_initializer(), averaged.assign_add([1, 1, 1]), update):
            session.run(step)
        wanted = session.run([averages.average(averaged), plain])
        source = v1.train.Saver().save(session, str(tmp_path / "a"))
        target = cc.convert(source, tmp_path / "b", ema=True).path
        v1.train.Saver([averaged, plain]).restore(session, target)
        np.testing.assert_equal(session.run([averaged, plain]), wanted)


@pytest.mark.parametrize("kind", KINDS)
def test_merged_graphs(tmp_path, kind):
    library, optimizer = KINDS[kind]
    (a, b), (c, d) = ([train(stack(library, n), optimizer()) for n in (4, 2)] for _ in range(2))
    sources = [
        tf.train.Checkpoint(**{n: m}).save(tmp_path / n / "m") for n, m in (("a", a), ("b", b))
    ]
    cc.merge(sources, tmp_path / "both", state_file=True)
    tf.train.Checkpoint(a=c, b=d).restore(tf.train.latest_checkpoint(tmp_path)).assert_consumed()
    for old, new in ((a, c), (b, d)):
        for model in (old, new):
            model.train_on_batch(X, np.zeros(model(X).shape))
        assert_weights(new, old)


def test_one_variable_under_two_keys_is_a_clash(tmp_path):
    trained, plain, fresh = train(stack(keras, 2), "adam"), stack(keras, 2), stack(keras, 2)
    sources = [write(tmp_path / "a", model=trained), write(tmp_path / "b", model=plain)]
    with pytest.raises(ValueError, match="clash"):
        cc.merge(sources, tmp_path / "both")
    for winner, model in (("first", trained), ("last", plain)):
        target = cc.merge(sources, tmp_path / "both", winner)
        tf.train.Checkpoint(model=fresh).read(target).expect_partial()
        assert_weights(fresh, model)


@pytest.mark.parametrize(("format", "shards"), [("bundle", 2), ("v3", 1), ("v3", 2)])
def test_the_state_file_gives_a_manager_nothing_more_to_delete(tmp_path, format, shards):
    root = tf.train.Checkpoint(w=tf.Variable(1.0))
    first = tf.train.CheckpointManager(root, tmp_path, max_to_keep=1).save()
    made = cc.convert(first, tmp_path / "served", format, shards=shards, state_file=True).path
    assert tf.train.latest_checkpoint(tmp_path) == made
    manager = tf.train.CheckpointManager(root, tmp_path, max_to_keep=1)
    for _ in range(2):
        manager.save()
    assert cc.verify(made).ok
    assert not list(tmp_path.glob("ckpt-1.*"))


def test_keras_3s_short_cut_misleads_no_merge(tmp_path):
    def saved(name, model, place="model"):
        (optimizer := keras.optimizers.SGD()).build(model.trainable_variables)
        source = write(tmp_path / name, **{place: model}, optimizer=optimizer)
        return cc.convert(source, source, strip_optimizer=True, overwrite=True).path

    base, tuned, other, fresh, fresh_other = (stack(keras, 3, 3) for _ in range(5))
    tuned.layers[0].trainable = False
    head = cc.convert(saved("head", tuned), tmp_path / "h", include="optimizer/*").path
    target = cc.merge(
        [saved("base", base), saved("other", other, "other"), head], tmp_path / "m", "last"
    )
    (optimizer := keras.optimizers.SGD()).build(fresh.trainable_variables)
    tf.train.Checkpoint(model=fresh, other=fresh_other, optimizer=optimizer).read(target)
    np.testing.assert_equal(fresh.get_weights(), base.get_weights()[:2] + tuned.get_weights()[2:])
    assert_weights(fresh_other, other)


@pytest.mark.parametrize("fate", [{"drop": True}, {"to": "opt/{rest}"}])
@pytest.mark.parametrize("kind", KINDS)
def test_a_rule_about_the_optimizer_leaves_the_weights(tmp_path, kind, fate):
    library, optimizer = KINDS[kind]
    trained, fresh = train(stack(library, 4, 2), optimizer()), stack(library, 4, 2)
    source = write(tmp_path / "a", model=trained, optimizer=trained.optimizer)
    target = convert(source, {"from": "optimizer/{rest}"} | fate)
    tf.train.Checkpoint(model=fresh).read(target).expect_partial()
    assert_weights(fresh, trained)
    assert "to" in fate or len(cc.open(target)) == len(trained.weights) + 1


@pytest.mark.parametrize("part", ["decoder", "encoder"])
def test_a_tied_layer_is_found_by_both_its_ways_whichever_moves(tmp_path, part):
    def build(value):
        tied = tf.train.Checkpoint(w=tf.Variable(value))
        return {
            n: tf.train.Checkpoint(tied=tied, own=tf.Variable(value))
            for n in ("decoder", "encoder")
        }

    source = write(tmp_path / "a", model=tf.train.Checkpoint(**build(1.0)))
    target = convert(source, {"from": f"model/{part}/{{rest}}", "to": "backbone/{rest}"})
    (other := build(0.0)).pop(part)
    tf.train.Checkpoint(model=tf.train.Checkpoint(**other)).read(target).expect_partial()
    tf.train.Checkpoint(backbone=(moved := build(0.0)[part])).read(target).expect_partial()
    assert [each.tied.w for each in (moved, *other.values())] == [1, 1]


def test_a_tied_variable_keeps_its_other_way_and_that_cannot_be_taken(tmp_path):
    tied, fresh = tf.Variable(1.0), tf.Variable(0.0)
    parts = {name: tf.train.Checkpoint(w=tied) for name in "ab"}
    source = write(tmp_path / "a", **parts, new=tf.Variable(2.0))
    target = convert(source, {"from": "a/w", "to": "a/kernel"})
    tf.train.Checkpoint(b=tf.train.Checkpoint(w=fresh)).read(target).expect_partial()
    assert fresh == 1
    with pytest.raises(ValueError, match="another way to 'a/w"):
        convert(source, {"from": "new", "to": "b/w"})


def test_a_layer_goes_by_an_attribute_that_is_not_in_its_keys(tmp_path):
    encoder, fresh = stack(tf_keras, 3), stack(tf_keras, 3)
    model = tf_keras.Model(inputs := tf_keras.Input((3,)), encoder(inputs))
    model.encoder = encoder
    target = convert(write(tmp_path / "a", model=model), {"from": "model/encoder/{x}", "to": "{x}"})
    fresh.load_weights(target).assert_consumed()
    assert_weights(fresh, encoder)


def test_keras_3_has_no_averages_before_its_first_step(tmp_path):
    model, optimizer = stack(keras, 2), keras.optimizers.SGD(use_ema=True)
    optimizer.build(model.trainable_variables)
    with pytest.raises(ValueError, match="no step"):
        cc.convert(
            write(tmp_path / "a", model=model, optimizer=optimizer), tmp_path / "b", ema=True
        )
