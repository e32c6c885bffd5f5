from fractions import Fraction
from importlib.util import find_spec

import pytest
import torch

from helpers.errors import InputError
from helpers.video import read_video
from helpers.video.batches import in_batches
from helpers.video.nvdec import nvdec_batches
from helpers.video.yuv import to_rgb

X265 = "log-level=none:pools=2:rd=1"
FORMS = {
    "H.264 with audio": {"sound": "aac"},
    "HEVC": {"name": "in.mkv", "codec": "libx265", "options": {"x265-params": X265}},
    "HEVC with closed GOPs": {"codec": "libx265", "options": {"x265-params": f"{X265}:open-gop=0"}},
    "H.264 with open GOPs": {"options": {"x264-params": "open-gop=1"}},
    "VP9": {"name": "in.webm", "codec": "libvpx-vp9", "options": {"deadline": "realtime", "cpu-used": "8"}},
    "a late start": {"name": "in.ts", "time": lambda n: 36_000 + Fraction(n, 25)},
    "uneven times": {"time": lambda n: Fraction(n * n + 9 * n, 100)},
    "no timestamps": {"name": "in.h264"},
    "a hidden start": {"time": lambda n: Fraction(n - 3, 25)},
}


def on_nvdec(video, **options):
    with nvdec_batches(video, 8, **options) as batches:
        return list(batches)


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("PyNvVideoCodec"), reason="needs the extra nvdec")
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("frames", [21, 403], ids=["one interval", "two for each decoder"])
def test_nvdec_gives_the_frames_and_times_of_ffmpeg(make_video, form, frames):
    times = [form["time"](n) for n in range(frames)] if "time" in form else None
    settings = {name: value for name, value in form.items() if name != "time"}
    path = make_video(size=(328, 180), frames=frames, times=times, noise=20, gop_size=50, **settings)
    with read_video(path) as one, read_video(path) as other, read_video(path) as third:
        expected = list(in_batches(one.pictures(), one, 8, yuv=True, pinned=False))
        for ours, known in zip(on_nvdec(other), expected, strict=True):
            assert ours.times == known.times
            assert torch.equal(to_rgb(ours.pixels, ours.coding), to_rgb(known.pixels.cuda(), known.coding))
        assert other.last_time == one.last_time
        assert [len(batch.times) for batch in on_nvdec(third, frames=10)] == [8, 2]


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("PyNvVideoCodec"), reason="needs the extra nvdec")
@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
@pytest.mark.parametrize("fault", ["cut", "hole"])
def test_nvdec_keeps_what_it_can_of_a_damaged_file(make_video, name, fault):
    muxing = {"movflags": "+faststart"}
    path = make_video(name, size=(328, 180), frames=100, noise=20, gop_size=10, muxing=muxing)
    whole, half = path.read_bytes(), path.stat().st_size // 2
    path.write_bytes(whole[:half] + (b"" if fault == "cut" else bytes(half // 5) + whole[half + half // 5 :]))
    with read_video(path) as video:
        assert 30 < sum(len(batch.times) for batch in on_nvdec(video)) < 100
    assert video.damage and video.lost_frames
    with read_video(path) as video:
        on_nvdec(video, frames=10)
    assert not video.damage


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("PyNvVideoCodec"), reason="needs the extra nvdec")
@pytest.mark.parametrize("frames", [10, 60], ids=["on one decoder", "on the next"])
@pytest.mark.parametrize("size", [(180, 328), (320, 176)])
def test_nvdec_does_not_garble_a_file_that_changes_its_size(make_video, tmp_path, frames, size):
    parts = make_video("a.h264", size=(328, 180), frames=frames), make_video("b.h264", size=size)
    (path := tmp_path / "joined.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    with read_video(path) as video, pytest.raises(InputError, match="changes its size"):
        on_nvdec(video)


@pytest.mark.parametrize(
    "form", [{"turn": (90,)}, {"pixel_format": "yuv420p10le"}, {"name": "in.avi", "codec": "mpeg4"}]
)
def test_what_nvdec_would_show_wrongly_is_refused(make_video, form):
    with read_video(make_video(**form)) as video, pytest.raises(InputError, match="The default decoder"):
        on_nvdec(video)
