"""Decoding on the GPU's own decoders, through PyNvVideoCodec. The frames never visit the host."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from fractions import Fraction
from functools import cache
from itertools import cycle, groupby, islice
from types import ModuleType
from typing import Any, NamedTuple

import av
import torch
from av.bitstream import BitStreamFilterContext
from torch import Tensor

from helpers.base import cuda_driver
from helpers.cuda_graph import between_captures
from helpers.errors import InputError, LabError, UnavailableError
from helpers.runner import require_gpu
from helpers.video.batches import Batch, frame_stream
from helpers.video.intervals import Piece, in_pieces
from helpers.video.reading import VideoReader, read_video
from helpers.video.yuv import Coding, coding_of

# NVDEC's name for each codec, and the filter that gives its packets the form that NVDEC reads.
_CODECS = {"h264": ("H264", "h264_mp4toannexb"), "hevc": ("HEVC", "hevc_mp4toannexb"), "vp9": ("VP9", "null")}
_ADVICE = "The default decoder, pyav, reads any video."
_DECODERS = 3
_PACKETS_A_PIECE = _FRAMES_A_BLOCK = 16
_MOST_FRAMES_AHEAD, _MOST_BYTES_AHEAD = 192, 2**28


class _Place(NamedTuple):
    """Of a frame. A tensor for each would cost more than its decoding."""

    block: Tensor
    number: int


class _Decoded(NamedTuple):
    frames: list[tuple[_Place, int]]
    """Each with its timestamp."""
    error: Exception | None
    """The first that a packet gave."""


def import_nvdec() -> ModuleType:
    require_gpu("NVDEC")
    try:
        import PyNvVideoCodec
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(f"NVDEC needs `pip install PyNvVideoCodec`, and it gave: {error}") from error
    return PyNvVideoCodec


@contextmanager
def nvdec_batches(
    video: VideoReader, size: int, frames: int | None = None, decoders: int | None = None
) -> Iterator[Iterator[Batch]]:
    """At most `frames` of a file, on the current GPU. A file that NVDEC cannot serve is refused at once.

    Up to so many `decoders` take its keyframe intervals in turn. Their threads have ended when the block has.
    """
    coding, shape = _form_of(video)
    library, device = import_nvdec(), torch.device("cuda", torch.cuda.current_device())
    with ExitStack() as stack:
        team = [
            stack.enter_context(closing(_Decoder(library, video, shape, _decoder_stream(device, number))))
            for number in range(min(decoders or _DECODERS, _DECODERS))
        ]
        ahead = min(_MOST_FRAMES_AHEAD, _MOST_BYTES_AHEAD // (shape[0] * shape[1])) // _PACKETS_A_PIECE
        pieces = in_pieces(_packets(video), _codec_of(video), _PACKETS_A_PIECE)
        timed = video.timed(_frames(_side_by_side(pieces, team, ahead, frames or math.inf), video))
        yield _batches(islice(timed, frames), size, coding, frame_stream(device))


def _codec_of(video: VideoReader) -> str:
    return video.stream.codec_context.codec.canonical_name


def _form_of(video: VideoReader) -> tuple[Coding, tuple[int, int]]:
    """Only a decoded frame tells how it is to be shown, so FFmpeg decodes the first."""
    with read_video(video.path) as probe:
        probe.reports_damage = False
        first = next(probe.pictures()).decoded
        coding = coding_of(first) if probe.is_as_shown(first) else None
    if not coding or _codec_of(video) not in _CODECS:
        raise InputError(
            f"NVDEC is for upright 8-bit 4:2:0 video in H.264, HEVC or VP9, which {video.path} is not. "
            + _ADVICE
        )
    return coding._replace(interleaved=True), (first.height * 3 // 2, first.width)


def _packets(video: VideoReader) -> Iterator[av.Packet]:
    converter = BitStreamFilterContext(_CODECS[_codec_of(video)][1], video.stream)
    for packet in filter(None, video.packets()):
        try:
            yield from converter.filter(packet)
        except av.FFmpegError:
            video.note_damage()


def _side_by_side(
    pieces: Iterable[Piece], team: list["_Decoder"], ahead: int, wanted: float
) -> Iterator[_Decoded]:
    """In order. A decoder that is slower than the reader falls behind, and the next starts meanwhile.

    It reads no further ahead than the `wanted` frames, or damage that lies beyond them would be reported.
    """
    turns = cycle(team)
    decoder = next(turns)
    pending: deque[Future[_Decoded]] = deque()
    for piece in pieces:
        pending.append(decoder.start(piece))
        if piece.ends_interval:
            decoder = next(turns)
        wanted -= len(piece.packets)
        while len(pending) > (ahead if wanted > 0 else 0):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _frames(decoded: Iterable[_Decoded], video: VideoReader) -> Iterator[tuple[_Place, Fraction | None]]:
    has_decoded = False
    for frames, error in decoded:
        has_decoded = has_decoded or bool(frames)
        if error and not has_decoded:
            raise LabError(f"NVDEC could not decode {video.path}: {error} {_ADVICE}") from error
        if error:  # The packet is at fault.
            video.note_damage()
        for place, stamp in frames:
            yield place, video.seconds(stamp)


def _batches(
    timed: Iterator[tuple[_Place, Fraction]], size: int, coding: Coding, stream: torch.cuda.Stream
) -> Iterator[Batch]:
    while group := list(islice(timed, size)):
        runs = [list(run) for _, run in groupby((place for place, _ in group), lambda place: id(place.block))]
        with torch.cuda.stream(stream):
            pixels = torch.cat([run[0].block[run[0].number : run[-1].number + 1] for run in runs])
        stream.synchronize()  # Before the frames' memory goes back to their decoders.
        yield Batch([time for _, time in group], pixels, coding)


class _Decoder:
    """One of NVDEC's sessions, on a thread of its own. It starts with its first piece."""

    def __init__(
        self, library: Any, video: VideoReader, shape: tuple[int, int], stream: torch.cuda.Stream
    ) -> None:
        self._library, self._path, self._shape, self._stream = library, video.path, shape, stream
        self._codec = getattr(library.cudaVideoCodec, _CODECS[_codec_of(video)][0])
        self._thread = ThreadPoolExecutor(1, initializer=torch.cuda.set_stream, initargs=(stream,))
        self._session: Any = None
        self._hidden: set[int] = set()
        self._places = _new_places(shape, stream.device)

    def start(self, piece: Piece) -> Future[_Decoded]:
        return self._thread.submit(self._decode, piece)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        with between_captures():
            self._session = None

    def _decode(self, piece: Piece) -> _Decoded:
        self._hidden |= {packet.pts or 0 for packet in piece.packets if packet.is_discard}
        frames: list[tuple[_Place, int]] = []
        failure = None
        with nullcontext() if self._session else between_captures():
            self._session = self._session or self._open()
            for packet in [*piece.packets, None] if piece.ends_interval else piece.packets:
                try:
                    decoded = self._session.Decode(self._data(packet))
                except Exception as error:
                    failure = failure or error
                else:
                    frames += self._copies(decoded)
        self._stream.synchronize()
        return _Decoded(frames, failure)

    def _data(self, packet: av.Packet | None) -> Any:
        """None asks for the frames that the decoder still holds."""
        data = self._library.PacketData()
        data.bsl_data, data.bsl = (packet.buffer_ptr, packet.size) if packet else (0, 0)
        data.pts = (packet.pts or 0) if packet else 0
        return data

    def _copies(self, decoded: list[Any]) -> Iterator[tuple[_Place, int]]:
        """The decoder reuses a frame's memory at the next packet."""
        rows, width = self._shape
        for frame in decoded:
            if (stamp := frame.getPTS()) in self._hidden:  # By an edit list, but later frames refer to it.
                continue
            if (frame.framesize(), self._session.GetWidth()) != (size := rows * width, width):
                raise InputError(f"{self._path} changes its size or format midway. {_ADVICE}")
            place = next(self._places)
            address = place.block.data_ptr() + place.number * size
            cuda_driver.copy(frame.GetPtrToPlane(0), address, size, self._stream.cuda_stream)
            yield place, stamp

    def _open(self) -> Any:
        context = cuda_driver.enter_context_of(self._stream.cuda_stream)
        try:
            return self._library.CreateDecoder(
                gpuid=self._stream.device.index,
                codec=self._codec,
                cudacontext=context,
                cudastream=self._stream.cuda_stream,
                usedevicememory=True,
            )
        except Exception as error:  # Its exceptions share no base class.
            raise UnavailableError(f"NVDEC could not start: {error} {_ADVICE}") from error


def _new_places(shape: tuple[int, int], device: torch.device) -> Iterator[_Place]:
    while True:
        block = torch.empty(_FRAMES_A_BLOCK, *shape, dtype=torch.uint8, device=device)
        yield from (_Place(block, number) for number in range(_FRAMES_A_BLOCK))


@cache  # PyTorch keeps memory for each stream that it meets.
def _decoder_stream(device: torch.device, number: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)
