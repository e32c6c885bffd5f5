"""Judging a machine's parts together. A rule takes a `Machine` and yields `Finding`s."""

from typing import get_args

from helpers.doctor.machine import Machine
from helpers.doctor.rules import conflicts, hardware, tensorrt
from helpers.doctor.rules.failures import explain_failure
from helpers.doctor.rules.finding import Finding, Severity

# From the bottom of the stack up, so that a cause comes before what follows from it.
_RULES = (
    hardware.driver_does_not_answer,
    hardware.no_gpu,
    hardware.card_cannot_be_used,
    hardware.driver_too_old,
    hardware.torch_cannot_use_the_card,
    conflicts.two_ort_wheels,
    conflicts.mixed_cuda_majors,
    tensorrt.no_tensorrt,
    tensorrt.full_tensorrt_failed,
    tensorrt.rtx_does_not_suit_the_card,
    conflicts.ort_wants_another_tensorrt,
    conflicts.no_h264_encoder,
    conflicts.gcc_too_new,
    conflicts.no_cpp_tools,
)


def judge(machine: Machine) -> list[Finding]:
    """All findings, the most severe first."""
    findings = [finding for rule in _RULES for finding in rule(machine)]
    explained = {check for finding in findings for check in finding.explains}
    unexplained = (check for check in machine.checks if not machine.works(check) and check not in explained)
    findings += filter(None, (explain_failure(machine, check) for check in unexplained))
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))
