"""Rules about which TensorRT is in use, and whether it suits the card."""

from collections.abc import Iterator

from helpers.base.gpu import RTX_CARDS, TURING
from helpers.doctor.install_advice import FULL_TENSORRT_WHEEL, RTX_WHEEL, why_no_tensorrt_wheel
from helpers.doctor.machine import Consumer, Machine, release
from helpers.doctor.rules.finding import Finding
from helpers.doctor.rules.hardware import CHECKS_OF
from helpers.doctor.rules.shell_commands import pip, set_variable


def no_tensorrt(machine: Machine) -> Iterator[Finding]:
    if not machine.works("tensorrt") or "tensorrt-build" in machine.checks:
        return
    skipped = "The lessons skip the steps that parse, build or run an engine."
    choose = (set_variable(machine, "TRTLAB_TENSORRT", "auto"),)
    if machine.settings.get("TRTLAB_TENSORRT") == "none":
        yield Finding("no-tensorrt", "note", f"TRTLAB_TENSORRT is none. {skipped}", "To use it:", choose)
    elif machine.fact("tensorrt", "name"):
        cause = "Full TensorRT was chosen, and it cannot build without a GPU that PyTorch can use."
        yield Finding("no-tensorrt", "problem", cause, "Let trtlab choose:", choose)
    elif reason := why_no_tensorrt_wheel(machine):
        yield Finding("no-tensorrt", "note", f"{reason} {skipped}")
    else:
        install = (pip(machine, "install", RTX_WHEEL),)
        fix = "TensorRT for RTX builds engines with no GPU:"
        yield Finding("no-tensorrt", "warning", f"No usable TensorRT is installed. {skipped}", fix, install)


def full_tensorrt_failed(machine: Machine) -> Iterator[Finding]:
    trial = machine.fact("tensorrt", "failed_trial")
    if trial and machine.has_gpu and machine.fact("tensorrt", "module") != "tensorrt":
        cause = f"The launcher turned full TensorRT off. {trial['reason']}"
        yield Finding("full-tensorrt-failed", "warning", cause, *_get_full_tensorrt(machine, "To try again"))


def rtx_does_not_suit_the_card(machine: Machine) -> Iterator[Finding]:
    if not machine.has_gpu or machine.fact("tensorrt", "module") != "tensorrt_rtx":
        return
    name, card = machine.fact("tensorrt", "name"), machine.capability or ""
    if release(card) == TURING:
        cause = (
            f"On compute capability {card}, {name} does not support matrix multiplication in FP32. "
            "trtlab refuses to build an engine that needs it, such as the digit classifier in FP32."
        )
        yield Finding("tensorrt-turing", "warning", cause, *_get_full_tensorrt(machine))
    if release(card) in RTX_CARDS:
        return
    cause = f"NVIDIA does not list compute capability {card} for {name}"
    if machine.works("tensorrt-run"):
        race = (
            "On such GPUs, programmatic dependent launch can make an engine nondeterministic. "
            "trtlab prevents that by default, and lesson 09 shows how to in a program of your own."
        )
        yield Finding("tensorrt-card", "note", f"{cause}, but an engine ran and gave the right answer.", race)
    elif broken := machine.broken(*CHECKS_OF[Consumer.TENSORRT]):
        fix, commands = _get_full_tensorrt(machine)
        if machine.fact("tensorrt", "failed_trial"):  # Each would send the user back to the other.
            fix = "Full TensorRT failed too. Until one of them works, go on with ONNX Runtime:"
            commands = (set_variable(machine, "TRTLAB_TENSORRT", "none"),)
        yield Finding("tensorrt-card", "problem", f"{cause}.", fix, commands, broken)
    else:  # Nothing was tried, and other findings say why.
        fix = "Run the doctor again once an engine can be tried."
        yield Finding("tensorrt-card", "warning", f"{cause}.", fix)


def _get_full_tensorrt(
    machine: Machine, purpose: str = "To use full TensorRT, which supports this card"
) -> tuple[str, tuple[str, ...]]:
    if trial := machine.fact("tensorrt", "failed_trial"):
        return f"{purpose}, run this in trtlab's folder:", (trial["retry"],)
    install = pip(machine, "install", FULL_TENSORRT_WHEEL)
    return f"{purpose}:", (install, set_variable(machine, "TRTLAB_TENSORRT", "full"))
