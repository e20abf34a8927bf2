/*
 * Errors are values. Callers branch on the kind; people read the chain of context and the hint.
 * NULL is success. Whoever holds an error returns it, wraps it or frees it.
 */
#pragma once

#include "base/common.h"

typedef enum {
    ERR_INVALID = 1, /* the user's input or settings */
    ERR_NOT_FOUND,   /* definitely absent, never "could not tell" */
    ERR_CONFLICT,    /* something else is already there */
    ERR_CORRUPT,     /* bytes are not what they should be */
    ERR_DENIED,
    ERR_KEY,       /* encrypted with a key that is not at hand */
    ERR_TRANSIENT, /* may pass if repeated */
    ERR_SYSTEM,
    ERR_CANCELLED,
    ERR_ENOUGH,  /* ends a stream whose reader has what it came for */
    ERR_CHANGED, /* an object changed while it was read; callers of storage/ get ERR_TRANSIENT */
} err_kind;

typedef struct err err;

MUST_USE err *err_new(err_kind kind, const char *format, ...) PRINTF_LIKE(2, 3)
    __attribute__((returns_nonnull));
/* Appends errno's text, and takes the kind from it. */
MUST_USE err *err_errno(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));

/* These three take over `e` and pass NULL through. */
MUST_USE err *err_wrap(err *e, const char *format, ...) PRINTF_LIKE(2, 3);
/* Says what to do next. The hint closest to the cause is kept. */
MUST_USE err *err_hint(err *e, const char *format, ...) PRINTF_LIKE(2, 3);
MUST_USE err *err_as(err_kind kind, err *e);

/* Returns `first` unless it is NULL, and frees the error it does not return. */
MUST_USE err *err_first(err *first, err *second);
/* Frees `e` and returns NULL if it is of this kind; otherwise returns it. */
MUST_USE err *err_ignore(err_kind kind, err *e);

/* The same for any other condition. */
MUST_USE err *err_ignore_if(bool condition, err *e);
/* Frees `e`, and returns whether it was NULL. For a call whose reason for failing is of no interest. */
bool err_succeeded(err *e);

bool err_is(const err *e, err_kind kind);
/* 0 for NULL. */
err_kind err_kind_of(const err *e);
/* Whether a write failed for lack of space or quota. An error of any kind may have this mark. */
bool err_is_full(const err *e);
MUST_USE err *err_as_full(err *e);
/* The errno that caused it, however it has been wrapped since; 0 if none did. Accepts NULL. */
int err_system_code(const err *e);
/* For a failure of another process, such as the server, whose errno is known. */
MUST_USE err *err_with_system_code(err *e, int code);
/* The key of the stored object that it is about; NULL if none. Accepts NULL. */
const char *err_object(const err *e);
/* Sets that key and leaves the message alone. The key closest to the cause is kept. */
MUST_USE err *err_about(err *e, const char *key);
const char *err_message(const err *e);
/* NULL if there is none. */
const char *err_advice(const err *e);
void err_free(err *e);

/* Returns the error, if any. For functions whose resources are all borrowed or AUTO_*. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        err *tried_ = (call);                                                                                \
        if (tried_)                                                                                          \
            return tried_;                                                                                   \
    } while (0)
