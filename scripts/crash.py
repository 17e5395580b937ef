"""Kill writers at random moments, and see what is left. `make crash` runs this.

Each writer saves generation after generation of a checkpoint whose every value is the number of
its generation, so a mixture shows. Half of the kills are aimed at the renames, which are otherwise
too brief to hit.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import ckptcodec as cc

LAYOUTS = [("v3", 1), ("v3", 3), ("v3-stream", 2), ("bundle", 1), ("bundle", 3)]
NAMES = list("abcdef")


def generation(number: int, size: int = 20_000) -> dict[str, np.ndarray]:
    return {name: np.full(size, number, np.float32) for name in NAMES}


def number_of(path: str | Path, *, verify: bool = True) -> int:
    """Which generation is at ``path``. It must be all of one."""
    tensors = cc.load(path, verify=verify)
    values = {float(value) for array in tensors.values() for value in np.unique(array)}
    assert (list(tensors), len(values)) == (NAMES, 1), f"a mixture at {path}: {values}"
    return int(values.pop())


def outcome(path: Path, *, was_there: bool) -> str:
    """Check the promise on what a crash left at ``path``, and say how it was kept."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # a file that opens only in part is not "complete"
        try:
            number_of(path, verify=False)  # not even checksums are needed to tell
            assert cc.verify(path).ok
            return "whole"
        except cc.CheckpointNotFoundError:
            pass
    with tempfile.TemporaryDirectory() as folder:
        try:
            rescued = cc.salvage(path, Path(folder, "rescued")).path
        except cc.CheckpointError:
            assert not was_there, f"nothing is left of {path}"
            return "absent"
        number_of(rescued)
        return "salvaged"


def write_for_ever(path: Path, format: str, shards: int, first: int, linger: float) -> None:
    replace = os.replace

    def slow_replace(source: str, target: str) -> None:
        time.sleep(linger)
        replace(source, target)

    os.replace = slow_replace
    for number in itertools.count(first, 2):
        cc.save(path, generation(number), format, shards=shards)


def trial(path: Path, chance: random.Random) -> tuple[str, str]:
    format, shards = chance.choice(LAYOUTS)
    was_there, linger = chance.random() < 0.75, chance.choice([0, 0.005])
    if was_there:
        cc.save(path, generation(0), format, shards=shards)
    writers = []
    for first in range(1, chance.choice([2, 3])):
        if not (writer := os.fork()):
            try:
                write_for_ever(path, format, shards, first, linger)
            finally:
                os._exit(1)
        writers.append(writer)
    for writer in writers:
        time.sleep(chance.uniform(0, 0.1 if was_there else 0.04))
        os.kill(writer, signal.SIGKILL)
    for writer in writers:
        assert os.waitpid(writer, 0)[1] == signal.SIGKILL, "a writer failed by itself"

    found = outcome(path, was_there=was_there)
    is_one_file = format != "bundle" and shards == 1
    assert not (is_one_file and was_there and found != "whole")
    cc.save(path, generation(7), format, shards=shards)  # and the next save works
    assert number_of(path) == 7
    return "one file" if is_one_file else "several files", found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, counts = random.Random(options.seed), Counter[tuple[str, str]]()
    for _ in range(options.trials):
        with tempfile.TemporaryDirectory() as folder:
            counts[trial(Path(folder, "model.ckpt"), chance)] += 1
    for (layout, found), count in sorted(counts.items()):
        print(f"{layout}: {count} {found}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
