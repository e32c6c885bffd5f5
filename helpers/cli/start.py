"""trtlab start"""

import argparse
from pathlib import Path

from helpers.book.copies.delivery import copy_notebooks
from helpers.book.lessons import WELCOME


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path("my-lessons"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--no-open", action="store_true", help="only copy the lessons")


def execute(options: argparse.Namespace) -> int:
    delivery = copy_notebooks(options.folder)
    print(
        f"Notebooks in {options.folder}: {len(delivery.added)} copied, {len(delivery.updated)} updated, "
        f"{len(delivery.kept)} kept as they were."
    )
    for edited, new in delivery.beside.items():
        print(f"Your {edited.name} is untouched. Its new edition is {new.name}.")
    if not options.no_open:
        from jupyterlab.labapp import LabApp

        LabApp.launch_instance(
            [
                # In a container the only user is often root. The server still wants its token, on localhost.
                "--ServerApp.allow_root=True",
                f"--ServerApp.root_dir={options.folder.resolve()}",
                f"--LabApp.default_url=/lab/tree/{WELCOME}",
            ]
        )
    return 0
