"""Taking any ONNX file to a checked, measured engine: the work of `trtlab check`."""

from helpers.workflow.check.results import Report
from helpers.workflow.check.steps import check_model
from helpers.workflow.fix.steps import fix_model

__all__ = ["Report", "check_model", "fix_model"]
