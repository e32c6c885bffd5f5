"""Telling a damaged video from an unusual one, and counting what it lost.

FFmpeg steps over most damage without an error. A gap in time proves nothing, since a frame rate may vary,
and nor does the header's frame count. So frames count as lost only when there is a sign of damage too.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import av

# These store one packet after another, so bytes that no packet accounts for were skipped.
_DENSE_KINDS = ("matroska", "avi", "flv", "ivf", "ogg", "yuv4mpegpipe")
_LARGEST_HEADER = 512  # Bytes between two packets.
# FLV may repeat its metadata. In Ogg, a long packet comes out after others that lie inside it.
_LARGEST_GAPS = {"flv": 2048, "ogg": math.inf}
_INDEX_BYTES_A_PACKET = 32
_SLACK_SECONDS = 0.5
_TS_PACKET_SIZES = (188, 192, 204)
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_SEAM_PACKETS = 3  # How far FFmpeg's mark on a seam in MPEG-TS can be from the keyframe that follows it.


class DamageDetector:
    """Show it every packet of the file. Set `found` on an error."""

    def __init__(
        self,
        container: av.container.InputContainer,
        stream: av.VideoStream,
        extent: Callable[[], tuple[bytes, int]] | None,
    ) -> None:
        self.found = self.is_cut = False
        self._container, self._stream, self._extent = container, stream, extent
        self._kind = container.format.name.partition(",")[0]
        self._is_suspect = False
        """There was something that whole files have too. It counts only if frames are missing."""
        self._next_byte: int | None = None
        self._end = 0.0
        self._packets = self._trimmed_frames = self._last_dts = self._largest_index = 0
        self._keyframe_due: int | None = None
        self._last_bytes = b""

    def note(self, packet: av.Packet) -> None:
        if packet.stream_index == self._stream.index and packet.size:
            self._note_video(packet)
        if packet.pts is not None and packet.time_base:
            self._end = max(self._end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.pos is not None and self._kind in _DENSE_KINDS:
            skipped = packet.pos - (self._next_byte or packet.pos)
            self._is_suspect |= skipped > _LARGEST_GAPS.get(self._kind, _LARGEST_HEADER)
            # Packets that share a block share its position. An alpha channel is stored as side data.
            size = packet.size + sum(side.data_size for side in packet.iter_sidedata())
            size += size // 128 * (self._kind == "ogg")  # Its pages' headers lie inside the packets.
            self._next_byte = max(packet.pos, self._next_byte or 0) + size
            self._largest_index += _INDEX_BYTES_A_PACKET

    def _note_video(self, packet: av.Packet) -> None:
        self._packets += 1
        self._trimmed_frames += packet.is_discard  # An edit list hides these on purpose.
        self._last_dts = packet.dts or self._last_dts
        if self._kind == "gif":
            self._last_bytes = (self._last_bytes + bytes(packet))[-_LARGEST_HEADER:]
        if packet.is_corrupt and self._kind == "mpegts":
            # Its packet counter also jumps where two whole recordings were joined, at a keyframe.
            self._is_suspect = True
            self._keyframe_due = self._keyframe_due or self._packets + _SEAM_PACKETS
        elif packet.is_corrupt:
            self.found = True
        if packet.is_keyframe:
            self._keyframe_due = None
        self.found |= self._packets == self._keyframe_due

    def conclude(self, decoded: int, seconds: Fraction, rate: Fraction) -> int:
        """Estimate the lost frames, given that `decoded` frames came out and spanned `seconds`."""
        stated_end = (self._container.duration or 0) / av.time_base
        if 0 < stated_end < self._end - _SLACK_SECONDS:  # So it counts from the first frame, not from zero.
            stated_end += (self._container.start_time or 0) / av.time_base
        missing_end = max(0, stated_end - self._end)
        # The last packet may not say how long it is shown.
        is_shorter_than_stated = missing_end > max(_SLACK_SECONDS, 1.5 * seconds / decoded)
        head, size = self._extent() if self._extent else (b"", 0)
        self.is_cut = self._ends_early(head, size, is_shorter_than_stated)
        # A download may take the file's whole size first, and leave the rest as zeros.
        if size > (self._next_byte or size) + _LARGEST_HEADER + self._largest_index:
            self._is_suspect = True
            self.is_cut |= is_shorter_than_stated
        expected = self._stream.frames - self._trimmed_frames
        if self._kind == "avi" and expected:  # It counts an empty chunk, which repeats a frame, as one.
            expected -= max(0, self._last_dts + 1 - self._packets)
        if expected < decoded:
            expected = round((seconds + missing_end * self.is_cut) * rate)
        lost = max(0, expected - decoded)
        self.found |= self.is_cut or (self._is_suspect and lost > 0)
        return lost if self.found else 0

    def _ends_early(self, head: bytes, size: int, is_shorter_than_stated: bool) -> bool:
        """By the file's own structure, where it has one: a stated duration can be wrong."""
        has_unread_end = size > (self._next_byte or size) + _LARGEST_HEADER
        match self._kind:
            case "mov":
                return self._packets < sum(1 for entry in self._stream.index_entries if entry.size)
            case "mpegts":
                return head[:5].count(b"G") > 0 and all(size % packet for packet in _TS_PACKET_SIZES)
            case "avi":
                stated = int.from_bytes(head[4:8], "little")
                return size < stated < 2**32 - 1  # One that was written to a pipe states no size.
            case "gif":
                # A frame ends with a zero, and the file with a semicolon that some writers leave out.
                return not (self._last_bytes.endswith(b"\0") or b"\0;" in self._last_bytes)
            case "matroska" if stated := _matroska_size(head):
                return size < stated
            case "matroska" | "flv" if not self._container.duration:  # Written live, so with no index.
                return has_unread_end
            case "ogg" | "ivf" | "yuv4mpegpipe":
                return has_unread_end
        return is_shorter_than_stated and self._kind in ("matroska", "flv", "asf", "mxf", "rtsp", "hls")


def _matroska_size(head: bytes) -> int:
    """The file's size as its Segment states it, or 0. The first set bit gives the number's width."""
    before, found, rest = head.partition(_MATROSKA_SEGMENT)
    if not rest or not rest[0]:
        return 0
    width = 9 - rest[0].bit_length()
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(rest[:width]) & unknown
    return 0 if size in (0, unknown) else len(before + found) + width + size
