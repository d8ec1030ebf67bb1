"""The async gRPC client of google-cloud-storage, which takes its address only in code. It writes to Rapid buckets."""

import asyncio
import io
import os
from pathlib import Path

from google.api_core.client_options import ClientOptions
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage.asyncio.async_appendable_object_writer import AsyncAppendableObjectWriter
from google.cloud.storage.asyncio.async_grpc_client import AsyncGrpcClient
from google.cloud.storage.asyncio.async_multi_range_downloader import AsyncMultiRangeDownloader

run = asyncio.new_event_loop().run_until_complete


async def _connect():
    options = ClientOptions(api_endpoint=os.environ["STORAGE_EMULATOR_HOST"].removeprefix("http://"))
    return AsyncGrpcClient(AnonymousCredentials(), client_options=options)


client = run(_connect())


async def _read(name, offset=0, length=0):
    data = io.BytesIO()
    async with AsyncMultiRangeDownloader(client, "data", name) as downloader:
        await downloader.download_ranges([(offset, length, data)])
    return data.getvalue()


async def _write(name, data):
    writer = AsyncAppendableObjectWriter(client, "data", name)
    await writer.open()
    await writer.append(data)
    await writer.close(finalize_on_close=True)


async def _names(prefix):
    listing = await client.grpc_client.list_objects({"parent": "projects/_/buckets/data", "prefix": prefix})
    return [found.name async for found in listing]


def download(prefix, directory):
    for name in run(_names(prefix)):
        Path(directory, name.removeprefix(prefix)).write_bytes(run(_read(name)))


def read(name, start, end, file):
    Path(file).write_bytes(run(_read(name, int(start), int(end) - int(start))))


def upload(file, name):
    run(_write(name, Path(file).read_bytes()))


def copy(source, name):
    run(_write(name, run(_read(source))))


def delete(name):
    run(client.delete_object("data", name))
