import json
import os
import shlex
import subprocess
import sys

import onnx
import pytest
import torch

from helpers.engines import EngineRunner, ShapeRange, build_plan, plan_files, running, tensorrt_name
from helpers.engines.plan_files import read_plan, sidecar_path
from helpers.errors import InputError

pytestmark = pytest.mark.tensorrt

BUILD_IN_THE_CACHE = """
import hashlib, sys
from helpers.engines import ShapeRange, cached_plan, import_tensorrt

import_tensorrt()
print("ready", flush=True)
sys.stdin.readline()
plan = cached_plan(sys.argv[1], shapes={"x": ShapeRange((1, 4), (2, 4), (8, 4))})
print(hashlib.sha256(plan).hexdigest())
"""


@pytest.fixture
def model(graph, tmp_path):
    (tmp_path / "project").mkdir()
    path = tmp_path / "project" / "模型 $(1) it's.onnx"
    onnx.save(graph("g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"), path)
    return path


@pytest.fixture(params=["build", "check"])
def engine(request, trtlab, model):
    path = model.parent / "plans [1]" / "half.engine"
    assert trtlab(request.param, model, "-o", path, "--precision", "fp16", "--shape", "x:1x4:2x4:8x4")[0] == 0
    return path


def refusal(path):
    with pytest.raises(InputError) as raised:
        EngineRunner(path)
    assert str(path) in str(raised.value)
    return str(raised.value)


@pytest.mark.slow
def test_the_file_is_a_plain_plan_of_the_size_that_its_sidecar_gives(engine):
    assert read_plan(engine) == engine.read_bytes()
    sidecar = json.loads(sidecar_path(engine).read_bytes())
    assert (sidecar["format_version"], sidecar["size"]) == (1, engine.stat().st_size)
    assert (sidecar["model"], sidecar["shapes"]) == ("../模型 $(1) it's.onnx", ["x:1x4:2x4:8x4"])


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="splits the command as sh does")
def test_a_damaged_plan_is_refused_with_a_command_that_rebuilds_it(trtlab, engine, tmp_path):
    engine = (tmp_path / "project").rename(tmp_path / "moved") / engine.parent.name / engine.name
    whole = engine.read_bytes()
    altered = whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:]
    for content, cause in [(whole[:5000], "has 5,000 of its"), (altered, "or changed"), (b"", "is empty")]:
        engine.write_bytes(content)
        message = refusal(engine)
        assert cause in message
        program, *arguments = shlex.split(message.partition("Build it here with: ")[2])
        assert (program, arguments[2:4]) == ("trtlab", ["--precision", "fp16"])
        assert trtlab(*arguments)[0] == 0
        assert len(read_plan(engine)) > 5000


@pytest.mark.slow
def test_a_plan_for_another_tensorrt_or_card_is_refused(engine, monkeypatch):
    monkeypatch.setattr(plan_files, "plan_target", lambda: "TensorRT 11.4, Linux x86_64, Card B")
    message = refusal(engine)
    assert f"built for {tensorrt_name()}" in message
    assert "this is TensorRT 11.4, Linux x86_64, Card B. Build it here with: trtlab build" in message


@pytest.mark.parametrize("engine", ["build"], indirect=True)
@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is damaged"), (b"[]", "is damaged"), (b'{"format_version": 2}', "Upgrade trtlab")],
)
def test_a_sidecar_that_cannot_be_read_is_not_ignored(engine, content, message):
    sidecar_path(engine).write_bytes(content)
    assert message in refusal(engine)


def test_a_plan_with_no_sidecar_is_left_to_tensorrt(model, tmp_path, monkeypatch):
    plan = build_plan(model, shapes={"x": ShapeRange((1, 4), (2, 4), (8, 4))})
    (path := tmp_path / "theirs.engine").write_bytes(plan)
    assert read_plan(path) == plan

    if not torch.cuda.is_available():  # TensorRT reads the header before it looks for a GPU.
        monkeypatch.setattr(running, "require_gpu", lambda purpose: None)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    path.write_bytes(plan[:5000])
    message = refusal(path)
    assert "Serialization" in message
    assert "Build it here with: trtlab build MODEL.onnx -o" in message


@pytest.mark.slow
def test_two_processes_that_build_the_same_engine_at_once_both_succeed(model, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path / "cache"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    builders = [subprocess.Popen([sys.executable, "-c", BUILD_IN_THE_CACHE, model], **pipes) for _ in "ab"]
    assert [builder.stdout.readline() for builder in builders] == ["ready\n"] * 2
    for builder in builders:
        print(file=builder.stdin, flush=True)
    digests = [builder.communicate()[0].strip() for builder in builders]
    assert [builder.returncode for builder in builders] == [0, 0]
    [entry] = (tmp_path / "cache" / "v1").iterdir()
    assert entry.read_bytes()[:32].hex() in digests


@pytest.fixture
def with_header(graph, tmp_path):
    """A plan, and a file that holds it as Ultralytics' exporter would."""
    plan = build_plan(graph("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    header, path = json.dumps({"stride": 32, "names": {0: "猫"}}).encode(), tmp_path / "yolo.engine"
    path.write_bytes(len(header).to_bytes(4, "little") + header + plan)
    return plan, path


def test_metadata_in_front_of_a_plan_is_taken_off(with_header):
    plan, path = with_header
    assert read_plan(path) == plan
    for other in (plan, b"", path.read_bytes()[:20], b"\x02\0\0\0{]" + plan):
        assert plan_files.without_metadata(other) == other


@pytest.mark.gpu
def test_an_engine_with_metadata_runs(with_header):
    for source in (with_header[1], with_header[1].read_bytes()):
        assert EngineRunner(source)({"x": torch.tensor([1.0, 2.0])})["y"].tolist() == [-1, -2]
