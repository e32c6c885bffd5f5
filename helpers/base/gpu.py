"""Whether there is a GPU that the installed libraries can use. One that they cannot use counts as none."""

import logging
import re
import warnings
from functools import cache
from typing import NamedTuple

Capability = tuple[int, int]

TURING = (7, 5)
"""The oldest generation that CUDA 13, TensorRT 10.16 and TensorRT for RTX support."""
_JETSON_ORIN = (8, 7)
RTX_CARDS = {TURING, (8, 0), (8, 6), (8, 9), (12, 0), (12, 1)}
"""From https://docs.nvidia.com/deeplearning/tensorrt-rtx/latest/inference-library/cpu-engines.html"""


class _Verdict(NamedTuple):
    capability: Capability | None = None
    obstacle: str | None = None


def gpu_usable() -> bool:
    """Unlike `torch.cuda.is_available()`, this is false for a card that would fail at its first kernel."""
    return _verdict().capability is not None


def gpu_capability() -> Capability | None:
    return _verdict().capability


def rtx_lists_this_gpu() -> bool:
    """Whether TensorRT for RTX 1.6 names this card's generation as a target. It runs on some others too."""
    return gpu_capability() in RTX_CARDS


def why_no_gpu() -> str | None:
    """A clause to follow "needs an NVIDIA GPU, and". None where there is a usable one."""
    return _verdict().obstacle


def has_kernels(architectures: list[str], card: Capability) -> bool:
    """Whether code for `sm_86` or `compute_120`, as PyTorch lists them, runs on the card."""
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(architectures)):
        code = divmod(int(number), 10)
        same_family = code[0] == card[0] and (card != _JETSON_ORIN or code == card)
        if code <= card and (same_family or (kind == "compute" and card != _JETSON_ORIN)):
            return True
    return False


def _verdict() -> _Verdict:
    import torch

    complaints = _start_quietly()
    card = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
    if torch.version.hip:
        return _Verdict(obstacle="this build of PyTorch is for AMD's GPUs")
    if card is None:
        if "too old" in complaints:
            return _passed_over(f"NVIDIA's driver is too old for CUDA {torch.version.cuda}")
        return _Verdict(
            obstacle="PyTorch finds none" if torch.version.cuda else "this build of PyTorch has no CUDA"
        )
    found = f"the {torch.cuda.get_device_name()} has compute capability {card[0]}.{card[1]}"
    if card < TURING:
        return _passed_over(f"{found}, while CUDA 13 and TensorRT need 7.5 or later")
    if (architectures := torch.cuda.get_arch_list()) and not has_kernels(architectures, card):
        return _passed_over(f"{found}, for which PyTorch {torch.__version__} has no kernels")
    return _Verdict(card)


@cache
def _start_quietly() -> str:
    """PyTorch warns at length of an old driver or card. One short notice takes the place of that."""
    import torch

    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            torch.cuda.get_device_capability()
    return "\n".join(str(complaint.message) for complaint in complaints)


@cache  # So the notice is given once.
def _passed_over(obstacle: str) -> _Verdict:
    logging.getLogger(__name__).warning("The GPU is not used: %s. `trtlab doctor` says more.", obstacle)
    return _Verdict(obstacle=obstacle)
