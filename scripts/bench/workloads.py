"""The tensors that the benchmark reads and writes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]


def bert_base_shapes() -> dict[str, tuple[int, ...]]:
    hidden, inner = 768, 3072
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings/word": (30522, hidden),
        "embeddings/position": (512, hidden),
        "embeddings/token_type": (2, hidden),
    }
    norms = ["embeddings"]
    dense = {"pooler": (hidden, hidden)}
    for layer in (f"layer_{i}" for i in range(12)):
        for part in ("query", "key", "value", "output"):
            dense[f"{layer}/attention/{part}"] = (hidden, hidden)
        dense[f"{layer}/intermediate"] = (hidden, inner)
        dense[f"{layer}/output"] = (inner, hidden)
        norms += [f"{layer}/attention", f"{layer}/output"]
    for name, shape in dense.items():
        shapes |= {f"{name}/kernel": shape, f"{name}/bias": shape[1:]}
    for name in norms:
        shapes |= {f"{name}/norm/gamma": (hidden,), f"{name}/norm/beta": (hidden,)}
    return shapes


def _dense() -> Arrays:
    random = np.random.default_rng(0)
    return {name: random.standard_normal(s, np.float32) for name, s in bert_base_shapes().items()}


def _repeat(count: int, make: Callable[[np.random.Generator], np.ndarray]) -> Callable[[], Arrays]:
    return lambda: {f"t{i:05}": make(np.random.default_rng(i)) for i in range(count)}


def trained_further(arrays: Arrays) -> Arrays:
    """The same float32 tensors, with every value moved a little."""
    random = np.random.default_rng(1)
    return {
        name: a + random.standard_normal(a.shape, np.float32) / 100 for name, a in arrays.items()
    }


WORKLOADS: dict[str, Callable[[], Arrays]] = {
    "dense": _dense,
    "half": _repeat(32, lambda r: r.standard_normal((1024, 2048), np.float32).astype(np.float16)),
    "int8": _repeat(16, lambda r: r.integers(-127, 128, (1024, 2048), np.int8)),
    "int64": _repeat(16, lambda r: r.integers(0, 1 << 40, (1024, 1024))),
    "many": _repeat(20_000, lambda r: r.standard_normal(256, np.float32)),
}
