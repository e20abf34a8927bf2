/* The packets of SFTP version 3. Numbers are big-endian, and a string is its length and its bytes. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"

#define SFTP_VERSION_NUMBER 3
#define SFTP_LARGEST_PACKET (1 * MIB)

typedef enum {
    SFTP_INIT = 1,
    SFTP_VERSION = 2,
    SFTP_OPEN = 3,
    SFTP_CLOSE = 4,
    SFTP_READ = 5,
    SFTP_WRITE = 6,
    SFTP_FSTAT = 8,
    SFTP_OPENDIR = 11,
    SFTP_READDIR = 12,
    SFTP_REMOVE = 13,
    SFTP_MKDIR = 14,
    SFTP_RMDIR = 15,
    SFTP_STAT = 17,
    SFTP_RENAME = 18,
    SFTP_STATUS = 101,
    SFTP_HANDLE = 102,
    SFTP_DATA = 103,
    SFTP_NAME = 104,
    SFTP_ATTRS = 105,
    SFTP_EXTENDED = 200,
    SFTP_EXTENDED_REPLY = 201,
} sftp_type;

void packet_put_u32(buf *out, uint32_t value);
void packet_put_u64(buf *out, uint64_t value);
void packet_put_bytes(buf *out, const void *data, size_t length);
void packet_put_text(buf *out, const char *text);
/* Attributes that give only the permissions. */
void packet_put_mode(buf *out, unsigned mode);

/* Reading past the end gives zeros and sets `failed`. */
typedef struct {
    const uint8_t *at;
    size_t left;
    bool failed;
} packet_cursor;

uint32_t packet_u32(packet_cursor *in);
uint64_t packet_u64(packet_cursor *in);
packet_cursor packet_bytes(packet_cursor *in);
/* The caller frees it. A NUL inside it fails the cursor. */
char *packet_text(packet_cursor *in);

typedef struct {
    uint64_t size;
    instant modified; /* in whole seconds */
    unsigned mode;
} sftp_attributes;

/* Fails the cursor unless the size, the mode and the times are all there. */
sftp_attributes packet_attributes(packet_cursor *in);
/*
 * What a status packet says: NULL, ERR_ENOUGH for the end of a file or listing, ERR_NOT_FOUND, ERR_DENIED, or
 * ERR_SYSTEM, since the protocol has one code for all other failures.
 */
MUST_USE err *packet_status(packet_cursor *in);
