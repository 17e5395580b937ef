import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.transform.graph_editing import GraphBuilder
from ckptcodec.variables.keys import VALUE
from tests.helpers import object_based

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
START = {"a": 1.0, "b": 20.0, "c": 300.0}


def keras3(kernels, trained, *, scope="net", first_place=0):
    """As Keras 3 has it: the key of a kernel that is trained leads through the optimizer."""
    places = {layer: f"model/layers/{i}/kernel" for i, layer in enumerate(kernels, first_place)}
    paths = places | {
        layer: f"optimizer/_trainable_variables/{i}" for i, layer in enumerate(trained)
    }
    variables = {
        paths[layer]: (f"{scope}/{layer}/kernel", np.full((2, 2), value))
        for layer, value in kernels.items()
    }
    for i, layer in enumerate(trained):
        name = f"adam_{len(trained)}/{scope}_{layer}_kernel_momentum"
        variables[f"optimizer/_variables/{i}"] = (name, np.full((2, 2), -kernels[layer]))

    tensors = object_based(variables)
    builder = GraphBuilder(cc.proto.TrackableObjectGraph.FromString(tensors[GRAPH]))
    for layer in trained:
        parent = builder.along(places[layer].split("/")[:-1])[-1]
        builder.link(parent, "kernel", builder.along(paths[layer].split("/"))[-1])
    return tensors | {GRAPH: builder.graph.SerializeToString()}


def changes(old, new):
    return {
        t.name.removesuffix(VALUE): t.max_abs_diff or t.status
        for t in cc.diff(old, new, exclude=GRAPH).tensors
        if t.status != "unchanged"
    }


def test_unfreezing_a_layer_changes_only_what_moved():
    assert changes(keras3(START, "bc"), keras3(START | {"b": 22.0}, "abc")) == {
        "optimizer/_trainable_variables/1": 2,
        "optimizer/_variables/0": "added",
        "optimizer/_variables/1": 2,
    }


def test_a_slot_whose_key_is_now_anothers_goes_by_its_name():
    assert changes(keras3(START, "a"), keras3(START, "b")) == {
        "adam_1/net_a_kernel_momentum": "removed",
        "optimizer/_variables/0": "added",
    }


def test_a_slot_without_a_name_is_not_lost_when_another_takes_its_key():
    graph = cc.proto.TrackableObjectGraph.FromString(keras3(START, "ab")[GRAPH])
    for attribute in (each for node in graph.nodes for each in node.attributes):
        if attribute.full_name.endswith("a_kernel_momentum"):
            attribute.full_name = ""
    old = keras3(START, "ab") | {GRAPH: graph.SerializeToString()}
    assert changes(old, keras3(START, "b")) == {"optimizer/_variables/0": "removed"}


@pytest.mark.parametrize("change", [{"scope": "net_1"}, {"first_place": 1}])
def test_either_the_names_or_the_places_may_differ(change):
    found = changes(keras3(START, ""), keras3(START | {"c": 303.0}, "abc", **change))
    slots = {f"optimizer/_variables/{i}": "added" for i in range(3)}
    assert found == {"optimizer/_trainable_variables/2": 3, **slots}


def test_the_layers_names_decide_if_the_scope_and_the_places_differ():
    old = keras3(START, "abc")
    assert changes(old, keras3(START, "abc", scope="other", first_place=1)) == {}


def test_positions_in_an_optimizers_list_are_not_trusted_if_a_graph_is_damaged():
    old = keras3(START, "abc")
    with pytest.raises(cc.CheckpointError, match="do not tell which variable is which"):
        cc.diff(old, old | {GRAPH: b"\xff"})


def history_of(folder, run, **filters):
    for number, tensors in enumerate(run, 1):
        cc.save(folder / f"ckpt-{number}", tensors, "bundle", durable=False)
    return cc.history(folder, **filters)


def test_history_follows_a_variable_from_key_to_key(tmp_path):
    run = [(START, ""), (START | {"b": 21.0}, "bc"), (START | {"b": 23.0, "c": 305.0}, "abc")]
    found = history_of(tmp_path, [keras3(*saved) for saved in run])
    assert {t.variable: t.distances for t in found.tensors.values() if t.is_weight} == {
        "net/a/kernel": [None, 0, 0],
        "net/b/kernel": [None, 2, 4],
        "net/c/kernel": [None, 0, 10],
    }
    assert found.never_moved == [f"optimizer/_trainable_variables/0{VALUE}"]
    assert list(cc.history(tmp_path, exclude="optimizer/*").tensors) == []


def test_history_keeps_a_slot_whose_position_is_filled_again(tmp_path):
    first = keras3(START, "bc") | {f"optimizer/_variables/1{VALUE}": np.full((2, 2), np.nan)}
    found = history_of(tmp_path, [first, keras3(START, "b"), keras3(START, "ab")])
    assert (found.first_nan["step"], found.first_nan["tensors"]) == (
        1,
        ["adam_2/net_c_kernel_momentum"],
    )
    assert found.tensors[f"optimizer/_variables/1{VALUE}"].l2_norms == [40, 40, 40]


def test_a_filter_on_keys_takes_the_whole_of_a_weights_history(tmp_path):
    later = START | {"a": 5.0}
    run = [keras3(START, "a"), keras3(later, "a"), keras3(later, "b"), keras3(later, "b")]
    found = history_of(tmp_path, run, exclude="optimizer/*")
    assert found.tensors[f"model/layers/0/kernel{VALUE}"].distances == [None, 8, 0, 0]
    assert found.never_moved == [f"model/layers/2/kernel{VALUE}"]


def two_models(**roots):
    """By each model's attribute: the default name of its one layer, and its kernel's value."""
    return object_based(
        {
            f"{root}/layer_with_weights-0/kernel": (f"{layer}/kernel", np.full(2, value))
            for root, (layer, value) in roots.items()
        }
    )


def test_a_default_name_does_not_pair_the_layers_of_two_models():
    old = two_models(generator=("dense", 1.0), critic=("dense_1", 2.0))
    assert changes(old, two_models(generator=("dense_1", 1.0), critic=("dense", 2.0))) == {}


def test_a_model_under_another_attribute_is_the_same_to_diff_and_another_to_merge(path):
    old, new = two_models(a=("dense", 1.0)), two_models(b=("dense", 3.0))
    assert changes(old, new) == {"b/layer_with_weights-0/kernel": 2}
    assert len(cc.load(cc.merge([old, new], path))) == 3


def test_merge_refuses_a_layer_whose_place_is_anothers(path):
    inserted = {"a": 1.0, "new": 9.0, "b": 20.0, "c": 300.0}
    with pytest.raises(ValueError, match=r"in the places of 'net/new/kernel'"):
        cc.merge([keras3(START, ""), keras3(inserted, "")], path, "last")


@pytest.mark.parametrize(("winner", "trained"), [("first", "c"), ("last", "abc")])
def test_merge_takes_a_list_of_slots_whole(path, winner, trained):
    with pytest.warns(cc.CheckpointWarning, match="in another order"):
        merged = cc.load(cc.merge([keras3(START, "c"), keras3(START, "abc")], path, winner))
    slots = [value[0, 0] for key, value in merged.items() if "/_variables/" in key]
    assert slots == [-START[layer] for layer in trained]


def test_what_no_rule_takes_is_paired_as_without_rules():
    old, new = keras3(START, "c") | {"x": 1}, keras3(START, "abc") | {"y": 1}
    found = cc.diff(old, new, rules=[{"from": "x", "to": "y"}], include="net/*/kernel")
    assert [each.status for each in found.tensors] == ["unchanged"] * 3
