"""The process that runs one notebook with papermill. It saves the notebook as each code cell starts."""

import json
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from helpers.base.children import PACKAGE_PARENT
from helpers.base.files import NO_ROOM
from helpers.regression.output_limits import CUT, LONGEST_DETAILS, MOST_DISPLAYED, MOST_OUTPUTS, shorten

# Like Jupyter's launcher, it keeps the notebook's folder off the path while the kernel loads.
_KERNEL = f"""\
import sys
sys.path[:] = [{str(PACKAGE_PARENT)!r}, *filter(None, sys.path)]
import helpers
del sys.path[0]
from helpers.base.imports import lasting_imports
with lasting_imports():
    from helpers.regression.kernel import main
main()
"""
_JOINED_CHARACTERS = 100_000
_SMALL_NOTICE = 5_000


class ThisPythonKernelManager(AsyncKernelManager):
    """Ignores installed kernels: the run's record describes this Python, so this Python must run it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

    def format_kernel_cmd(self, extra_arguments: list[str] | None = None) -> list[str]:
        return [sys.executable, "-c", _KERNEL, "-f", self.connection_file, *(extra_arguments or ())]


class AtomicSaves(NotebookExecutionManager):
    """The saved notebook is whole whenever this process is stopped."""

    def save(self, **_: Any) -> None:
        running = (cell for cell in self.nb.cells if cell.metadata.papermill.get("status") == self.RUNNING)
        if not self.end_time and all(cell.cell_type != "code" for cell in running):
            return  # Between two code cells, no time passes and nothing can go wrong.
        draft = Path(f"{self.output_path}.draft")
        draft.write_text(nbformat.v4.writes(self.nb), encoding="utf-8", errors="replace")
        draft.replace(self.output_path)
        self.last_save_time = self.now()


class LimitedClient(PapermillNotebookClient):
    """Keeps the time limit in a flood of messages, and the notebook's outputs within their limits."""

    def __init__(self, saves: AtomicSaves, timeout: float) -> None:
        self.deadline = time.monotonic() + timeout
        self.sizes, self.counts = Counter[int](), Counter[int]()  # What each cell now holds.
        self.cut_cells: set[int] = set()
        super().__init__(
            saves,
            kernel_name=NATIVE_KERNEL_NAME,
            kernel_manager_class=ThisPythonKernelManager,
            timeout_func=lambda cell: max(self.deadline - time.monotonic(), 0.001),
        )

    def process_message(self, message: dict[str, Any], cell: NotebookNode, index: int) -> Any:
        if time.monotonic() > self.deadline:
            raise CellTimeoutError("The time limit ran out.")
        return super().process_message(message, cell, index)

    def output(self, outs: list[Any], message: dict[str, Any], display_id: Any, index: int) -> Any:
        kind, content = message["msg_type"], message["content"]
        if not outs or self.clear_before_next_output:
            self.sizes[index] = self.counts[index] = 0
            self.cut_cells.discard(index)
        elif kind == "stream" and _can_join(outs[-1], content["name"]) and index not in self.cut_cells:
            outs[-1].text += content["text"]
            return None
        size = 0 if kind == "stream" else len(json.dumps(content))
        if kind == "error":
            content["evalue"] = shorten(content["evalue"], LONGEST_DETAILS)
            content["traceback"] = [shorten(p, LONGEST_DETAILS) for p in content["traceback"]]
        elif limit := self._limit_passed(size, index):
            if index in self.cut_cells:
                return None
            self.cut_cells.add(index)
            note = {"name": "stderr", "text": f"{CUT} a notebook may hold {limit}.]\n"}
            message = message | {"header": {"msg_type": "stream"}, "msg_type": "stream", "content": note}
            size, display_id = 0, None
        self.sizes[index] += size
        self.counts[index] += 1
        return super().output(outs, message, display_id, index)

    def _limit_passed(self, size: int, index: int) -> str | None:
        if not self.counts[index] and size < _SMALL_NOTICE:  # A skipped step must still be seen to be one.
            return None
        if self.counts.total() >= MOST_OUTPUTS:
            return f"{MOST_OUTPUTS:,} outputs"
        if size and self.sizes.total() + size > MOST_DISPLAYED:
            return f"{MOST_DISPLAYED // 10**6} MB of displays"
        return None


def _can_join(last: NotebookNode, stream: str) -> bool:
    return last.output_type == "stream" and last.name == stream and len(last.text) < _JOINED_CHARACTERS


def execute(path: str, parameters: dict[str, Any], timeout: float, python_path: list[str]) -> str:
    # The kernel gets the user's own PYTHONPATH, as it would from Jupyter.
    os.environ["PYTHONPATH"] = os.pathsep.join(python_path)
    if not python_path:
        del os.environ["PYTHONPATH"]
    notebook = load_notebook_node(path)
    if parameters:
        notebook = parameterize_notebook(
            notebook, parameters, kernel_name=NATIVE_KERNEL_NAME, language="python"
        )
    saves = AtomicSaves(notebook, output_path=path, progress_bar=False)
    saves.notebook_start()
    try:
        LimitedClient(saves, timeout).execute()
    except CellTimeoutError:
        return "timed out"
    except DeadKernelError:
        return "crashed"
    finally:
        saves.notebook_complete()
    return "failed" if any(cell.metadata.papermill.exception for cell in notebook.cells) else "passed"


def main() -> None:
    scratch = Path(sys.argv[1])
    job = json.loads((scratch / "job.json").read_text())
    try:
        (scratch / "status").write_text(execute(str(scratch / "notebook.ipynb"), **job))
    except OSError as error:
        if error.errno in NO_ROOM:
            sys.exit(error.errno)  # On a full disk, only the exit status can carry the news.
        raise
