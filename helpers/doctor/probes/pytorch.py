"""PyTorch, and through it the CUDA runtime, cuBLAS and cuDNN."""

from typing import Any

from helpers.doctor.probe_process import attempt
from helpers.doctor.probes.driver import gpu_worth_trying
from helpers.doctor.probes.known_answers import IMAGE, MATRIX_SQUARED, SQUARES, WINDOW_SUMS, expect


def probe() -> None:
    if not attempt("torch", _describe):
        return
    import torch

    attempt("torch-cpu", lambda: _multiply_matrices("cpu"))
    if torch.version.cuda and gpu_worth_trying() and attempt("torch-cuda", _square_on_gpu):
        attempt("cublas", lambda: _multiply_matrices("cuda"))
        attempt("cudnn", _convolve_with_cudnn)


def _describe() -> dict[str, Any]:
    import torch

    return {"version": str(torch.__version__), "cuda": torch.version.cuda}


def _multiply_matrices(device: str) -> None:
    import torch

    matrix = torch.tensor(IMAGE[0][0], device=device)
    expect(matrix @ matrix, MATRIX_SQUARED)


def _square_on_gpu() -> None:
    import torch

    image = torch.tensor(IMAGE, device="cuda")
    expect(image * image, SQUARES)


def _convolve_with_cudnn() -> dict[str, Any]:
    import torch

    version = torch.backends.cudnn.version() or 0  # Raises if another cuDNN than PyTorch's own has loaded.
    image, ones = torch.tensor(IMAGE, device="cuda"), torch.ones(1, 1, 2, 2, device="cuda")
    # conv2d is free to use a kernel of PyTorch's own, which would prove nothing.
    sums = torch.cudnn_convolution(
        image, ones, (0, 0), (1, 1), (1, 1), groups=1, benchmark=False, deterministic=False, allow_tf32=False
    )
    expect(sums, WINDOW_SUMS)
    return {"version": f"{version // 10000}.{version % 10000 // 100}.{version % 100}"}
