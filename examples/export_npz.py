"""Copy the numeric tensors of any checkpoint to a NumPy .npz file.

python examples/export_npz.py examples/checkpoints/classifier.ckpt weights.npz
"""

import sys

import numpy as np

import ckptcodec as cc


def main(source: str, target: str) -> None:
    with cc.open(source) as checkpoint:
        opaque = ("string", "variant")
        names = [name for name in checkpoint if checkpoint.info(name).dtype not in opaque]
        np.savez(target, **{name: checkpoint.read(name, copy=False) for name in names})
    print(f"wrote {len(names)} tensors to {target}")


if __name__ == "__main__":
    main(*sys.argv[1:])
