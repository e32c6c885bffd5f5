"""A real JupyterHub, started as the docs say in a network namespace, with three attendees signed in at once.

It makes system accounts and then removes them, so it runs only with TRTLAB_TEST_HUB=1, which .ci/run sets.
"""

import ctypes
import json
import os
import re
import secrets
import shutil
import socket
import ssl
import stat
import struct
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing, contextmanager
from itertools import permutations
from pathlib import Path

import psutil
import pytest
import requests
import websocket
from tenacity import retry, stop_after_delay, wait_fixed

from helpers.book.lessons import WELCOME, lesson_paths
from helpers.classroom.homes import PROGRESS
from helpers.classroom.page import NOTICE

pytestmark = pytest.mark.skipif(
    os.environ.get("TRTLAB_TEST_HUB") != "1",
    reason="makes and removes system accounts: set TRTLAB_TEST_HUB=1, as root, on a throwaway machine",
)
ROOT = Path(__file__).parents[2]
GROUP = f"trtlab-{secrets.token_hex(3)}"
OTHER_GROUP = f"{GROUP}-other"
PLAIN = "/opt/trtlab/bin/jupyterhub"
WITHOUT_THE_LINK = "/opt/trtlab/bin/python -m jupyterhub"  # As after pip has put its own script back.
CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
patiently = retry(stop=stop_after_delay(90), wait=wait_fixed(0.3), reraise=True)


@pytest.fixture(scope="module", autouse=True)
def instructors_folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("instructor")):
        yield


def attendees_script(*arguments, group=GROUP, stdout=subprocess.PIPE):
    command = [sys.executable, ROOT / "workshop/attendees.py", *arguments]
    environment = os.environ | {"TRTLAB_GROUP": group}
    return subprocess.run(command, env=environment, stdout=stdout, stderr=subprocess.PIPE, text=True)


def done(*arguments, group=GROUP):
    """Run the script; return the passwords that it printed."""
    script = attendees_script(*arguments, group=group)
    assert script.returncode == 0, script.stderr
    return dict(map(str.split, script.stdout.splitlines()))


@contextmanager
def accounts(names, group=GROUP, flags=()):
    try:
        yield done("add", *flags, *names, group=group)
    finally:
        errors = [attendees_script("remove", name, group=group).stderr for name in names]
        left = Path("/etc/passwd").read_text() + Path("/etc/group").read_text() + str(os.listdir("/home"))  # noqa: PTH208
        assert not [name for name in names if name in left], errors
        assert not re.search(rf"^{group}(-instructors)?:.*:$", left, re.MULTILINE), (
            "A group with no members is left."
        )


@pytest.fixture(scope="module")
def passwords():
    with accounts([f"{GROUP}-{letter}" for letter in "abc"]) as made:
        yield made


@pytest.fixture(scope="module")
def outsider():
    with accounts([f"{GROUP}-x"], OTHER_GROUP) as made:
        yield made


def open_to_all(path):
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in [path.resolve(), *path.resolve().parents])


@pytest.fixture(scope="module")
def python():
    """An installation that attendees can read. This one's Python or its packages may lie in root's home."""
    candidates = [Path(sys.executable).resolve(), Path("/usr/bin/python{}.{}".format(*sys.version_info))]
    usable = [path for path in candidates if path.exists() and open_to_all(path)]
    assert usable, f"Attendees can run none of {candidates}."
    with tempfile.TemporaryDirectory(prefix="trtlab-hub-") as folder:
        prefix, packages = Path(folder), Path(sysconfig.get_path("purelib"))
        prefix.chmod(0o755)
        subprocess.run([usable[0], "-m", "venv", "--without-pip", prefix], check=True)
        if not open_to_all(packages):
            packages = shutil.copytree(packages, prefix / "borrowed")
        # The second line is `skip_url_grammar`, for each of the twenty hubs and servers.
        lines = f"{packages}\nimport sys; sys.modules['rfc3987_syntax'] = None"
        (next(prefix.glob("lib/*/site-packages")) / "borrowed.pth").write_text(lines)
        for data in ("etc/jupyter", "share/jupyter", "share/jupyterhub"):
            shutil.copytree(Path(sys.prefix, data), prefix / data)
        pip = [prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
        subprocess.run([*pip, "--no-build-isolation", "--ignore-installed", ROOT], check=True)
        script = Path(sysconfig.get_path("scripts"), "jupyterhub-singleuser")
        copy = Path(shutil.copy(script, prefix / "bin"))
        copy.write_text(f"#!{prefix}/bin/python\n{script.read_text()}")
        # Attendees cannot write bytecode there, so each of their servers would compile what it imports.
        server = "import jupyterhub.singleuser, jupyterlab.labapp, ipykernel.kernelapp, helpers.book"
        subprocess.run([prefix / "bin/python", "-c", server], cwd=prefix, check=True)
        yield prefix / "bin/python"


@contextmanager
def loopback_alone():
    """Move this thread, and the threads and processes that it starts, into a new network namespace."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as former:
        assert libc.unshare(CLONE_NEWNET) == 0, f"No network namespace: {os.strerror(ctypes.get_errno())}"
        try:
            with socket.socket() as control:
                libc.ioctl(control.fileno(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
            yield
        finally:
            assert libc.setns(former.fileno(), CLONE_NEWNET) == 0


def listening():
    return {tuple(each.laddr) for each in psutil.net_connections("tcp") if each.status == "LISTEN"}


def documented(words):
    """The commands of docs/jupyterhub.md that match."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/jupyterhub.md").read_text("utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [" ".join(line.split()) for line in lines if re.match(words, line.strip())]


FOR_THE_ROOM, ON_LOOPBACK = documented(rf"(\w+=\S+ )?{PLAIN}")


class Server:
    """A machine set up as the docs say, with /opt/trtlab and /srv/trtlab in scratch folders."""

    def __init__(self, python, scratch):
        self.prefix, self.folder, self.log = python.parents[1], scratch / "srv", scratch / "hub.log"
        steps = documented(r"install |ln |cd |openssl req ")
        subprocess.run(self.shell(" && ".join(steps)), cwd=ROOT, check=True, capture_output=True)

    def shell(self, line):
        line = line.replace("/opt/trtlab", str(self.prefix)).replace("/srv/trtlab", str(self.folder))
        return ["bash", "-c", line]

    @contextmanager
    def started(self, command, cwd=None):
        """Every hub of these tests starts here. Yields once it is up, or has ended."""
        environment = os.environ | {"TRTLAB_GROUP": GROUP}
        with loopback_alone(), self.log.open("w") as log:
            options = {"cwd": cwd or self.folder, "env": environment, "stdout": log, "stderr": log}
            with subprocess.Popen(self.shell(f"exec env {command}"), **options) as hub:

                @patiently
                def wait():
                    assert hub.poll() is not None or "JupyterHub is now running" in self.log.read_text()

                try:
                    wait()
                    yield hub
                finally:
                    hub.terminate()
                    print(self.log.read_text())

    @contextmanager
    def running(self, command=ON_LOOPBACK, cwd=None):
        with self.started(command, cwd) as hub:
            assert hub.poll() is None, "JupyterHub stopped."
            yield "http://127.0.0.1:8000"


@pytest.fixture
def server(python, tmp_path):
    return Server(python, tmp_path)


@pytest.fixture(scope="module")
def hub(python, passwords, tmp_path_factory):
    with Server(python, tmp_path_factory.mktemp("hub")).running() as address:
        yield address


class Browser(requests.Session):
    def __init__(self, hub):
        super().__init__()
        self.hub, self.trust_env = hub, False

    def request(self, method, url, **options):
        return super().request(method, self.hub + url, timeout=120, **options)

    def xsrf(self, path):
        return {"_xsrf": self.cookies.get("_xsrf", path=path)}

    def sign_in(self, name, password):
        self.name, self.lab = name.lower(), f"/user/{name.lower()}/"
        self.get("/hub/login")
        form = {"username": name, "password": password, **self.xsrf("/hub/")}
        return self.post("/hub/login", data=form, allow_redirects=False).status_code

    def open_lab(self):
        self.get("/hub/spawn").raise_for_status()

        @patiently
        def wait():
            page = self.get(self.lab)
            assert page.url.endswith(f"{self.lab}lab/tree/{WELCOME}") and page.ok

        wait()

    def new_token(self):
        reply = self.post(f"/hub/api/users/{self.name}/tokens", params=self.xsrf("/hub/"), json={})
        return reply.json()["token"]

    def lets_in(self, token):
        """Whether the hub takes a copy of this browser's cookies, and whether it takes the token."""
        twin = Browser(self.hub)
        twin.cookies = self.cookies.copy()
        by_token = Browser(self.hub).get("/hub/api/user", headers={"Authorization": f"token {token}"})
        return twin.get("/hub/home", allow_redirects=False).status_code == 200, by_token.ok

    def api(self, method, path, **options):
        reply = self.request(method, f"{self.lab}api/{path}", params=self.xsrf(self.lab), **options)
        reply.raise_for_status()
        return reply.json()

    def connect(self, path):
        url = f"{self.hub.replace('http', 'ws')}{self.lab}{path}"
        cookie = "; ".join(f"{each.name}={each.value}" for each in self.cookies if each.path == self.lab)
        return closing(websocket.create_connection(url, timeout=120, cookie=cookie, http_no_proxy=["*"]))

    def run(self, code, allow_stdin=False):
        """Run code in this attendee's kernel; return what it printed, or the name of its exception."""
        header = {"msg_id": secrets.token_hex(), "msg_type": "execute_request", "version": "5.3"}
        request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        with self.connect(f"api/kernels/{self.kernel}/channels") as connection:
            content = {"code": code, "silent": False, "allow_stdin": allow_stdin}
            connection.send(json.dumps(request | {"content": content}))
            shown = ""
            while True:
                message = json.loads(connection.recv())
                if (
                    message["parent_header"].get("msg_id") == header["msg_id"]
                    and message["channel"] == "iopub"
                ):
                    shown += message["content"].get("text", "") + message["content"].get("ename", "")
                    if message["content"].get("execution_state") == "idle":
                        return shown.strip()


@pytest.fixture(scope="module")
def room(hub, passwords):
    def arrive(name):
        browser = Browser(hub)
        assert browser.sign_in(name, passwords[name]) == 302
        browser.open_lab()
        browser.kernel = browser.api("POST", "kernels", json={"path": ""})["id"]
        browser.api("PUT", "contents/notes.txt", json={"type": "file", "format": "text", "content": name})
        return browser

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(arrive, passwords))


def test_three_attendees_work_at_once_each_on_their_own_copy(room):
    code = """%load_ext helpers.book
import os, pwd
from helpers.assets import DEMO_VIDEO
assert DEMO_VIDEO.read_bytes()
print(pwd.getpwuid(os.getuid()).pw_name, open("notes.txt").read())"""
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda each: each.run(code), room)) == [f"{a.name} {a.name}" for a in room]
    for attendee in room:
        files = {entry["name"] for entry in attendee.api("GET", "contents")["content"]}
        assert {lesson.name for lesson in lesson_paths()} <= files


def test_a_terminal_opens_among_the_lessons_and_finds_trtlab(room, python):
    attendee = room[0]
    terminal = attendee.api("POST", "terminals", json={})["name"]
    with attendee.connect(f"terminals/websocket/{terminal}") as connection:
        connection.send(json.dumps(["stdin", 'echo "<$PWD $(command -v trtlab)>"\r']))
        shown = ""
        while not (found := re.search(r"<(/.*)>", shown)):
            shown += str(json.loads(connection.recv())[1])
    assert found[1] == f"/home/{attendee.name}/lessons {python.with_name('trtlab')}"


def test_none_can_read_anothers_files(room):
    def notes(owner):
        return f"print(open(__import__('os').path.expanduser('~{owner.name}/lessons/notes.txt')).read())"

    for reader, owner in permutations(room, 2):
        assert owner.run(notes(owner)) == owner.name
        assert reader.run(notes(owner)) == "PermissionError"
        assert owner.get(f"{owner.lab}files/notes.txt", params=owner.xsrf(owner.lab)).text == owner.name
        refused = reader.get(f"{owner.lab}files/notes.txt", params=reader.xsrf(reader.lab))
        assert refused.status_code in (403, 404)
        assert reader.get(f"{owner.lab}lab").status_code in (403, 404)


def test_a_kernel_speaks_through_files_in_its_owners_home(room):
    code = "import ipykernel; c = ipykernel.get_connection_info(unpack=True); print(c['transport'], c['ip'])"
    assert room[0].run(code).startswith(f"ipc {Path(f'~{room[0].name}').expanduser()}/")


def test_a_wrong_password_and_an_account_outside_the_workshop_are_refused(hub, passwords, outsider):
    assert Browser(hub).sign_in(next(iter(passwords)), "wrong") == 403
    assert Browser(hub).sign_in(*outsider.popitem()) == 403


def test_the_instructor_alone_sees_who_is_stuck(hub, room):
    stuck, meddler, _ = room
    wrong = "from helpers.book import check; check('01-driver', lambda driver, library: True)"
    stuck.run(wrong, allow_stdin=True)
    meddling = f"""import os, pathlib
(folder := pathlib.Path.home() / {PROGRESS!r}).mkdir(parents=True)
os.mkfifo(folder / "pipe.jsonl")
theirs = {str(next(Path(f"~{stuck.name}", PROGRESS).expanduser().iterdir()))!r}
(folder / "link.jsonl").symlink_to(theirs)"""
    assert meddler.run(meddling) == ""

    with accounts([name := f"{GROUP}-teacher"], flags=["--instructor"]) as made:
        roles = {row.split()[0]: row.split()[1:3] for row in attendees_script("list").stdout.splitlines()}
        assert (roles[name], roles[stuck.name]) == (["instructor", "stopped"], ["attendee", "running"])
        teacher = Browser(hub)
        assert NOTICE in teacher.get("/hub/login").text
        teacher.sign_in(name, made[name])
        page = teacher.get("/")
        assert page.url == f"{hub}/hub/class" and name not in page.text
        who = page.text.partition("Who is stuck")[2].partition("</section>")[0]
        assert re.findall(r"<bdi>(.*)</bdi>\s+<td.*>(.*)", who) == [(stuck.name, "01-driver")]
        assert re.search(r'class="hint">\w', who) and "Left out 2 of their progress files" in page.text
        assert teacher.get(f"{stuck.lab}lab").status_code in (403, 404)

        refused = [stuck.get("/hub/class"), Browser(hub).get("/hub/class")]
        assert (refused[0].status_code, "/hub/login" in refused[1].url) == (403, True)
        assert not any("01-driver" in reply.text for reply in refused)
        subprocess.run(["gpasswd", "--delete", name, f"{GROUP}-instructors"], check=True)
        assert teacher.get("/hub/class").status_code == 403


def test_the_page_refreshes_itself_in_a_browser_and_says_when_it_cannot(hub, room):
    playwright = pytest.importorskip(
        "playwright.sync_api", reason='needs a driver: pip install -e ".[browser]"'
    )
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    expect, name = playwright.expect, f"{GROUP}-watcher"
    with accounts([name], flags=["--instructor"]) as made, playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--no-proxy-server"]).new_page()
        page.set_default_timeout(120_000), expect.set_options(timeout=120_000)
        page.goto(hub)
        page.fill("#username_input", name), page.fill("#password_input", made[name])
        page.click("#login_submit")
        row = page.locator("#stuck tr", has_text=room[2].name)
        expect(page.locator("#grid")).to_contain_text(room[2].name)
        expect(row).to_have_count(0)
        room[2].run("from helpers.book import check; check('01-proof', lambda a, b: True)", allow_stdin=True)
        expect(row).to_contain_text("01-proof")
        expect(page.get_by_role("alert")).to_be_hidden()
        done("reset", name)
        expect(page.get_by_role("alert")).to_contain_text("out of date")


def test_remove_archives_a_home_first_or_leaves_the_account(tmp_path, monkeypatch, trtlab):
    monkeypatch.chdir(tmp_path)
    group = f"{GROUP}-kept"
    home = Path("/home", name := f"{group}-a")
    Path("secret").write_text("root's own")
    with accounts([name], group):
        event = {"kind": "exercise", "time": "2026-01-01T00:00:00Z", "name": "02-softmax", "status": "passed"}
        for path, text in {
            f"{PROGRESS}/1.jsonl": json.dumps(event),
            ".cache/plan": "",
            "notes": "mine",
        }.items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_text(text)
        (home / "link").symlink_to(tmp_path / "secret"), os.mkfifo(home / "pipe")
        shutil.chown(home / "notes", name)
        shadow = Path("/etc/shadow").read_text()
        for folder in ("secret/archive", home / "archive"):
            assert attendees_script("remove", name, "--archive", folder, group=group).returncode
            assert (home / "notes").exists() and Path("/etc/shadow").read_text() == shadow
        done("remove", name, group=group)
        for flags in ([], ["--no-archive"]):  # Later classes, with the same name.
            done("add", name, group=group), done("remove", name, *flags, group=group)

    second, first = sorted(Path("archive").glob("*/*"))
    assert (first.name, second.name) == (f"{name}.tar.gz", f"{name} (2).tar.gz")
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    with tarfile.open(first) as archive:
        assert archive.extractfile(f"{name}/notes").read() == b"mine"
        assert archive.getmember(f"{name}/link").issym() and f"{name}/.cache" not in archive.getnames()
    second.unlink()
    assert trtlab("collect", "archive", "--out", "grades")[0] == 0
    assert f'"{name}",1,3,' in Path("grades/grades.csv").read_text("utf-8")


def signed_in(hub, name, password):
    browser = Browser(hub)
    assert browser.sign_in(name, password) == 302
    token = browser.new_token()
    assert browser.lets_in(token) == (True, True)
    return browser, token


def test_a_sign_in_outlasts_a_restart_but_not_its_account(server):
    kept, seat, late_seat = names = [f"{GROUP}-{name}" for name in ("kept", "seat", "late")]
    with accounts(names) as first:
        with server.running(WITHOUT_THE_LINK) as hub:
            old = {name: signed_in(hub, name, first[name]) for name in names}
        done("remove", seat, late_seat)
        second = done("add", seat, late_seat)
        with server.running(WITHOUT_THE_LINK) as hub:
            signed_in(hub, seat, second[seat])  # One old browser comes after the new attendee, one before.
            entries = {name: browser.lets_in(token) for name, (browser, token) in old.items()}
    assert entries == {kept: (True, True), seat: (False, False), late_seat: (False, False)}


@pytest.mark.parametrize("actions", [["reset"], ["remove", "add"]], ids=" and ".join)
def test_a_new_password_shuts_out_an_open_browser_while_the_hub_runs(hub, actions):
    name = f"{GROUP}-{actions[0]}"
    with accounts([name]) as first:
        old, token = signed_in(hub, name, first[name])
        old.open_lab()
        old.api("PUT", "contents/notes.txt", json={"type": "file", "format": "text", "content": "old"})
        for action in actions:
            second = done(action, name)
        time.sleep(1)  # The hub's auth_refresh_age.
        assert old.lets_in(token) == (False, False)
        assert Browser(hub).sign_in(name, first[name]) == 403

        new, _ = signed_in(hub, name.title(), second[name])
        new.open_lab()
        files = [entry["name"] for entry in new.api("GET", "contents")["content"]]
        assert ("notes.txt" in files) == (actions == ["reset"])
        assert old.get(f"{old.lab}api/contents", params=old.xsrf(old.lab)).status_code == 403
        headers = {"Authorization": f"token {token}"}
        assert Browser(hub).get(f"{old.lab}api/contents", headers=headers).status_code == 403
        assert "/hub/login" in old.get(old.lab).url


def test_the_passwords_outlast_a_redirection_into_their_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    group, sheet = f"{GROUP}-sheet", Path("passwords.txt")
    early, late = f"{group}-a", f"{group}-b"

    def redirected(*arguments):
        with sheet.open("w") as file:
            status = attendees_script(*arguments, group=group, stdout=file).returncode
        return status, dict(map(str.split, sheet.read_text().splitlines()))

    with accounts([early], group) as first:
        try:
            assert redirected("add", early, late) == redirected("ad", late) == (2, first)
            status, both = redirected("add", late.upper())
            assert (status, list(both), both[early]) == (0, [early, late], first[early])
            assert stat.S_IMODE(sheet.stat().st_mode) == 0o600
            sheet.write_text("wifi secret\n")
            renewed = done("reset", early, group=group)[early]
        finally:
            attendees_script("remove", late, group=group)
        assert renewed != first[early] and sheet.read_text() == f"wifi secret\n{early} {renewed}\n"
    assert sheet.read_text() == "wifi secret\n"


def test_the_script_leaves_other_accounts_alone(passwords, outsider):
    new, existing = f"{GROUP}-new", next(iter(passwords))
    others = ([action, f"{GROUP}-x"] for action in ("remove", "reset"))
    for arguments in (["add", new, existing], ["add", new, "Not A Name"], *others):
        before = Path("/etc/passwd").read_text()
        assert attendees_script(*arguments).returncode == 2
        assert Path("/etc/passwd").read_text() == before


@pytest.mark.parametrize(
    ("command", "elsewhere", "public"),
    [
        (ON_LOOPBACK, True, ("127.0.0.1", 8000)),
        (FOR_THE_ROOM, True, ("0.0.0.0", 443)),
        (f"TRTLAB_HUB_URL= {PLAIN}", True, ("127.0.0.1", 8000)),
        (WITHOUT_THE_LINK, False, ("127.0.0.1", 8000)),
        (f"TRTLAB_HUB_URL=http://0.0.0.0:9000 {PLAIN}", False, ("0.0.0.0", 9000)),
    ],
    ids=["on loopback", "for the room", "plain", "without the link", "HTTP on request"],
)
def test_each_start_has_our_address_and_authenticator(server, tmp_path, command, elsewhere, public):
    with server.running(command, tmp_path if elsewhere else None):
        assert listening() == {public, ("127.0.0.1", 8001), ("127.0.0.1", 8081)}
        assert re.search("Using Authenticator: .*AttendeeAuthenticator", server.log.read_text())
        assert (server.folder / "jupyterhub.sqlite").exists()
        if command == FOR_THE_ROOM:
            served = ssl.get_server_certificate(("127.0.0.1", 443))
            assert served == (server.folder / "cert.pem").read_text()


@pytest.mark.parametrize(
    ("command", "damage", "reason"),
    [
        (PLAIN, "rm jupyterhub_config.py", "is missing"),
        (ON_LOOPBACK.replace(PLAIN, WITHOUT_THE_LINK), "rm jupyterhub_config.py", "Failed to find"),
        (PLAIN, "sed -i s/helpers/uninstalled/ jupyterhub_config.py", "ModuleNotFoundError"),
        (FOR_THE_ROOM.partition(" --ssl")[0], "", "unencrypted"),
        (f"{ON_LOOPBACK} --url http://:9000", "", "unencrypted"),
    ],
    ids=["no config", "no config and no link", "a config that fails", "no certificate", "--url"],
)
def test_a_start_that_would_lose_our_settings_is_refused(server, command, damage, reason):
    subprocess.run(damage, shell=True, cwd=server.folder, check=True)
    with server.started(command) as hub:
        assert hub.poll() and not listening()
    assert reason in server.log.read_text()


def test_the_images_command_serves_nothing_without_a_hub(python, tmp_path):
    command = json.loads((ROOT / "workshop/Dockerfile").read_text().rpartition("\nCMD ")[2])
    environment = {"HOME": str(tmp_path), "PATH": f"{python.parent}:{os.defpath}"}
    with loopback_alone():
        ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=120)
    assert (tmp_path / "lessons" / WELCOME).exists()
    assert ended.returncode and b"JUPYTERHUB_" in ended.stderr
