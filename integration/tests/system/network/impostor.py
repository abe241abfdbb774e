"""Plays the client of `ibv_rc_pingpong`, with packets from the right and the wrong address."""

import socket
import struct

from roce import SERVER, header, open_at, sealed

SEND_ONLY, WRITE_ONLY = 0x04, 0x0A
OWN_GID = socket.inet_pton(socket.AF_INET6, "::ffff:10.77.0.2").hex()

with socket.create_connection((SERVER[0], 18515)) as exchange:
    exchange.sendall(f"0000:000123:000000:{OWN_GID}\0".encode())
    queue_pair = int(exchange.recv(52, socket.MSG_WAITALL).split(b":")[1], 16)
    exchange.sendall(b"done\0")

# Were the stranger's packet taken, the write would be a duplicate, and would not be refused.
stranger, peer = open_at("10.77.0.3"), open_at("10.77.0.2")
stranger.sendto(sealed(stranger, header(SEND_ONLY, queue_pair) + b"data"), SERVER)
write = header(WRITE_ONLY, queue_pair) + struct.pack(">QII", 0x1000, 0xBAD, 4) + b"data"
peer.sendto(sealed(peer, write), SERVER)
