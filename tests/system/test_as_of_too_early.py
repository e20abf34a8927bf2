"""A time from before the archive began."""

from support.locks import make_lockable
from support.marks import on_s3

pytestmark = on_s3


def test_a_time_too_early_does_not_lead_to_init(walc, archive):
    make_lockable(archive)
    said = walc("undelete", "--as-of", "2001-01-01", expect=1).stderr
    assert "the time in --as-of" in said and "wal-c init" not in said
