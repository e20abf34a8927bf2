/* The pieces of an upload that the store has accepted. Any thread may record one. */
#pragma once

#include <pthread.h>

#include "base/mem.h"
#include "base/units.h"

typedef struct {
    char *name; /* by which the store knows it; NULL until the piece is sent */
    uint64_t size;
    label crc; /* in base64; empty unless the store keeps it */
} sent_piece;

typedef struct {
    size_t piece_size;
    pthread_mutex_t lock;
    VEC(sent_piece) by_number; /* under `lock` while pieces are being sent */
} sent_pieces;
#define SENT_PIECES(size) ((sent_pieces){.piece_size = (size), .lock = PTHREAD_MUTEX_INITIALIZER})

/* Takes over the piece's name. */
void pieces_record(sent_pieces *pieces, unsigned number, sent_piece sent);
/* A store joins whichever pieces it is told of, so a gap or a short piece must be caught first. */
MUST_USE err *pieces_check(const sent_pieces *pieces, unsigned count);
void pieces_free(sent_pieces *pieces);
