"""`%load_ext helpers.book`, the first line of every lesson."""

import gc
import re
from functools import partial
from types import TracebackType
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.display import display

from helpers.base.cuda_start import visible_gpus
from helpers.base.display import QUOTED_CODE
from helpers.book.copies.editions import show_edition_of_this_notebook
from helpers.book.runtime.changed_variables import note_cell
from helpers.book.runtime.parameter_changes import ParameterWatcher
from helpers.book.runtime.skipping import guard_cell
from helpers.errors import InputError, LabError
from helpers.workflow.isolation import fork_workers

_NEW_OBJECTS_A_COLLECTION = 100_000
_USES_WORKERS = re.compile(r"\bhelpers\.(checking|profiling)\b")


def load_ipython_extension(shell: InteractiveShell) -> None:
    if guard_cell not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(guard_cell)
        watcher = ParameterWatcher(shell)
        shell.events.register("pre_run_cell", watcher.before_cell)
        shell.events.register("post_run_cell", watcher.after_cell)
        shell.events.register("post_run_cell", partial(_explain_exception, watcher))
        if kernel := getattr(shell, "kernel", None):  # Any other shell may be part of a program.
            _hasten_imports(shell)
            this_cell = kernel.get_parent().get("content", {}).get("code", "")
            if _USES_WORKERS.search(this_cell) and not visible_gpus():  # CUDA is untested in such a fork.
                fork_workers()  # It loads its libraries while this cell loads ours.
    shell.register_magic_function(_misplaced_needs, "line", "needs")
    shell.register_magic_function(_explain_cell, "cell", "explain")
    shell.events.register("pre_run_cell", note_cell)  # IPython registers a function only once.
    shell.events.register("pre_run_cell", _allow_loading_again)
    shell.set_custom_exc((LabError,), _show_message)
    show_edition_of_this_notebook()


def _hasten_imports(shell: InteractiveShell) -> None:
    """The rest of this cell imports libraries, which the garbage collector would scan again and again."""
    thresholds = gc.get_threshold()

    def after_cell(result: ExecutionResult | None) -> None:
        shell.events.unregister("post_run_cell", after_cell)
        gc.freeze()
        gc.set_threshold(*thresholds)

    gc.set_threshold(_NEW_OBJECTS_A_COLLECTION)
    shell.events.register("post_run_cell", after_cell)


def _misplaced_needs(line: str) -> None:
    raise InputError("Write `%needs NEED Title` as the first line of its cell.")


@no_var_expand  # IPython would evaluate what is in braces on the first line.
def _explain_cell(line: str, cell: str) -> None:
    """Explain the log that is pasted under this line. None of it runs as Python."""
    from helpers.doctor.explain import explain

    display(explain(f"{line}\n{cell}" if line else cell))


def _allow_loading_again(cell: ExecutionInfo) -> None:
    """Or else a second run of the first cell prints that the extension is already loaded."""
    shell: Any = get_ipython()
    shell.extension_manager.loaded.discard("helpers.book")


def _show_message(
    shell: InteractiveShell, kind: type, error: LabError, frames: TracebackType, tb_offset: int | None = None
) -> None:
    """Our errors say what to do, so they come alone. `%tb` still shows the traceback."""
    lines = [f"\x1b[31m{kind.__name__}\x1b[39m: " + QUOTED_CODE.sub("\x1b[1m\\1\x1b[22m", str(error))]
    vars(error)["_render_traceback_"] = lambda: lines  # IPython shows this in place of its own.
    shell.showtraceback((kind, error, frames))
    del vars(error)["_render_traceback_"]


def _explain_exception(watcher: ParameterWatcher, result: ExecutionResult | None) -> None:
    """Under the traceback of an exception that the catalogue knows, show its cause and its fix."""
    if result is None or not isinstance(result.error_in_exec, Exception):
        return
    if watcher.warned:  # The cause has been named, and the catalogue would offer another.
        return
    from helpers.doctor.explain.explanation import Explanation, explain

    findings = explain(result.error_in_exec).findings
    if errors := [finding for finding in findings if finding.severity == "error"]:
        display(Explanation(errors))
