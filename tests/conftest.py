import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from ckptcodec.storage.remote import failures
from ckptcodec.wire import native
from tests import effort, wine
from tests.servers import OFFLINE

os.environ.update(OFFLINE)
pytest_plugins = [f"tests.servers.{name}" for name in ("ftp", "gcs", "hub", "s3", "sftp", "web")]
pytest.register_assert_rewrite("tests.helpers", "tests.manual")

if wine.IS_IN_USE:
    wine.wake_event_loops_in_turn()

# Seeded, so that a run repeats. Each example overwrites the files of the one before.
settings.register_profile(
    "seeded",
    max_examples=effort.cases(100),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not effort.IS_THOROUGH:
        pytest.skip("`make test-slow` runs it")


def pytest_collection_finish():
    """Dask and the like have been imported by now, and need not be searched for garbage again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(failures, "PAUSES", (0, 0, 0))


@pytest.fixture(params=["v3", "v3-stream", "bundle"])
def format(request):
    return request.param


@pytest.fixture(params=["vectors", "portable"])
def each_variant_of_the_c(request, monkeypatch):
    core = pytest.importorskip("ckptcodec.wire._native", reason="the C module is not built")
    monkeypatch.setattr(native, "is_in_use", True)
    core.use_vectors(request.param == "vectors")
    yield
    core.use_vectors(True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ckpt"


@pytest.fixture
def command(capsys):
    """Run ckpt-inspect in this process."""
    from ckptcodec.cli import main
    from tests.helpers import Result

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return Result(stop.value.code, *capsys.readouterr())

    return run
