"""What is particular to S3: its URL, its bucket, outages and refusals."""

import socket
import threading
import traceback
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pressrun.runtime.blobs.opening import open_blobs
from pressrun.runtime.errors import DataLoss, FailedPrecondition, InvalidArgument, Unavailable
from pressrun.runtime.settings import Settings
from tests.support.servers import Minio


def connect(url):
    return open_blobs(Settings(s3_url=url))


@pytest.fixture
def bucket():
    return f"new-{uuid.uuid4().hex}"


@contextmanager
def store_that_answers(status, body, length=None):
    """A store whose server lists nothing, begins uploads, and gives one answer to all else."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if "list-type" in self.path:
                self.answer(200, b"<ListBucketResult><Name>reports</Name></ListBucketResult>")
            elif "?uploads" in self.path:
                self.answer(200, b"<Result><UploadId>1</UploadId></Result>")
            else:
                requests.append(self.path)
                self.answer(status, body, length)

        do_PUT = do_POST = do_DELETE = do_GET

        def answer(self, status, body, length=None):
            self.send_response(status)
            is_xml = body.startswith(b"<")
            self.send_header("Content-Type", "application/xml" if is_xml else "text/plain")
            self.send_header("Content-Length", str(length or len(body)))
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield connect(f"http://k:s@127.0.0.1:{server.server_port}/reports?region=x"), requests
        finally:
            server.shutdown()


def test_bucket_is_created_and_prefixes_keep_stores_apart(minio, bucket):
    live = connect(f"{minio.url(bucket)}/reports/live/?region=us-east-1")
    trial = connect(f"{minio.url(bucket)}/reports/trial")

    live.put("a/1", b"live")
    trial.put("a/2", b"trial")

    stored = minio.client().list_objects(bucket, recursive=True)
    assert [found.object_name for found in stored] == ["reports/live/a/1", "reports/trial/a/2"]
    assert [blob.key for blob in live.list("a/")] == ["a/1"]


def test_lost_bucket_holds_nothing_until_a_write_creates_it(minio, bucket):
    blobs = connect(minio.url(bucket))
    minio.client().remove_bucket(bucket)

    with pytest.raises(DataLoss):
        blobs.get("a/1")
    blobs.delete(["a/1"])
    assert list(blobs.list("a/")) == []

    blobs.put("a/1", b"x")
    assert blobs.get("a/1") == b"x"


def test_credentials_are_percent_decoded(s3_url):
    blobs = connect(s3_url.replace("pressrun:minio-test", "%70ressrun:minio%2Dtest"))

    blobs.put("a", b"x")

    assert blobs.get("a") == b"x"


@pytest.mark.parametrize("right", [Minio.secret_key, Minio.access_key])
def test_wrong_credentials_are_a_permanent_error_that_does_not_show_them(s3_url, right):
    wrong = uuid.uuid4().hex
    with pytest.raises(FailedPrecondition, match="key and secret in PRESSRUN_S3_URL") as refusal:
        connect(s3_url.replace(right, wrong))

    shown = "".join(traceback.format_exception(refusal.value))
    assert wrong not in shown
    assert Minio.secret_key not in shown


def test_store_opens_while_s3_is_down_and_works_once_it_is_up(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("PRESSRUN_S3_ATTEMPTS", "1")
    with Minio() as server:
        server.stop()
        blobs = connect(server.url(bucket))
        for call in (
            lambda: blobs.put("a/1", b"x"),
            lambda: blobs.get("a/1"),
            lambda: blobs.download("a/1", tmp_path / "out"),
            lambda: list(blobs.list("a/")),
            lambda: blobs.delete(["a/1"]),
        ):
            with pytest.raises(Unavailable, match="no connection"):
                call()
        server.start()

        blobs.put("a/1", b"x")
        assert blobs.get("a/1") == b"x"


def test_silent_server_is_unavailable_and_names_the_setting(monkeypatch):
    monkeypatch.setenv("PRESSRUN_S3_READ_SECONDS", "0.02")
    monkeypatch.setenv("PRESSRUN_S3_ATTEMPTS", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        blobs = connect(f"http://k:s@127.0.0.1:{silent.getsockname()[1]}/reports")

        with pytest.raises(Unavailable, match="PRESSRUN_S3_READ_SECONDS"):
            blobs.get("a")


def test_answer_that_breaks_off_is_unavailable_and_leaves_no_file(tmp_path):
    with store_that_answers(200, b"half", length=8) as (blobs, _), pytest.raises(Unavailable):
        blobs.download("a", tmp_path / "out")

    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("status", "body", "kind", "words", "tries"),
    [
        (503, b"<Error><Code>SlowDown</Code></Error>", Unavailable, "SlowDown", 3),
        (502, b"Bad gateway", Unavailable, "server error", 3),
        (507, b"<Error><Code>XMinioStorageFull</Code></Error>", Unavailable, "is full", 1),
        (404, b"Not found", FailedPrecondition, "does not answer like S3", 1),
    ],
)
def test_refusals_are_told_apart_and_passing_ones_are_retried(status, body, kind, words, tries):
    with store_that_answers(status, body) as (blobs, requests), pytest.raises(kind, match=words):
        blobs.put("a", b"x")

    assert len(requests) == tries


@pytest.mark.parametrize(
    ("body", "words"),
    [(b"<Error><Code>InternalError</Code></Error>", "join the parts"), (b"  ", "cut short")],
)
def test_an_upload_that_fails_after_its_200_is_not_taken_for_stored(body, words):
    with store_that_answers(200, body) as (blobs, _), pytest.raises(Unavailable, match=words):
        blobs.put("a", bytes(17 * 2**20))


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:s3cret@127.0.0.1:1/reports",
        "http://127.0.0.1:1/reports",
        "http://key:s3cret/more@127.0.0.1:1/reports",
        "http://key:s3cret@127.0.0.1:1",
        "http://key:s3cret@127.0.0.1:1/Reports",
        "http://key:s3cret@127.0.0.1:1/reports/../x",
        "http://key:s3cret@127.0.0.1:1/reports?zone=x",
        "http://key:s3cret@127.0.0.1:1/reports?region=a%20b",
    ],
)
def test_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(InvalidArgument, match="PRESSRUN_S3_URL") as refusal:
        connect(url)

    assert "s3cret" not in str(refusal.value)
