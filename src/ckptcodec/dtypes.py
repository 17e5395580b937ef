"""The name that pickles of ``compat``'s types ask for. The module itself is ``core.dtypes``."""

from ckptcodec.core.dtypes import from_number

__all__ = ["from_number"]
