"""The commands that decide what a comparison left undecided."""

from collections.abc import Sequence
from pathlib import Path

from helpers.base.children import shell_line, trtlab_command
from helpers.regression.report_files import holds_reports
from helpers.regression.run_record import RECORD_FILE, Command, Run
from helpers.regression.tolerances import Finding


def deciding_commands(
    findings: Sequence[Finding], base: tuple[Path, Run], new: tuple[Path, Run]
) -> list[str]:
    """Lines for a shell. Each run goes to a folder of its own, so a baseline is never replaced."""
    if all(finding.verdict != "undecided" for finding in findings):
        return []
    sides = {
        "baseline": (*base, max(finding.repeat_base for finding in findings)),
        "new run": (*new, max(finding.repeat_new for finding in findings)),
    }
    lines, compared, here = [], [], str(Path.cwd())
    for side, (path, run, repeat) in sides.items():
        out = (path.parent if path.name == RECORD_FILE and holds_reports(path.parent) else path).resolve()
        if repeat:
            out = out.with_name(f"{out.stem if out.is_file() else out.name}-x{repeat}")
            command = run.command or new[1].command or _guess_command(run)
            lines.append(f"# With the code and libraries of the {side}:")
            if command.folder != here and Path(command.folder).is_dir():
                lines.append(shell_line("cd", here := command.folder))
            lines.append(trtlab_command("run", *command.arguments, "--out", out, "--repeat", repeat))
        compared.append(out)
    return [*lines, trtlab_command("compare", *compared)]


def _guess_command(run: Run) -> Command:
    """Release 0.1 did not keep it."""
    parameters = {name: value for result in run.notebooks for name, value in result.parameters.items()}
    options = (word for name, value in parameters.items() for word in ("-p", name, str(value)))
    return Command(folder=str(Path.cwd()), arguments=[*(f"{r.name}.ipynb" for r in run.notebooks), *options])
