from fractions import Fraction
from itertools import islice

import av
import numpy as np
import pytest

from helpers.video import read_video, write_video


def listen(path):
    """The codec, the tone's pitch, and when the tone starts and ends, in seconds from the first picture."""
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
        first_picture = float((frame.dts if path.suffix == ".avi" else frame.pts) * frame.time_base)
    with av.open(str(path)) as container:
        codec = container.streams.audio[0].codec_context.codec.canonical_name
        resampler = av.AudioResampler("flt", "mono", 8000)
        frames = [mono for frame in container.decode(audio=0) for mono in resampler.resample(frame)]
    wave = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    loud = np.flatnonzero(np.abs(wave) > np.abs(wave).max() / 3) / 8000 + frames[0].time - first_picture
    return codec, np.abs(np.fft.rfft(wave)).argmax() * 8000 / len(wave), loud[0], loud[-1]


def assert_tone(path, codec, end):
    heard, pitch, *span = listen(path)
    assert (heard, pitch) == (codec, pytest.approx(440, abs=5))
    assert span == pytest.approx([0.2, end], abs=0.06)


def sound_packets(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "video", "sound", "in_mkv"),
    [
        ("in.mp4", "libx264", "aac", "aac"),
        ("in.mov", "libx264", "pcm_s16le", "aac"),
        ("in.mkv", "libx264", "flac", "flac"),
        ("in.webm", "libvpx-vp9", "libopus", "opus"),
        ("in.avi", "mpeg4", "libmp3lame", "mp3"),
        ("in.avi", "mpeg4", "pcm_s16le", "aac"),
        ("in.ts", "libx264", "aac", "aac"),
        ("in.ts", "libx264", "ac3", "aac"),
    ],
)
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".ts", ".avi"])
def test_the_sound_is_kept_in_step(make_video, copy_video, caplog, name, video, sound, in_mkv, suffix):
    output = copy_video(make_video(name, video, frames=25, sound=sound), f"out{suffix}")
    usual = "mp3" if sound == "libmp3lame" else "aac"
    assert_tone(output, {".mkv": in_mkv, ".webm": "opus", ".avi": "mp3"}.get(suffix, usual), end=1)
    assert not caplog.records


def test_sound_that_the_container_takes_is_not_encoded_again(make_video, copy_video):
    source = make_video(sound="aac")
    assert sound_packets(copy_video(source, "out.mov")) == sound_packets(source)


@pytest.mark.parametrize("layout", ["mono", "5.1"])
def test_other_channel_layouts(make_video, copy_video, layout):
    assert_tone(
        copy_video(make_video(frames=25, sound="aac", sound_layout=layout), "out.webm"), "opus", end=1
    )


@pytest.mark.parametrize("sound", ["aac", "ac3"])
def test_a_recording_that_starts_ten_hours_in(make_video, copy_video, sound):
    source = make_video("in.ts", times=[36_000 + Fraction(index, 25) for index in range(25)], sound=sound)
    assert_tone(copy_video(source), "aac", end=1)


def test_joined_recordings_whose_sound_changes(make_video, copy_video, tmp_path):
    parts = [
        make_video(f"{kind}.ts", frames=25, sound="ac3", sound_layout=kind) for kind in ("stereo", "5.1")
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert listen(copy_video(tmp_path / "joined.ts"))[3] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv"])
def test_sound_that_outlasts_the_pictures(make_video, copy_video, caplog, name):
    assert_tone(copy_video(make_video(name, sound="aac", sound_seconds=2)), "aac", end=2)
    assert not caplog.records


def test_the_first_part_of_a_video_gets_only_its_own_sound(make_video, tmp_path):
    source, output = make_video(frames=50, sound="aac"), tmp_path / "out.mp4"
    with read_video(source) as video, write_video(output, like=video) as writer:
        for frame in islice(video, 25):
            writer.write(frame)
    assert_tone(output, "aac", end=1)


def test_a_gif_is_silent(make_video, copy_video):
    with av.open(str(copy_video(make_video(sound="aac"), "out.gif"))) as container:
        assert [stream.type for stream in container.streams] == ["video"]


def test_telephone_quality_mp3(make_video, copy_video):
    source = make_video("in.mkv", frames=25, sound="libmp3lame", sound_rate=8000)
    assert listen(copy_video(source))[:2] == ("aac", pytest.approx(440, abs=5))


def test_what_a_trim_hides_stays_out(make_video, copy_video, caplog):
    source = make_video(times=[Fraction(index, 25) for index in range(-25, 25)], sound="aac")
    with av.open(str(copy_video(source, "out.mkv"))) as container:
        assert container.duration / av.time_base == pytest.approx(1, abs=0.2)
        assert len(list(container.decode(video=0))) == 25
    assert not caplog.records
