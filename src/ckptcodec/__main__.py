"""``ckpt-inspect`` and ``python -m ckptcodec``, as a process of its own."""

import gc
from typing import NoReturn


def program() -> NoReturn:
    # The modules, and a large graph, are many objects that all stay. Each collection would go over
    # them, as would the last one before the process ends.
    gc.set_threshold(200_000)
    from ckptcodec import cli

    cli.set_deadline()
    try:
        cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    program()
