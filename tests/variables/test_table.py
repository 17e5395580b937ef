import math

import pytest

import ckptcodec as cc
from ckptcodec.tensors.sets import as_tensor_set
from ckptcodec.variables.table import Variables
from tests.helpers import GOLDEN


def rows_of(checkpoint):
    table = Variables.of(as_tensor_set(checkpoint))
    return {key: table[key] for key in checkpoint}


@pytest.mark.parametrize("name", ["keras2-slots", "keras2-saved-model", "keras3"])
def test_the_model_has_the_parameters_that_keras_counts(name):
    with cc.open(GOLDEN / name) as checkpoint:
        variables = rows_of(checkpoint)
        model = [key for key, variable in variables.items() if variable.role == "model"]
        assert sum(math.prod(checkpoint.info(key).shape) for key in model) == 42
    state = [variable.name for variable in variables.values() if variable.role == "optimizer"]
    assert sum("kernel" in name for name in state) == 4  # two moments for each of two layers
    rest = {variable.name for variable in variables.values() if variable.role == "bookkeeping"}
    assert rest <= {None, "step", "total", "count"}


def test_a_random_generators_state_is_bookkeeping():
    with cc.open(GOLDEN / "generator") as checkpoint:
        assert {variable.role for variable in rows_of(checkpoint).values()} == {"bookkeeping"}


def test_cycles_stray_ids_and_keys_that_are_only_prefixes(path):
    def variable(key):
        return {"attributes": [{"name": "VARIABLE_VALUE", "checkpoint_key": key}]}

    children = [
        {"node_id": i, "local_name": "optimizer" if i == 99 else "x"} for i in (0, 1, 2, 99)
    ]
    graph = cc.proto.TrackableObjectGraph(nodes=[{"children": children}, *map(variable, "wt")])
    tensors = {"w": [1.0], "t-keys": [1], "_CHECKPOINTABLE_OBJECT_GRAPH": graph.SerializeToString()}
    with cc.open(cc.save(path, tensors)) as checkpoint:
        found = rows_of(checkpoint)
    assert (found["w"].role, found["t-keys"].role) == ("model", "bookkeeping")
