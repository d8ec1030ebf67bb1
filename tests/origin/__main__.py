"""Runs a fake Google Cloud Storage until SIGTERM or SIGINT.

When ready it prints its URL, and on the next line GCE_METADATA_HOST=ADDRESS for its token server.
GET /_origin/stats gives the number of requests and bytes so far."""

import argparse
import re
import resource
import shutil
import signal

from tests.origin import Origin, Stall, Status

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def size(text: str) -> int:
    """K, M, G and T are binary, as in the daemon's settings; kB, MB and GB are decimal."""
    found = re.fullmatch(r"([0-9.]+)(?:([KMGT])(iB|B)?)?(?:/s)?", text, re.IGNORECASE)
    if not found:
        raise ValueError(text)
    power = "KMGT".index(found[2].upper()) + 1 if found[2] else 0
    return int(float(found[1]) * (1000 if found[3] in ("B", "b") else 1024) ** power)


def duration(text: str) -> float:
    return float(text[:-2]) / 1000 if text.endswith("ms") else float(text.removesuffix("s"))


def dataset(text: str) -> tuple[str, int, int]:
    pattern, count, object_size = text.rsplit(",", 2)
    if "/" not in pattern or (int(count) > 1 and pattern.format(0) == pattern.format(1)):
        raise ValueError(text)
    return pattern, int(count), size(object_size)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.origin", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--host", default="127.0.0.1")
    add("--port", type=int, default=0, help="0, the default, picks a free one")
    add("--latency", type=duration, default=0, help="to the first byte of each response, such as 30ms")
    add("--bandwidth", type=size, default=0, help="per second of each download, such as 50MB")
    add("--upload-bandwidth", type=size, help="of each upload; by default the same")
    add("--total-bandwidth", type=size, default=0, help="per second of all downloads together")
    add("--request-limit", type=float, default=0, help="requests per second; the excess gets a 429")
    add("--retry-after", type=int, metavar="SECONDS", help="send this Retry-After with each such 429")
    add("--tls", metavar="CA_FILE", help="serve HTTPS, and write the certificate to trust to this file")
    add("--require-token", action="store_true", help="refuse requests that have no token from the token server")
    add("--bucket", action="append", default=[], help="make an empty bucket; may be repeated")
    add(
        "--dataset",
        type=dataset,
        action="append",
        default=[],
        metavar="PATTERN,COUNT,SIZE",
        help="make synthetic objects, such as 'data/shard-{:05},100,8M'; may be repeated",
    )
    add("--deterministic", action="store_true", help="the same generations, times and bytes on every run")
    add("--discard-uploads", action="store_true", help="keep only the size and checksums of uploads over 4 MiB")
    add("--stall-probability", type=float, default=0, help="share of responses that stall before their headers")
    add("--stall-time", type=duration, default=2, help="default: 2s")
    add("--error-probability", type=float, default=0, help="share of requests that get a 503")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    # Before any thread starts, so that only sigwait() receives them.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    with Origin(
        host=arguments.host,
        port=arguments.port,
        require_token=arguments.require_token,
        tls=bool(arguments.tls),
        deterministic=arguments.deterministic,
        keep_log=False,
        keep_uploads=not arguments.discard_uploads,
    ) as origin:
        origin.latency = arguments.latency
        origin.bandwidth = arguments.bandwidth
        origin.upload_bandwidth = origin.bandwidth if arguments.upload_bandwidth is None else arguments.upload_bandwidth
        origin.total_bandwidth = arguments.total_bandwidth
        origin.request_limit = arguments.request_limit
        origin.retry_after = arguments.retry_after
        if origin.ca_file:
            shutil.copyfile(origin.ca_file, arguments.tls)
        for bucket in arguments.bucket:
            origin.create_bucket(bucket)
        for pattern, count, object_size in arguments.dataset:
            origin.put_dataset(pattern, count, object_size)
        if arguments.stall_probability:
            origin.inject_randomly(Stall(arguments.stall_time), arguments.stall_probability)
        if arguments.error_probability:
            origin.inject_randomly(Status(503), arguments.error_probability)

        print(f"{origin.url}\nGCE_METADATA_HOST={origin.tokens.address}", flush=True)
        signal.sigwait(_STOP_SIGNALS)


if __name__ == "__main__":
    main()
