"""Every test runs offline, in its own folder, with caches that are not the user's."""

import atexit
import os
import shutil
import signal
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from launching import run_here

# Test workers inherit this environment, so the mirror's path moves to a name of its own.
if "HARD_BENCH_DATA" in os.environ:
    os.environ["HARD_BENCH_TEST_MIRROR"] = str(Path(os.environ.pop("HARD_BENCH_DATA")).absolute())

# The Hugging Face libraries read these when they are imported.
_CACHES = Path(tempfile.mkdtemp(prefix="hard-bench-tests-"))
atexit.register(shutil.rmtree, _CACHES, ignore_errors=True)
for _name in list(os.environ):
    if _name.startswith(("HF_", "HUGGING", "ACCELERATE_")):
        del os.environ[_name]
os.environ.update(
    HF_HOME=str(_CACHES / "huggingface"),
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    MPLCONFIGDIR=str(_CACHES / "matplotlib"),
    XDG_CACHE_HOME=str(_CACHES),
    OMP_NUM_THREADS="1",
    CUDA_VISIBLE_DEVICES="",
    # The default judges are downloads.
    HARD_BENCH_TEXT_JUDGE="tfidf",
    HARD_BENCH_IMAGE_JUDGE="pixels",
)
_PATHS = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _PATHS))
os.environ.pop("HARD_BENCH_HOME", None)
os.environ.pop("HARD_BENCH_IMAGENET", None)
# A shell's background job ignores Ctrl-C, and the tests that press it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def _no_plots_in_the_page(monkeypatch):
    """Drawing takes longer than the rest of a report. The tests of plots turn it back on."""
    monkeypatch.setattr("hard_bench.report.write.MOST_PLOTS", 0)


@pytest.fixture(scope="session")
def mirror_path():
    if "HARD_BENCH_TEST_MIRROR" not in os.environ:
        pytest.skip("needs the real data: set HARD_BENCH_DATA to a mirror")
    return Path(os.environ["HARD_BENCH_TEST_MIRROR"])


@pytest.fixture
def mirror(mirror_path, monkeypatch):
    """The real data, with HARD_BENCH_DATA pointing at it."""
    monkeypatch.setenv("HARD_BENCH_DATA", str(mirror_path))
    return mirror_path


@pytest.fixture
def seeded():
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def workspace():
    from hard_bench.records.workspace import Workspace

    return Workspace(Path.cwd() / "hard-bench")


@pytest.fixture
def standin(tmp_path, monkeypatch):
    """`standin("mnli")` puts made-up data in a mirror, and its own entry in the catalog."""
    from standins import standin_task

    from hard_bench.catalog import TASKS

    def install(name, **options):
        task = standin_task(name, install.mirror, **options)
        monkeypatch.setitem(TASKS, name, task)
        return task

    install.mirror = tmp_path / "mirror"
    install.mirror.mkdir()
    monkeypatch.setenv("HARD_BENCH_DATA", str(install.mirror))
    return install


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `hard-bench` in this process, and checks its exit status."""
    return partial(run_here, monkeypatch, capsys)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in Hub on this machine, which the Hub's client takes for the real one."""
    from hub_server import TOKEN, serve
    from huggingface_hub import constants

    with serve() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield server


@pytest.fixture(scope="session")
def private_harness(tmp_path_factory):
    """Makes a folder for sys.path that holds the real harness, less its own tasks.

    Registering into it leaves the installed harness alone.
    """

    def make():
        real = Path(find_spec("lm_eval").origin).parent
        copy = tmp_path_factory.mktemp("site") / "lm_eval"
        (copy / "tasks").mkdir(parents=True)
        for path in [*real.iterdir(), *real.glob("tasks/*.py")]:
            if path.name not in ("tasks", "__pycache__"):
                (copy / path.relative_to(real)).symlink_to(path)
        return copy.parent

    return make


@pytest.fixture(scope="module")
def browser():
    from browsing import chromium

    with chromium() as launched:
        yield launched
