"""PyTorch, and through it the CUDA runtime, cuBLAS and cuDNN."""

from helpers.doctor.probe_process import check
from helpers.doctor.probes.driver import gpu_worth_trying
from helpers.doctor.probes.known_answers import IMAGE, MATRIX_SQUARED, SQUARES, WINDOW_SUMS, expect


def probe() -> None:
    with check("torch", required=True) as facts:
        import torch

        facts.update(version=str(torch.__version__), cuda=torch.version.cuda)
    with check("torch-cpu"):
        image = torch.tensor(IMAGE)
        expect(image @ image, MATRIX_SQUARED)
    if not (torch.version.cuda and gpu_worth_trying()):
        return
    with check("torch-cuda", required=True):
        image = torch.tensor(IMAGE, device="cuda")
        expect(image * image, SQUARES)
    with check("cublas"):
        expect(image[0, 0] @ image[0, 0], MATRIX_SQUARED)
    with check("cudnn") as facts:
        version = torch.backends.cudnn.version() or 0  # Raises if another cuDNN than PyTorch's has loaded.
        ones = torch.ones(1, 1, 2, 2, device="cuda")
        # conv2d is free to use a kernel of PyTorch's own, which would prove nothing.
        sums = torch.cudnn_convolution(
            image, ones, (0, 0), (1, 1), (1, 1), 1, benchmark=False, deterministic=False, allow_tf32=False
        )
        expect(sums, WINDOW_SUMS)
        facts["version"] = f"{version // 10000}.{version % 10000 // 100}.{version % 100}"
