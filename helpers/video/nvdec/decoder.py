"""One of NVDEC's sessions, on a thread and a stream of its own."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import av
import torch
from torch import Tensor

from helpers.base import cuda_driver
from helpers.cuda_graph import between_captures
from helpers.errors import UnavailableError
from helpers.runner import require_gpu
from helpers.video.nvdec.intervals import Piece
from helpers.video.nvdec.packets import ADVICE, CODECS, changed_midway, codec_of
from helpers.video.reading import VideoReader

_FRAMES_A_BLOCK = 16


class Place(NamedTuple):
    """Of a frame. A tensor for each would cost more than its decoding."""

    block: Tensor
    number: int


class Decoded(NamedTuple):
    frames: list[tuple[Place, int]]
    """Each with its timestamp."""
    error: Exception | None
    """The first that a packet gave."""


def _import_nvdec() -> ModuleType:
    require_gpu("NVDEC")
    try:
        import PyNvVideoCodec
    except (ImportError, RuntimeError) as error:
        raise UnavailableError(f"NVDEC needs `pip install PyNvVideoCodec`, and it gave: {error}") from error
    return PyNvVideoCodec


class Decoder:
    """Its session starts with its first piece. Decoders that work at once have different numbers."""

    def __init__(self, video: VideoReader, shape: tuple[int, int], number: int) -> None:
        library: Any = _import_nvdec()
        stream = _decoder_stream(torch.device("cuda", torch.cuda.current_device()), number)
        self._library, self._path, self._shape, self._stream = library, video.path, shape, stream
        self._codec = getattr(library.cudaVideoCodec, CODECS[codec_of(video)][0])
        self._thread = ThreadPoolExecutor(1, initializer=torch.cuda.set_stream, initargs=(stream,))
        self._session: Any = None
        self._hidden: set[int] = set()
        self._places = _new_places(shape, stream.device)

    def start(self, piece: Piece) -> Future[Decoded]:
        return self._thread.submit(self._decode, piece)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        with between_captures():
            self._session = None

    def _decode(self, piece: Piece) -> Decoded:
        self._hidden |= {packet.pts or 0 for packet in piece.packets if packet.is_discard}
        frames: list[tuple[Place, int]] = []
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
        return Decoded(frames, failure)

    def _data(self, packet: av.Packet | None) -> Any:
        """None asks for the frames that the decoder still holds."""
        data = self._library.PacketData()
        data.bsl_data, data.bsl = (packet.buffer_ptr, packet.size) if packet else (0, 0)
        data.pts = (packet.pts or 0) if packet else 0
        return data

    def _copies(self, decoded: list[Any]) -> Iterator[tuple[Place, int]]:
        """The decoder reuses a frame's memory at the next packet."""
        rows, width = self._shape
        for frame in decoded:
            if (stamp := frame.getPTS()) in self._hidden:  # By an edit list, but later frames refer to it.
                continue
            if (frame.framesize(), self._session.GetWidth()) != (size := rows * width, width):
                raise changed_midway(self._path)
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
            raise UnavailableError(f"NVDEC could not start: {error} {ADVICE}") from error


def _new_places(shape: tuple[int, int], device: torch.device) -> Iterator[Place]:
    while True:
        block = torch.empty(_FRAMES_A_BLOCK, *shape, dtype=torch.uint8, device=device)
        yield from (Place(block, number) for number in range(_FRAMES_A_BLOCK))


@cache  # PyTorch keeps memory for each stream that it meets.
def _decoder_stream(device: torch.device, number: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)
