import gc
import signal
from dataclasses import replace

import nbformat
import onnx
import pytest

from helpers.base.gpu import gpu_usable
from helpers.base.imports import lasting_imports
from helpers.cli import main
from helpers.engines import tensorrt_installed
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.weights.files import load_weights, save_weights
from helpers.workflow import isolation

# These take longest. At the end of a parallel run, one would leave the other cores idle.
LONG_FILES = ("test_hub.py", "test_in_a_browser.py", "test_package.py", "test_site.py", "test_workers.py")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with lasting_imports():
        return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONG_FILES)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_usable():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("tensorrt") and not tensorrt_installed():
        pytest.skip("needs TensorRT")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTLAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="module")
def frozen_survivors():
    """Building an engine runs the garbage collector, which would scan every library that was ever loaded."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def forked_workers():
    """A new process takes seconds to load its libraries. With a GPU, workers start as a command's do."""
    take_process = isolation._take_process

    def take_fork():
        isolation.fork_workers()
        return take_process()

    with pytest.MonkeyPatch.context() as patch:
        if not gpu_usable():
            patch.setattr(isolation, "_take_process", take_fork)
        yield take_process
    while isolation._spares:
        isolation._spares.pop().resources.close()


@pytest.fixture
def unforked_workers(forked_workers, monkeypatch):
    """For a test of how a worker starts, or of what it inherits."""
    monkeypatch.setattr(isolation, "_take_process", forked_workers)
    monkeypatch.setattr(isolation, "_spares", [])


@pytest.fixture(scope="session")
def coarse_weights(tmp_path_factory):
    """The shipped model with few grid cells, which cost the same however small the input."""
    shipped = load_weights()
    model = SOLOv2(replace(shipped.config, grids=(16, 12, 8, 6, 4)))
    model.load_state_dict(shipped.state_dict())
    save_weights(model, path := tmp_path_factory.mktemp("weights") / "coarse.safetensors")
    return path


@pytest.fixture
def trtlab(capsys):
    """Run the command line; return its exit status, standard output and standard error."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def graph():
    """Make a model from ONNX's text format."""
    return lambda text: onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18, "custom": 1]> {text}'
    )


@pytest.fixture(autouse=True)
def private_progress(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTLAB_PROGRESS", str(tmp_path / "progress"))
    monkeypatch.delenv("TRTLAB_RUN_JOURNAL", raising=False)
    return tmp_path / "progress"


@pytest.fixture
def notebook(tmp_path):
    """Write a notebook of code cells under `tmp_path`, and return its path."""

    def write(name, *sources, parameters=None):
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        if parameters:
            cells.insert(0, nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}))
        path = tmp_path / f"{name}.ipynb"
        path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
        return path

    return write


@pytest.fixture
def ctrl_c():
    """A process that was started in the background ignores Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
