#!/usr/bin/env python3
"""Checks that the product's folders include each other one way only."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# From the bottom up. A file may include from its own entry and from those on earlier lines, but not from a neighbour
# on its own line. A file belongs to the longest entry that its path begins with.
LEVELS = [
    "base/",
    "protocol/ cache/error.h cache/key.h",
    "cache/origin.h mount/",
    "upstream/auth/ upstream/scheduler/ cache/index/ cache/pool/ cache/store/",
    "upstream/ cache/names/ cache/cache.h",
    "cache/parts.h",
    "cache/disk/",
    "cache/fetch/ cache/capture/",
    "cache/prefetch/",
    "cache/read/",
    "cache/cache.c",
    "daemon/settings/",
    "daemon/service/usage/",
    "daemon/attach/ daemon/service/",
    "daemon/service/upload/ daemon/service/warm/",
    "daemon/http/ daemon/grpc/ daemon/tls/",
    "daemon/http/handlers/",
    "daemon/",
    "cli/",
]
LEVEL_OF = {entry: level for level, line in enumerate(LEVELS) for entry in line.split()}

# All that another top-level folder may see of these.
VISIBLE = {
    "cache": {
        "upstream": "key.h origin.h",
        "daemon": "cache.h origin.h capture/capture.h capture/scratch.h disk/pins.h disk/scan.h names/version.h "
        "prefetch/dataset_space.h prefetch/preload.h read/peer_reader.h read/plan.h read/reader.h",
    },
    "mount": {"upstream": "", "cache": "", "daemon": "", "cli": "mount.h"},
    "protocol": {"cache": ""},
    "upstream": {"cache": ""},
}

# Each of these libraries stays behind one folder.
LIBRARY_USERS = {
    "microhttpd.h": "daemon/http",
    "nghttp2/nghttp2.h": "daemon/grpc",
    "storage.pb-c.h": "protocol/grpc",
    "curl/curl.h": "upstream",
    "fuse_lowlevel.h": "mount",
    "lmdb.h": "cache/index",
    "liburing.h": "cache/store",
}


def entry_of(path: str) -> str | None:
    return max((entry for entry in LEVEL_OF if path.startswith(entry)), key=len, default=None)


def find_fault(path: str, included: str) -> str | None:
    own, other = entry_of(path), entry_of(included)
    if own is None:
        return "its folder is not in LEVELS"
    if included in LIBRARY_USERS and not path.startswith(LIBRARY_USERS[included]):
        return f"only {LIBRARY_USERS[included]} may use that library"
    if other is None or other == own:
        return None
    if LEVEL_OF[other] >= LEVEL_OF[own]:
        return f"{other} is not below {own}"

    folder, _, header = included.partition("/")
    visible = VISIBLE.get(folder, {}).get(path.partition("/")[0])
    return None if visible is None or header in visible.split() else f"that header is private to {folder}/"


def main() -> int:
    folders = {entry.partition("/")[0] for entry in LEVEL_OF}
    faults = [
        f"{path} includes {included}: {fault}"
        for path in sorted(
            str(file.relative_to(ROOT)) for folder in folders for file in (ROOT / folder).rglob("*.[ch]")
        )
        for included in re.findall(r'^#include ["<](.+)[">]', (ROOT / path).read_text(), re.MULTILINE)
        if (fault := find_fault(path, included))
    ]
    for line in faults:
        print(line, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
