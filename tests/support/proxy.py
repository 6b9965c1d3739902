import contextlib
import socket
import threading


class Proxy:
    """Passes a loopback port on to a server, and breaks a connection when told to."""

    def __init__(self, target):
        self.target = target
        self.cuts = 0
        self._cut_after = None
        self._clients = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_after(self, size, marker=b""):
        """Once: when the server has sent `size` more bytes, in a piece that holds `marker`."""
        self._cut_after, self._marker = size, marker

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                host, port = self.target.split(":")
                try:
                    server = socket.create_connection((host, int(port)))
                except OSError:
                    client.close()
                    continue
                for ends in [(client, server, False), (server, client, True)]:
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, from_server):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if from_server and self._cut_after is not None:
                    self._cut_after -= len(data)
                    if self._cut_after <= 0 and self._marker in data:
                        self._cut_after = None
                        self.cuts += 1
                        break
                sink.sendall(data)
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for client in self._clients:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
