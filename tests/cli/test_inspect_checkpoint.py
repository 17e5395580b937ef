"""The live tests compare this output with TensorFlow's own."""

import numpy as np
import pytest

import ckptcodec as cc


@pytest.fixture
def flag(path):
    return "--file_name=" + cc.save(path, {"b": np.int64(7), "a": [[1 / 3, 2.0]]}, "bundle")


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ([], ["a (DT_DOUBLE) [1,2]", "b (DT_INT64) []", ""]),
        (["--all_tensors=false", "--tensor_name", "b"], ["tensor: b (int64) []", "7"]),
        (["--all_tensor_names"], ["tensor: a (float64) [1, 2]", "tensor: b (int64) []"]),
        (
            ["--printoptions", "precision=2", "suppress=true", "--all_tensors"],
            ["tensor: a (float64) [1, 2]", "[[0.33 2.  ]]", "tensor: b (int64) []", "7"],
        ),
    ],
)
def test_the_output(command, flag, flags, lines):
    assert command(*flags, flag).out.splitlines() == [*lines, "# Total number of params: 3"]


def test_tensors_can_be_left_out_of_the_count(command, flag):
    assert command(flag, "--count_exclude_pattern=^a").out.splitlines()[-2:] == [
        "# Excluding 1 tensors (2 params) that match ^a when counting.",
        "# Total number of params: 1",
    ]


@pytest.mark.parametrize(
    "mistake",
    [
        "--tensor_name=c",
        "--file_name=nowhere",
        "--count_exclude_pattern=(",
        "--printoptions=colour=red",
        "--printoptions=precision=x",
    ],
)
def test_a_failure_exits_with_two(command, flag, mistake):
    result = command(flag, mistake)
    assert result.status == 2
    assert "error" in result.err.lower()
