"""JupyterHub on one Linux machine, with a system account for each attendee. See docs/jupyterhub.md."""

import hashlib
import os
import secrets
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jupyterhub.auth import PAMAuthenticator
from jupyterhub.handlers import BaseHandler
from jupyterhub.user import User
from traitlets.config import Config

from helpers.book.lessons import WELCOME

c: Config = globals()["c"]  # JupyterHub supplies it, and partly ignores traitlets' get_config().
URL = os.environ.get("TRTLAB_HUB_URL") or "http://127.0.0.1:8000"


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
c.PAMAuthenticator.allowed_groups = {os.environ.get("TRTLAB_GROUP", "trtlab")}
c.Authenticator.allow_existing_users = False
c.Authenticator.delete_invalid_users = True
c.Authenticator.auth_refresh_age = 1
c.Authenticator.auth_refresh_strict = True
c.Authenticator.refresh_pre_spawn = True

# This runs as the attendee, in their home. Copying as root would follow links that they had put there.
c.Spawner.cmd = [
    "/bin/sh",
    "-c",
    'umask 077 && trtlab start lessons --no-open && exec jupyterhub-singleuser "$@"',
    "sh",
]
c.Spawner.notebook_dir = "~/lessons"
c.Spawner.default_url = f"/lab/tree/{WELCOME}"
# Any local user could listen to a kernel's outputs on a TCP port. Socket files stay inside the home.
c.Spawner.args = ["--KernelManager.transport=ipc"]
c.Spawner.environment = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    # The path of a socket file holds 107 bytes, too few for the usual folder.
    "JUPYTER_RUNTIME_DIR": lambda spawner: str(Path(f"~{spawner.user.name}/.run").expanduser()),
    # Otherwise every attendee's PyTorch takes every core.
    "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "2"),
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
