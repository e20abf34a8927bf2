"""Hosts that differ from this one: in FIPS mode, with an old libcurl, or with a store that has dead addresses."""

import contextlib
import re
import socket

import pytest

from support.archive import unzstd, wal_key
from support.fault_proxy import Response
from support.marks import on_s3

pytestmark = on_s3


@pytest.fixture
def walc(walc, archive, proxy):
    return walc.using(archive.via(proxy.endpoint)).with_env(WALC_WORKER="off", WALC_RETRY_TIMEOUT="30")


def test_writing_and_deleting_need_no_md5_from_openssl(walc, proxy, archive, wal):
    walc = walc.with_library("without_md5.c")
    walc("wal-push", wal.path(wal.names[0]))
    assert unzstd(archive.get(wal_key(wal.names[0]))) == wal.read(wal.names[0])
    walc("check", "--store-only")
    checked = [request for request in proxy.requests if "content-md5" in request.headers]
    assert {request.method for request in checked if request.status == 200} == {"PUT", "POST"}


def test_a_libcurl_that_is_too_old_is_named(walc, wal, workdir):
    walc.with_library("old_libcurl.c")
    (workdir / "libcurl.so.4").symlink_to(walc.cwd / "old_libcurl.so")
    said = walc("wal-fetch", wal.names[0], "fetched", env={"LD_LIBRARY_PATH": workdir}, expect=200).stderr
    assert "7.61.1" in said and "needs 7.66.0" in said


@contextlib.contextmanager
def dead_addresses(port, drops_packets):
    """Listeners beside the proxy that never answer. With a full queue, the kernel drops new connections' packets."""
    with contextlib.ExitStack() as stack:
        for last in (2, 3, 4):
            address = (f"127.0.0.{last}", port)
            stack.enter_context(socket.create_server(address, backlog=0 if drops_packets else 16))
            if drops_packets:
                stack.enter_context(socket.create_connection(address))
        yield


@pytest.mark.parametrize("drops_packets", [True, False], ids=["drops-packets", "accepts-and-is-silent"])
def test_a_dead_address_is_tried_only_once(walc, proxy, drops_packets):
    def answer_and_hang_up(request):
        response = request.forward()
        response.headers["connection"] = "close"
        return response

    # Every request needs a new connection, and the first ones a new look at the addresses.
    proxy.on(None, None, lambda _: Response(500), times=3)
    proxy.on(None, None, answer_and_hang_up)
    walc = walc.with_library("several_addresses.c").with_env(AWS_ENDPOINT=f"http://store.test:{proxy.port}")
    with dead_addresses(proxy.port, drops_packets):
        said = walc("check", "--store-only", env={"WALC_STALL_TIMEOUT": "300ms", "WALC_LOG_LEVEL": "debug"}).stderr
    # On a busy machine the live address may be slow too, and then all are tried again.
    slow = len(proxy.requests) - len(re.findall(r": \d{3} \(\d+ bytes out", said))
    assert len(re.findall(r"no answer for \S+ \(\d+ bytes out", said)) <= 3 + 4 * slow
