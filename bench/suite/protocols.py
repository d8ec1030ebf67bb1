"""What the same hits from RAM cost the daemon by gRPC, by HTTP and by TLS."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from bench.suite.hits import Reads, fill
from bench.suite.processes import GIB, MIB, REPOSITORY, Failure, fetch, pinned
from bench.suite.results import CPU_PER_GB, THROUGHPUT, Figures, Series
from bench.suite.rig import Rig

_CLIENT = REPOSITORY / "bench/grpc_client.py"
_OBJECT_SIZE = 16 * MIB


def grpc_against_http(rig: Rig) -> Series:
    reads = Reads(rig.scaled(64), _OBJECT_SIZE, _OBJECT_SIZE, readers=4)
    rig.start_origin()
    daemon = rig.start_daemon(memory=4 * GIB, cache_size=2 * GIB, metadata_ttl="forever", zero_copy="no", tls="yes")
    fill(rig, daemon, reads)
    rig.flush_disk()
    certificate = rig.directory / "daemon.pem"
    certificate.write_text(fetch(f"{daemon.url}/_gcscache/certificate"))

    pattern = str(reads.options()["names"]).rstrip("#")
    names = [f"{pattern}{number:06}" for number in range(reads.objects)]
    command = pinned([sys.executable, _CLIENT, f"127.0.0.1:{daemon.port}", *names], rig.cores.load)
    client = rig.closing.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )

    def by_grpc(call: str) -> int:
        assert client.stdout
        print(call, file=client.stdin, flush=True)
        return int(client.stdout.readline() or 0)

    def by_http(**options: object) -> int:
        return rig.load(daemon, None, **reads.options(), order="sequential", **options).bytes

    def measure(read: Callable[[], int]) -> Figures:
        fetched, cpu, started = rig.origin.served()["bytes"], daemon.cpu_seconds(), time.monotonic()
        size = read()
        cpu, seconds = daemon.cpu_seconds() - cpu, time.monotonic() - started
        if size != reads.total_bytes() or rig.origin.served()["bytes"] != fetched:
            raise Failure(f"{size} of {reads.total_bytes()} bytes were read, or some came from the origin")
        return {CPU_PER_GB: cpu / size * 1e9, THROUGHPUT: size / seconds / 1e6}

    by_grpc("BidiReadObject")  # the client's imports and its connection
    contenders: dict[str, Callable[[], int]] = {
        "BidiReadObject": partial(by_grpc, "BidiReadObject"),
        "ReadObject": partial(by_grpc, "ReadObject"),
        "HTTP without zero-copy": by_http,
        "TLS and HTTP": partial(by_http, ca_file=certificate),
    }
    return rig.interleave({name: partial(measure, read) for name, read in contenders.items()}, rounds=2)
