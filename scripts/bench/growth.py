"""How time and memory grow with ten times the bytes, the tensors or the slices.

Each measurement runs in a process of its own.
"""

from __future__ import annotations

import gc
import json
import os
import sys
from pathlib import Path

import numpy as np

import ckptcodec as cc
from ckptcodec.engine.loading import load
from ckptcodec.tensors.sets import as_tensor_set
from scripts.bench import bare
from scripts.bench.memory import in_new_process, peak
from scripts.bench.timing import medians
from scripts.bench.workloads import WORKLOADS, Arrays

CASES = {
    "dense": "438 MB to 4.4 GB",
    "many": "20,000 to 200,000 tensors",
    "slices": "1,000 to 10,000 slices",
}
SCALES = ("1", "10")


def _arrays(case: str, scale: int) -> Arrays:
    if case == "slices":
        return {"w": np.random.default_rng(0).standard_normal((scale * 64_000, 64), np.float32)}
    model = WORKLOADS[case]()
    return {f"{i}/{name}": array.copy() for i in range(scale) for name, array in model.items()}


def _save(case: str, path: Path, arrays: Arrays, format: str) -> None:
    if case != "slices":
        cc.save(path, arrays, format, durable=False)
        return
    whole = arrays["w"]
    with cc.Writer(path, format, durable=False) as writer:
        for row in np.random.default_rng(0).permutation(range(0, len(whole), 64)).tolist():
            writer.add_slice("w", whole[row : row + 64], whole.shape, (row, 0))


def _memory(job: str, case: str, format: str, path: str) -> None:
    """For a load, the index is opened first. For a save, it counts."""
    if job == "save":
        arrays = _arrays(case, 10)
        print(peak(lambda: _save(case, Path(f"{path}-again"), arrays, format)))
        return
    np.empty(0)
    with cc.open(path) as checkpoint:
        tensors, names = as_tensor_set(checkpoint), list(checkpoint)
        opened, threads = tensors.opened, tensors.threads
        # With its header, as malloc and NumPy lay an array out.
        size = sum(checkpoint.info(name).nbytes + 160 for name in checkpoint)
        print(max(0, peak(lambda: load(opened, names, copy=True, threads=threads)) - size / 2**20))


def _times(case: str, format: str, folder: str, rounds: str) -> None:
    arrays = {scale: _arrays(case, int(scale)) for scale in SCALES}
    paths = {scale: Path(folder, f"grown-{scale}") for scale in SCALES}

    warm = (1 << 29) + sum(array.nbytes for array in arrays["10"].values())

    def clear() -> None:
        for file in Path(folder).glob("grown-*"):
            file.unlink()
        os.sync()
        gc.collect()

    saves = {s: lambda s=s: _save(case, paths[s], arrays[s], format) for s in SCALES}
    found = {"save": medians(saves, int(rounds), clear, warm)}
    if case != "slices":
        loops = {s: lambda s=s: bare.write_arrays(paths[s], arrays[s].values()) for s in SCALES}
        found["bare write loop"] = medians(loops, int(rounds), clear, warm)
    clear()
    for save in saves.values():
        save()
    os.sync()
    assert all(np.array_equal(a, arrays["10"][n]) for n, a in cc.load(paths["10"]).items())
    last = {scale: max(arrays[scale]) for scale in SCALES}
    arrays.clear()
    found["load"] = medians(
        {s: lambda s=s: cc.load(paths[s]) for s in SCALES}, int(rounds), warm=warm
    )
    if case == "dense":
        one = {s: lambda s=s: cc.load(paths[s], last[s]) for s in SCALES}
        files = {scale: Path(cc.open(path).files[-1]) for scale, path in paths.items()}
        loops = {s: lambda s=s: bare.read(files[s]) for s in SCALES}
        found["bare read loop"] = medians(loops, int(rounds), warm=warm)
        found["load one tensor"] = medians(one, int(rounds))
    print(json.dumps(found))


def measure(case: str, format: str, folder: Path, rounds: int) -> dict[str, dict[str, float]]:
    """For each job, the seconds at each scale, and at the larger the MiB under "memory"."""
    found = json.loads(in_new_process("growth", "times", case, format, folder, rounds))
    for job in ("load", "save"):
        figure = in_new_process("growth", "memory", job, case, format, folder / "grown-10")
        found[job]["memory"] = float(figure)
    for file in folder.glob("grown-*"):
        file.unlink()
    return found


if __name__ == "__main__":
    {"times": _times, "memory": _memory}[sys.argv[1]](*sys.argv[2:])
