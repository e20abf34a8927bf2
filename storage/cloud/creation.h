/*
 * The request that makes an object appear: a whole upload, or the end of one in pieces.
 *
 * An attempt whose reply was lost may have succeeded, and then the next is refused as if another writer had
 * won. Even a first attempt may meet its own write, since libcurl resends when a reused connection dies. So
 * each object carries a random token, by which its writer can recognise it.
 */
#pragma once

#include "storage/cloud/call.h"

/* 32 hex digits. */
label creation_new_token(void);

typedef struct {
    cloud_call *call; /* its key is the object's */
    const label *token;
    bool conditional; /* the request asks the store to refuse an existing key */
    bool done;        /* the object is there, and is ours */
} cloud_creation;

/* ERR_CONFLICT if the request is conditional and another's object is there. Sets `done` if ours is. */
MUST_USE err *creation_look(cloud_creation *c);

/*
 * Acts on the outcome of an attempt, and returns an error only if it is final. It sets `done` after a
 * success. It clears `*refusal` if it has changed the request, which is then sent again at once.
 */
typedef err *(*creation_reaction)(cloud_creation *c, err **refusal);
MUST_USE err *creation_run(cloud_creation *c, creation_reaction react);
