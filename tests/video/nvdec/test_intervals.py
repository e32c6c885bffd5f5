import av
import pytest
from av.bitstream import BitStreamFilterContext

from helpers.video.nvdec.intervals import in_pieces

FILTERS = {"h264": "h264_mp4toannexb", "hevc": "hevc_mp4toannexb", "vp9": "null"}
X265 = "log-level=none:scenecut=0:bframes=3:b-adapt=0"
X264 = "scenecut=0:bframes=3:b-adapt=0"
FORMS = {
    "H.264": ("h264", {"options": {"x264-params": X264}}, [60, 60, 30]),
    "MPEG-TS": ("h264", {"name": "in.ts", "options": {"x264-params": X264}}, [60, 60, 30]),
    "short GOPs": ("h264", {"options": {"x264-params": X264}, "gop_size": 10}, [50, 50, 50]),
    "open GOPs": ("h264", {"options": {"x264-params": f"{X264}:open-gop=1"}}, [150]),
    "HEVC": ("hevc", {"codec": "libx265", "options": {"x265-params": f"{X265}:open-gop=0"}}, [60, 60, 30]),
    "HEVC with open GOPs": ("hevc", {"codec": "libx265", "options": {"x265-params": X265}}, [150]),
    "VP9": ("vp9", {"name": "in.webm", "codec": "libvpx-vp9"}, [60, 60, 30]),
}
SPS, PPS, OTHER_PPS, IDR, SLICE = (
    b"\0\0\0\1" + unit for unit in (b"\x67a", b"\x68a", b"\x68b", b"\x65a", b"\x41a")
)


def intervals_of(packets, codec):
    intervals = [[]]
    for piece in in_pieces(packets, codec, 8):
        assert len(piece.packets) <= 8
        intervals[-1] += piece.packets
        if piece.ends_interval:
            intervals.append([])
    assert not intervals.pop()
    return intervals


def decoded(packets, codec):
    decoder = av.CodecContext.create(codec, "r")
    return [frame.to_ndarray().tobytes() for packet in [*packets, None] for frame in decoder.decode(packet)]


@pytest.mark.parametrize(("codec", "form", "lengths"), FORMS.values(), ids=FORMS)
def test_a_new_decoder_for_each_interval_gives_the_frames_of_one(make_video, codec, form, lengths):
    with av.open(make_video(**{"frames": 150, "gop_size": 60} | form)) as container:
        converter = BitStreamFilterContext(FILTERS[codec], stream := container.streams.video[0])
        packets = [
            part for packet in container.demux(stream) if packet.size for part in converter.filter(packet)
        ]
    intervals = intervals_of(packets, codec)
    assert list(map(len, intervals)) == lengths
    frames = [frame for interval in intervals for frame in decoded(interval, codec)]
    assert len(frames) == 150
    assert frames == decoded(packets, codec)


@pytest.mark.parametrize(
    ("second_keyframe", "lengths"),
    [(SPS + OTHER_PPS + PPS + IDR, [60, 1]), (SPS + PPS + IDR, [61]), (IDR, [61]), (b"\0\0\1", [61])],
)
def test_an_interval_starts_only_where_every_parameter_set_is_repeated(second_keyframe, lengths):
    stream = [SPS + PPS + IDR, *[SLICE] * 29, OTHER_PPS + SLICE, *[SLICE] * 29, second_keyframe]
    assert list(map(len, intervals_of(map(av.Packet, stream), "h264"))) == lengths
