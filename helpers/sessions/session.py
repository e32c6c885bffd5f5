"""Sessions through ORT's Python API."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import onnx
import onnxruntime as ort
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as native

from helpers.base.progress import watch_step
from helpers.errors import InputError, LabError, UnavailableError
from helpers.graphs.io.external_data import shedding_pages, split_weights
from helpers.graphs.io.loading import Model, open_model
from helpers.graphs.io.nodes import model_nodes
from helpers.graphs.precision.bfloat16 import computed_in_fp32
from helpers.runner import Tensors, check_input_names, require_gpu
from helpers.sessions.saturation import SETTING, SEVEN_BIT_WEIGHTS, needed_here

CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"
# ORT's exceptions share no base class of their own.
_ORT_ERRORS = (
    native.EPFail,
    native.Fail,
    native.InvalidArgument,
    native.InvalidGraph,
    native.InvalidProtobuf,
    native.NotImplemented,
    native.RuntimeException,
    RuntimeError,
)
_LONGEST_RUN_SECONDS = 3600


class RunError(LabError):
    """ORT loaded the model, and could not run it on these inputs."""


class MissingKernelError(LabError):
    """The provider does not implement a node, which is no fault of the model's."""


def cuda_provider_installed() -> bool:
    """Whether this is the GPU wheel. It says nothing of whether CUDA works."""
    return CUDA in ort.get_available_providers()


def create_session(
    model: Model, device: str = "cpu", options: ort.SessionOptions | None = None
) -> ort.InferenceSession:
    """Create a session on `cpu` or on `cuda`, which is PyTorch's current GPU.

    Where ORT would quietly use the CPU instead, this raises. On the CPU, bfloat16 nodes compute in FP32.
    """
    if device not in ("cpu", "cuda"):
        raise InputError(f"The device is cpu or cuda, not {device!r}.")
    if device == "cuda":
        require_gpu("ONNX Runtime's CUDA provider")
        if not cuda_provider_installed():
            raise UnavailableError("This ONNX Runtime has no CUDA provider. `trtlab doctor` says more.")
    provider = CUDA if device == "cuda" else CPU
    # GPU 0 is the default, and naming it makes ORT warn that it has no plug-in for it.
    settings = {"device_id": current_gpu()} if device == "cuda" and current_gpu() else {}
    graph = open_model(model)
    with ort_errors("load"):
        runnable = computed_in_fp32(graph) if device == "cpu" else graph
        session = load_session(runnable, [(provider, settings)], options)
    if provider not in session.get_providers():
        raise UnavailableError(
            "CUDA was asked for, but ONNX Runtime chose the CPU. `trtlab doctor` says why."
        )
    return session


class SessionRunner:
    """A `Runner` on ORT. I/O binding keeps the tensors on the device."""

    def __init__(self, model: Model, device: str = "cpu", options: ort.SessionOptions | None = None) -> None:
        graph = open_model(model)
        self._adopt(create_session(graph, device, options), graph, f"ort-{device}", device)

    def _adopt(
        self, session: ort.InferenceSession, graph: onnx.ModelProto, backend: str, device: str
    ) -> None:
        operators = [node.op_type for node in model_nodes(graph)]
        # Only a Loop can go on for ever. A small model without one may still take minutes on a large input.
        if "Loop" in operators:
            self._watch = partial(
                watch_step, "while ONNX Runtime ran a model with a Loop", nodes=len(operators)
            )
        else:
            self._watch = partial(
                watch_step, "while ONNX Runtime ran the model", extra_seconds=_LONGEST_RUN_SECONDS
            )
        self.session, self.backend = session, backend
        self.device = torch.device(f"cuda:{current_gpu()}" if device == "cuda" else device)
        self.input_names = [entry.name for entry in self.session.get_inputs()]
        self.output_names = [entry.name for entry in self.session.get_outputs()]
        ends = [*self.session.get_inputs(), *self.session.get_outputs()]
        self._has_bfloat16 = any(entry.type == "tensor(bfloat16)" for entry in ends)

    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        check_input_names(inputs, self.input_names)
        tensors = {name: tensor.detach().to(self.device).contiguous() for name, tensor in inputs.items()}
        self._watch()
        with ort_errors("run"):
            outputs = self._run_on_gpu(tensors) if self.device.type == "cuda" else self._run_on_cpu(tensors)
        return dict(zip(self.output_names, outputs, strict=True))

    @cached_property
    def _spare(self) -> torch.Tensor:
        return torch.empty(1, device=self.device)

    def _run_on_cpu(self, tensors: Tensors) -> list[torch.Tensor]:
        if self._has_bfloat16:  # NumPy has no such type.
            values = self.session.run_with_ort_values(None, {n: _as_value(t) for n, t in tensors.items()})
            return [_as_tensor(value).clone() for value in values]
        arrays = self.session.run(None, {name: tensor.numpy() for name, tensor in tensors.items()})
        return [torch.from_numpy(array) for array in arrays]

    def _run_on_gpu(self, tensors: Tensors) -> list[torch.Tensor]:
        # ORT has its own stream and memory: it must not start while PyTorch still uses either's tensors.
        torch.cuda.current_stream(self.device).synchronize()
        self.session.run_with_iobinding(binding := self._bind(tensors, {}))
        return [_as_tensor(value) for value in binding.get_outputs()]

    def _bind(self, inputs: Tensors, outputs: Tensors) -> ort.IOBinding:
        """ORT allocates the outputs that are not given."""

        def described(tensor: torch.Tensor) -> tuple[int, tuple[int, ...], int]:
            # An empty tensor, such as a cache before the first token, has the address 0, which ORT refuses.
            return _element_type(tensor), tuple(tensor.shape), tensor.data_ptr() or self._spare.data_ptr()

        binding, gpu = self.session.io_binding(), self.device.index
        for name, tensor in inputs.items():
            binding.bind_input(name, "cuda", gpu, *described(tensor))
        for name in self.output_names:
            binding.bind_output(name, "cuda", gpu, *(described(outputs[name]) if name in outputs else ()))
        return binding


class ProfiledSessionRunner(SessionRunner):
    """ORT on the CPU with its profiler on. Its trace and the graph that it really runs go into `folder`."""

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self.optimized_file = folder / "optimized.onnx"
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "trace")
        options.optimized_model_filepath = str(self.optimized_file)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        with ort_errors("load"):
            self._adopt(load_session(computed_in_fp32(model), [CPU], options), model, "ort-cpu", "cpu")


@contextmanager
def ort_errors(step: Literal["load", "run"]) -> Iterator[None]:
    try:
        yield
    except _ORT_ERRORS as error:
        kind = RunError if step == "run" else LabError
        kind = MissingKernelError if isinstance(error, native.NotImplemented) else kind
        raise kind(f"ONNX Runtime could not {step} the model: {error}") from error


def load_session(
    graph: onnx.ModelProto, providers: list[Any] | None, options: ort.SessionOptions | None = None
) -> ort.InferenceSession:
    options = options or ort.SessionOptions()
    options.log_severity_level = 4  # Fatal only: an error arrives as an exception too.
    for key, value in needed_here(session_settings(graph)).items():
        options.add_session_config_entry(key, value)
    content, weights = split_weights(graph)
    watch_step("while ONNX Runtime loaded the model", nodes=len(model_nodes(graph)), extra_seconds=300)
    if weights:
        buffers = list(weights.values())
        options.add_external_initializers_from_files_in_memory(
            list(weights), buffers, list(map(len, buffers))
        )
    with shedding_pages(weights.values()):
        try:
            return ort.InferenceSession(content, options, providers, enable_fallback=False)
        except native.Fail as error:
            if "Attempt to replace the existing tensor" not in str(error):
                raise
        # That setting converts a shared INT8 weight twice. Q/DQ nodes that run unfused cannot saturate.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        return ort.InferenceSession(content, options, providers, enable_fallback=False)


def session_settings(graph: onnx.ModelProto) -> dict[str, str]:
    """Those that keep it right on any CPU."""
    is_safe = any(entry.key == SEVEN_BIT_WEIGHTS for entry in graph.metadata_props)
    return {} if is_safe or _has_signed_operators(graph) else {SETTING: "1"}


def _has_signed_operators(graph: onnx.ModelProto) -> bool:
    """Against saturation ORT makes weights unsigned, and it has no kernel for those on signed inputs."""
    signed = {weight.name for weight in graph.graph.initializer if weight.data_type == onnx.TensorProto.INT8}
    layers = (node for node in graph.graph.node if node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm"))
    return any(signed.intersection(node.input[2:3]) for node in layers)


def current_gpu() -> int:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def _element_type(tensor: torch.Tensor) -> int:
    if tensor.dtype == torch.bfloat16:
        return onnx.TensorProto.BFLOAT16
    return onnx.helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=tensor.dtype).numpy().dtype)


def _as_value(tensor: torch.Tensor) -> ort.OrtValue:
    if tensor.dtype != torch.bfloat16:
        return ort.OrtValue.ortvalue_from_numpy(tensor.numpy())
    bits = tensor.view(torch.uint16).numpy()
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _as_tensor(value: ort.OrtValue) -> torch.Tensor:
    tensor = torch.from_dlpack(value)
    # ORT hands booleans over as bytes.
    return tensor.bool() if value.data_type() == "tensor(bool)" else tensor
