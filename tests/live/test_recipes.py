"""The manual's examples that need PyTorch or Keras, which `make test` has to pass over."""

import pytest

from tests.test_docs import FRAMEWORKS, beside_the_examples, blocks  # noqa: F401


@pytest.mark.parametrize("block", [b for b in blocks("python") if FRAMEWORKS.search(b.values[0])])
def test_python_runs(block):
    exec(block, {})
