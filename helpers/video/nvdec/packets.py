"""The files that NVDEC can serve, and their packets in the form that it reads."""

from collections.abc import Iterator

import av
from av.bitstream import BitStreamFilterContext

from helpers.base.files import StrPath
from helpers.errors import InputError
from helpers.video.nvdec.intervals import read_head
from helpers.video.reading import DECODER_LIMIT, VideoReader, read_video
from helpers.video.yuv import Coding, coding_of

# NVDEC's name for each codec, and the filter that gives its packets the form that NVDEC reads.
CODECS = {"h264": ("H264", "h264_mp4toannexb"), "hevc": ("HEVC", "hevc_mp4toannexb"), "vp9": ("VP9", "null")}
ADVICE = "The default decoder, pyav, reads any video."


def codec_of(video: VideoReader) -> str:
    return video.stream.codec_context.codec.canonical_name


def form_of(video: VideoReader) -> tuple[Coding, tuple[int, int]]:
    """Only a decoded frame tells how it is to be shown, so FFmpeg decodes the first."""
    with read_video(video.path) as probe:
        probe.reports_damage = False
        first = next(probe.pictures()).decoded
        coding = coding_of(first) if probe.is_as_shown(first) else None
    if not coding or codec_of(video) not in CODECS:
        raise InputError(
            f"NVDEC is for unrotated 8-bit 4:2:0 video in H.264, HEVC or VP9, which {video.path} is not. "
            + ADVICE
        )
    return coding._replace(interleaved=True), _shape_of(first)


def readable_packets(video: VideoReader, shape: tuple[int, int]) -> Iterator[av.Packet]:
    """NVDEC would scale or drop frames of another size, so FFmpeg decodes each keyframe that might be one."""
    codec, checked = codec_of(video), None
    for packet in _converted(video):
        if packet.is_keyframe and (sets := read_head(packet, codec)[1]) and sets != checked:
            if checked and any(not coding_of(f) or _shape_of(f) != shape for f in _alone(packet, codec)):
                raise changed_midway(video.path)
            checked = sets
        yield packet


def _converted(video: VideoReader) -> Iterator[av.Packet]:
    converter = BitStreamFilterContext(CODECS[codec_of(video)][1], video.stream)
    for packet in filter(None, video.packets()):
        try:
            yield from converter.filter(packet)
        except av.FFmpegError:
            video.note_damage()


def _alone(packet: av.Packet, codec: str) -> list[av.VideoFrame]:
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.options = dict(DECODER_LIMIT)
    try:
        return [*decoder.decode(packet), *decoder.decode(None)]
    except av.FFmpegError:  # NVDEC will meet the damage too.
        return []


def _shape_of(frame: av.VideoFrame) -> tuple[int, int]:
    return frame.height * 3 // 2, frame.width


def changed_midway(path: StrPath) -> InputError:
    return InputError(f"{path} changes its size or format midway. {ADVICE}")
