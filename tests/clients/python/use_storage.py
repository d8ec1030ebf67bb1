"""google-cloud-storage."""

import json
from datetime import timedelta
from pathlib import Path

from google.cloud import storage
from google.cloud.storage import transfer_manager
from google.oauth2 import service_account

MIB = 1024 * 1024

client = storage.Client()
bucket = client.bucket("data")


def download(prefix, directory):
    # A blob from a listing is fetched from its mediaLink.
    for blob in bucket.list_blobs(prefix=prefix, page_size=3):
        blob.download_to_filename(Path(directory, blob.name.removeprefix(prefix)))


def read(name, start, end, file):
    Path(file).write_bytes(bucket.blob(name).download_as_bytes(start=int(start), end=int(end) - 1))


def upload(file, name):
    bucket.blob(name, chunk_size=4 * MIB).upload_from_filename(file)


def copy(source, name):
    bucket.copy_blob(bucket.blob(source), bucket, name)


def delete(name):
    bucket.blob(name).delete()


def read_text(name):
    return bucket.blob(name).download_as_text()


def write_text(name, text, generation):
    bucket.blob(name).upload_from_string(text, if_generation_match=int(generation))


def read_as_file(name, offset, file):
    with bucket.blob(name).open("rb", chunk_size=MIB) as reader, open(file, "wb") as saved:
        reader.seek(int(offset))
        while piece := reader.read(300_000):
            saved.write(piece)


def download_in_slices(name, file):
    transfer_manager.download_chunks_concurrently(bucket.blob(name), file, chunk_size=2 * MIB, max_workers=2)


def download_many(prefix, directory):
    names = [blob.name.removeprefix(prefix) for blob in bucket.list_blobs(prefix=prefix)]
    transfer_manager.download_many_to_path(
        bucket, names, directory, prefix, worker_type=transfer_manager.THREAD, raise_exception=True
    )


def upload_in_parts(file, name):
    transfer_manager.upload_chunks_concurrently(
        file, bucket.blob(name), chunk_size=5 * MIB, worker_type=transfer_manager.THREAD
    )


def compose(name, *sources):
    bucket.blob(name).compose([bucket.blob(source) for source in sources])


def rewrite(source, name):
    token = None
    while token := bucket.blob(name).rewrite(bucket.blob(source), token)[0]:
        pass


def move(source, name):
    bucket.move_blob(bucket.blob(source), name)


def label_and_delete_in_batch(labelled, label, deleted):
    blob = bucket.blob(labelled)
    blob.metadata = {"label": label}
    with client.batch():
        blob.patch()
        bucket.blob(deleted).delete()
    return blob.media_link


def metadata(name):
    return bucket.get_blob(name).metadata


def turn_on_versioning_and_expiry(days):
    changed = client.get_bucket("data")
    changed.versioning_enabled = True
    changed.add_lifecycle_delete_rule(age=int(days))
    changed.patch()
    found = client.get_bucket("data")
    return [found.versioning_enabled, list(found.lifecycle_rules)]


def sign(name, key, endpoint=None):
    return bucket.blob(name).generate_signed_url(
        version="v4",
        expiration=timedelta(hours=1),
        credentials=service_account.Credentials.from_service_account_info(json.loads(key)),
        api_access_endpoint=endpoint,
    )


def endpoint():
    return client.api_endpoint


# For checkpoints that are written piece by piece, as torch.save writes them.
_writers = {}


def begin_saving(name):
    _writers[name] = bucket.blob(name).open("wb", chunk_size=50 * MIB, content_type="application/x-checkpoint")


def save_piece(name, file):
    _writers[name].write(Path(file).read_bytes())


def finish_saving(name):
    _writers[name].close()
