"""Sends what is no valid packet to the first machine of `scripts/two-machines`."""

import random
import time

from roce import SERVER, header, open_at, sealed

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
