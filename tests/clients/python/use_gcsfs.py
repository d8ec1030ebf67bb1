"""gcsfs. It finds credentials here, without which a gRPC probe would fail at once and hide a stall."""

import json
import multiprocessing
from pathlib import Path

import gcsfs

fs = gcsfs.GCSFileSystem(token="google_default", use_listings_cache=False)


def download(prefix, directory):
    for path, data in fs.cat(fs.find(f"data/{prefix}")).items():
        Path(directory, path.removeprefix(f"data/{prefix}")).write_bytes(data)


def read(name, start, end, file):
    with fs.open(f"data/{name}") as reader:
        reader.seek(int(start))
        Path(file).write_bytes(reader.read(int(end) - int(start)))


def upload(file, name):
    write(file, f"data/{name}")


def copy(source, name):
    fs.cp_file(f"data/{source}", f"data/{name}")


def delete(name):
    fs.rm(f"data/{name}")


def write(file, path):
    data = Path(file).read_bytes()
    with fs.open(path, "wb", block_size=5 * 1024 * 1024) as writer:
        for offset in range(0, len(data), 1024 * 1024):
            writer.write(data[offset : offset + 1024 * 1024])


def pipe(path, text):
    fs.pipe(path, text.encode())


def append(path, file):
    with fs.open(path, "ab") as writer:
        writer.write(Path(file).read_bytes())


def write_finalized(file, path):
    with fs.open(path, "wb", finalize_on_close=True) as writer:
        writer.write(Path(file).read_bytes())


def _read_text_anew(path):
    return gcsfs.GCSFileSystem(token="google_default").cat_file(path).decode()


def read_texts_in_workers(start_method, *paths):
    """As the workers of a DataLoader do."""
    with multiprocessing.get_context(start_method).Pool(2) as pool:
        return pool.map(_read_text_anew, paths)


def move_folder(source, name):
    fs.mv(f"data/{source}", f"data/{name}", recursive=True)


def move(source, name):
    fs.mv(f"data/{source}", f"data/{name}")


def read_texts(*paths):
    def read_text(path):
        with fs.open(path, "rt") as reader:
            return reader.read()

    return [read_text(path) for path in paths]


def read_with_token(token, path):
    return gcsfs.GCSFileSystem(token=token or None).cat(path).decode()


def read_in_small_steps(name, file):
    with fs.open(f"data/{name}") as reader, open(file, "wb") as saved:
        while piece := reader.read(64 * 1024):
            saved.write(piece)


def version():
    return gcsfs.__version__


def route():
    return {"endpoint": fs.base, "grpc": type(fs) is not gcsfs.core.GCSFileSystem}


def sign(path, key):
    signer = gcsfs.GCSFileSystem(token=json.loads(key), endpoint_url="https://storage.googleapis.com")
    return signer.sign(path, expiration=3600)


# For checkpoints that are written piece by piece, as torch.save writes them.
_writers = {}


def begin_saving(name):
    _writers[name] = fs.open(f"data/{name}", "wb", content_type="application/x-checkpoint")


def save_piece(name, file):
    _writers[name].write(Path(file).read_bytes())


def finish_saving(name):
    _writers[name].close()
