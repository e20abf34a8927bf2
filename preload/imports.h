/* Redirecting the calls that the server and its extensions make to libc, by changing their import tables. */
#pragma once

#include "base/common.h"

typedef struct {
    const char *names; /* of one function, with a space before and after each */
    void (*replacement)(void);
} redirection;

#define REDIRECT(names, replacement)                                                                         \
    {                                                                                                        \
        " " names " ", (void (*)(void))(replacement)                                                         \
    }

/* Each ends with a NULL. */
extern const redirection descriptor_calls[], path_calls[];

/*
 * Redirects the server's imports, and those of the extensions that it has loaded or loads later. Fails the
 * start if the server imports a file call that is not covered.
 */
void imports_redirect(void);
