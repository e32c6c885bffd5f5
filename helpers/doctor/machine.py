"""What was observed on a machine, before any judgement."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from helpers.base.gpu import TURING

Status = Literal["works", "failed", "crashed", "hung", "cut short"]
GPU_CHECKS = ("torch-cuda", "cublas", "cudnn", "ort-cuda", "ort-tensorrt", "tensorrt-run")


@dataclass(frozen=True)
class Check:
    """One step of a probe: an import, a query or a computation."""

    status: Status
    facts: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    log: str = ""
    """The end of what a step that went wrong printed. Native libraries give their reasons there."""
    driver_status: int | None = None
    """The error number from the CUDA driver API or from NVML."""
    missing_module: str | None = None
    bad_input: bool = False
    """Whether trtlab itself refused a setting."""


class DriverError(RuntimeError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Consumer(StrEnum):
    """What loads NVIDIA's libraries."""

    TORCH = "PyTorch"
    ORT = "ONNX Runtime"
    TENSORRT = "TensorRT"
    CPP = "a C++ program"


@dataclass(frozen=True)
class Library:
    """One copy of one of NVIDIA's shared libraries."""

    family: str
    name: str
    folder: str
    found_through: str
    loaded_by: tuple[Consumer, ...] = ()


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    folder: str


@dataclass(frozen=True)
class Host:
    """The operating system, as Python's `platform` module names it."""

    system: str
    platform: str

    @property
    def is_jetson(self) -> bool:
        return "tegra" in self.platform

    @property
    def is_old_arm(self) -> bool:
        """NVIDIA's wheels for Arm need glibc 2.35."""
        glibc = re.search(r"aarch64-with-glibc([\d.]+)", self.platform)
        return glibc is not None and release(glibc[1]) < (2, 35)


@dataclass(frozen=True)
class Machine(Host):
    python: str
    executable: str
    settings: dict[str, str]
    packages: list[Package]
    """In the order of the import path."""
    libraries: list[Library]
    checks: dict[str, Check]
    """A check that did not apply, or that a failure came before, is absent."""

    def status(self, check: str) -> Status | None:
        return self.checks[check].status if check in self.checks else None

    def works(self, check: str) -> bool:
        return self.status(check) == "works"

    def broken(self, *checks: str) -> tuple[str, ...]:
        return tuple(check for check in checks if self.status(check) in ("failed", "crashed", "hung"))

    def fact(self, check: str, name: str) -> Any:
        return self.checks[check].facts.get(name) if check in self.checks else None

    def package(self, pattern: str) -> Package | None:
        return next((package for package in self.packages if re.fullmatch(pattern, package.name)), None)

    @property
    def capability(self) -> str | None:
        """Of the GPU that CUDA programs get. None where they get none."""
        return self.fact("cuda", "capability")

    @property
    def has_gpu(self) -> bool:
        """A card that nothing we could install would make usable counts as none."""
        if self.capability is None or release(self.capability) < TURING:
            return False
        return self.works("torch-cuda") or not self.is_jetson


def release(version: str) -> tuple[int, ...]:
    """`12.10+cu` as (12, 10), which compares as a version does."""
    return tuple(map(int, re.findall(r"\d+", version.partition("+")[0])))
