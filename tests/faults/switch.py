"""A network between namespaces that loses, doubles and reorders packets, or cuts a path.

Not every kernel has netem, so the packets pass through TUN devices and a thread.
"""

import fcntl
import os
import select
import struct
import threading
from collections import Counter
from contextlib import suppress

_TUNSETIFF, _TUN_WITHOUT_INFO = 0x400454CA, 0x1001
_SOURCE, _DESTINATION = 15, 19  # The last byte of each address in an IPv4 header.


class Switch:
    def __init__(self, spaces, chance):
        """The namespaces get 192.0.2.1 and onwards, and are known by that last number."""
        self.loss = 0
        self.cut = set()
        """Pairs of a source and a destination."""
        self.dropped = Counter()
        self._chance, self._ports, self._held = chance, {}, []
        for number, space in enumerate(spaces, 1):
            with space.entered():
                port = self._ports[number] = os.open("/dev/net/tun", os.O_RDWR)
                fcntl.ioctl(port, _TUNSETIFF, struct.pack("16sH22x", b"wan", _TUN_WITHOUT_INFO))
            space.ip(f"address add 192.0.2.{number}/24 dev wan")
            space.ip("link set wan up")
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self):
        self._closed.set()
        self._thread.join()
        for port in self._ports.values():
            os.close(port)

    def _run(self):
        while not self._closed.is_set():
            ready, _, _ = select.select(self._ports.values(), [], [], 0.05)
            late, self._held = self._held, []
            for port in ready:
                self._route(os.read(port, 1 << 16))
            for packet in late:
                self._deliver(packet)

    def _route(self, packet):
        if packet[0] >> 4 != 4:
            return
        if (packet[_SOURCE], packet[_DESTINATION]) in self.cut:
            self.dropped["cut"] += 1
            return
        if self._chance.random() < self.loss:
            self.dropped["lost"] += 1
        else:
            self._deliver(packet)
        if self._chance.random() < self.loss / 4:
            self._held.append(packet)

    def _deliver(self, packet):
        with suppress(KeyError):
            os.write(self._ports[packet[_DESTINATION]], packet)
