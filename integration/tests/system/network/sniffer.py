"""Runs a command, and checks the RoCE packets that come in meanwhile against their IP headers."""

import socket
import struct
import subprocess
import sys

from roce import SERVER, invariant_crc

IPV4 = 0x0800

link = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
link.bind(("wire1", IPV4))
subprocess.run(sys.argv[1:], check=True)

link.setblocking(False)
identifications, classes = [], set()
while True:
    try:
        packet = link.recv(1 << 16)
    except BlockingIOError:
        break
    if packet[9] == socket.IPPROTO_UDP and packet[22:24] == struct.pack(">H", SERVER[1]):
        identification, flags = struct.unpack(">HH", packet[4:8])
        assert flags == 0x4000, "only don't fragment is to be set"
        assert packet[-4:] == invariant_crc(packet[:-4]), identifications
        identifications.append(identification)
        classes.add(packet[1])
print("identifications:", *identifications)
print("traffic classes:", *sorted(classes))
