/* The framing of OpenPGP (RFC 4880, sections 3 and 4). */
#pragma once

#include "base/wire.h"

enum {
    PGP_PUBLIC_KEY_SESSION = 1,
    PGP_SIGNATURE = 2,
    PGP_PASSWORD_SESSION = 3,
    PGP_ONE_PASS_SIGNATURE = 4,
    PGP_COMPRESSED = 8,
    PGP_UNPROTECTED_DATA = 9,
    PGP_MARKER = 10,
    PGP_LITERAL = 11,
    PGP_PROTECTED_DATA = 18,
    PGP_AEAD_DATA = 20,
    PGP_NOTE = 60, /* one of the tags for private use, which readers pass over */
};
#define PGP_TAG_BYTE(tag) (0xC0 | (tag))
/* Of a length in its longest form. */
#define PGP_LENGTH_SIZE 5

/* Cuts a stream of packets, which may come in any pieces, into their bodies. Start with all zeros. */
typedef struct {
    enum { PGP_AT_TAG, PGP_IN_LENGTH, PGP_IN_BODY } phase;
    int tag;
    size_t old_width; /* of the length in a packet of the old format; else 0 */
    uint8_t field[PGP_LENGTH_SIZE];
    size_t field_length;
    uint64_t left, offset;
    bool goes_on;       /* another length follows */
    bool is_open_ended; /* the packet ends with the stream */
} pgp_splitter;

typedef struct {
    int tag; /* 0 if the input ran out before a body */
    wire body;
    uint64_t offset; /* in the packet's body */
    bool is_last;
} pgp_piece;

/* Takes at least one byte from `in`, which must have one. False if that is no packet. */
bool pgp_split(pgp_splitter *s, wire *in, pgp_piece *out);
/* Whether the stream may end here. */
bool pgp_splitter_is_whole(const pgp_splitter *s);
/* The next packet of `in`, if it lies there in one piece. */
bool pgp_next_packet(wire *in, pgp_piece *out);

/* Always in the longest form. */
void pgp_store_length(uint8_t *at, uint32_t length);
void pgp_put_packet(buf *out, int tag, const buf *body);

uint64_t pgp_get_number(wire *in, size_t width);
/* A multiprecision integer's big-endian bytes. */
wire pgp_get_integer(wire *in);
void pgp_put_integer(buf *out, const uint8_t *bytes, size_t length);
/* Bytes after a one-byte length. */
wire pgp_get_field(wire *in);
