"""The client of the benchmark's gRPC row: Google's async client for Python, which checks each message's CRC32C.

Usage: grpc_client.py HOST:PORT NAME... Then each line of input is a call, ReadObject or BidiReadObject, with which to
read all those objects of gs://bench. The answer is a line with the number of bytes."""

import asyncio
import io
import sys

from google.api_core.client_options import ClientOptions
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage.asyncio.async_grpc_client import AsyncGrpcClient
from google.cloud.storage.asyncio.async_multi_range_downloader import AsyncMultiRangeDownloader

_READERS = 4


async def read(client: AsyncGrpcClient, call: str, name: str) -> int:
    if call == "ReadObject":
        replies = await client.grpc_client.read_object({"bucket": "projects/_/buckets/bench", "object_": name})
        return sum([len(reply.checksummed_data.content) async for reply in replies])
    data = io.BytesIO()
    async with AsyncMultiRangeDownloader(client, "bench", name) as downloader:
        await downloader.download_ranges([(0, 0, data)])
    return data.tell()


async def main(address: str, *names: str) -> None:
    client = AsyncGrpcClient(AnonymousCredentials(), client_options=ClientOptions(api_endpoint=address))

    async def read_share(call: str, reader: int) -> int:
        return sum([await read(client, call, name) for name in names[reader::_READERS]])

    for line in sys.stdin:
        print(sum(await asyncio.gather(*(read_share(line.strip(), n) for n in range(_READERS)))), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
