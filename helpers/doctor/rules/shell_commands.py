"""Commands that fix a problem, for this Python and this system: PowerShell on Windows, and sh elsewhere."""

import re
import shlex

from helpers.doctor.libraries import search_variable
from helpers.doctor.machine import Machine, release
from helpers.doctor.rules.finding import compatibility


def pip(machine: Machine, *arguments: str) -> str:
    words = " ".join(_quote(machine, word) for word in (machine.executable, "-m", "pip", *arguments))
    return f"& {words}" if machine.system == "Windows" else words


def reinstall(machine: Machine, pattern: str) -> tuple[str, ...]:
    """Reinstall every installed package whose name matches, at its present release."""
    pins: dict[str, str] = {}
    for package in machine.packages:
        if re.fullmatch(pattern, package.name):
            pins.setdefault(package.name, f"{package.name}=={package.version}")
    return (pip(machine, "install", "--force-reinstall", "--no-deps", *pins.values()),) if pins else ()


def install_cuda_torch(machine: Machine, cuda: int | None = None) -> tuple[str, ...]:
    """The newest build of the installed PyTorch that suits the card, and `cuda` or else the driver."""
    table = compatibility()["torch_builds"]
    driver = release(machine.fact("cuda", "newest") or "99")[0]
    version = machine.fact("torch", "version")
    for build in table["builds"]:
        major = release(build["cuda"])[0]
        card = release(machine.capability or build["oldest"])
        has_kernels = release(build["oldest"]) <= card <= release(build["newest"])
        if has_kernels and (major == cuda if cuda else major <= driver):
            tag = f"cu{build['cuda'].replace('.', '')}"
            # Without the tag, pip would take the installed build to be good enough.
            pin = f"torch=={version.partition('+')[0]}+{tag}" if version else "torch"
            return (pip(machine, "install", pin, "--index-url", f"{table['index']}/{tag}"),)
    return ()


def set_variable(machine: Machine, name: str, value: str) -> str:
    if machine.system == "Windows":
        return f"$env:{name} = {_powershell_string(value)}"
    return f"export {name}={shlex.quote(value)}"


def search_first(machine: Machine, folder: str) -> str:
    name = search_variable(machine.system)
    if machine.system == "Windows":
        return f"$env:{name} = {_powershell_string(f'{folder};')} + $env:{name}"
    return f'export {name}={shlex.quote(folder)}"${{{name}:+:${name}}}"'


def _quote(machine: Machine, word: str) -> str:
    if machine.system != "Windows":
        return shlex.quote(word)
    return word if re.fullmatch(r"[\w=+:/.-]+", word) else _powershell_string(word)


def _powershell_string(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))
