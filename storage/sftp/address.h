/* Where an SFTP store is, and the command line of the `ssh` that reaches it. */
#pragma once

#include "base/err.h"
#include "base/mem.h"
#include "storage/store_config.h"

typedef struct {
    char *user; /* NULL leaves it to ssh */
    char *host;
    unsigned port; /* 0 likewise */
    char *root;    /* absolute, or relative to the user's home; has no slash at its end */
} sftp_address;

/* Takes ssh://[user@]host[:port]/path. Free `out` after a failure too. */
MUST_USE err *sftp_address_parse(const store_config *config, sftp_address *out);
void sftp_address_free(sftp_address *address);
MUST_USE err *sftp_ssh_arguments(const sftp_address *address, const store_config *config, strings *out);
