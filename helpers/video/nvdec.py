"""Decoding on the GPU's own decoder, through PyNvVideoCodec. The frames never visit the host."""

import ctypes
import os
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from types import ModuleType
from typing import Any

import av
import torch
from av.bitstream import BitStreamFilterContext
from torch import Tensor

from helpers.errors import InputError, LabError, UnavailableError
from helpers.runner import require_gpu
from helpers.video.batches import Batch, frame_stream
from helpers.video.reading import VideoReader, read_video
from helpers.video.yuv import Coding, coding_of

# NVDEC's name for each codec, and the filter that gives its packets the form that NVDEC reads.
_CODECS = {"h264": ("H264", "h264_mp4toannexb"), "hevc": ("HEVC", "hevc_mp4toannexb"), "vp9": ("VP9", "null")}
_ADVICE = "The default decoder, pyav, reads any video."


def import_nvdec() -> ModuleType:
    require_gpu("NVDEC")
    try:
        import PyNvVideoCodec
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(f"NVDEC needs `pip install PyNvVideoCodec`, and it gave: {error}") from error
    return PyNvVideoCodec


def nvdec_batches(video: VideoReader, size: int, frames: int | None = None) -> Iterator[Batch]:
    """At most `frames` of a file, on the current GPU. A file that NVDEC cannot serve is refused at once."""
    coding, shape = _form_of(video)
    return _Decoder(import_nvdec(), video, shape).batches(size, frames, coding)


def _form_of(video: VideoReader) -> tuple[Coding, tuple[int, int]]:
    """Only a decoded frame tells how it is to be shown, so FFmpeg decodes the first."""
    with read_video(video.path) as probe:
        probe.reports_damage = False
        first = next(probe.pictures()).decoded
        coding = coding_of(first) if probe.is_as_shown(first) else None
    if not coding or video.stream.codec_context.codec.canonical_name not in _CODECS:
        raise InputError(
            f"NVDEC is for upright 8-bit 4:2:0 video in H.264, HEVC or VP9, which {video.path} is not. "
            + _ADVICE
        )
    return coding._replace(interleaved=True), (first.height * 3 // 2, first.width)


class _Decoder:
    def __init__(self, library: Any, video: VideoReader, shape: tuple[int, int]) -> None:
        self._library, self._video, self._shape = library, video, shape
        self._stream = frame_stream(torch.device("cuda", torch.cuda.current_device()))
        codec, packet_filter = _CODECS[video.stream.codec_context.codec.canonical_name]
        self._filter = BitStreamFilterContext(packet_filter, video.stream)
        self._hidden: set[int] = set()
        self._has_decoded = False
        try:
            self._decoder = library.CreateDecoder(
                gpuid=self._stream.device.index,
                codec=getattr(library.cudaVideoCodec, codec),
                cudacontext=_context_of(self._stream),
                cudastream=self._stream.cuda_stream,
                usedevicememory=True,
            )
        except Exception as error:  # Its exceptions share no base class.
            raise UnavailableError(f"NVDEC could not start: {error} {_ADVICE}") from error

    def batches(self, size: int, frames: int | None, coding: Coding) -> Iterator[Batch]:
        timed = islice(self._video.timed(self._frames()), frames)
        while True:
            with torch.cuda.stream(self._stream):
                pixels = torch.empty(size, *self._shape, dtype=torch.uint8, device=self._stream.device)
                times = []
                # The decoder reuses a frame's memory at the next packet.
                for place, (frame, time) in zip(pixels, timed, strict=False):
                    place.copy_(frame)
                    times.append(time)
            if not times:
                return
            self._stream.synchronize()
            yield Batch(times, pixels[: len(times)], coding)

    def _frames(self) -> Iterator[tuple[Tensor, Fraction | None]]:
        for packet in self._video.packets():
            if packet and packet.is_discard:  # An edit list hides it, but later frames refer to it.
                self._hidden.add(packet.pts or 0)
            for frame in self._decode(packet):
                if frame.getPTS() in self._hidden:
                    continue
                self._has_decoded = True
                pixels = torch.from_dlpack(frame)
                if pixels.shape != self._shape or pixels.dtype != torch.uint8:
                    raise InputError(f"{self._video.path} changes its size or format midway. {_ADVICE}")
                yield pixels, self._video.seconds(frame.getPTS())

    def _decode(self, packet: av.Packet | None) -> Iterator[Any]:
        """None asks for the frames that the decoder still holds."""
        try:
            for part in self._filter.filter(packet) if packet else [None]:
                data = self._library.PacketData()
                data.bsl_data, data.bsl = (part.buffer_ptr, part.size) if part else (0, 0)
                data.pts = (part.pts or 0) if part else 0
                yield from self._decoder.Decode(data)
        except Exception as error:
            if self._has_decoded or isinstance(error, av.FFmpegError):  # The packet is at fault.
                self._video.note_damage()
                return
            raise LabError(f"NVDEC could not decode {self._video.path}: {error} {_ADVICE}") from error


def _context_of(stream: torch.cuda.Stream) -> int | None:
    driver, context = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), ctypes.c_void_p()
    driver.cuStreamGetCtx(ctypes.c_void_p(stream.cuda_stream), ctypes.byref(context))
    return context.value
