"""Files and HLS over HTTP: what ends, what is tried again, and what is reported as lost."""

import io
import re
from base64 import b64encode
from itertools import chain, count, repeat
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from helpers.errors import InputError
from helpers.video.streams.sources import stream_source
from tests.solov2.pipeline.streams.servers import PASSWORD, encode, length_of, lines_of, serving

ALL = list(range(60))
STYLES = ["plain", "ranges", "chunked"]
FILES = {
    "index-last.mp4": {},
    "index-first.mp4": {"movflags": "+faststart"},
    "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "a.mkv": {},
    "no-length.webm": {"live": "1"},
    "a.ts": {},
    "a.flv": {},
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", FILES)
def test_a_file_ends_and_loses_nothing_even_if_it_breaks_off(web, watch, name, style):
    encode(name, ALL, **FILES[name])
    web.style = style
    for faults in ([], [503, 0.7, 503, 0.9, 0.8]):
        web.faults[name] = iter(faults)
        numbers, stream = watch(f"{web.url}/{name}")
        assert (numbers, stream.connector.is_live, stream.losses) == (ALL, False, [])


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["index-first.mp4", "a.mkv", "a.ts"])
def test_a_download_that_stays_broken_keeps_its_start(web, watch, name, style):
    encode(name, ALL, **FILES[name])
    web.style, web.faults[name] = style, chain([0.8], repeat(0.8))
    numbers, stream = watch(f"{web.url}/{name}")
    assert 10 < len(numbers) < 60 and numbers[:10] == ALL[:10]
    assert any("broke off after" in loss for loss in stream.losses)


@pytest.mark.parametrize("style", STYLES)
def test_a_file_that_changed_is_not_spliced_on(web, watch, style):
    encode("a.mkv", ALL)
    encode("b.mkv", range(100, 160))
    web.style, web.faults["a.mkv"] = style, iter([0.7, Path("b.mkv").read_bytes()])
    numbers, stream = watch(f"{web.url}/a.mkv")
    assert max(numbers) < 60
    assert any("changed on the server" in loss for loss in stream.losses)


def test_chunks_that_differ_at_each_request_are_live(web, watch):
    def now():
        for start in count(0, 30):
            encode(SimpleNamespace(write=(file := io.BytesIO()).write), range(start, start + 30), "mpegts")
            yield file.getvalue()

    Path("live").touch()
    web.style, web.faults["live"] = "chunked", now()
    _, stream = watch(f"{web.url}/live", 40)
    assert stream.connector.is_live and stream.reconnections and not stream.losses


def playlist(numbers, end=True, start=""):
    segments = "".join(f"#EXTINF:0.5,\n{number}.ts\n" for number in numbers)
    head = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{numbers[0]}\n"
    return (head + start + segments + "#EXT-X-ENDLIST\n" * end).encode()


@pytest.fixture
def hls(web):
    """Six segments, each made on its own, behind a redirect and a list of variants."""
    Path("v").mkdir()
    for number in range(6):
        encode(f"v/{number}.ts", ALL[10 * number :][:10])
    Path("v/list.m3u8").write_bytes(playlist(range(6)))
    variants = '#EXT-X-STREAM-INF:BANDWIDTH=1,CODECS="mp4a.40.2"\naudio.m3u8\n#EXT-X-STREAM-INF:BANDWIDTH=2\n'
    Path("v/all").write_text(f"#EXTM3U\n{variants}list.m3u8\n")
    web.redirects["start"] = "/v/all"
    return f"{web.url}/start"


@pytest.mark.parametrize(
    "muxing", [{}, {"hls_segment_type": "fmp4"}, {"hls_segment_type": "fmp4", "hls_flags": "single_file"}]
)
@pytest.mark.parametrize("style", ["plain", "ranges"])
def test_hls_as_ffmpeg_writes_it(web, watch, muxing, style):
    encode("a.m3u8", ALL, hls_time="0.5", hls_list_size="0", **muxing)
    web.style = style
    numbers, stream = watch(f"{web.url}/a.m3u8")
    assert (numbers, stream.connector.is_live, stream.losses) == (ALL, False, [])


def test_a_segment_is_tried_again(web, watch, hls):
    web.faults |= {"v/2.ts": iter([503, 503]), "v/4.ts": iter([0.5])}
    numbers, stream = watch(hls)
    assert (numbers, stream.losses) == (ALL, [])


@pytest.mark.parametrize("lost", [0, 2, 5])
@pytest.mark.parametrize("status", [404, 503])
def test_a_segment_that_stays_away_is_named(web, watch, hls, lost, status):
    web.faults[f"v/{lost}.ts"] = repeat(status)
    numbers, stream = watch(hls)
    assert numbers == [number for number in ALL if number // 10 != lost]
    assert f"lost segment {lost} (0.50 s): the server answered {status}" in stream.losses[0]


@pytest.mark.parametrize("lost", [0, 2, 5])
@pytest.mark.parametrize(
    ("kind", "sent"),
    [("ts", b""), ("ts", b"<html>Busy</html>"), ("m4s", b""), ("m4s", b'{"error": 1}'), ("m4s", "half")],
)
def test_a_segment_that_is_not_video_is_named_and_costs_no_other(web, watch, kind, sent, lost):
    muxing = {"hls_segment_type": "fmp4" if kind == "m4s" else "mpegts"}
    encode("a.m3u8", ALL, hls_time="0.5", hls_list_size="0", **muxing)
    whole = (segment := Path(f"a{lost}.{kind}")).read_bytes()
    segment.write_bytes(whole[: len(whole) // 2] if sent == "half" else sent)
    numbers, stream = watch(f"{web.url}/a.m3u8")
    assert numbers == [number for number in ALL if number // 10 != lost]
    assert f"lost segment {lost} " in stream.losses[0]


def test_an_mp4_with_a_long_header_and_its_index_last(web, watch):
    """A camera puts a box of its own before the frames. Here it takes the place of an index."""
    encode("a.mp4", range(600), movflags="+faststart")
    content = Path("a.mp4").read_bytes()
    start, end = content.index(b"moov") - 4, content.index(b"free") - 4
    filler = content[start : start + 4] + b"uuid" + bytes(end - start - 8)
    Path("a.mp4").write_bytes(content[:start] + filler + content[end:] + content[start:end])
    numbers, stream = watch(f"{web.url}/a.mp4", 601)
    assert (len(numbers), stream.losses) == (600, [])


def test_encrypted_segments_and_a_discontinuity(watch, hls):
    Path("v/key").write_bytes(key := bytes(range(16)))
    for number in range(6):
        plain = (file := Path(f"v/{number}.ts")).read_bytes()
        padding = 16 - len(plain) % 16
        cipher = Cipher(algorithms.AES(key), modes.CBC(number.to_bytes(16))).encryptor()
        file.write_bytes(cipher.update(plain + bytes([padding] * padding)))
    text = playlist(range(6), start='#EXT-X-KEY:METHOD=AES-128,URI="key"\n')
    Path("v/list.m3u8").write_bytes(text.replace(b"2.ts\n", b"2.ts\n#EXT-X-DISCONTINUITY\n"))
    numbers, stream = watch(hls)
    assert (numbers, stream.losses, stream.reconnections) == (ALL, [], 0)


def test_a_live_playlist_goes_on_after_a_break_and_can_end(web, watch, hls):
    web.faults["v/list.m3u8"] = iter([playlist(range(4), False), 503, playlist(range(1, 5), False)])
    _, stream = watch(hls)
    assert stream.connector.is_live and stream.reconnections == 1
    assert [web.requests[f"v/{number}.ts"] for number in range(6)] == [0, 1, 1, 1, 1, 1]


def test_live_segments_that_were_missed_are_named(web, watch, hls):
    web.faults["v/list.m3u8"] = iter([playlist(range(2), False), playlist(range(4, 6))])
    assert "lost 2 of its segments" in watch(hls)[1].losses[0]


def test_a_playlist_cannot_name_a_local_file(web, watch, hls):
    local = Path("v/0.ts").absolute().as_uri().encode()
    Path("v/list.m3u8").write_bytes(playlist([0]).replace(b"0.ts", local))
    with pytest.raises(InputError, match="cannot be followed"):
        watch(hls)


@pytest.mark.parametrize("challenge", ['Basic realm="a"', 'Digest realm="a", nonce="b", qop="auth"'])
def test_the_password_goes_only_to_its_server_and_in_the_form_it_asks_for(web, watch, hls, challenge):
    with serving() as other:
        web.challenge = other.challenge = challenge
        web.redirects["v/5.ts"] = f"{other.url}/v/5.ts"
        Path("v/list.m3u8").write_bytes(playlist(range(6)).replace(b"4.ts", f"{other.url}/v/4.ts".encode()))
        numbers, _ = watch(hls.replace("//", f"//admin:{PASSWORD}@"))
    assert numbers == ALL[:40]
    assert {given and given.split()[0] for given in web.authorizations} == {None, challenge.split()[0]}
    assert set(other.authorizations) == {None}


@pytest.mark.parametrize("login", ["admin:a[b", "admin:[a]", "admin:a℀é", "admin:a@b %", ":only-a-password"])
def test_a_password_may_be_typed_as_it_is(web, watch, login):
    encode("a.mkv", range(3))
    web.challenge = 'Basic realm="a"'
    assert watch(f"{web.url}/a.mkv".replace("//", f"//{login}@"))[0] == [0, 1, 2]
    assert web.authorizations[-1] == f"Basic {b64encode(login.encode()).decode()}"
    with pytest.raises(InputError, match=r"^rtsp://127\.0\.0\.1:\d+ cannot be opened"):
        watch(web.url.replace("http://", f"rtsp://{login}@"))


@pytest.mark.parametrize("host", ["[no-address]", "[zz]", "127.0.0.1:65536", "a℀"])
def test_a_malformed_host_is_refused_unquoted(host):
    with pytest.raises(InputError, match=r"^The URL has no valid host and port"):
        stream_source(f"http://admin:{PASSWORD}@{host}/a")


@pytest.mark.slow
def test_the_command_on_a_file_behind_a_url(trtlab, tiny_model, tiny_clip, web, caplog):
    clip = tiny_clip(Path(f"{PASSWORD}.mp4"), 6)
    assert trtlab("segment", clip, "--no-video", "--results", "file.jsonl", *tiny_model)[0] == 0
    command = "segment", f"{web.url}/{clip}?key={PASSWORD}", "-o", "o.mp4", "--results", "r", *tiny_model
    status, out, _ = trtlab(*command)
    assert (status, length_of("o.mp4")) == (0, 6)
    [source] = re.findall(rf"{web.url}/#\w+", out)
    assert lines_of("r") == [line | {"source": source} for line in lines_of("file.jsonl")] != []

    web.faults[clip.name] = repeat(0.97)
    status, out, err = trtlab(*command)
    assert status == 1 and 0 < length_of("o.mp4") < 6
    assert "broke off after" in caplog.text
    assert PASSWORD not in out + err + caplog.text
