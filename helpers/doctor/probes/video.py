"""PyAV's encoders. One that is listed may still lack its hardware, so each encodes a frame."""

from fractions import Fraction
from typing import Any

from helpers.doctor.probe_process import check

_ENCODERS = ("libx264", "libopenh264", "h264_nvenc", "h264_videotoolbox", "mpeg4")


def probe() -> None:
    with check("video") as facts:
        import av

        facts.update(version=av.__version__, encoders=list(filter(_encodes_a_frame, _ENCODERS)))


def _encodes_a_frame(name: str) -> bool:
    import av

    try:
        encoder: Any = av.CodecContext.create(name, "w")
        encoder.width, encoder.height, encoder.pix_fmt = 256, 256, "yuv420p"
        encoder.time_base = Fraction(1, 25)
        return bool(encoder.encode(av.VideoFrame(256, 256, "yuv420p")) + encoder.encode(None))
    except (av.FFmpegError, ValueError):
        return False
