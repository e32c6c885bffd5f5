"""The real server, with several packages' repositories copied into one."""

import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers.base.cache import cache_folder
from helpers.book import TritonServer
from helpers.book.extras import triton_server
from helpers.errors import LabError
from helpers.workflow.package.shipped.checks.clients import TritonClient
from helpers.workflow.package.shipped.runner import Model
from helpers.workflow.package.shipped.runner.manifest import read_manifest

CACHE_WITH_EXTRAS = cache_folder()  # Before the tests get a cache of their own.
LOOKUP = """g (int64[n] row) => (float[n] y) {
    rows = Gather(a, row)  last = Constant<value_ints = [1]>()  y = ReduceSum<keepdims = 0>(rows, last) }"""


@pytest.fixture(scope="module")
def lookup(models, tmp_path_factory):
    """It fails on a row that its table lacks."""
    model = models.write(tmp_path_factory.mktemp("lookup") / "lookup.onnx", LOOKUP)
    return models.packaged(model, inputs={"row": np.array([3, 9])}, shapes="row:1:2:4", engine=False)


@pytest.fixture(scope="module")
def server(tmp_path_factory, classifier, odd, split, lookup):
    folder = tmp_path_factory.mktemp("triton")
    for package in (classifier, odd, split, lookup):
        shutil.copytree(package / "models", folder / "models", dirs_exist_ok=True)
    config = (
        folder / "models/lookup/config.pbtxt"
    )  # It waits for a full batch, so that requests must share one.
    patient = "dynamic_batching { max_queue_delay_microseconds: 60000000 }"
    config.write_text(config.read_text().replace("dynamic_batching { }", patient))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTLAB_CACHE", str(CACHE_WITH_EXTRAS))
        if not triton_server.can_serve() and os.environ.get("TRTLAB_TEST_EXTRAS") != "1":
            pytest.skip("needs the extra triton-server")
        (server := TritonServer(folder)).start()
    yield server
    server.stop()


@pytest.fixture
def address(server):
    return f"{server.host}:{server.http_port}"


@pytest.mark.slow
@pytest.mark.parametrize("package", ["classifier", "odd"])
def test_it_serves_the_known_outputs(request, package, server, address, selftest):
    status, output = selftest(request.getfixturevalue(package), "--triton", address)
    assert status == 0 and "ok       Triton on " in output, output
    assert "Traceback" not in server.log.read_text()


@pytest.mark.slow
def test_a_server_with_another_model_under_that_name_fails(address, models, tmp_path, selftest):
    model = models.write(tmp_path / "my net (v2).onnx", models.classifier.replace("Relu", "Abs"))
    status, output = selftest(models.packaged(model, engine=False), "--triton", address)
    assert status == 1, output


@pytest.mark.slow
def test_a_split_model_is_served_even_when_it_finds_nothing(split, address, models, selftest):
    client = TritonClient(address, read_manifest(split))
    shapes = [client.infer({"x": x}, {})["y"].shape for x in (models.x, 0 * models.x)]
    assert shapes == [(np.count_nonzero(models.x[:, 0] > 0.5), 64), (0, 64)]
    assert selftest(split, "--triton", address)[0] == 2  # Its noise is not the known one.


@pytest.mark.slow
def test_joined_requests_get_their_own_answers_and_a_bad_one_fails_alone(lookup, address):
    client, model = TritonClient(address, read_manifest(lookup)), Model("ort-cpu", lookup)

    def ask(rows):
        try:
            return client.infer({"row": np.array(rows)}, {"y": np.zeros(1)})["y"].tolist()
        except LabError as error:
            return str(error)

    right = [pytest.approx(model({"row": np.array(rows)})["y"].tolist()) for rows in ([5], [7, 2], [1])]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ask, [[5], [7, 2], [1]])) == right
        *others, refusal = pool.map(ask, [[5], [7, 2], [1000]])
    assert others == right[:2] and "out of data bounds" in refusal
    assert json.loads(client._ask("/stats")[0])["model_stats"][0]["execution_count"] == 2


def test_requests_are_joined_only_if_rows_do_not_affect_each_other(classifier, models, tmp_path):
    assert "max_batch_size: 8\ndynamic_batching" in (classifier / "models/my_net_v2/config.pbtxt").read_text()
    model = models.write(
        tmp_path / "net.onnx", "g (float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis = 0>(x) }"
    )
    config = (
        models.packaged(model, shapes="x:1x4:4x4:8x4", engine=False) / "models/net/config.pbtxt"
    ).read_text()
    assert "max_batch_size: 0" in config and "dynamic_batching" not in config and "dims: [-1, 4]" in config


def test_no_server_is_no_pass(classifier, selftest):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        status, output = selftest(classifier, "--triton", f"127.0.0.1:{silent.getsockname()[1]}")
    assert status == 2 and "No Triton server answers" in output
