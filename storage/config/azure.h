/* How to reach Azure Blob Storage. Strings are borrowed, and NULL when not set. */
#pragma once

#include "base/common.h"

typedef struct {
    const char *endpoint;
} azure_config;
