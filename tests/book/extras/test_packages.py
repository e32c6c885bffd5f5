import subprocess
import tomllib
import zipfile
from pathlib import Path

import pytest

from helpers.book import extra_python, install_extra, machine_has
from helpers.book.extras import packages
from helpers.book.extras.packages import EXTRAS, Extra
from helpers.book.runtime import download_cells, needs
from helpers.errors import InputError

PYPROJECT = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text(encoding="utf-8"))


@pytest.fixture
def offer(monkeypatch, tmp_path):
    """Add the extra `toy`, for a pip that sees only one local wheel. Returns the notices shown."""
    with zipfile.ZipFile(tmp_path / "toy-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy.py", "")
        wheel.writestr("toy-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
        wheel.writestr("toy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("toy-1.0.dist-info/RECORD", "")
    for name, value in {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path, "TRTLAB_CACHE": tmp_path}.items():
        monkeypatch.setenv(name, str(value))

    def add(requirement, **options):
        notices = []
        monkeypatch.setattr(download_cells, "display", lambda notice: notices.append(str(notice)))
        monkeypatch.setitem(EXTRAS, "toy", Extra("Toy", (requirement,), 1, **options))
        monkeypatch.setitem(needs.NEEDS, "toy", needs.need_of_extra("toy"))
        return notices

    yield add
    machine_has.cache_clear()


@pytest.mark.slow
def test_an_extra_apart_meets_its_need_until_its_requirements_change(offer):
    notices = offer("toy==1.0", apart=True)
    assert not machine_has("toy")
    install_extra("toy")
    assert (notices, machine_has("toy")) == ([], True)
    subprocess.run([extra_python("toy"), "-c", "import toy"], check=True)
    offer("toy==2.0", apart=True)
    assert not packages.is_installed("toy")


@pytest.mark.slow
def test_a_failed_install_is_a_notice_with_pips_reason(offer):
    notices = offer("toy==2.0", apart=True)
    install_extra("toy")
    assert "No matching distribution found for toy==2.0" in notices[0]
    assert not machine_has("toy")
    assert 'install_extra("toy")' in needs.advice("toy")


def test_another_platforms_extra_is_not_tried(offer):
    notices = offer("toy==1.0", apart=True, marker="sys_platform == 'none'", platforms="Plan 9")
    install_extra("toy")
    assert "only for Plan 9" in notices[0]
    assert "No command adds it" in needs.advice("toy")


@pytest.mark.parametrize(("requirement", "met"), [("numpy>=2", True), ("numpy<1", False), ("toy", False)])
def test_an_extra_counts_only_in_a_version_that_fits(offer, requirement, met):
    offer(requirement)
    assert packages.is_installed("toy") == met


def test_a_misspelt_extra_is_an_error():
    with pytest.raises(InputError, match="not 'transformer'"):
        install_extra("transformer")


@pytest.mark.parametrize("name", [name for name, extra in EXTRAS.items() if not extra.apart])
def test_pip_knows_the_same_extra(name):
    listed = PYPROJECT["project"]["optional-dependencies"][name]
    assert tuple(line.partition(";")[0] for line in listed) == EXTRAS[name].requirements
