"""OpenPGP and KMS. The row for libsodium is in backups.py."""

import random

from bench.backups import FAR, backup, restore
from bench.report import Figure
from bench.tools import WalC, WalG
from support.kms import Kms
from support.pgp import GnuPG
from support.sandbox import Sandbox


def _with_settings(kind, extra, *arguments):
    class Variant(kind):
        def settings(self, sandbox, archive, cluster):
            return {**super().settings(sandbox, archive, cluster), **extra}

    return Variant(*arguments)


def restore_of_wal_g(bench, tool):
    figures = []
    with Sandbox() as sandbox:
        key = GnuPG(sandbox).key("rsa").env
        for peer in (_with_settings(WalG, key, codec) for codec in ("lz4", "zstd") if WalG.binary):
            theirs = restore(bench, peer, FAR)
            ours = restore(bench, _with_settings(WalC, key), FAR, written_by=peer)
            bench.forget_archive(peer, "backup")
            figures += [Figure(f"{peer.name}, s", ours.wall),
                        Figure(f"{peer.name}, its time / ours", theirs.wall / ours.wall, least=1.5)]
    return figures


def kms(bench, tool):
    with Kms(bench.minio.access_key, bench.minio.secret_key) as service:
        # Whichever runs second pays more for fresh memory, so they take turns and leave no archive behind.
        variants, seconds = [_with_settings(WalC, {}), _with_settings(WalC, service.env)], {}
        for variant in random.sample(variants, 2):
            seconds[variant] = [work(bench, variant, FAR).wall for work in (backup, restore)]
            bench.forget_archive(variant, "backup")
        plain, sealed = (seconds[variant] for variant in variants)
    return [Figure(f"{work}, with KMS / plain", with_key / without, most=1.15)
            for work, without, with_key in zip(("backup", "restore"), plain, sealed)]
