/*
 * Encrypts an object that is compressed already, as when it moves from one key to another.
 *
 * Under OpenPGP, WAL gets the note that its first writer would have given it (archive/wal_notes.h). Without
 * one, a host with only the public key would refuse a repeated push of that file, and archiving would stop.
 */
#pragma once

#include <sys/uio.h>

#include "storage/envelope.h"

typedef struct sealer sealer;
/* `key` is the object's, which tells its codec and whether it is WAL. With no key to write with, bytes pass.
 */
sealer *sealer_new(const keyring *keys, const char *key, sink out);
/* It does not judge the content. What is not sound WAL merely gets no note. */
sink sealer_sink(sealer *s);
MUST_USE err *sealer_finish(sealer *s);
void sealer_free(sealer *s);

/* Appends to `out`. */
MUST_USE err *seal_bytes(const keyring *keys, const char *key, const struct iovec *blocks, size_t count,
                         buf *out);
