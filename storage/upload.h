/*
 * Creates an object from a stream of unknown length: one request if it stays small, pieces on many
 * connections otherwise. One thread feeds an upload; the requests run in the background as tasks of a
 * group, which is where their errors, ERR_CONFLICT included, end up.
 */
#pragma once

#include "storage/engine.h"
#include "storage/store.h"

typedef struct upload upload;

/* `size_bound` only has to be right within a tenth; it sets the piece size of very large objects. */
upload *upload_new(engine *e, store *s, task_group *group, const char *key, uint64_t size_bound);
/* Call it before the first byte. An object that has the key stays until the new one replaces it whole. */
void upload_allow_replacing(upload *u);
/* Appends a heap block without copying, and takes it over even on failure. Waits for memory. */
MUST_USE err *upload_give(upload *u, void *block, size_t length);
/* Appends copies. */
sink upload_sink(upload *u);
/* Takes over `content`, and creates a small object of it as soon as this one exists, and never before. */
void upload_add_receipt(upload *u, const char *key, buf *content);
uint64_t upload_size(const upload *u);
bool upload_is_multipart(const upload *u);

/*
 * Ends the caller's use of `u`, and returns `outcome`. If that is an error, no object is created.
 * Otherwise the object exists once the group has ended well.
 */
MUST_USE err *upload_end(upload *u, err *outcome);
