import platform
from pathlib import Path

import pytest

from helpers.doctor import install_advice


def test_the_advised_wheel_is_the_pinned_one():
    pins = (Path(__file__).parents[2] / "requirements.txt").read_text(encoding="utf-8").splitlines()
    assert install_advice.RTX_WHEEL in [pin.partition(";")[0] for pin in pins]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Linux-6.8-x86_64-with-glibc2.31", "%pip install tensorrt-rtx=="),
        ("Linux-6.8-aarch64-with-glibc2.39", "%pip install tensorrt-rtx=="),
        ("Linux-6.8-aarch64-with-glibc2.31", "needs glibc 2.35"),
        ("Linux-5.15-tegra-aarch64-with-glibc2.35", "comes with JetPack"),
        ("Darwin-24-arm64", "does not exist for macOS"),
    ],
)
def test_a_lesson_offers_tensorrt_only_where_pip_has_it(monkeypatch, name, said):
    monkeypatch.delenv("TRTLAB_TENSORRT", raising=False)
    monkeypatch.setattr(platform, "system", lambda: name.partition("-")[0])
    monkeypatch.setattr(platform, "platform", lambda: name)
    assert said in install_advice.for_tensorrt()
