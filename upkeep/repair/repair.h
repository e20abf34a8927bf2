/* `verify --repair`: mends an archive from its mirrors, or from the older versions in its own bucket. */
#pragma once

#include "upkeep/verify/verify.h"

typedef struct {
    char *object; /* its key */
    char *source; /* the name of an archive, or the time of a version */
} mended_object;
typedef VEC(mended_object) mended_objects;
void mended_objects_free(mended_objects *mended);
#define AUTO_MENDED __attribute__((cleanup(mended_objects_free)))

/*
 * Verifies, mends what it can, and verifies again, so `out` tells what is still damaged. `a` may itself be a
 * mirror, from `mirror_open`. Free both results after a failure too.
 */
MUST_USE err *archive_repair(archive *a, const verify_request *request, verify_result *out,
                             mended_objects *mended);
