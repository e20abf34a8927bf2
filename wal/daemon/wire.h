/*
 * WAL-G's daemon protocol, on a Unix stream socket. wal-c-client includes this too, so it needs only libc.
 *
 * A request is a type byte, a big-endian 16-bit length that counts these three bytes too, and a body. The
 * reply is one byte. We follow DAEMON_FAILED with the reason, which WAL-G's client never reads.
 */
#pragma once

enum {
    DAEMON_CHECK = 'C', /* the connection stays open */
    DAEMON_PUSH = 'F',  /* the body is the file's name */
    DAEMON_FETCH = 'f', /* a count of 2, then the name and the destination, each after a 16-bit length */

    DAEMON_DONE = 'O',
    DAEMON_ABSENT = 'N',
    DAEMON_FAILED = 'E',

    DAEMON_HEAD_SIZE = 3,
    DAEMON_LARGEST_REQUEST = 0xFFFF,
};
