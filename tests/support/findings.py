"""The archive's findings as a test sees them, and ways to damage what it holds."""

import json

from support.backups import BACKUPS, sentinel_key
from support.indexes import xxh3

FINDINGS = "wal-c/findings/"
DAMAGED = 3


def known_damage(archive):
    """The backups' names and the WAL's keys that are recorded as damaged."""
    return sorted(json.loads(archive.get(key))["object"] for key in archive.list(FINDINGS + "damaged-"))


def known_sound(archive):
    return sorted(json.loads(archive.get(key))["object"] for key in archive.list(FINDINGS + "sound-backup-"))


def forget_findings(archive):
    for key in archive.list(FINDINGS):
        archive.delete(key)


def vouch_for(archive, name):
    """Record a made-up backup, whose objects hold no real data, as having read back sound with its WAL."""
    sentinel = json.loads(archive.get(sentinel_key(name)))
    index = int(sentinel.get("WalC", {}).get("IndexHash", "0"), 16)
    fingerprint = xxh3(f"{name} {sentinel['LSN']} {sentinel['FinishLSN']} {index}".encode())
    for kind in ("backup", "wal"):
        archive.put(f"{FINDINGS}sound-{kind}-{fingerprint:016x}.json", json.dumps({"object": name}).encode())


def first_part(archive, name):
    return archive.list(f"{BACKUPS}{name}/tar_partitions/part_")[0]


def flip(archive, key, at=None):
    """Change one bit, by default in the middle, and return the sound content."""
    sound = archive.get(key)
    at = len(sound) // 2 if at is None else at
    archive.put(key, sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1:])
    return sound
