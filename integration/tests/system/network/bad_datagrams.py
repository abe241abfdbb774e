"""Sends what is no valid packet to the first machine of `scripts/two-machines`."""

import random
import socket
import struct
import time
import zlib

SERVER = ("10.77.0.1", 4791)


def open_at(address):
    sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sender.bind((address, 0))
    return sender


def sealed(sender, packet):
    """Appends the invariant CRC, for which the fields that routers change are all ones."""
    address, port = sender.getsockname()
    length = 8 + len(packet) + 4
    ends = socket.inet_aton(address) + socket.inet_aton(SERVER[0])
    ip = struct.pack(">BBHHHBBH", 0x45, 0xFF, 20 + length, 0, 0x4000, 0xFF, 17, 0xFFFF) + ends
    udp = struct.pack(">HHHH", port, SERVER[1], length, 0xFFFF)
    covered = b"\xff" * 8 + ip + udp + packet[:4] + b"\xff" + packet[5:]
    return packet + struct.pack("<I", zlib.crc32(covered))


def header(opcode, queue_pair):
    return struct.pack(">BBHII", opcode, 0, 0xFFFF, queue_pair, 0)


listed, unlisted = open_at("10.77.0.2"), open_at("10.77.0.3")
send = header(0x04, 0xABCDEF) + b"data"
unlisted.sendto(sealed(unlisted, send), SERVER)
for datagram in (sealed(listed, send), send + b"crc?", b"", send[:7], send + bytes(60_000)):
    listed.sendto(datagram, SERVER)

draw = random.Random(1)
for opcode in range(256):
    packet = header(opcode, draw.choice((0, 1, 16))) + draw.randbytes(4 * draw.randrange(80))
    listed.sendto(sealed(listed, packet), SERVER)
    # A receiver that is overrun would never see them.
    time.sleep(0.001)
