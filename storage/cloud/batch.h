/*
 * Deleting in batches, where a batch is a multipart/mixed document of whole HTTP requests. An object that a
 * batch does not confirm gets a request, and retries, of its own.
 */
#pragma once

#include "storage/cloud/call.h"

typedef struct {
    size_t most;              /* requests in one batch */
    const char *path, *query; /* of the batch's own request */
    /* Appends the request line and the headers, each with its CRLF. */
    err *(*append_request)(const cloud_call *batch, const char *key, buf *out);
    /* An absent object counts as removed. */
    err *(*remove_one)(cloud_store *cloud, const char *key);
} batch_form;

MUST_USE err *batch_remove(cloud_store *cloud, const batch_form *form, const strings *keys);

/* Sets `gone[i]` if the reply says that request i removed its object or found none. Cuts up `reply`. */
void batch_read_reply(char *reply, bool *gone, size_t count);
