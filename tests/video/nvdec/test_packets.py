import av
import pytest

from helpers.errors import InputError
from helpers.video import read_video
from helpers.video.nvdec.packets import form_of, readable_packets

CODECS = {"libx264": "h264", "libx265": "hevc", "libvpx-vp9": "ivf"}


def joined(first, second):
    """Raw streams are joined as they are. IVF has a header."""
    rest = second.read_bytes()[32 * (first.suffix == ".ivf") :]
    first.write_bytes(first.read_bytes() + rest)
    return first


def packets_of(path):
    with read_video(path) as video:
        return list(readable_packets(video, form_of(video)[1]))


@pytest.mark.parametrize(("codec", "suffix"), CODECS.items())
@pytest.mark.parametrize("change", [{"size": (64, 96)}, {"size": (96, 62)}, {"pixel_format": "yuv444p"}])
def test_a_change_of_size_or_format_is_refused(make_video, codec, suffix, change):
    path = joined(make_video(f"a.{suffix}", codec), make_video(f"b.{suffix}", codec, **change))
    with pytest.raises(InputError, match="changes its size or format"):
        packets_of(path)


def test_other_settings_of_the_encoder_are_no_such_change(make_video):
    path = joined(make_video("a.h264"), make_video("b.h264", options={"profile": "baseline"}))
    with av.open(path) as container:
        assert len(packets_of(path)) == sum(1 for _ in container.decode()) == 20
