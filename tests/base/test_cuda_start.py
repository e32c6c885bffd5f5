import pytest

from helpers.base import cuda_start
from helpers.errors import LabError

_ALL = ["cuInit", "cuDeviceGet", "cuDevicePrimaryCtxRetain"]


@pytest.mark.parametrize(
    ("has_cuda", "with_context", "failure", "expected"),
    [
        (True, True, None, _ALL),
        (True, False, None, _ALL[:1]),
        (True, True, OSError("no driver"), _ALL[:1]),
        (True, True, LabError("no device"), _ALL[:1]),
        (False, True, None, []),
    ],
)
@pytest.mark.filterwarnings("error")
def test_it_goes_as_far_as_asked_and_leaves_failures_to_pytorch(
    monkeypatch, has_cuda, with_context, failure, expected
):
    called = []

    def call(function, *_):
        called.append(function)
        if failure:
            raise failure

    monkeypatch.setattr(cuda_start, "_torch_has_cuda", lambda: has_cuda)
    monkeypatch.setattr(cuda_start, "call", call)
    with cuda_start.starting_cuda(with_context=with_context):
        pass
    assert called == expected


@pytest.mark.parametrize(
    ("listed", "expected"),
    [("0,1,2,3", ["0", "1"]), ("1, GPU-5a", ["1", "GPU-5a"]), ("2,0", []), ("-1", []), ("", [])],
)
def test_the_visible_gpus_end_at_the_first_that_does_not_exist(monkeypatch, listed, expected):
    monkeypatch.setattr(cuda_start, "_torch_has_cuda", lambda: True)
    monkeypatch.setattr(cuda_start, "_count_gpus", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert cuda_start.visible_gpus() == expected
