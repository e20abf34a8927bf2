"""`restore --delta` over a directory that is stale, half restored or a failed primary's."""

import io
import os
import random
import re
import tarfile

import pytest

from support.archive import unzstd
from support.backups import BACKUPS, FIRST_PART, PAGE, Gate, add_rows, back_up, file_of, lose, overwrite
from support.fault_proxy import FaultProxy
from support.marks import on_s3
from support.processes import run
from support.recovery import await_data, conninfo, contents
from support.waiting import wait_until


def zstd_frames(data):
    start = 0
    while start < len(data):
        flags = data[start + 4]
        single_segment = flags >> 5 & 1
        end = start + 6 - single_segment + (single_segment, 2, 4, 8)[flags >> 6]
        last = False
        while not last:
            block = int.from_bytes(data[end : end + 3], "little")
            last, repeats_one_byte = block & 1, block & 6 == 2
            end += 3 + (1 if repeats_one_byte else block >> 3)
        end += 4 if flags & 4 else 0
        yield data[start:end]
        start = end


def differing_offsets(stream, directory):
    """Where in a tar stream the pages start that the directory does not have."""
    with tarfile.open(fileobj=io.BytesIO(stream)) as tar:
        for entry in filter(tarfile.TarInfo.isfile, tar):
            path = directory / entry.name.lstrip("/")
            wanted, present = tar.extractfile(entry).read(), path.read_bytes() if path.exists() else b""
            for at in range(0, entry.size, PAGE):
                if not present[at : at + PAGE].startswith(wanted[at : at + PAGE]):
                    yield entry.offset_data + at


def size_of_differing_frames(part, directory):
    """Worked out from the part alone, so that it does not depend on the index."""
    frames = [(len(frame), unzstd(frame)) for frame in zstd_frames(part)]
    offsets = list(differing_offsets(b"".join(content for _, content in frames), directory))
    total = start = 0
    for stored, content in frames:
        total += stored * any(start <= offset < start + len(content) for offset in offsets)
        start += len(content)
    return total


def bytes_requested(proxy):
    ranges = [each.headers["range"] for each in proxy.requests if each.matches("GET", "tar_partitions/")]
    return sum(int(last) - int(first) + 1 for first, last in (re.findall(r"\d+", text) for text in ranges))


@on_s3
@pytest.mark.thorough
def test_only_frames_with_a_differing_page_are_downloaded(primary, clusters, walc, archive, workdir):
    stale = workdir / "stale"
    add_rows(add_rows(primary, "shrinks"), "dropped")
    primary.sql("CREATE TABLE big AS SELECT n, md5(n::text) FROM generate_series(1, 300000) n", "VACUUM big")
    table, dropped = (stale / file_of(primary, name).relative_to(primary.data) for name in ("big", "dropped"))
    walc("backup-fetch", stale, back_up(walc, primary))
    primary.sql("UPDATE big SET md5 = '' WHERE n % 100000 = 5", "DROP TABLE dropped")
    primary.sql("DELETE FROM shrinks WHERE id > 10", "VACUUM shrinks")
    name = back_up(walc, add_rows(primary, "new"))
    expected = lose(add_rows(primary, "new"))

    # Damage that neither size, time nor the page's LSN shows.
    status = table.stat()
    for page in random.Random(1).sample(range(status.st_size // PAGE), 3):
        overwrite(table, page * PAGE + 5000, b"rot")
    os.utime(table, ns=(status.st_atime_ns, status.st_mtime_ns))

    parts = [archive.get(key) for key in archive.list(f"{BACKUPS}{name}/tar_partitions/")]
    needed = sum(size_of_differing_frames(part, stale) for part in parts)
    with FaultProxy(archive.minio) as proxy:
        result = walc.using(archive.via(proxy.endpoint))("restore", stale, "--delta", "--json").json
        downloaded = bytes_requested(proxy)
        print(f"downloaded {downloaded} bytes for {needed} in differing frames, of {sum(map(len, parts))}")
        assert result["downloaded"] == downloaded <= 1.1 * needed < 0.7 * sum(map(len, parts))
        assert not dropped.exists()
        restored = clusters.adopt(stale).start()
        restored.wait_for_promotion()
        assert restored.fingerprint() == expected
        restored.assert_intact()


@on_s3
def test_an_interrupted_delta_cannot_start_and_resumes(primary, clusters, walc, archive, workdir):
    primary.create_tablespace("fast")
    back_up(walc, add_rows(primary, options="TABLESPACE fast"))
    add_rows(primary).archive_wal()
    expected = primary.fingerprint()
    primary.stop()
    with Gate(walc, archive, "GET", FIRST_PART) as gate:
        gate.reached_by(gate.walc.start("restore", primary.data, "--delta")).kill()
    primary.start(expect=1)
    restored = clusters.restore(walc, name=primary.data.name)
    assert restored.fingerprint() == expected
    restored.assert_intact()


def test_a_failed_primary_rejoins_and_keeps_its_unarchived_wal(primary, clusters, walc):
    location = primary.create_tablespace("fast")
    back_up(walc, add_rows(primary, options="TABLESPACE fast"))
    replica = clusters.restore(walc, "--standby", "-T", f"{location}={location}2")
    add_rows(primary).archive_wal()
    primary.configure(archive_command="false")
    add_rows(add_rows(primary), "lost").sql("CHECKPOINT")
    unarchived = primary.data / "pg_wal" / primary.switch_wal()
    primary.stop("immediate")
    segment = unarchived.read_bytes()

    walc("promote", replica.data)
    add_rows(replica).archive_wal()
    options = ("--delta", "--standby", "--primary", conninfo(replica))
    rejoined = clusters.restore(walc, *options, name=primary.data.name)
    expected = add_rows(replica).fingerprint()
    await_data(rejoined, expected)
    assert [link.resolve() for link in rejoined.data.glob("pg_tblspc/*")] == [location]
    [kept] = rejoined.data.glob(f"pg_wal/wal-c.unarchived/*/{unarchived.name}")
    assert kept.read_bytes() == segment

    lose(replica)
    wait_until(lambda: not rejoined.sql("SELECT 1 FROM pg_stat_wal_receiver WHERE status = 'streaming'"))
    walc("promote", rejoined.data)
    assert rejoined.fingerprint() == expected
    rejoined.assert_intact()


def test_it_changes_nothing_that_is_not_its_own(primary, clusters, walc, workdir):
    location = primary.create_tablespace("fast")
    back_up(walc, add_rows(add_rows(primary, options="TABLESPACE fast"), "plain"))
    expected = add_rows(add_rows(primary), "plain").fingerprint()
    primary.archive_wal()
    primary.stop()
    stranger = clusters.new(own_identity=True).data
    documents, snapshot = workdir / "documents", workdir / "snapshot"
    documents.mkdir()
    (documents / "PG_VERSION").write_text("mine")
    run("cp", "-al", primary.data, snapshot)
    before = [contents(path) for path in (stranger, documents, primary.data, location)]

    for directory, complaint in (
        (stranger, "holds another cluster"),
        (documents, "neither a data directory nor an unfinished restore"),
        (snapshot, "-T "),
    ):
        assert complaint in walc("restore", directory, "--delta", expect=1).stderr
    copy = clusters.restore(walc, "--delta", "--as-copy", "-T", f"{location}={location}2", name=snapshot.name)
    assert copy.fingerprint() == expected
    add_rows(add_rows(copy), "plain").stop()
    assert [contents(path) for path in (stranger, documents, primary.data, location)] == before


def test_a_tablespace_younger_than_the_backup_is_left_alone(primary, clusters, walc):
    back_up(walc, primary)
    location = primary.create_tablespace("late")
    add_rows(primary, options="TABLESPACE late").archive_wal()
    expected = primary.fingerprint()
    primary.stop()
    before = contents(location)
    assert f'no tablespace at "{location}"' in walc("restore", primary.data, "--delta").stderr
    primary.start().wait_for_promotion()
    assert primary.fingerprint() == expected and contents(location) == before
