"""tests/live/test_rules.py has the averages that TensorFlow and Keras really write."""

import pytest

import ckptcodec as cc
from tests.helpers import object_based

EMA = "ExponentialMovingAverage"


def served(tensors, path, **options):
    cc.convert(tensors, path, ema=True, **options)
    return {name: array.tolist() for name, array in cc.load(path).items()}


def test_each_takes_its_variables_place(path):
    tensors = {"w": 1.0, f"w/{EMA}": 2.0, "net/b": 3.0, f"net/net/b/{EMA}": 4.0, "plain": 5.0}
    assert served(tensors, path) == {"w": 2, "net/b": 4, "plain": 5}
    assert served(tensors, path, include="w") == {"w": 2}


def test_one_of_no_variable_stays(path):
    tensors = {"w": 1.0, f"w/{EMA}": 2.0, f"moments/Squeeze/{EMA}": 3.0}
    with pytest.warns(cc.CheckpointWarning, match="moments/Squeeze"):
        assert served(tensors, path) == {"w": 2, f"moments/Squeeze/{EMA}": 3}


def test_between_two_the_user_chooses(path):
    tensors = {"w": 1.0, f"w/{EMA}": 2.0, f"w/{EMA}_1": 3.0}
    with pytest.raises(ValueError, match="several averages"):
        served(tensors, path)
    assert served(tensors, path, exclude=f"*/{EMA}") == {"w": 3}


def test_having_none_is_an_error(path):
    with pytest.raises(ValueError, match="no moving averages"):
        served({"w": 1.0, "bn/moving_mean": 2.0}, path)


def test_keras_2_names_its_averages_after_their_variables(path):
    average = {"optimizer/_model_variables_moving_average/0": ("Adam/average/dense/kernel", 2.0)}
    variables = {"a": ("dense/kernel", 1.0)} | average
    options = {"strip_optimizer": True, "readable_names": True, "exclude": "_CHECK*"}
    assert served(object_based(variables), path, **options) == {"dense/kernel": 2}
    with pytest.raises(ValueError, match="which have one name"):
        served(object_based(variables | {"b": ("dense/kernel", 3.0)}), path)
