"""The `trtlab` command. Each subcommand is a module with `add_arguments` and `execute`.

It may have a `head_start` too: a context around `execute`, which starts slow things and then imports.
"""

import argparse
import atexit
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from helpers.base.imports import lasting_imports, skip_teardown, skip_url_grammar
from helpers.base.interrupts import on_stop
from helpers.base.urls import may_hold_password, without_secrets
from helpers.errors import InputError, LabError
from helpers.workflow.isolation import head_start

COMMANDS = {
    "start": "copy the lessons to a folder and open JupyterLab",
    "run": "run notebooks without a browser",
    "compare": "find regressions between two runs, or drift over a series",
    "collect": "make a class's page and gradebook from its hand-ins",
    "doctor": "check this machine, and say how to fix it",
    "explain": "give the cause of an error log, and its fix",
    "build": "build a TensorRT engine from an ONNX file",
    "check": "parse, build, compare and time an ONNX file",
    "fix": "repair what keeps an ONNX file from becoming an engine",
    "split": "cut an ONNX file into parts for TensorRT and for ONNX Runtime",
    "tune": "find the fastest form of an ONNX file that keeps its accuracy",
    "package": "write a model with runners for Python, C++ and Triton that need no trtlab",
    "profile": "time each layer of an ONNX file or an engine",
    "export": "write a Transformers model, or SOLOv2, as an ONNX file",
    "segment": "run SOLOv2 on a video, an image or a folder of images",
    "train": "train SOLOv2 on COCO-format data",
    "evaluate": "score SOLOv2 on COCO-format data",
}
_WITH_A_WORKER = ("build", "check", "fix", "package", "profile", "split", "tune")


def main(arguments: Sequence[str] | None = None) -> int:
    """With no `arguments`, this process is the command's own."""
    is_own_process = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows cannot take "μs".
    if not is_own_process:
        return _execute(_parse(arguments))
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # There is nothing to clean up while libraries load or unload, and they garble a KeyboardInterrupt.
        signal.signal(signal.SIGINT, lambda number, frame: os._exit(128 + number))
    skip_url_grammar()
    ending: list[int] = []
    if arguments[:1] == ["segment"]:  # Registered first, it runs after the libraries' own handlers.
        atexit.register(lambda: ending and skip_teardown(*ending))
    with ExitStack() as stack:
        if arguments and arguments[0] in _WITH_A_WORKER:
            stack.enter_context(head_start())
        with lasting_imports():
            options = _parse(arguments)
            if options.head_start:
                stack.enter_context(options.head_start(options))
        status = _execute(options)
    _flush_output()
    ending.append(status)
    return status


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            for argument in filter(may_hold_password, arguments):  # argparse quotes what it cannot place.
                value = argument.partition("=")[2] if argument.startswith("--") else argument
                for quoted in filter(None, (repr(value)[1:-1], value)):
                    message = message.replace(quoted, without_secrets(value))
            super().error(message)

    parser = Parser(prog="trtlab", description="A lab book on TensorRT and ONNX Runtime.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in arguments[:1]:  # Only the chosen command's libraries are loaded.
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(execute=module.execute, head_start=getattr(module, "head_start", None))
    return parser.parse_args(arguments)


def _execute(options: argparse.Namespace) -> int:
    stops: list[int] = []

    def stop(number: int, frame: object) -> None:
        # SIGHUP often comes twice, and the second must not cut the cleanup short.
        is_echo = number != signal.SIGINT and isinstance(sys.exception(), KeyboardInterrupt)
        stops.append(number)
        if not is_echo:
            raise KeyboardInterrupt

    try:
        with on_stop(stop):
            return options.execute(options)
    except (KeyboardInterrupt, Exception) as error:
        # A library may have wrapped the interrupt in an error of its own.
        if stops or isinstance(error, KeyboardInterrupt):
            return 128 + (stops[0] if stops else signal.SIGINT)
        failure = _as_lab_error(error, options)
        if failure is None:
            raise
        print(f"trtlab: {failure}", file=sys.stderr)
        return failure.exit_status


def _flush_output() -> None:
    """If its reader has gone, as `head` does, Python would complain of it again on the way out."""
    try:
        print(end="", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _as_lab_error(error: Exception, options: argparse.Namespace) -> LabError | None:
    """None for a fault of our own, which keeps its traceback."""
    flags = [f"--{name}" for name in ("batch", "size", "shape", "jobs") if name in options]
    if flags and _is_out_of_memory(error):
        cause = str(error) or type(error).__name__
        return LabError(f"Memory ran out. Lower {' or '.join(flags)}, or close other programs.\n  {cause}")
    if isinstance(error, LabError):
        return error
    return InputError(str(error)) if isinstance(error, OSError) else None


def _is_out_of_memory(error: Exception) -> bool:
    from helpers.doctor.explain import explain  # Each library has its own words for it, and few a type.

    if isinstance(error, InputError):
        return False
    kinds = {finding.kind for finding in explain(error).findings}
    return isinstance(error, MemoryError) or bool(kinds & {"gpu-out-of-memory", "host-out-of-memory"})
