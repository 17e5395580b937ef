"""``python -m ckptcodec`` is ``ckpt-inspect``."""

from ckptcodec.cli import main

if __name__ == "__main__":
    main()
