"""Figures of the process and the machine, sampled on a thread while a profile runs."""

from __future__ import annotations

import glob
import importlib
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

_STATUS = Path("/proc/self/status")
_RAPL = "/sys/class/powercap"
_INTERVAL = 0.05  # seconds


class _Mean:
    def __init__(self) -> None:
        self.count, self.total, self.peak = 0, 0.0, 0.0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.count, self.total, self.peak = (
                self.count + 1,
                self.total + value,
                max(self.peak, value),
            )

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


class _Energy:
    """The RAPL counters of the processor packages, which count microjoules and wrap around."""

    def __init__(self) -> None:
        self.joules: float | None = None
        self._last: dict[Path, int] = {}
        with suppress(OSError):
            zones = map(Path, glob.glob(f"{_RAPL}/intel-rapl:*"))
            packages = [zone for zone in zones if (zone / "name").read_text().startswith("package")]
            self._last = {zone: int((zone / "energy_uj").read_text()) for zone in packages}

    def sample(self) -> None:
        try:
            for zone, last in self._last.items():
                now = self._last[zone] = int((zone / "energy_uj").read_text())
                wrapped = int((zone / "max_energy_range_uj").read_text()) if now < last else 0
                # A counter that never moves, as in some virtual machines, measures nothing.
                self.joules = (self.joules or 0) + (now - last + wrapped) / 1e6 or None
        except (OSError, ValueError):
            self.joules, self._last = None, {}


class Gauges:
    def __init__(self) -> None:
        self.memory, self.gpu, self.energy = _Mean(), _Mean(), _Energy()
        self._read_gpu = _gpu_reader()
        self._old_peak = _resident("VmHWM")
        self._start = self._now = (time.perf_counter(), time.process_time())
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._sample()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def started_at(self) -> float:
        return self._start[0]

    def elapsed(self) -> tuple[float, float]:
        """Seconds on the clock, and on all the processors."""
        now = self._now if self._stopping.is_set() else (time.perf_counter(), time.process_time())
        return now[0] - self._start[0], now[1] - self._start[1]

    def stop(self) -> None:
        self._now = (time.perf_counter(), time.process_time())
        with self._lock:
            self._stopping.set()
            self._sample()
        # Samples can miss a brief peak, but if it was a record the kernel has it.
        if (peak := _resident("VmHWM")) and peak != self._old_peak:
            self.memory.peak = max(self.memory.peak, peak)

    def _run(self) -> None:
        while not self._stopping.wait(_INTERVAL):
            with self._lock:
                if not self._stopping.is_set():
                    self._sample()

    def _sample(self) -> None:
        self.memory.add(_resident("VmRSS"))
        self.gpu.add(self._read_gpu())
        self.energy.sample()


def _resident(field: str) -> int | None:
    try:
        return 1024 * int(_STATUS.read_bytes().split(f"{field}:".encode())[1].split()[0])
    except (OSError, IndexError):
        return None


@cache
def _gpu_reader() -> Callable[[], float | None]:
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError:
        return lambda: None
    devices = []
    with suppress(nvml.NVMLError):
        nvml.nvmlInit()
        devices = list(map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())))

    def read() -> float | None:
        try:
            percents: list[int] = [nvml.nvmlDeviceGetUtilizationRates(d).gpu for d in devices]
        except nvml.NVMLError:
            return None
        return sum(percents) / len(percents) / 100 if percents else None

    return read
