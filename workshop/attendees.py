"""Look after attendees' accounts on the machine that runs JupyterHub. Needs Linux and root.

It keeps passwords.txt, in the current folder, up to date with every attendee's password.
"""

import argparse
import fcntl
import grp
import os
import pwd
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import date
from itertools import count
from pathlib import Path

GROUP = os.environ.get("TRTLAB_GROUP", "trtlab")
INSTRUCTORS = f"{GROUP}-instructors"
NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
COMMENT = "trtlab attendee"
SHEET = Path("passwords.txt")
# A shell empties the sheet for `> passwords.txt` before this script starts, so the sheet is only a copy.
STORE = Path("/var/lib/trtlab", f"{GROUP}.passwords")


def add(name: str, is_instructor: bool) -> None:
    """Make the account, with a home that only its owner can enter."""
    account = ["--create-home", "--key=HOME_MODE=0700", "--shell=/bin/bash", f"--comment={COMMENT}"]
    groups = [GROUP, INSTRUCTORS] if is_instructor else [GROUP]
    for group in groups:
        subprocess.run(["groupadd", "--force", group], check=True)
    subprocess.run(["useradd", *account, f"--groups={','.join(groups)}", name], check=True)
    set_password(name)


def reset(name: str) -> None:
    set_password(name)
    end_processes(name)


def remove(name: str, archives: Path | None) -> None:
    subprocess.run(["usermod", "--lock", name], check=True)  # Or an open browser could start a new server.
    try:
        end_processes(name)
        if archives and (home := Path(pwd.getpwnam(name).pw_dir)).exists():
            print(f"The files of {name} are in {archive(home, archives)}", file=sys.stderr)
    except BaseException:
        subprocess.run(["usermod", "--unlock", name], check=False)
        raise
    subprocess.run(["userdel", "--remove", name], check=True)
    note_password(name, None)
    for group in grp.getgrall():
        if group.gr_name in (GROUP, INSTRUCTORS) and not group.gr_mem:
            subprocess.run(["groupdel", group.gr_name], check=True)


def archive(home: Path, archives: Path) -> Path:
    """Copy a home to a new file that only root can read. tar stores links and pipes, and opens neither."""
    folder = archives / date.today().isoformat()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    left_out = [
        "--anchored",
        "--no-wildcards",
        *(f"--exclude={home.name}/{name}" for name in (".cache", ".run")),
    ]
    command = ["tar", "--create", "--gzip", "--sparse", "--file=-", *left_out, f"--directory={home.parent}"]
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        with (draft := Path(scratch, "home.tar.gz")).open("wb") as file:
            os.fchmod(file.fileno(), 0o600)
            subprocess.run([*command, home.name], stdout=file, check=True)
            os.fsync(file.fileno())  # The only other copy is about to be deleted.
        # The next class may have the same names, and on the same day.
        names = (f"{home.name}{f' ({number})' * (number > 1)}.tar.gz" for number in count(1))
        target = next(folder / name for name in names if not os.path.lexists(folder / name))
        draft.replace(target)
    return target.absolute()


def show_accounts() -> None:
    names, instructors = members(GROUP), members(INSTRUCTORS)
    for account in sorted(account for account in pwd.getpwall() if account.pw_name in names):
        role = "instructor" if account.pw_name in instructors else "attendee"
        state = "running" if processes_of(account.pw_uid) else "stopped"
        print(f"{account.pw_name:20} {role:10} {state:7} {account.pw_dir}")
    if not names:
        print(f"The group {GROUP} has no accounts.", file=sys.stderr)


def members(group: str) -> list[str]:
    return [member for each in grp.getgrall() if each.gr_name == group for member in each.gr_mem]


def set_password(name: str) -> None:
    """The hub ends every sign-in and token that came from an earlier password."""
    password = secrets.token_hex(6)
    subprocess.run(["chpasswd"], input=f"{name}:{password}\n", text=True, check=True)
    note_password(name, password)
    print(name, password, flush=True)


def end_processes(name: str) -> None:
    """A server that is still up would go on serving the browsers that it knows."""
    for _ in range(100):
        if not (alive := processes_of(pwd.getpwnam(name).pw_uid)):
            return
        for process in alive:
            with suppress(OSError):  # It has just ended.
                os.kill(process, signal.SIGKILL)
        time.sleep(0.05)


def processes_of(uid: int) -> list[int]:
    """Those that have ended, and only wait for their parent to notice, are left out."""
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            facts = status.read_bytes()
            has_ended = b"\nState:\tZ" in facts and b"\nThreads:\t1\n" in facts
            if f"\nUid:\t{uid}\t".encode() in facts and not has_ended:
                found.append(int(status.parent.name))
    return found


def note_password(name: str, password: str | None) -> None:
    others = [line for line in read_lines(STORE) if line.split()[0] != name]
    write_lines(STORE, sorted([*others, f"{name} {password}"] if password else others))
    update_sheet(name)


def update_sheet(*dropped: str) -> None:
    """Lines about anyone else stay as they are."""
    stored = read_lines(STORE)
    ours = {*dropped, *(line.split()[0] for line in stored)}
    write_lines(SHEET, [*(line for line in read_lines(SHEET) if line.split()[0] not in ours), *stored])


def read_lines(path: Path) -> list[str]:
    text = path.read_text("utf-8-sig", "surrogateescape") if path.exists() else ""
    return [line for line in text.splitlines() if line.strip()]


def write_lines(path: Path, lines: list[str]) -> None:
    """The file is replaced whole, and only root can read it."""
    if not lines:
        path.unlink(missing_ok=True)
        return
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}-", delete=False) as draft:
        draft.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
    Path(draft.name).replace(path)


def objection(action: str, name: str) -> str | None:
    if not NAME.fullmatch(name):
        return f"{name!r} will not do: use a letter from a to z, then up to 31 letters, digits, - or _"
    account = next((account for account in pwd.getpwall() if account.pw_name == name), None)
    is_attendee = account and account.pw_gecos == COMMENT and name in members(GROUP)
    if action != "add":
        return None if is_attendee else f"{name} is not an account that this script made in the group {GROUP}"
    if is_attendee:
        return f"{name} is an attendee already"
    taken = account or Path("/home", name).exists() or name in [group.gr_name for group in grp.getgrall()]
    return f"{name} is taken by an account, a group or a home folder" if taken else None


def lies_in_a_home(folder: Path) -> bool:
    homes = (Path(account.pw_dir) for account in pwd.getpwall() if account.pw_gecos == COMMENT)
    return any(path.is_relative_to(home) for home in homes for path in (folder.absolute(), folder.resolve()))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    adding = actions.add_parser("add", help="make accounts, and print their passwords")
    adding.add_argument("--instructor", action="store_true", help="they may see the class's page")
    resetting = actions.add_parser("reset", help="print new passwords")
    removing = actions.add_parser("remove", help="archive their files, then delete the accounts")
    where = removing.add_mutually_exclusive_group()
    where.add_argument("--archive", type=Path, default="archive", metavar="DIR", help="default: %(default)s")
    where.add_argument("--no-archive", action="store_true", help="keep no copy of their files")
    for action in (adding, resetting, removing):
        action.add_argument("names", nargs="+", metavar="NAME", type=str.lower)  # As JupyterHub does.
    actions.add_parser("list", help="print each account's name, role, whether it runs anything, and home")
    return parser


def main() -> None:
    parser = make_parser()
    if os.geteuid() == 0:
        STORE.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(STORE.parent, os.O_RDONLY), fcntl.LOCK_EX)  # Held until we end.
        if SHEET.exists():
            update_sheet()  # First, so that even a mistyped command leaves it whole.
    options = parser.parse_args()
    if options.action == "list":
        return show_accounts()
    names = list(dict.fromkeys(options.names))
    if objections := [found for name in names if (found := objection(options.action, name))]:
        parser.error(f"{'; '.join(objections)}. Nothing was changed.")
    if os.geteuid() != 0:
        parser.error("Run this as root.")
    archives = options.archive if options.action == "remove" and not options.no_archive else None
    if archives and lies_in_a_home(archives):
        parser.error(f"{archives.absolute()} is in an attendee's home. Give another folder with --archive.")
    actions = {
        "add": lambda name: add(name, options.instructor),
        "reset": reset,
        "remove": lambda name: remove(name, archives),
    }
    for name in names:
        try:
            actions[options.action](name)
        except subprocess.CalledProcessError as error:
            sys.exit(f"Stopped at {name}: {error.cmd[0]} failed, and says why above.")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"Stopped: {error}")
