"""smart_open, which is built on google-cloud-storage."""

import smart_open


def write_text(url, text):
    with smart_open.open(url, "w") as writer:
        writer.write(text)


def read_text(url):
    with smart_open.open(url) as reader:
        return reader.read()
