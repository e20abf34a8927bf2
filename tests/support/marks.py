"""Decorators that choose what the `archive` and `postgres` fixtures stand for."""

import pytest

from support.installations import ONLY_POSTGRES


def on_stores(*kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


def on_versions(*majors):
    majors = [int(ONLY_POSTGRES)] if ONLY_POSTGRES else majors
    return pytest.mark.parametrize("postgres", majors, indirect=True, ids="pg{}".format)


on_s3 = on_stores("s3")
on_both_stores = on_stores("directory", "s3")
on_all_versions = on_versions(13, 15, 18)
