"""NumPy's .npz: a zip archive with a NAME.npy for each tensor. Nothing in it is ever unpickled."""

MEMBER_SUFFIX = ".npy"
