"""Runs programs with another directory as their root. Needs root."""

import os
from pathlib import Path

_ENTER = """
    root=$1 user=$2 && shift 2
    mount --rbind /proc "$root/proc" && mount --rbind /dev "$root/dev" || exit
    exec unshare --root="$root" --setuid="${user%:*}" --setgid="${user#*:}" "$@"
"""


def inside(root: Path, user: str = "0:0") -> list[str]:
    """A command that execs its arguments in `root`. The mounts that it makes end with it."""
    assert os.geteuid() == 0, "changing the root needs root"
    return ["unshare", "--mount", "sh", "-c", _ENTER, "sh", str(root), user]


def instead_of_binary(*command: str) -> list[str]:
    """A `wrapper` for `Daemon`, which gives the daemon's arguments to this command and not to the build's program."""
    return ["bash", "-c", 'exec "${@:1:$0}" "${@:$0+2}"', str(len(command)), *command]
