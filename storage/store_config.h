/* Where a store is and how to reach it. Strings are borrowed, and NULL when not set. */
#pragma once

#include "base/clock.h"
#include "storage/config/azure.h"
#include "storage/config/google.h"
#include "storage/config/s3.h"
#include "storage/config/ssh.h"

typedef struct {
    const char *location; /* a URL of one of the kinds in storage/kinds.c, or an absolute directory */
    double stall_timeout; /* seconds without progress after which a request is abandoned and repeated */
    double retry_timeout; /* seconds for which a request that makes no progress is repeated */
    uint64_t rate_limit;  /* bytes a second, read and written together; 0 is none */
    instant as_of;        /* unless 0, the store shows what it held at this time, and takes no writes */
    s3_config s3;
    google_config google;
    azure_config azure;
    ssh_config ssh;
} store_config;
