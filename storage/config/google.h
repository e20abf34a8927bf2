/* How to reach Google Cloud Storage. Strings are borrowed, and NULL when not set. */
#pragma once

#include "base/common.h"

typedef struct {
    const char *endpoint;
} google_config;
