"""Carrying a video's audio over to its copy."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction

import av

_RATE = 48_000  # The one rate that Opus, AAC and MP3 all take.
_LOWEST_COPIED_RATE = 16_000  # MP4 refuses MP3 below this.
_LEAD_IN_SECONDS = 0.1  # More than a codec needs before the first sample.
_ENCODERS = {"opus": "libopus", "mp3": "libmp3lame"}


class AudioCopier:
    """Copies `source` untouched if its codec is among `codecs`, and otherwise encodes it as the first."""

    def __init__(
        self,
        source: av.AudioStream,
        start: Fraction,
        output: av.container.OutputContainer,
        codecs: Sequence[str],
    ) -> None:
        self._source, self._output = source, output
        codec = source.codec_context.codec.canonical_name
        self._copying = codec in codecs and source.sample_rate >= _LOWEST_COPIED_RATE
        if self._copying:
            self._stream = output.add_stream_from_template(source)
        else:
            layout = "mono" if source.channels == 1 else "stereo"
            stream = output.add_stream(_ENCODERS.get(codecs[0], codecs[0]), _RATE, layout=layout)
            assert isinstance(stream, av.AudioStream)
            stream.bit_rate = 80_000 * stream.channels
            self._stream = stream
        self._resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
        self._packets = _timed_packets(source, start)
        self._next = next(self._packets, None)

    def copy_until(self, seconds: Fraction | float) -> None:
        while self._next and self._next[0] < seconds:
            packet = self._next[1]
            if self._copying:
                packet.stream = self._stream
                self._output.mux(packet)
            else:
                self._encode(packet)
            self._next = next(self._packets, None)

    def flush(self) -> None:
        if not self._copying:
            self._output.mux(self._stream.encode(None))

    def _encode(self, packet: av.Packet) -> None:
        try:
            frames = self._source.decode(packet)
        except av.FFmpegError:
            return  # A damaged packet leaves a gap.
        for frame in frames:
            # A broadcast changes between stereo and surround, and a resampler takes one kind of frame.
            kind = frame.format.name, frame.layout.name, frame.sample_rate
            if kind not in self._resamplers:
                self._resamplers = {kind: av.AudioResampler(self._stream.format, self._stream.layout, _RATE)}
            for resampled in self._resamplers[kind].resample(frame):
                self._output.mux(self._stream.encode(resampled))


def _timed_packets(stream: av.AudioStream, start: Fraction) -> Iterator[tuple[Fraction, av.Packet]]:
    """Each packet with its seconds from `start`, restamped so that time only moves forward."""
    assert stream.time_base and isinstance(stream.container, av.container.InputContainer)
    shift = -round(start / stream.time_base)
    previous, following = None, 0
    with suppress(av.FFmpegError, IndexError):  # The audio ends where the file can no longer be read.
        for packet in stream.container.demux(stream):
            if not packet.size:
                continue
            stamp = following if packet.pts is None else packet.pts + shift
            if previous is not None and stamp <= previous:  # Joined recordings start again.
                shift, stamp = shift + following - stamp, following
            packet.pts = packet.dts = previous = stamp
            following = stamp + (packet.duration or 1)
            if following * stream.time_base > -_LEAD_IN_SECONDS:  # A trimmed MP4 only hides what was cut.
                yield stamp * stream.time_base, packet
