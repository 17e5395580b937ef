"""``python -m ckptcodec`` is ``ckpt-inspect``."""

from ckptcodec.cli import program

if __name__ == "__main__":
    program()
