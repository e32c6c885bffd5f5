import re

import pytest

from helpers.base.urls import may_hold_password, without_secrets


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:hunter2@camera.test:554/", "rtsp://camera.test:554"),
        ("RTSP://admin:hunter2@camera.test/live", "rtsp://camera.test/#TAG"),
        ("rtsp://admin:hun@ter:2@[::1]:554/live", "rtsp://[::1]:554/#TAG"),
        ("rtsp://admin:12/hunter2@camera.test/live", "rtsp://***/#TAG"),
        ("rtsp://admin:hun@ter#2@camera.test/live", "rtsp://***/#TAG"),
        ("http://camera.test/video.cgi?user=admin&pwd=hunter2", "http://camera.test/#TAG"),
        ("rtmp://videos.test/live/hunter2", "rtmp://videos.test/#TAG"),
        ("https://videos.test/hunter2/index.m3u8", "https://videos.test/#TAG"),
        ("admin:hunter2@camera.test/live", "***"),
        ("rtsp:/admin:hunter2@camera.test/live", "***"),
        ("rtmp:/videos.test/live/hunter2", "***"),
    ],
)
def test_a_url_is_shown_without_its_password(url, shown):
    assert may_hold_password(url)
    assert re.sub("#[0-9a-f]{6}$", "#TAG", without_secrets(url)) == shown


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:{password}@camera.test/cam?channel={channel}",
        "http://camera.test/video.cgi?pwd={password}&channel={channel}",
        "rtsp://camera.test/user=admin_password={password}_channel={channel}.sdp",
    ],
)
def test_the_tag_tells_channels_apart_and_nothing_of_the_password(url):
    first = without_secrets(url.format(password="a", channel=1))
    assert without_secrets(url.format(password="b", channel=1)) == first
    assert without_secrets(url.format(password="a", channel=2)) != first


@pytest.mark.parametrize(
    "name", ["12:30.mp4", "clip@2x.mp4", "why?.mp4", r"C:\me@work\a.mp4", "x:1x3:8x3", "http/a.b/c.mp4"]
)
def test_a_file_is_not_taken_for_a_url(name):
    assert not may_hold_password(name)
