"""An S3 server on loopback, for the tests and the benchmark."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable
from typing import Self
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server


class S3Server:
    """Moto, with one bucket. It counts requests by kind."""

    bucket = "tables"

    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.counts: Counter[str] = Counter()
        self._app = create_backend_app("s3")
        self._one_at_a_time = threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        # With static credentials and an endpoint, a client asks no other address.
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }

    def _serve(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        # S3's conditional writes are atomic; Moto's are only if no other request runs.
        with self._one_at_a_time:
            body = b"".join(self._app(request, respond))
            is_listing = "list-type" in request["QUERY_STRING"]
            self.counts["LIST" if is_listing else request["REQUEST_METHOD"]] += 1
            self.counts["bytes read"] += len(body)
        return [body]

    def __enter__(self) -> Self:
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].create_bucket(self.bucket, "us-east-1")
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].reset()
