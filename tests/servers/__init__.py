"""Real servers on loopback. No test here reaches any other address."""

import contextlib
import http.server
import os
import threading

#: Left to themselves, the stores' libraries look for their clouds, some as they are imported.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # which speaks gRPC, as our server does not
    "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy', '')}",
}


class Handler(http.server.BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    def span(self, size):
        """What the request's Range asks for, within a file of this size."""
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return range(first, min(last + 1, size))

    def log_message(self, *args):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, address):
        """Clients hang up on replies that they do not want."""


@contextlib.contextmanager
def serving(handler, tls=None, **attributes):
    with Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        vars(server).update(attributes, log=[], url=url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
