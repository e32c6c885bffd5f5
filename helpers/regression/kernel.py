"""The kernel of a run: Jupyter's own, with a limit on what it prints."""

import sys
from pathlib import Path

from ipykernel.iostream import OutStream
from ipykernel.kernelapp import IPKernelApp

import helpers
from helpers.regression.output_limits import CUT, MOST_PRINTED


class LimitedStream(OutStream):
    """Stops a flood before it fills any memory."""

    _printed = 0

    def write(self, string: str) -> int | None:  # type: ignore[override]
        room = MOST_PRINTED - self._printed
        if not isinstance(string, str):
            return super().write(string)  # It raises the usual error.
        self._printed += len(string)
        if len(string) <= room:
            super().write(string)
        elif room >= 0:
            note = f"{CUT} a notebook may print {MOST_PRINTED:,} characters to {self.name}.]"
            super().write(f"{string[:room]}\n{note}\n")
        return len(string)


class Kernel(IPKernelApp):
    def init_path(self) -> None:
        """Imports resolve as in Jupyter, so a `helpers.py` beside the notebook comes before our package."""
        for name in [name for name in sys.modules if name.partition(".")[0] == "helpers"]:
            del sys.modules[name]
        super().init_path()  # It adds "", the notebook's folder.
        checkout = Path(helpers.__file__).parents[1]
        if (checkout / "lab.py").exists():  # It need not be installed, and may be on PYTHONPATH.
            sys.path[:] = [entry for entry in sys.path if Path(entry) != checkout]
            sys.path.insert(sys.path.index("") + 1 if "" in sys.path else len(sys.path), str(checkout))


def main() -> None:
    Kernel.launch_instance(outstream_class=f"{__name__}.LimitedStream")
