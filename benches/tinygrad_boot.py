"""tinygrad's boot to a first result, against egpusim and against recorded replies.

Run it with a Python that has tinygrad 0.14.0: tinygrad_boot.py EGPUSIM [ROUNDS [FILE.gz]]
FILE.gz gets the recording: each request and its reply, each after its length as a u32.
"""

import gzip
import os
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable

PROGRAM = "from tinygrad import Tensor; assert (Tensor([1, 2]) + Tensor([3, 4])).tolist() == [4, 6]"
WITH_PAYLOAD, POSTED, WITH_DATA = {0, 7, 10}, {7, 10}, {0, 6, 8, 9}

# Takes a request's header and payload, and gives its reply.
Answer = Callable[[bytes, bytes], bytes]


def serve_one(listener: socket.socket, answer: Answer) -> None:
    client, _ = listener.accept()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with client, client.makefile("rb") as requests:
        while header := requests.read(33):
            size = struct.unpack_from("<Q", header, 17)[0] if header[0] in WITH_PAYLOAD else 0
            if reply := answer(header, requests.read(size)):
                client.sendall(reply)


def boot(egpusim: str, port: int) -> float:
    start = time.perf_counter()
    launcher = [egpusim, "tinygrad", "--connect", f"127.0.0.1:{port}", "--"]
    subprocess.run([*launcher, sys.executable, "-c", PROGRAM], check=True)
    return time.perf_counter() - start


def boot_against(egpusim: str, answer: Answer) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_one, args=(listener, answer), daemon=True).start()
        return boot(egpusim, listener.getsockname()[1])


def record(egpusim: str, port: int) -> list[tuple[bytes, bytes]]:
    """Each request, and the reply that it got."""
    exchanges = []
    with socket.create_connection(("127.0.0.1", port)) as server, server.makefile("rb") as stream:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def relay(header: bytes, payload: bytes) -> bytes:
            server.sendall(header + payload)
            reply = b"" if header[0] in POSTED else stream.read(17)
            if reply and (reply[0] or header[0] in WITH_DATA):
                reply += stream.read(struct.unpack_from("<Q", reply, 1)[0])
            exchanges.append((header + payload, reply))
            return reply

        boot_against(egpusim, relay)
    return exchanges


def replay(exchanges: list[tuple[bytes, bytes]]) -> Answer:
    left = defaultdict(list)
    for request, reply in reversed(exchanges):
        left[request[:33]].append(reply)

    def answer(header: bytes, _payload: bytes) -> bytes:
        if header[0] in POSTED:
            return b""
        answers = left[header]
        return answers.pop() if len(answers) > 1 else answers[0]

    return answer


def save(exchanges: list[tuple[bytes, bytes]], path: str) -> None:
    parts = (struct.pack("<I", len(part)) + part for exchange in exchanges for part in exchange)
    with open(path, "wb") as file:
        file.write(gzip.compress(b"".join(parts), mtime=0))


def main(egpusim: str, rounds: str = "5", path: str = "") -> None:
    command = [egpusim, "serve", "--remote-pci", "127.0.0.1:0"]
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "EGPUSIM_HOME": home}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
            try:
                assert server.stdout is not None
                port = int(server.stdout.readline().split(b":")[-1])
                exchanges = record(egpusim, port)
                if path:
                    save(exchanges, path)
                pairs = [
                    (boot(egpusim, port), boot_against(egpusim, replay(exchanges)))
                    for _ in range(int(rounds))
                ]
            finally:
                server.terminate()
    simulated, recorded = (statistics.median(times) for times in zip(*pairs))
    print(f"egpusim {simulated:.2f} s, recorded {recorded:.2f} s, ratio {simulated / recorded:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
