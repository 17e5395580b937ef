"""tests/live/test_rules.py has TensorFlow restore such results."""

import numpy as np
import pytest

import ckptcodec as cc
from tests.helpers import assert_same, object_based

GRAPH, VALUE = "_CHECKPOINTABLE_OBJECT_GRAPH", "/.ATTRIBUTES/VARIABLE_VALUE"
KERNEL = np.arange(6, dtype=np.float32).reshape(2, 3)
SLOT = f"net/w/.OPTIMIZER_SLOT/opt/m{VALUE}"


def with_a_slot(path, slot=-KERNEL):
    variables = {
        "net/w": ("dense/kernel", KERNEL),
        "net/b": ("dense/bias", 1.0),
        "opt/iter": ("iter", 3),
    }
    tensors = object_based(
        variables, [{"attributes": [{"name": "VARIABLE_VALUE", "checkpoint_key": SLOT}]}]
    )
    graph = cc.proto.TrackableObjectGraph.FromString(tensors[GRAPH])
    graph.nodes[4].slot_variables.add(
        original_variable_node_id=2, slot_name="m", slot_variable_node_id=6
    )
    return cc.save(path, tensors | {GRAPH: graph.SerializeToString(), SLOT: slot}, "bundle")


@pytest.fixture
def source(tmp_path):
    return with_a_slot(tmp_path / "source")


def restored(path):
    """The values by their places in the graph. A slot's is (variable, optimizer, name)."""
    with cc.open(path) as checkpoint:
        nodes, places, waiting = checkpoint.object_graph().nodes, [], [("", 0)]
        for place, node in waiting:
            places.append((place[1:], node))
            waiting += [
                (f"{place}/{child.local_name}", child.node_id) for child in nodes[node].children
            ]
        named = {node: place for place, node in places}
        places += [
            (
                (named[slot.original_variable_node_id], place, slot.slot_name),
                slot.slot_variable_node_id,
            )
            for node, place in named.items()
            for slot in nodes[node].slot_variables
        ]
        return {
            p: checkpoint[a.checkpoint_key] for p, node in places for a in nodes[node].attributes
        }


@pytest.mark.parametrize("name", [f"net/w{VALUE}", "net/w", "dense/kernel"])
def test_a_variable_goes_by_any_of_its_names_and_takes_its_slots_along(source, path, name):
    rules = [{"from": name, "to": "head/kernel", "rearrange": "i o -> o i"}]
    found = restored(cc.convert(source, path, rules=rules).path)
    assert found.keys() == {"head/kernel", ("head/kernel", "opt", "m"), "net/b", "opt/iter"}
    assert_same(found["head/kernel"], KERNEL.T)
    assert_same(found["head/kernel", "opt", "m"], -KERNEL.T)
    assert not cc.diff(source, path, rules=rules).summary.has_changes()


def test_everything_can_be_wrapped_and_unwrapped(source, path):
    rules = [{"from": "{rest}", "to": "model/{rest}"}]
    wrapped = cc.convert(source, path, rules=rules).path
    assert ("model/net/w", "model/opt", "m") in restored(wrapped)
    back = cc.convert(wrapped, f"{path}2", rules=rules, reverse=True).path
    assert restored(back).keys() == restored(source).keys()
    assert not cc.diff(source, back, exclude=GRAPH).summary.has_changes()


def test_a_later_wider_rule_does_not_take_the_slots(source, path):
    rules = [{"from": "net/w", "to": "w"}, {"from": "net/{rest}", "to": "other/{rest}"}]
    assert ("w", "opt", "m") in restored(cc.convert(source, path, rules=rules).path)


def test_slots_go_with_a_dropped_variable_and_keep_their_values_beside_a_set_one(source, path):
    dropped = cc.convert(source, path, rules=[{"from": "dense/kernel", "drop": True}]).dropped
    assert dropped == {f"net/w{VALUE}": "rule", SLOT: "rule"}
    assert restored(path).keys() == {"net/b", "opt/iter"}
    assert_same(cc.load(source, rules=[{"from": "net/w", "value": 0}])[SLOT], -KERNEL)


def test_a_rule_of_their_own_changes_slots_that_still_follow(source, path):
    rules = [{"from": "net/{x}", "to": "{x}"}, {"from": "{v}/.OPTIMIZER_SLOT/{s}", "value": 0}]
    found = restored(cc.convert(source, path, rules=rules).path)
    assert_same(found["w", "opt", "m"], np.zeros_like(KERNEL))


def test_a_factored_slot_cannot_be_rearranged(tmp_path, path):
    source = with_a_slot(tmp_path / "factored", np.ones(2))
    rules = [{"from": "net/w", "rearrange": "i o -> o i"}]
    with pytest.raises(ValueError, match="strip the optimizer"):
        cc.convert(source, path, rules=rules)
    assert restored(cc.convert(source, path, rules=rules, strip_optimizer=True).path)[
        "net/w"
    ].shape == (3, 2)


def test_without_the_graph_the_names_are_as_written(source, tmp_path, path):
    rules = {"unmatched": "drop", "rule": [{"from": "dense/{x}", "to": "fc.{x}"}]}
    names = {"fc.bias", "fc.kernel"}
    assert cc.load(source, rules=rules).keys() == names
    assert set(cc.open(cc.convert(source, path, rules=rules, exclude=GRAPH).path)) == names
    with pytest.warns(cc.CheckpointWarning, match="object graph is left out"):
        ported = cc.convert(source, tmp_path / "m.safetensors", rules=rules).path
    assert set(cc.open(ported)) == names
    assert not cc.diff(source, ported, rules=rules).summary.has_changes()
    rules["rule"].append({"from": GRAPH, "drop": True})
    assert set(cc.open(cc.convert(source, path, rules=rules).path)) == names


def test_load_keeps_a_true_graph_if_the_new_names_are_keys(source, path):
    cc.save(path, cc.load(source, rules=[{"from": "net/{rest}", "to": "body/{rest}"}]))
    assert ("body/w", "opt", "m") in restored(path)


def test_text_after_the_last_field_comes_before_the_keys_ending(source, path):
    rules = [{"from": "net/{x}", "to": "{x}_old"}]
    assert {"w_old", "b_old"} < restored(cc.convert(source, path, rules=rules).path).keys()
    assert {"w_old", "b_old"} < cc.load(source, rules=rules).keys()


@pytest.mark.parametrize(
    "rules",
    [
        [{"from": "opt/{rest}", "drop": True}],
        {"unmatched": "drop", "rule": [{"from": "dense/{x}"}]},
    ],
)
def test_slots_go_with_a_dropped_optimizer(source, path, rules):
    assert SLOT in cc.convert(source, path, rules=rules).dropped
    assert restored(path).keys() == {"net/w", "net/b"}


def test_a_tied_weight_is_not_lost_in_silence_with_one_of_its_owners(path):
    tensors = object_based({"decoder/tied": ("tied", KERNEL), "encoder/own": ("own", 1.0)})
    graph = cc.proto.TrackableObjectGraph.FromString(tensors[GRAPH])
    graph.nodes[3].children.add(local_name="tied", node_id=2)
    tensors[GRAPH] = graph.SerializeToString()

    only_encoder = {"unmatched": "drop", "rule": [{"from": "encoder/{rest}", "to": "{rest}"}]}
    assert restored(cc.convert(tensors, path, rules=only_encoder).path).keys() == {"own", "tied"}
    with pytest.warns(cc.CheckpointWarning, match="'decoder/tied' is also 'encoder/tied'"):
        cc.convert(tensors, path, rules=[{"from": "decoder/{rest}", "drop": True}])
