"""`trtlab profile` for Python: it tells an engine from an ONNX file, and chooses the backend."""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from helpers.backends import available_backends
from helpers.base.files import StrPath, first_bytes, genuine_file
from helpers.engines import import_tensorrt
from helpers.errors import InputError, UnavailableError
from helpers.graphs.io.loading import PLAN_SIGNATURES
from helpers.runner import require_gpu
from helpers.workflow.isolation import Worker
from helpers.workflow.preparation.input_arrays import AnyInputs
from helpers.workflow.preparation.request import AnyShapes, read_request, read_shapes
from helpers.workflow.profile.layer_times import Profile
from helpers.workflow.profile.profiler import profile_onnx, profile_plan

# ORT's profile of its GPU providers times the queuing of each node, and sees an engine as one node.
BACKENDS = ("tensorrt", "ort-cpu")


def profile_model(
    model: StrPath,
    *,
    backend: str | None = None,
    precision: str = "fp32",
    shapes: AnyShapes | None = None,
    inputs: AnyInputs | None = None,
    keep_fp32: Collection[str] = (),
) -> Profile:
    """Time each layer of an ONNX file or an engine, at the shape of `inputs`, or else at OPT.

    With no `backend`, an ONNX file goes to TensorRT where an engine can run. The result names the backend.
    """
    if backend not in (None, *BACKENDS):
        raise InputError(f"The backend is {' or '.join(BACKENDS)}, not {backend!r}.")
    path = genuine_file(Path(model).expanduser(), "an ONNX model or an engine")
    with closing(Worker()) as worker:
        if is_plan(path):
            _check_plan_options(path, backend, converts=precision != "fp32" or bool(keep_fp32))
            profile = worker.call(profile_plan, path, read_shapes(shapes), inputs)
        else:
            chosen = _choose_backend(backend)
            request = read_request(
                path, precision=precision, shapes=shapes, inputs=inputs, keep_fp32=keep_fp32
            )
            profile = profile_onnx(request, chosen, worker)
            if backend is None and chosen != "tensorrt":
                profile.notes.append("TensorRT cannot run here. An engine would have other layers and times.")
    profile.model = str(path)
    return profile


def is_plan(path: Path) -> bool:
    start = first_bytes(path)
    has_ultralytics_header = start[3:6] == b'\0{"'
    return path.suffix.lower() in (".engine", ".plan", ".trt") or (
        start.startswith(PLAN_SIGNATURES) or has_ultralytics_header
    )


def _check_plan_options(path: Path, backend: str | None, *, converts: bool) -> None:
    if backend == "ort-cpu":
        raise InputError(f"{path} is an engine, which only TensorRT runs. For ort-cpu, give its ONNX file.")
    if converts:
        raise InputError(
            f"{path} is an engine, so its precision is settled. To change it, give its ONNX file."
        )
    try:
        require_gpu(f"Profiling the engine {path}")
    except UnavailableError as error:
        raise UnavailableError(f"{error} Its ONNX file can be profiled on the CPU.") from error
    import_tensorrt()


def _choose_backend(asked: str | None) -> str:
    if asked == "tensorrt":
        require_gpu("The tensorrt backend")
        import_tensorrt()
    return asked or next(name for name in BACKENDS if name in available_backends())
