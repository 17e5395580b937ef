import math
from collections import Counter

import numpy as np
import pytest

import ckptcodec as cc
from ckptcodec.storage.source import FileSource
from tests.helpers import flip, object_based, open_files, peak_memory


def save_run(folder, *checkpoints, format="bundle"):
    for number, tensors in enumerate(checkpoints, 1):
        cc.save(folder / f"m-{number * 50}", tensors, format, durable=False)
    return folder


@pytest.mark.parametrize(
    ("format", "dtype"),
    [("v3", "float16"), ("bundle", "float32"), ("v3-stream", "complex64"), ("npz", "int32")],
)
@pytest.mark.parametrize("shape", [(), (5, 3), (700, 900)])
def test_the_norms_and_distances_are_numpys(tmp_path, format, dtype, shape):
    values = (np.random.default_rng(0).standard_normal((3, *shape)) * 9).astype(dtype)
    found = cc.history(save_run(tmp_path, *({"w": each} for each in values), format=format))
    wide = values.astype(np.complex128)
    distances = [np.linalg.norm(each) for each in np.diff(wide, axis=0)]
    assert found.steps == [50, 100, 150]
    assert found.tensors["w"].l2_norms == pytest.approx(list(map(np.linalg.norm, wide)))
    assert found.tensors["w"].distances == pytest.approx([None, *distances])


def model(step):
    ones = np.ones((4, 4), np.float32)
    return {
        "frozen/kernel": ones,
        "frozen/bias": np.full(4, 1e-9 + step, np.float32),
        "slow/kernel": ones + step / 100,
        "fast/kernel": ones + step,
        "fast/kernel/Adam": ones * 10**step,
        "fast/kernel/Adam_1": ones * 0,
        "global_step": 7,
        "words": [b"a"],
    }


def test_the_findings_are_of_weights_and_no_bias_leads(tmp_path, command):
    found = cc.history(save_run(tmp_path, *map(model, range(3))))
    assert found.never_moved == ["frozen/kernel"]
    assert found.moved_most == ["fast/kernel", "slow/kernel"]
    assert found.first_non_finite is None
    assert "words" not in found.tensors
    assert command("history", tmp_path).out.splitlines()[1:4] == [
        "No NaN or Inf.",
        "Never moved (1 of 4 weights): frozen/kernel",
        "Moved most: fast/kernel (67%), slow/kernel (2%)",
    ]


def test_a_long_list_names_whole_scopes(tmp_path, command):
    frozen = {f"net/body/{letter}/w": [1.0] for letter in "abcdefghij"} | {"net/head/b": [1.0]}
    save_run(tmp_path, *(frozen | {"net/head/w": [value]} for value in (1.0, 2.0)))
    assert "(11 of 12 weights): net/body/*, net/head/b\n" in command("history", tmp_path).out


def test_an_inf_that_is_meant_does_not_hide_the_first_nan(tmp_path, command):
    rows = [[1.0, 2], [1.0, 3], [np.nan, 3], [np.nan, 3], [1.0, 3]]
    found = cc.history(save_run(tmp_path, *({"mask": [-np.inf, 0], "w": row} for row in rows)))
    assert found.first_non_finite == {"path": found.paths[0], "step": 50, "tensors": ["mask"]}
    assert found.first_nan == {"path": found.paths[2], "step": 150, "tensors": ["w"]}
    assert found.never_moved == ["mask"]
    assert list(map(math.isnan, found.tensors["w"].distances[1:])) == [False, True, False, True]

    lines = command("history", tmp_path).out.splitlines()
    assert lines[1].startswith("First Inf: step 50 ")
    assert lines[2].startswith("First NaN: step 150 ")
    assert lines[-1].endswith("! !")
    listed = command("history", tmp_path, "--json").json["tensors"]
    assert listed[1]["distances"] == [None, 1, "NaN", 0, "NaN"]


def test_an_inf_that_is_meant_does_not_hide_a_later_one(tmp_path, command):
    save_run(tmp_path, *({"best": np.inf, "w": [value]} for value in (1.0, np.inf, np.inf)))
    assert command("history", tmp_path).out.splitlines()[1:3] == [
        f"First Inf: step 50 ({tmp_path / 'm-50'}), in best",
        f"First new Inf: step 100 ({tmp_path / 'm-100'}), in w",
    ]


def test_the_alarms_are_in_the_order_of_the_run(tmp_path, command):
    values = [(1.0, 1.0), (np.nan, 1.0), (np.nan, np.inf)]
    save_run(tmp_path, *({"best": np.inf, "v": v, "w": w} for v, w in values))
    alarms = [line.split(":")[0] for line in command("history", tmp_path).out.splitlines()[1:4]]
    assert alarms == ["First Inf", "First NaN", "First new Inf"]


def test_there_is_no_all_clear_if_nothing_was_read(tmp_path, command):
    save_run(tmp_path, *[{"w": np.nan, "text": b"a"}] * 2)
    lines = command("history", tmp_path, "--exclude", "w").out.splitlines()
    assert lines[1] == "There is no tensor of numbers to follow."


def test_tensors_may_come_go_and_change_their_shapes(tmp_path):
    one, two = np.ones(1), np.ones(2)
    run = [{"gone": one, "grown": one}, {"grown": two, "late": one}, {"grown": two, "late": one}]
    found = cc.history(save_run(tmp_path, *run))
    assert found.tensors["gone"].l2_norms == [1, None, None]
    assert found.tensors["grown"].distances == [None, None, 0]
    assert found.never_moved == ["late"]
    assert list(cc.history(tmp_path, include="late").tensors) == ["late"]
    with pytest.raises(cc.TensorNotFoundError, match="no tensor matches 'typo'"):
        cc.history(tmp_path, include="typo")


def test_variables_go_by_their_own_names(tmp_path, command):
    save_run(tmp_path, *(object_based({"net/a": ("dense/kernel", [[n]])}) for n in (1.0, 2.0)))
    assert "Moved most: dense/kernel (50%)" in command("history", tmp_path, "--include", "d*").out


@pytest.mark.parametrize(("saves", "steps"), [((50, 100), [7000, 9000]), ((1, 2), [50, 100])])
def test_a_number_that_only_counts_saves_gives_way_to_the_stored_step(tmp_path, saves, steps):
    counters = [
        {"save_counter": ("save_counter", count), "step": ("s", 0), "opt/iter": ("Adam/iter", step)}
        for count, step in zip(saves, (7000, 9000), strict=True)
    ]
    assert cc.history(save_run(tmp_path, *map(object_based, counters))).steps == steps


@pytest.mark.parametrize(
    ("stored", "steps"),
    [
        ((0, 300, 600), [0, 300, 600]),
        ((None, 300, 600), [0, 300, 600]),
        ((300, 600, 600), [300, 600, 600]),
        ((300, 600, 10), [50, 100, 150]),
        ((300, None, 600), [50, 100, 150]),
        ((1, 1, 1), [50, 100, 150]),
    ],
)
def test_the_stored_step_counts_if_it_goes_up(tmp_path, stored, steps):
    counters = [
        {"save_counter": ("save_counter", 50 * n)} | ({} if s is None else {"opt/iter": ("i", s)})
        for n, s in enumerate(stored, 1)
    ]
    assert cc.history(save_run(tmp_path, *map(object_based, counters))).steps == steps


def test_an_idle_optimizer_does_not_give_the_steps(tmp_path):
    counters = [
        {"save_counter": ("save_counter", 50 * n), "d/iter": ("d", d), "g/iter": ("g", 10 * n)}
        for n, d in enumerate([0, 0, 3], 1)
    ]
    assert cc.history(save_run(tmp_path, *map(object_based, counters))).steps == [10, 20, 30]


def test_it_is_an_error_if_all_are_damaged(tmp_path, command):
    save_run(tmp_path, {"w": 1.0})
    flip(tmp_path / "m-50.data-00000-of-00001", 0)
    status, _, err = command("history", tmp_path)
    assert status == 2
    assert "checksum" in err


def test_each_file_is_read_twice_and_a_piece_at_a_time(tmp_path, monkeypatch):
    size = 6_000_000
    partly = (np.r_[np.zeros(size - 1, np.float32), np.float32(n)] for n in range(4))
    save_run(tmp_path, *({"w": each} for each in partly))
    read, read_into, before, most = Counter(), FileSource.read_into, open_files(), []

    def counted(source, offset, buffer):
        read[source.name] += len(buffer)
        most.append(open_files() - before)
        read_into(source, offset, buffer)

    monkeypatch.setattr(FileSource, "read_into", counted)
    reports = []
    assert (
        peak_memory(lambda: cc.history(tmp_path, progress=lambda *r: reports.append(r))) < 4 * size
    )
    assert round(max(read.values()) / (4 * size), 1) == 2
    assert max(most) <= 6
    assert reports == sorted(reports)
    assert reports[-1][0] == reports[-1][1]
