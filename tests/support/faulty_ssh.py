"""Stands in for ssh, and relays SFTP through the real one with a fault that its environment describes.

FAULT_KIND strikes at request FAULT_AT, counted in the file FAULT_COUNT over all connections, and creates FAULT_MARK.
With FAULT_TYPE, only requests of that type count.
"""

import os
import signal
import struct
import subprocess
import sys
import threading

INIT, VERSION, STATUS, DATA = 1, 2, 101, 103
DENIED = 3

fault, point = os.environ["FAULT_KIND"], int(os.environ.get("FAULT_AT", 0))
counted = int(os.environ.get("FAULT_TYPE", 0))
ssh = subprocess.Popen([os.environ["REAL_SSH"], *sys.argv[1:]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
replying, doomed = threading.Lock(), set()


def packets(stream):
    while len(header := stream.read(4)) == 4:
        yield stream.read(struct.unpack(">I", header)[0])


def send(stream, packet):
    stream.write(struct.pack(">I", len(packet)) + packet)
    stream.flush()


def mark():
    open(os.environ["FAULT_MARK"], "w").close()


def is_struck(request):
    if not point or request[0] == INIT or counted not in (0, request[0]):
        return False
    try:
        count = os.open(os.environ["FAULT_COUNT"], os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return False
    os.write(count, b".")
    number = os.lseek(count, 0, os.SEEK_CUR)
    os.close(count)
    return number == point or (number > point and "lasting" in fault)


def relay_requests():
    for request in packets(sys.stdin.buffer):
        if is_struck(request):
            mark()
            doomed.add(request[1:5])
        if fault == "denied once" and request[1:5] in doomed:
            with replying:
                send(sys.stdout.buffer, bytes([STATUS]) + request[1:5] + struct.pack(">III", DENIED, 0, 0))
        else:
            send(ssh.stdin, request)
    ssh.stdin.close()


threading.Thread(target=relay_requests, daemon=True).start()
if fault == "banner":
    sys.stdout.buffer.write(b"Welcome to the backup host!\n")
for reply in packets(ssh.stdout):
    if reply[0] != VERSION and reply[1:5] in doomed:
        if fault == "SIGKILL":
            os.kill(os.getppid(), signal.SIGKILL)
        break
    if fault == "no fsync" and reply[0] == VERSION:
        reply = reply.replace(b"fsync@", b"other@")
    if fault == "short reads" and reply[0] == DATA and len(reply) > 9 + 5000:
        mark()
        reply = reply[:5] + struct.pack(">I", 5000) + reply[9:9 + 5000]
    with replying:
        send(sys.stdout.buffer, reply)
ssh.kill()
os._exit(255)
