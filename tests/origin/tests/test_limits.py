"""The origin's total bandwidth and request limit. Rates are checked on a simulated clock."""

import heapq

import pytest

from tests.origin.http.limits import Link, RequestLimit
from tests.support import GIB, KIB, MIB

ONE_REQUEST = 1e-6  # a limit that admits one request, and no other while a test runs


def finishing_times(link, sizes):
    """Of streams that all start at time 0, and book each piece when the one before it has crossed."""
    waiting = [(0.0, stream, size) for stream, size in enumerate(sizes)]
    finished = {}
    while waiting:
        now, stream, left = heapq.heappop(waiting)
        if piece := min(left, link.piece_bytes):
            heapq.heappush(waiting, (link.book(piece, 0, now), stream, left - piece))
        finished[stream] = now
    return [finished[stream] for stream in range(len(sizes))]


def test_link_is_shared_equally_among_the_streams_that_are_left():
    assert finishing_times(Link(1e6), [1e6, 2e6, 4e6]) == pytest.approx([3, 5, 7], abs=0.01)


def test_idle_link_saves_up_nothing_for_a_new_stream():
    assert Link(1e6).book(1000, stream_started=50, now=50) == pytest.approx(50.001)


def test_stream_that_is_not_read_leaves_the_link_to_the_others(gcs, direct):
    unread, wanted = gcs.put_synthetic("data/unread", GIB), gcs.put_synthetic("data/wanted", 16 * MIB)
    gcs.total_bandwidth = 100e6

    with direct.session(receive_buffer=64 * KIB) as idle, idle.download(unread.path) as paused:
        direct.verify(wanted)
        assert gcs.data_bytes_sent(unread.path) < MIB
        paused.expect(unread, 0, 2 * MIB)


def test_downloads_are_booked_on_the_link(gcs, direct, monkeypatch):
    booked = []
    monkeypatch.setattr(Link, "book", lambda _link, size, *_times: booked.append(size) or 0)
    gcs.total_bandwidth = 1e6

    direct.verify(gcs.put_synthetic("data/x", 2500))

    assert booked == [1000, 1000, 500]


def test_token_bucket_holds_one_second_of_requests():
    limit = RequestLimit(20)

    assert [sum(limit.admit(now) for _ in range(100)) for now in (7, 7.25, 7.25, 60)] == [20, 5, 0, 20]


@pytest.mark.parametrize(("api", "words"), [("xml", b"<Code>SlowDown</Code>"), ("json", b"Too Many Requests")])
def test_request_over_the_limit_gets_429_in_the_format_of_its_api(gcs, direct, api, words):
    gcs.put("data/x", b"bytes")
    gcs.request_limit = ONE_REQUEST

    admitted, refused = direct.get("data/x", api=api), direct.get("data/x", api=api)

    assert (admitted.body, refused.status) == (b"bytes", 429)
    assert words in refused.body
    assert "retry-after" not in refused.headers
    assert direct.stat("data/x").json()["error"]["errors"][0]["reason"] == "rateLimitExceeded"


def test_request_over_the_limit_has_no_effect_and_may_be_told_when_to_retry(gcs, direct):
    gcs.request_limit, gcs.retry_after = ONE_REQUEST, 3
    assert direct.put("data/x", b"first").status == 200

    refused = direct.put("data/x", b"second")

    assert (refused.status, refused.headers["retry-after"]) == (429, "3")
    gcs.request_limit = 0
    assert direct.get("data/x").body == b"first"
