"""The fuzzer's checks, on seeded mutations and on all that `make fuzz` has ever found."""

import os
import random

import pytest

from scripts import fuzz_target
from tests import effort
from tests.helpers import ROOT

FINDINGS = sorted((ROOT / "tests" / "findings").glob("*"))


@pytest.fixture(autouse=True)
def without_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.mark.parametrize("file", FINDINGS, ids=lambda file: file.name)
def test_a_finding_stays_mended(tmp_path, file):
    fuzz_target.check(file.read_bytes(), tmp_path)


@pytest.mark.slow
def test_well_checksummed_nonsense(tmp_path):
    chance = random.Random(0)
    for seed in list(fuzz_target.seeds(tmp_path)):
        for _ in range(effort.cases(12)):
            data = bytearray(seed)
            at = chance.randrange(1, len(data))
            data[at : at + chance.choice([0, 1, 1, 1])] = chance.randbytes(chance.choice([0, 1, 1]))
            fuzz_target.check(bytes(data), tmp_path)
