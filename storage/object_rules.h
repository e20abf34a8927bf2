/* How a store is to keep a new object. A store that lacks these features ignores them. */
#pragma once

#include "base/err.h"
#include "storage/store_config.h"

/* Strings are owned, and NULL leaves the choice to the bucket. */
typedef struct {
    char *sse, *kms_key;
    char *storage_class;
    double locked_seconds; /* 0 asks for no lock */
    bool is_compliance;
    bool is_record; /* it must stay readable in a cold storage class, if it is small enough for that */
} object_rules;

/* From the members of `config` that concern new objects. ERR_INVALID, with `out` empty, for a bad one. */
MUST_USE err *object_rules_parse(const s3_config *config, object_rules *out);
void object_rules_free(object_rules *rules);
#define AUTO_OBJECT_RULES __attribute__((cleanup(object_rules_free)))
