/* COPY between a session and this program. After a failure the session can only be closed. */
#pragma once

#include "base/buf.h"
#include "postgres/session.h"

/* Runs one COPY ... TO STDOUT, and counts the lines that it streams. */
MUST_USE err *session_copy_out(session *s, const char *statement, sink out, uint64_t *lines);
/* Runs one COPY ... FROM STDIN with the text that `produce` writes to its sink. */
MUST_USE err *session_copy_in(session *s, const char *statement, err *(*produce)(void *context, sink out),
                              void *context);
