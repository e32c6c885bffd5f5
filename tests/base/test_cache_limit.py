"""The cache keeps to its size, and removes only its own entries."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.base import cache
from helpers.errors import InputError

KEYS = {name: cache.cache_key(name) for name in "abcdefgh"}


@pytest.fixture(autouse=True)
def room_for_three(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path))
    monkeypatch.setenv("TRTLAB_CACHE_LIMIT", "3.5 kB")


def ask(name, size=1000):
    assert cache.load_or_make(KEYS[name], lambda: name.encode() * size) == name.encode() * size


def left_by_the_release(folder, names):
    (folder / "v1").mkdir(exist_ok=True), (folder / "locks").mkdir(exist_ok=True)
    for age, name in enumerate(names):
        content, entry = name.encode() * 1000, folder / "v1" / KEYS[name]
        entry.write_bytes(hashlib.sha256(content).digest() + content)
        os.utime(entry, (1e9 + age, 1e9 + age))
        (folder / "locks" / KEYS[name]).touch()


def kept(folder):
    return "".join(name for name, key in KEYS.items() if (folder / key).exists())


def test_what_was_used_longest_ago_goes_first(tmp_path):
    left_by_the_release(tmp_path, "abc")
    ask("a"), ask("d")
    assert kept(tmp_path / "v1") == "acd"
    assert kept(tmp_path / "locks") in ("", "d")


def test_a_lower_limit_holds_from_the_next_use(tmp_path):
    left_by_the_release(tmp_path, "abcdefgh")
    ask("a")
    assert kept(tmp_path / "v1") == "agh"


def test_a_new_entry_outlasts_those_dated_in_the_future(tmp_path):
    left_by_the_release(tmp_path, "abc")
    for entry in (tmp_path / "v1").iterdir():
        os.utime(entry, (4e9, 4e9))
    ask("d")
    assert "d" in kept(tmp_path / "v1")


def test_an_entry_larger_than_the_limit_is_made_and_costs_no_other(tmp_path, caplog):
    left_by_the_release(tmp_path, "abc")
    ask("d", size=4000)
    assert (kept(tmp_path / "v1"), "TRTLAB_CACHE_LIMIT" in caplog.text) == ("abc", True)


def test_nothing_but_our_entries_is_removed(tmp_path, monkeypatch):
    names = ["notes.txt", "v1/notes.txt", f"v1/{KEYS['g']}", f"v1/{KEYS['h']}/file", f"locks/{KEYS['g']}"]
    theirs = [tmp_path / name for name in [*names, "extras/triton-server/installed.txt", "locks/mine"]]
    for file in theirs:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"" if file.name == "mine" else bytes(5000))
        os.utime(file, (1, 1))
    left_by_the_release(tmp_path, "ab")
    ask("c")
    assert kept(tmp_path / "v1") == "abcgh"
    monkeypatch.setenv("TRTLAB_CACHE_LIMIT", "0")
    ask("d")
    assert kept(tmp_path / "v1") == "gh"
    assert [file.stat().st_size for file in theirs] == [5000] * 6 + [0]


def test_the_lock_of_an_entry_that_is_being_made_stays(tmp_path):
    def make():
        ask("b")
        return kept(tmp_path / "locks").encode()

    assert b"a" in cache.load_or_make(KEYS["a"], make)


def test_jobs_that_evict_each_others_entries_all_get_their_own(tmp_path, caplog):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(ask, "abcdefgh" * 8))
    assert (len(kept(tmp_path / "v1")) <= 3, caplog.text) == (True, "")


@pytest.mark.parametrize(
    ("setting", "size"), [("", 10**10), ("500mb", 5 * 10**8), (" 1.5 GiB ", 3 * 2**29), ("2G", 2 * 10**9)]
)
def test_the_limit_is_a_size(monkeypatch, setting, size):
    monkeypatch.setenv("TRTLAB_CACHE_LIMIT", setting)
    assert cache.size_limit() == size


@pytest.mark.parametrize("setting", ["much", "-1", "1,5 GB", "1e9", "5 parsecs", "1.2.3 GB"])
def test_a_limit_that_is_no_size_is_refused_before_any_work(monkeypatch, setting):
    monkeypatch.setenv("TRTLAB_CACHE_LIMIT", setting)
    with pytest.raises(InputError, match="TRTLAB_CACHE_LIMIT"):
        cache.load_or_make(KEYS["a"], pytest.fail)
