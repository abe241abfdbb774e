"""RoCEv2 on IPv4, independent of SoftIB's own code."""

import socket
import struct
import zlib

SERVER = ("10.77.0.1", 4791)


def open_at(address):
    sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sender.bind((address, 0))
    return sender


def invariant_crc(ip_packet):
    """Of a packet without its CRC. The fields that routers change count as all ones."""
    covered = bytearray(ip_packet)
    for variant in (1, 8, 10, 11, 26, 27, 32):
        covered[variant] = 0xFF
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + covered))


def sealed(sender, packet):
    address, port = sender.getsockname()
    length = 8 + len(packet) + 4
    ends = socket.inet_aton(address) + socket.inet_aton(SERVER[0])
    ip = struct.pack(">BBHHHBBH", 0x45, 0, 20 + length, 0, 0x4000, 0, 17, 0) + ends
    return packet + invariant_crc(ip + struct.pack(">HHHH", port, SERVER[1], length, 0) + packet)


def header(opcode, queue_pair, sequence_number=0):
    return struct.pack(">BBHII", opcode, 0, 0xFFFF, queue_pair, sequence_number)
