"""The other ends of telemetry: a collector of spans, and a scraper of metrics."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families


@dataclass
class Collector:
    url: str = ""
    spans: list = field(default_factory=list)
    """Pairs of a process's name and a span."""

    def named(self, name):
        return [span for _, span in self.spans if span.name == name]

    def path_to(self, span):
        """From the root down, as "process: name". It starts with None while a link is missing."""
        by_id = {each.span_id: (process, each) for process, each in self.spans}
        path, next_id = [], span.span_id
        while next_id in by_id:
            process, each = by_id[next_id]
            assert each.trace_id == span.trace_id
            path.insert(0, f"{process}: {each.name}")
            next_id = each.parent_span_id
        return [None, *path] if next_id else path


@contextmanager
def otlp_collector():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for sent in ExportTraceServiceRequest.FromString(body).resource_spans:
                facts = {each.key: each.value.string_value for each in sent.resource.attributes}
                for scope in sent.scope_spans:
                    collector.spans.extend((facts["service.name"], span) for span in scope.spans)
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        collector.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield collector
        finally:
            server.shutdown()


def scrape(address):
    """Values by series, written as `name{value,value}` with the labels in alphabetical order."""
    page = urllib3.request("GET", f"http://{address}/metrics", retries=False).data.decode()
    return {
        f"{sample.name}{{{','.join(v for _, v in sorted(sample.labels.items()))}}}": sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }


def wait_for(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result
