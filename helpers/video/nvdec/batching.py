"""Batches from several decoders, which take a file's keyframe intervals in turn."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from itertools import cycle, groupby, islice

import torch

from helpers.errors import LabError
from helpers.video.batches import Batch, frame_stream
from helpers.video.nvdec.decoder import Decoded, Decoder, Place
from helpers.video.nvdec.intervals import Piece, in_pieces
from helpers.video.nvdec.packets import ADVICE, codec_of, form_of, readable_packets
from helpers.video.reading import VideoReader
from helpers.video.yuv import Coding

_DECODERS = 3
_PACKETS_A_PIECE = 16
_MOST_FRAMES_AHEAD, _MOST_BYTES_AHEAD = 192, 2**28


@contextmanager
def nvdec_batches(
    video: VideoReader, size: int, frames: int | None = None, most_decoders: int | None = None
) -> Iterator[Iterator[Batch]]:
    """At most `frames` of a file, on the current GPU. A file that NVDEC cannot serve is refused at once.

    The decoders' threads have ended when the block has.
    """
    coding, shape = form_of(video)
    with ExitStack() as stack:
        count = min(most_decoders or _DECODERS, _DECODERS)
        decoders = [stack.enter_context(closing(Decoder(video, shape, number))) for number in range(count)]
        ahead = min(_MOST_FRAMES_AHEAD, _MOST_BYTES_AHEAD // math.prod(shape)) // _PACKETS_A_PIECE
        pieces = in_pieces(readable_packets(video, shape), codec_of(video), _PACKETS_A_PIECE)
        timed = video.timed(_frames(_side_by_side(pieces, decoders, ahead, frames or math.inf), video))
        stream = frame_stream(torch.device("cuda", torch.cuda.current_device()))
        yield _batches(islice(timed, frames), size, coding, stream)


def _side_by_side(
    pieces: Iterable[Piece], decoders: list[Decoder], ahead: int, wanted: float
) -> Iterator[Decoded]:
    """In order. A decoder that is slower than the reader falls behind, and the next starts meanwhile.

    It stops reading ahead at the `wanted` frames, or damage that lies far beyond them would be reported.
    """
    turns = cycle(decoders)
    decoder = next(turns)
    pending: deque[Future[Decoded]] = deque()
    for piece in pieces:
        pending.append(decoder.start(piece))
        if piece.ends_interval:
            decoder = next(turns)
        wanted -= len(piece.packets)
        while len(pending) > (ahead if wanted > 0 else 0):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _frames(decoded: Iterable[Decoded], video: VideoReader) -> Iterator[tuple[Place, Fraction | None]]:
    has_decoded = False
    for frames, error in decoded:
        has_decoded = has_decoded or bool(frames)
        if error and not has_decoded:
            raise LabError(f"NVDEC could not decode {video.path}: {error} {ADVICE}") from error
        if error:  # The packet is at fault.
            video.note_damage()
        for place, stamp in frames:
            yield place, video.seconds(stamp)


def _batches(
    timed: Iterator[tuple[Place, Fraction]], size: int, coding: Coding, stream: torch.cuda.Stream
) -> Iterator[Batch]:
    while group := list(islice(timed, size)):
        runs = [list(run) for _, run in groupby((place for place, _ in group), lambda place: id(place.block))]
        with torch.cuda.stream(stream):
            pixels = torch.cat([run[0].block[run[0].number : run[-1].number + 1] for run in runs])
        stream.synchronize()  # Before the frames' memory goes back to their decoders.
        yield Batch([time for _, time in group], pixels, coding)
