import io
import wave
from fractions import Fraction
from itertools import islice
from types import SimpleNamespace

import av
import pytest

from helpers.errors import InputError
from helpers.video import read_video, write_video

KINDS = [
    ("in.mp4", "libx264", "aac"),
    ("in.mov", "libx265", "pcm_s16le"),
    ("in.mkv", "libx264", "ac3"),
    ("in.webm", "libvpx-vp9", "libopus"),
    ("in.avi", "mpeg4", "libmp3lame"),
    ("in.ts", "libx264", "aac"),
]


@pytest.fixture
def hundred_frames(make_video):
    def make(name, codec, sound):
        muxing = {"movflags": "+faststart"} if name.endswith((".mp4", ".mov")) else None
        return make_video(name, codec, frames=100, noise=20, gop_size=10, sound=sound, muxing=muxing)

    return make


def salvage(source):
    """Copy what there is. Return the number of frames in the copy, and the number said to be lost."""
    output = source.with_name("out.mp4")
    with read_video(source) as video, write_video(output, like=video) as writer:
        for frame in video:
            writer.write(frame)
    with av.open(str(output)) as container:
        return len(list(container.decode(video=0))), video.lost_frames


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind[0])
def test_reading_goes_on_after_a_hole(hundred_frames, caplog, kind):
    source = hundred_frames(*kind)
    content = bytearray(source.read_bytes())
    tenth = len(content) // 10
    content[4 * tenth : 5 * tenth] = bytes(tenth)
    source.write_bytes(content)
    kept, lost = salvage(source)
    assert 65 < kept < 100 and kept + lost == pytest.approx(100, abs=1)
    assert (
        f"{source.name} is damaged: about {lost} of {kept + lost} frames ({lost / 25:.2f} s)" in caplog.text
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[:-1], ids=lambda kind: kind[0])  # MPEG-TS cannot say how many.
def test_a_cut_video_gives_its_first_part(hundred_frames, caplog, kind):
    source = hundred_frames(*kind)
    with av.open(str(source)) as container:
        cut_packet = list(container.demux(video=0))[50]
    source.write_bytes(source.read_bytes()[: cut_packet.pos + cut_packet.size // 2])
    kept, lost = salvage(source)
    assert kept in (50, 51) and kept + lost == pytest.approx(100, abs=3)
    assert "were lost" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind[0])
def test_a_whole_video_loses_nothing(hundred_frames, caplog, kind):
    assert salvage(hundred_frames(*kind)) == (100, 0)
    assert not caplog.records


def damage_of(source, frames=None):
    with read_video(source) as video:
        list(islice(video.pictures(), frames))
    return video.damage


CUT_KINDS = {
    "index first": ("in.mp4", "libx264", {"movflags": "+faststart"}),
    "fragments": ("in.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    "Matroska": ("in.mkv", "libx264", None),
    "WebM written live": ("in.webm", "libvpx-vp9", {"live": "1"}),
    "AVI": ("in.avi", "mpeg4", None),
    "FLV": ("in.flv", "libx264", None),
    "MPEG-TS": ("in.ts", "libx265", None),
}


@pytest.mark.parametrize("kind", CUT_KINDS)
def test_a_cut_that_takes_only_the_last_frames(make_video, kind):
    name, codec, muxing = CUT_KINDS[kind]
    source = make_video(name, codec, frames=20, noise=40, muxing=muxing)
    assert damage_of(source) is None
    with av.open(str(source)) as container:
        *_, before, last, _, _ = container.demux(video=0)
    whole = source.read_bytes()
    ends = [last.pos + last.size * 3 // 4 | 1]
    if kind in ("index first", "fragments", "Matroska", "AVI"):  # These also show a cut between two frames.
        ends.append(before.pos + before.size)
    for end in ends:
        source.write_bytes(whole[:end])
        assert damage_of(source)


@pytest.mark.parametrize("kind", ["index first", "Matroska", "AVI", "FLV"])
def test_an_end_that_was_never_filled_in(make_video, kind):
    name, codec, muxing = CUT_KINDS[kind]
    source = make_video(name, codec, frames=50, noise=40, muxing=muxing)
    whole = source.read_bytes()
    source.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert damage_of(source)


@pytest.mark.parametrize(
    ("name", "codec", "start"),
    [("in.flv", "libx264", 0), ("in.flv", "libx264", 100), ("in.ivf", "libvpx", 0)],
)
def test_bytes_that_the_demuxer_skips_in_silence(make_video, name, codec, start):
    times = [start + Fraction(n, 25) for n in range(60)]
    source = make_video(name, codec, times=times, noise=40, gop_size=1)
    assert damage_of(source) is None
    whole = source.read_bytes()
    with av.open(str(source)) as container:
        places = [packet.pos for packet in container.demux(video=0)]
    for end in (places[45], len(whole)):
        source.write_bytes(whole[: places[15]].ljust(end, b"\0") + whole[end:])
        assert damage_of(source)


@pytest.mark.parametrize(("name", "codec"), [("in.ogv", "libvpx"), ("in.y4m", "rawvideo")])
def test_a_cut_in_a_file_that_states_no_length(make_video, name, codec):
    source = make_video(name, codec, frames=60, noise=40)
    assert damage_of(source) is None
    source.write_bytes(source.read_bytes()[:-1000])
    assert damage_of(source)


@pytest.mark.parametrize(("name", "codec"), [("in.flv", "flv"), ("in.wmv", "wmv2")])
def test_a_frame_a_second_is_not_damage(tmp_path, name, codec):
    with av.open(str(tmp_path / name), "w") as output:
        stream = output.add_stream(codec, 1, width=96, height=64)
        for frame in (*(av.VideoFrame(96, 64, "yuv420p") for _ in range(5)), None):
            output.mux(stream.encode(frame))
    assert damage_of(tmp_path / name) is None


def test_a_cut_gif(make_video):
    source = make_video("in.gif", "gif", pixel_format="rgb8", noise=40)
    assert damage_of(source) is None
    source.write_bytes(source.read_bytes()[:-300])
    assert damage_of(source)


def test_one_lost_packet_of_a_broadcast(make_video):
    source = make_video("in.ts", "libx265", frames=20, noise=40)
    with av.open(str(source)) as container:
        place = list(container.demux(video=0))[8].pos + 188
    source.write_bytes(source.read_bytes()[:place] + source.read_bytes()[place + 188 :])
    assert damage_of(source)


def test_damage_is_reported_to_a_reader_that_stops_early(hundred_frames):
    source = hundred_frames(*KINDS[0])
    content = bytearray(source.read_bytes())
    tenth = len(content) // 10
    content[4 * tenth : 5 * tenth] = bytes(tenth)
    source.write_bytes(content)
    assert damage_of(source, 3) is None
    assert damage_of(source, 60)


UNUSUAL = {
    "a varying rate": {"times": [Fraction(n * n + n, 25) for n in range(12)]},
    "a late start": {"times": [100 + Fraction(n, 25) for n in range(12)]},
    "longer audio": {"sound": "libmp3lame", "sound_seconds": 3},
}


@pytest.mark.parametrize("form", UNUSUAL.values(), ids=UNUSUAL)
@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi", ".ts", ".m2ts", ".flv", ".wmv"])
def test_an_unusual_video_is_not_damaged(make_video, suffix, form):
    codec = "mpeg4" if suffix in (".avi", ".wmv") else "libx264"
    assert damage_of(make_video(f"in{suffix}", codec, **form)) is None


def test_nor_are_edit_lists_joined_recordings_and_what_went_through_a_pipe(make_video):
    assert damage_of(make_video(times=[Fraction(n, 25) for n in range(-7, 20)], gop_size=3)) is None
    joined = make_video("in.ts", frames=23, sound="aac")
    joined.write_bytes(joined.read_bytes() * 3)
    assert damage_of(joined) is None
    for kind in ("avi", "matroska", "flv"):
        piped = io.BytesIO()
        with (
            av.open(str(make_video("in.flv", "flv"))) as source,
            av.open(SimpleNamespace(write=piped.write), "w", kind) as output,
        ):
            stream = output.add_stream("libx264", 25, {"bf": "0"}, width=96, height=64)
            for frame in (*source.decode(video=0), None):
                output.mux(stream.encode(frame))
        joined.write_bytes(piped.getvalue())
        assert damage_of(joined) is None


def test_files_that_are_not_videos(make_video, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<!doctype html><title>Sign in</title>")
    (tmp_path / "no-index.mp4").write_bytes(make_video().read_bytes()[:1000])
    with wave.open(str(tmp_path / "song.wav"), "w") as song:
        song.setparams((1, 2, 8000, 0, "NONE", ""))
        song.writeframes(bytes(8000))
    for name in ("empty.mp4", "page.mp4", "no-index.mp4", "song.wav"):
        with (
            pytest.raises(InputError, match=f"{name} (is not a|holds no) video"),
            read_video(tmp_path / name),
        ):
            pass


@pytest.mark.parametrize(
    "form",
    [{"size": (8200, 16)}, {"size": (16, 8200)}, {"size": (4200, 16), "sample_aspect_ratio": Fraction(2)}],
)
def test_frames_over_the_limit_are_refused_on_opening(make_video, form):
    source = make_video(frames=1, **form)
    with pytest.raises(InputError, match=r"in\.mp4 has frames of .* limit is 8192"), read_video(source):
        pass


def test_a_header_that_claims_huge_frames_is_refused(tmp_path):
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1\nFRAME\n")
    with pytest.raises(InputError, match="16000x16000"), read_video(tmp_path / "huge.y4m"):
        pass


def test_frames_at_the_limit_are_read(make_video):
    assert salvage(make_video(frames=1, size=(8192, 16))) == (1, 0)


def test_an_interrupted_copy_leaves_the_earlier_file(make_video, tmp_path):
    source, output = make_video(sound="aac"), tmp_path / "out.mp4"
    output.write_text("earlier")
    with (
        pytest.raises(KeyboardInterrupt),
        read_video(source) as video,
        write_video(output, like=video) as writer,
    ):
        writer.write(next(iter(video)))
        raise KeyboardInterrupt
    assert output.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [source, output]
