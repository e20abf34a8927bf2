"""faulty_ssh.py FAULT MARK SSH...: relays SFTP through the real ssh, and creates MARK when the fault strikes."""

import os
import struct
import subprocess
import sys
import threading

VERSION, READ, WRITE, RENAME, DATA = 2, 5, 6, 18, 103
# The connection ends, once, in place of the reply to this request and after this many of its kind.
CUTS = {"cut-read": (READ, 2), "cut-write": (WRITE, 0), "cut-rename": (RENAME, 0)}

fault, mark, *command = sys.argv[1:]
ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
kinds = {}


def packets(stream):
    while header := stream.read(4):
        yield stream.read(struct.unpack(">I", header)[0])


def send(stream, packet):
    stream.write(struct.pack(">I", len(packet)) + packet)
    stream.flush()


def strike():
    open(mark, "w").close()


def relay_requests():
    for packet in packets(sys.stdin.buffer):
        kinds[packet[1:5]] = packet[0]
        send(ssh.stdin, packet)
    ssh.stdin.close()


threading.Thread(target=relay_requests, daemon=True).start()
kind, spared = CUTS.get(fault, (None, 0))
if fault == "banner":
    sys.stdout.buffer.write(b"Welcome to the backup host!\n")
for reply in packets(ssh.stdout):
    if reply[0] != VERSION and kinds[reply[1:5]] == kind and not os.path.exists(mark):
        spared -= 1
        if spared < 0:
            strike()
            break
    if fault == "no-fsync" and reply[0] == VERSION:
        reply = reply.replace(b"fsync@", b"other@")
    if fault == "short-reads" and reply[0] == DATA and len(reply) > 9 + 5000:
        strike()
        reply = reply[:5] + struct.pack(">I", 5000) + reply[9:9 + 5000]
    send(sys.stdout.buffer, reply)
ssh.kill()
os._exit(255)
