"""Loopback ports that no other test process will pick."""

import random
import socket

# Below the range from which the kernel serves outgoing connections.
_CANDIDATES = range(20000, 32000)
_claims = []
# More than a test uses at once, and well within the usual limit on open files.
_MOST_CLAIMS = 500


def free_port():
    """Return an unused port, which stays this process's own for as long as a test may need it."""
    for port in random.SystemRandom().sample(_CANDIDATES, 200):
        # An abstract socket is a machine-wide lock that vanishes with its holder.
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0wal-c-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MOST_CLAIMS:
            _claims.pop(0).close()
        return port
    raise RuntimeError("found no free port")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
