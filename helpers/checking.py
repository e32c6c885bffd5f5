"""`trtlab check` and `trtlab fix` for Python."""

from helpers.workflow.check.checker import check_model
from helpers.workflow.check.report import Report
from helpers.workflow.fix.fixer import fix_model

__all__ = ["Report", "check_model", "fix_model"]
