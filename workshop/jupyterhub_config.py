"""JupyterHub on one Linux machine, with a system account for each attendee. See docs/jupyterhub.md."""

import asyncio
import grp
import hashlib
import os
import pwd
import secrets
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jupyterhub.auth import PAMAuthenticator
from jupyterhub.handlers import BaseHandler
from jupyterhub.user import User
from tornado import web
from traitlets.config import Config

from helpers.book.lessons import WELCOME
from helpers.classroom.homes import Account, HomeReader
from helpers.classroom.page import NOTICE, class_page

c: Config = globals()["c"]  # JupyterHub supplies it, and partly ignores traitlets' get_config().
URL = os.environ.get("TRTLAB_HUB_URL") or "http://127.0.0.1:8000"
GROUP = os.environ.get("TRTLAB_GROUP", "trtlab")
INSTRUCTORS = f"{GROUP}-instructors"


class ClassPage(BaseHandler):
    """/hub/class, for instructors alone. It gives them no other power over the hub or its servers."""

    homes = HomeReader()

    @web.authenticated
    async def get(self) -> None:
        if self.current_user.name not in members(INSTRUCTORS):
            raise web.HTTPError(403, "This page is for instructors.")
        nonce = secrets.token_hex(16)
        policy = (
            f"default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; connect-src 'self'"
        )
        self.set_header("Content-Security-Policy", f"{policy}; frame-ancestors 'none'")
        self.set_header("Cache-Control", "no-store")
        # In a thread, so that the room can sign in meanwhile.
        self.finish(await asyncio.to_thread(lambda: class_page(self.homes.read(attendees()), nonce)))


def members(group: str) -> set[str]:
    try:
        return set(grp.getgrnam(group).gr_mem)
    except KeyError:
        return set()


def attendees() -> list[Account]:
    names = members(GROUP) - members(INSTRUCTORS)
    return [Account(a.pw_name, a.pw_uid, Path(a.pw_dir)) for a in pwd.getpwall() if a.pw_name in names]


def landing_page(handler: BaseHandler) -> str:
    is_instructor = handler.current_user and handler.current_user.name in members(INSTRUCTORS)
    return f"{handler.hub.base_url}class" if is_instructor else ""


class AttendeeAuthenticator(PAMAuthenticator):
    """A sign-in or a token lasts only as long as the password that it came from.

    The hub knows a user by name alone, and the next class has the same names.
    """

    def check_allow_config(self) -> None:
        """The hub calls this before it listens, with its flags applied.

        For want of a certificate, it would serve an https:// URL as plain HTTP.
        """
        super().check_allow_config()
        hub, address = self.parent, urlsplit(self.parent.bind_url)
        is_local = address.hostname in ("127.0.0.1", "::1", "localhost")
        as_asked = address[:2] == urlsplit(URL)[:2]
        if not ((hub.ssl_cert and hub.ssl_key) or is_local or (as_asked and address.scheme != "https")):
            self.log.critical(
                f"Not started: passwords would cross the network unencrypted, to {hub.bind_url}. "
                "Give --ssl-cert and --ssl-key, or unset TRTLAB_HUB_URL to listen on loopback alone."
            )
            sys.exit(2)

    def get_handlers(self, app: Any) -> list[tuple[str, Any]]:
        return [*super().get_handlers(app), ("/class", ClassPage)]

    async def get_authenticated_user(self, handler: BaseHandler, data: dict[str, str]) -> Any:
        name = self.normalize_username(data["username"].strip())  # PAM would refuse "Seat01".
        found = await super().get_authenticated_user(handler, data | {"username": name})
        if found:
            await self.refresh_user(handler.user_from_username(found["name"]), handler)
        return found

    async def refresh_user(self, user: User, handler: BaseHandler) -> bool:
        stamp = password_stamp(user.name)
        if user.orm_user.cookie_id.startswith(stamp):
            return True
        user.orm_user.cookie_id = stamp + secrets.token_hex(16)
        user.orm_user.api_tokens, user.orm_user.oauth_codes = [], []
        handler.db.commit()
        if user.spawner.ready:  # A server remembers its browsers for minutes, and their sockets for ever.
            await handler.stop_single_user(user)
        return False


def password_stamp(name: str) -> str:
    """It changes whenever the account is removed, locked or given a password, even the same one."""
    entries = (line.split(b":") for line in Path("/etc/shadow").read_bytes().splitlines())
    salted = next((entry[1] for entry in entries if entry[0] == name.encode()), b"")
    return hashlib.sha256(salted).hexdigest()[:32]


c.JupyterHub.bind_url = URL
c.JupyterHub.authenticator_class = AttendeeAuthenticator
c.JupyterHub.default_url = landing_page
c.JupyterHub.template_vars = {"announcement_login": NOTICE, "announcement_home": NOTICE}
c.PAMAuthenticator.allowed_groups = {GROUP}
c.Authenticator.allow_existing_users = False
c.Authenticator.delete_invalid_users = True
c.Authenticator.auth_refresh_age = 1
c.Authenticator.auth_refresh_strict = True
c.Authenticator.refresh_pre_spawn = True

# This runs as the attendee, in their home. Copying as root would follow links that they had put there.
c.Spawner.cmd = [
    "/bin/sh",
    "-c",
    'umask 077 && trtlab start lessons --no-open && cd lessons && exec jupyterhub-singleuser "$@"',
    "sh",
]
c.Spawner.notebook_dir = "~/lessons"
c.Spawner.default_url = f"/lab/tree/{WELCOME}"
# Any local user could listen to a kernel's outputs on a TCP port. Socket files stay inside the home.
c.Spawner.args = ["--KernelManager.transport=ipc"]
# The usual terminal is a login shell, which resets PATH and so loses `trtlab`.
c.Spawner.args += ["--ServerApp.terminado_settings={'shell_command': ['/bin/bash']}"]
c.Spawner.environment = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    # The path of a socket file holds 107 bytes, too few for the usual folder.
    "JUPYTER_RUNTIME_DIR": lambda spawner: str(Path(f"~{spawner.user.name}/.run").expanduser()),
    # Otherwise every attendee's PyTorch takes every core.
    "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "2"),
    "OMP_WAIT_POLICY": "PASSIVE",  # On shared cores, threads that spin slow a training many times over.
}
c.Spawner.env_keep = [
    "CUDA_VISIBLE_DEVICES",
    "LANG",
    "LD_LIBRARY_PATH",
    "ONNXRUNTIME_ROOT",
    "TRTLAB_TENSORRT",
]
# A whole room signs in during the same minute.
c.Spawner.http_timeout = 180
