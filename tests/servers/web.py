"""A web server, which has ranges of files and no listings, and can be made to misbehave."""

import gzip
import time
import urllib.parse

import pytest

from tests.servers import Handler, serving


class Files(Handler):
    """``server.fault(target)`` gives None, a status, (a status, headers) or one of these words.

    short       half of the body is lost
    capped      a range has 100,000 bytes at most
    no ranges   the whole file comes
    no length   likewise, and its length is not said
    gzipped     likewise, and compressed on the way
    said gzip   ranges of the file as it is, but said to be compressed
    """

    def do_GET(self):
        server = self.server
        time.sleep(server.delay)
        server.requests.append((self.path, self.headers))
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        file, fault = server.folder / path.lstrip("/"), server.fault(self.path)
        if isinstance(fault, int | tuple) or not file.is_file():
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            server.log.append((path, 0))
            self.reply(status if isinstance(status, int) else 404, **headers)
            return

        size, headers, status = file.stat().st_size, {"ETag": f'"{file.stat().st_mtime_ns}"'}, 200
        span = range(size)
        if "Range" in self.headers and fault not in ("no ranges", "no length", "gzipped"):
            span = self.span(size)[: 100_000 if fault == "capped" else None]
            headers["Content_Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
            status = 206 if span else 416
        with file.open("rb") as source:
            source.seek(span.start)
            data = source.read(len(span))
        data = gzip.compress(data, 1) if fault == "gzipped" else data
        headers["Content_Encoding"] = "gzip" if fault in ("gzipped", "said gzip") else None
        headers["Content_Length"] = None if fault == "no length" else len(data)
        server.log.append((path, len(data)))
        self.reply(status, data[: len(data) // 2] if fault == "short" else data, **headers)


def serving_files(folder, delay=0, tls=None):
    return serving(Files, tls, folder=folder, delay=delay, requests=[], fault=lambda target: None)


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp", reason="the extra `remote` is not installed")
    with serving_files(tmp_path) as server:
        yield server
