"""Bad networks and proxies, on loopback. Each passes connections on to one port of loopback, and to nothing else."""

import base64
import http.client
import random
import socket
import socketserver
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress

LOOPBACK = "127.0.0.1"


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes on unchanged. Use it in a ``with`` block, and dial ``port``."""

    daemon_threads = True
    chunk = 16_384

    def __init__(self, upstream):
        super().__init__((LOOPBACK, 0), None)
        self.upstream = upstream
        self.port = self.server_address[1]
        self.passed = 0
        """Bytes, in both directions."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        with suppress(OSError, http.client.HTTPException):
            self.serve(request)

    def serve(self, near):
        with socket.create_connection((LOOPBACK, self.upstream)) as far:
            self.join(near, far)

    def join(self, near, far):
        back = threading.Thread(target=self._pump, args=(far, near, "down"), daemon=True)
        back.start()
        self._pump(near, far, "up")
        back.join()

    def lets_through(self, data, direction):
        return True

    def _pump(self, source, sink, direction):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while (data := source.recv(self.chunk)) and self.lets_through(data, direction):
                sink.sendall(data)
                self.passed += len(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Cutting(Relay):
    """Breaks the connection at a share of the chunks that it reads, in either direction."""

    def __init__(self, upstream, share=0.03):
        super().__init__(upstream)
        self.cuts = 0
        self._share = share
        self._random = random.Random(0)

    def lets_through(self, data, direction):
        is_cut = self._random.random() < self._share
        self.cuts += is_cut
        return not is_cut


class Slow(Relay):
    """All connections together get so many bytes a second in each direction."""

    chunk = 4096

    def __init__(self, upstream, rate=40_000):
        super().__init__(upstream)
        self._rate = rate
        self._free_at = {"up": 0.0, "down": 0.0}
        self._lock = threading.Lock()

    def lets_through(self, data, direction):
        with self._lock:
            arrival = max(self._free_at[direction], time.monotonic()) + len(data) / self._rate
            self._free_at[direction] = arrival
        time.sleep(max(arrival - time.monotonic(), 0))
        return True


class Forgetful(Relay):
    """Reads the requests inside TLS, passes each on, and loses the responses that ``loses`` picks.

    ``loses`` gets the route and the number of the response among those of that route. The connection is then
    closed, or with ``silent`` left open without a word.
    """

    def __init__(self, upstream, tls, ca, loses, silent=False):
        super().__init__(upstream)
        self.lost = []
        self._tls = tls
        self._trust = ssl.create_default_context(cafile=ca)
        self._loses = loses
        self._silent = silent
        self._counts = Counter()

    def serve(self, near):
        far = http.client.HTTPSConnection(LOOPBACK, self.upstream, context=self._trust)
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with self._tls.wrap_socket(near, server_side=True) as inside, inside.makefile("rb") as requests:
                while (line := requests.readline()) and self._pass_on(line, requests, far, inside):
                    pass
        finally:
            far.close()

    def _pass_on(self, line, requests, far, inside):
        path = line.split()[1].decode()
        headers = http.client.parse_headers(requests)
        far.request("POST", path, requests.read(int(headers["content-length"])), dict(headers))
        response = far.getresponse()
        body = response.read()
        route = path.rpartition("/")[2]
        if body or route != "pull-messages":  # an empty poll has nothing to lose
            self._counts[route] += 1
            if self._loses(route, self._counts[route]):
                self.lost.append(route)
                if self._silent:
                    requests.read()
                return False
        head = [f"HTTP/1.1 {response.status} -", *(f"{name}: {value}" for name, value in response.getheaders())]
        inside.sendall("\r\n".join([*head, "", ""]).encode() + body)
        return True


class ConnectProxy(Relay):
    """An HTTP proxy that takes any name for ``upstream``. It may want a password, or answer every request alike."""

    def __init__(self, upstream, login=None, always=None):
        super().__init__(upstream)
        self.asked = []
        """The address in each request."""
        self._login = login and "Basic " + base64.b64encode(login.encode()).decode()
        self._always = always

    def serve(self, near):
        with near.makefile("rb", buffering=0) as request:
            method, address, _ = request.readline().decode().split()
            headers = http.client.parse_headers(request)
        assert method == "CONNECT"
        self.asked.append(address)
        if self._always:
            near.sendall(f"HTTP/1.1 {self._always}\r\nContent-Length: 0\r\n\r\n".encode())
        elif headers["proxy-authorization"] != self._login:
            near.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
        else:
            self._tunnel(near)

    def _tunnel(self, near):
        try:
            far = socket.create_connection((LOOPBACK, self.upstream))
        except ConnectionRefusedError:
            near.sendall(b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n")
            return
        with far:
            near.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self.join(near, far)


class Intercepting(ConnectProxy):
    """A proxy that answers TLS itself, with a certificate of its own."""

    def __init__(self, tls):
        super().__init__(upstream=None)
        self._tls = tls

    def _tunnel(self, near):
        near.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self._tls.wrap_socket(near, server_side=True).close()


class SocksProxy(Relay):
    """A SOCKS5 proxy without a password, which takes any name for ``upstream``."""

    def serve(self, near):
        near.recv(256)
        near.sendall(b"\x05\x00")
        near.recv(512)
        near.sendall(b"\x05\x00\x00\x01" + bytes(6))
        super().serve(near)
