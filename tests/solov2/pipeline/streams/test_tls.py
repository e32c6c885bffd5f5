import socket
import struct
import threading
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

from helpers.errors import InputError
from tests.solov2.pipeline.streams.servers import PASSWORD, encode, length_of, serving

SCHEMES = ["rtsps", "rtmps"]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_cameras_own_certificate(camera, watch, certificates, scheme, monkeypatch):
    url, (own, other) = camera.url_of(scheme), certificates
    for trust in ({}, {"ca_file": other.file}):
        with pytest.raises(InputError, match=r"certificate is not trusted.*--ca-file"):
            watch(url, 1, **trust)
    assert watch(url, 1, ca_file=own.file)[0] and watch(url, 1, verify=False)[0]
    monkeypatch.setenv("SSL_CERT_FILE", str(own.file))  # The system's bundle reaches FFmpeg too.
    assert watch(url, 1)[0]


@pytest.mark.slow
@pytest.mark.parametrize("camera", [1], indirect=True)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_trusted_certificate_of_another_host(camera, watch, certificates, scheme):
    with pytest.raises(InputError, match="mismatch"):
        watch(camera.url_of(scheme), 1, ca_file=certificates[1].file)
    assert watch(camera.url_of(scheme), 1, ca_file=certificates[1].file, hostname="camera.test")[0]


@pytest.mark.parametrize("scheme", [*SCHEMES, "https"])
def test_nothing_is_sent_before_the_check(watch, certificates, scheme):
    received = []

    def listen():
        with suppress(OSError):
            while True:
                plain, _ = server.accept()
                with suppress(OSError), certificates[0].context().wrap_socket(plain, True) as secure:
                    received.append(secure.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=listen, daemon=True).start()
        login = "" if scheme == "rtmps" else f"admin:{PASSWORD}@"
        url = f"{scheme}://{login}127.0.0.1:{server.getsockname()[1]}/live/{PASSWORD}"
        with pytest.raises(InputError, match="not trusted"):
            watch(url)
        assert not any(received)
        with pytest.raises(InputError):
            watch(url, verify=False)
        assert any(received)


def test_rtmps_sends_no_login_over_an_unchecked_second_connection(watch, certificates):
    """Asked to log in, FFmpeg connects again. Only the first connection gets the right certificate."""
    impostor_heard = []

    def text(words):
        return struct.pack(">H", len(words)) + words

    def listen():
        cause = text(b"description") + b"\2" + text(b"code=403 need auth; authmod=adobe")
        refusal = b"\2" + text(b"_error") + struct.pack(">xd", 1) + b"\5\3" + cause + b"\0\0\t"
        with suppress(OSError), certificates[0].context().wrap_socket(server.accept()[0], True) as first:
            first.sendall(b"\3" + bytes(2 * 1536))  # The handshake.
            first.sendall(b"\3\0\0\0" + len(refusal).to_bytes(3) + b"\x14\0\0\0\0" + refusal)
            while first.recv(4096):
                pass
        with suppress(OSError), certificates[1].context().wrap_socket(server.accept()[0], True) as second:
            impostor_heard.append(second.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=listen, daemon=True).start()
        url = f"rtmps://admin:{PASSWORD}@127.0.0.1:{server.getsockname()[1]}/live/door"
        with pytest.raises(InputError):
            watch(url, 1, ca_file=certificates[0].file)
    assert not any(impostor_heard)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["rtsp", "rtsps"])
@pytest.mark.parametrize(("camera", "is_trusted"), [(0, True), (1, False)], indirect=["camera"])
def test_where_rtsp_redirects_to_is_checked(camera, watch, certificates, scheme, is_trusted):
    def redirect():
        peer = server.accept()[0]
        with certificates[0].context().wrap_socket(peer, True) if scheme == "rtsps" else peer as peer:
            peer.recv(4096)
            peer.sendall(
                f"RTSP/1.0 302 Found\r\nCSeq: 1\r\nLocation: {camera.url_of('rtsps')}\r\n\r\n".encode()
            )
        server.close()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=redirect, daemon=True).start()
        with nullcontext() if is_trusted else pytest.raises(InputError):
            assert watch(f"{scheme}://127.0.0.1:{server.getsockname()[1]}", 1, ca_file=certificates[0].file)[
                0
            ]


@pytest.mark.parametrize("step", ["list.m3u8", "a.m3u8", "a0.ts"])
@pytest.mark.parametrize("how", ["redirect", "link"])
def test_each_step_of_hls_is_checked(watch, certificates, step, how):
    encode("a.m3u8", range(10))
    Path("list.m3u8").write_text("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\na.m3u8\n")
    with serving(certificate=certificates[0]) as good, serving(certificate=certificates[1]) as bad:
        if how == "redirect" or step == "list.m3u8":
            good.redirects[step] = f"{bad.url}/{step}"
        else:
            for file in Path().glob("*.m3u8"):
                file.write_text(file.read_text().replace(step, f"{bad.url}/{step}"))
        with pytest.raises(InputError, match="not trusted"):
            watch(f"{good.url}/list.m3u8", ca_file=certificates[0].file)
        assert good.requests and not bad.requests
        assert watch(f"{good.url}/list.m3u8", verify=False)[0] == list(range(10))


@pytest.mark.slow
def test_the_flags(trtlab, tiny_model, certificates):
    encode("a.mp4", range(2))
    trust = "--ca-file", certificates[1].file
    with serving(certificate=certificates[1]) as web:
        command = "segment", f"{web.url}/a.mp4", "-o", "o.mp4", *tiny_model
        for flags, said in (((), "self-signed"), (trust, "mismatch"), (("--ca-file", "a.mp4"), "PEM")):
            status, _, err = trtlab(*command, *flags)
            assert status == 2 and said in err.replace("self signed", "self-signed")
        assert not web.requests
        assert trtlab(*command, *trust, "--tls-hostname", "camera.test")[0] == 0
        assert trtlab(*command, "--insecure")[0] == 0
    assert length_of("o.mp4") == 2
