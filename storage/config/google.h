/* How to reach Google Cloud Storage. Strings are borrowed, and NULL when not set. */
#pragma once

#include "base/common.h"

typedef struct {
    const char *endpoint;      /* NULL is Google's; https unless it names a scheme */
    const char *emulator_host; /* an endpoint that gets no credentials; http unless it names a scheme */
    const char *ca_file;
    const char *credentials_file;
    const char *metadata_host;
    const char *encryption_key;   /* a customer's key: 32 bytes in base64 */
    const char *normalize_prefix; /* WAL-G's switch, which must not be off */
} google_config;
