"""nginx, Varnish, gcsfuse and fio, each tuned for the work."""

import json
import mmap
import os
import socket
from dataclasses import dataclass
from pathlib import Path

from bench.suite.processes import GIB, MIB, REPOSITORY, Failure, Server, flags, run
from bench.suite.rig import Rig

GCSFUSE = REPOSITORY / "build/clients/bin/gcsfuse"

_NGINX = """
daemon off;
master_process off;
user root;
pid nginx.pid;
worker_rlimit_nofile 20000;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    sendfile on;
    sendfile_max_chunk 2m;
    tcp_nopush on;
    keepalive_requests 1000000000;
    open_file_cache max=16000 inactive=1h;
    open_file_cache_valid 1h;
    aio {aio};
    client_body_temp_path temporary;
    proxy_temp_path temporary;
    fastcgi_temp_path temporary;
    uwsgi_temp_path temporary;
    scgi_temp_path temporary;
    proxy_cache_path cache levels=1 keys_zone=objects:32m inactive=1d use_temp_path=off;
    upstream origin {{ server 127.0.0.1:{origin_port}; keepalive 64; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://origin;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_ignore_headers Cache-Control;
            proxy_buffers 16 64k;
            proxy_cache objects;
            proxy_cache_lock on;
            proxy_cache_valid 200 206 1d;
            {keying}
        }}
    }}
}}
"""
_NGINX_WHOLE = "proxy_cache_key $uri;"
_NGINX_SLICED = "slice {}; proxy_cache_key $uri$slice_range; proxy_set_header Range $slice_range;"

_VARNISH = """
vcl 4.1;
backend origin {{ .host = "127.0.0.1"; .port = "{origin_port}"; }}
sub vcl_backend_response {{ set beresp.ttl = 1d; return (deliver); }}
"""


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _await_port(server: Server, port: int) -> None:
    def accepts() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server.port = port
    server.wait_until(accepts, "ready", poll_seconds=0.02)


class Nginx(Server):
    """One worker. `aio threads` slows its hits from RAM, and speeds up those from disk."""

    def __init__(self, rig: Rig, slice_size: str | None, aio: bool) -> None:
        self._directory = rig.directory / f"nginx-{slice_size or 'whole'}"
        self._directory.mkdir()
        port = _free_port()
        keying = _NGINX_SLICED.format(slice_size) if slice_size else _NGINX_WHOLE
        text = _NGINX.format(port=port, origin_port=rig.origin.port, aio="threads" if aio else "off", keying=keying)
        (self._directory / "nginx.conf").write_text(text)
        command = ["nginx", "-p", self._directory, "-c", "nginx.conf", "-e", "stderr"]
        super().__init__(command, self._directory / "nginx.log", rig.cores.server)
        _await_port(self, port)

    def leave_page_cache(self) -> None:
        for path in self._directory.glob("cache/*/*"):
            drop_from_page_cache(path)


def drop_from_page_cache(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(descriptor)


def touch_free_memory() -> None:
    """A hypervisor may take back memory that has been free for a moment. Whoever fills it next then runs at a third of
    the speed, and that would be one contender or another by chance."""
    with mmap.mmap(-1, 3 * GIB, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)


def start_nginxes(rig: Rig, object_size: int, aio: bool) -> dict[str, Nginx]:
    """Which slice size is best depends on the reads, so both are measured."""
    if rig.only:
        return {}
    if object_size <= MIB:
        return {"nginx": rig.adopt(Nginx(rig, None, aio))}
    return {f"nginx, slice {size}": rig.adopt(Nginx(rig, size, aio)) for size in ("1m", "8m")}


def start_varnish(rig: Rig) -> Server:
    port, program = _free_port(), rig.directory / "varnish.vcl"
    program.write_text(_VARNISH.format(origin_port=rig.origin.port))
    command = ["varnishd", "-F", "-j", "none", "-T", "none", "-n", rig.directory / "varnish", "-f", program]
    tuning = ["-s", "malloc,2G", "-p", "thread_pools=1", "-p", "http_gzip_support=off"]
    server = Server([*command, *tuning, "-a", f"127.0.0.1:{port}"], rig.directory / "varnish.log", rig.cores.server)
    _await_port(rig.adopt(server), port)
    return server


@dataclass(frozen=True)
class Mount:
    server: Server
    root: Path


def mount_gcsfuse(rig: Rig, url: str, folder: str, **tuning: object) -> Mount | None:
    """Shows one folder of gs://bench under a root. Leaves a note instead where that is not possible."""
    if rig.only:
        return None
    if not GCSFUSE.exists() or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        rig.notes.append("gcsfuse was not measured: it is not installed, or /dev/fuse cannot be opened.")
        return None

    root = rig.directory / f"mount-{len(rig.servers)}"
    point = root / folder
    point.mkdir(parents=True)
    options = {"foreground": True, "anonymous_access": True, "custom_endpoint": f"{url}/storage/v1/", **tuning}
    # By default it retries for ever, and a server that died would hang its readers beyond the reach of SIGKILL.
    options |= {"max_retry_attempts": 3, "only_dir": folder, "metadata_cache_ttl_secs": -1}
    command = [GCSFUSE, *flags(options), "bench", point]
    environment = os.environ | {"SSL_CERT_FILE": str(rig.origin.ca_file or "")}
    server = rig.adopt(Server(command, rig.directory / "gcsfuse.log", rig.cores.server, environment))
    server.wait_until(point.is_mount, "mounted", poll_seconds=0.02)
    rig.closing.callback(lambda: point.is_mount() and run(["umount", "--lazy", point]))
    return Mount(server, root)


def fio_bytes_per_second(rig: Rig, file_size: int, block_size: int, depth: int, milliseconds: int) -> float:
    """What the disk gives one core that neither checks nor sends the bytes."""
    job = {"name": "limit", "filename": rig.directory / "fio.data", "size": file_size, "rw": "randread"}
    reads = {"bs": block_size, "iodepth": depth, "ioengine": "io_uring", "direct": 1, "runtime": f"{milliseconds}ms"}
    output = run(["fio", "--output-format=json", *flags(job | reads), "--time_based"], rig.cores.server)
    speed = float(json.loads(output[output.index("{") :])["jobs"][0]["read"]["bw_bytes"])
    if speed == 0:
        raise Failure("fio read nothing")
    return speed
