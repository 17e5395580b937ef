"""Object-based checkpoints whose graph says more than their keys do."""

import pytest

import ckptcodec as cc
from tests.helpers import object_based

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
KERNEL = "sequential/dense/kernel"


def readable(source, path, **options):
    with pytest.warns(cc.CheckpointWarning, match="object graph is left out"):
        return cc.convert(source, path, readable_names=True, **options)


@pytest.fixture
def export():
    return object_based(
        {
            "variables/0": (KERNEL, [1.0, 2.0]),
            "_all_variables/0": ("only/here", [3.0]),
            "_all_variables/1": (KERNEL, [1.0, 2.0]),
        }
    )


def test_a_weight_that_keras_exported_twice_counts_once(export, path, command):
    found = command("ls", cc.save(path, export), "--json").json
    assert found["roles"]["model"]["elements"] == 3


def test_and_gets_one_readable_name(export, path):
    report = readable(export, path)
    assert list(cc.load(path)) == ["only/here", KERNEL]
    assert report.dropped["_all_variables/1/.ATTRIBUTES/VARIABLE_VALUE"] == "duplicate"
    readable(export, path, exclude="variables/*")
    assert list(cc.load(path)) == ["only/here", KERNEL]


def test_a_second_weight_of_the_same_name_with_other_values_is_no_duplicate(export, path):
    readable(export | {"_all_variables/1/.ATTRIBUTES/VARIABLE_VALUE": [1.0, 9.0]}, path)
    assert list(cc.load(path)) == ["_all_variables/1", "only/here", "variables/0"]


def test_a_variable_with_a_default_name_keeps_its_key(path):
    readable(object_based({"net/scale": ("Variable", 1.0), "net/shift": ("Variable_1", 0.0)}), path)
    assert list(cc.load(path)) == ["net/scale", "net/shift"]


def test_a_rename_says_that_the_objects_stay_as_they_were(export, path):
    with pytest.warns(cc.CheckpointWarning, match="not the objects"):
        cc.convert(export, path, rename=("^variables", "weights"))


@pytest.fixture
def with_saver():
    table = {"attributes": [{"name": "table", "checkpoint_key": "t/.ATTRIBUTES/table"}]}
    saver = {"registered_saver": {"name": "Custom.Stack", "object_name": "stack"}}
    others = {"stack/rows": [1.0, 2.0], "t/.ATTRIBUTES/table-values": [0.5]}
    return object_based({"w": ("w", [1.0])}, [table, saver]) | others


def test_a_registered_savers_tensors_are_the_models(with_saver, path, command):
    listed = command("ls", cc.save(path, with_saver), "--json").json["tensors"]
    assert [t["name"].partition("/")[0] for t in listed if t["role"] == "model"] == ["stack", "w"]


@pytest.mark.parametrize(
    "options", [{"rename": ("^", "x/")}, {"exclude": "stack/*"}, {"include": "w"}]
)
def test_a_change_that_would_break_their_restore_is_refused(with_saver, path, options):
    with pytest.raises(ValueError, match="registered saver restores 'stack/rows'"):
        cc.convert(with_saver, path, **options)
    assert not path.exists()


def test_other_changes_are_allowed(with_saver, path):
    assert "stack/rows" in cc.convert(with_saver, path, exclude="w").written
    report = cc.convert(with_saver, path, exclude=GRAPH, rename=("^", "x/"))
    assert report.written["stack/rows"] == "x/stack/rows"


def test_each_first_copy_accounts_for_only_one_second(path, command):
    towers = {
        key: (KERNEL, [0.0, 0.0]) for key in ("variables/0", "_all_variables/0", "_all_variables/1")
    }
    source = cc.save(path, object_based(towers))
    assert command("ls", source, "--json").json["roles"]["model"]["elements"] == 4
    assert len(readable(source, path.with_name("out")).written) == 2
