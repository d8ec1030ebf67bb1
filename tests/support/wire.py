"""Requests that an HTTP library would not send, and batches."""

import http.client
import socket
from collections.abc import Iterable
from xml.etree import ElementTree

from tests.origin.http.messages import Headers
from tests.support.client import TIMEOUT, Client, Reply

BATCH_TYPE = "multipart/mixed; boundary=part"


def read_reply(connection: socket.socket) -> Reply:
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return Reply(response.status, Headers(response.getheaders()), response.read())


def send_raw(client: Client, request: bytes) -> Reply:
    """Sends these bytes on a new connection, leaves it open, and reads one reply."""
    with socket.create_connection(client.address, TIMEOUT) as connection:
        connection.sendall(request)
        return read_reply(connection)


def read_until_closed(connection: socket.socket) -> bytes:
    received = b""
    try:
        while piece := connection.recv(65536):
            received += piece
    except ConnectionResetError:
        pass
    return received


def batch_body(calls: Iterable[str]) -> bytes:
    """Each call is a method and a target."""
    parts = [f"--part\r\nContent-Type: application/http\r\n\r\n{call} HTTP/1.1\r\n\r\n\r\n" for call in calls]
    return "".join([*parts, "--part--\r\n"]).encode()


def send_batch(client: Client, *calls: str) -> Reply:
    return client.request("POST", "/batch/storage/v1", batch_body(calls), {"Content-Type": BATCH_TYPE})


def error_message(reply: Reply) -> str:
    """Demands an error in the format of GCS's XML or JSON API."""
    if "xml" in reply.headers.get("content-type"):
        error = ElementTree.fromstring(reply.body)
        assert error.tag == "Error" and error.findtext("Code"), reply
        return " ".join(error.itertext())
    assert reply.json()["error"]["code"] == reply.status, reply
    return str(reply.json()["error"]["message"])
