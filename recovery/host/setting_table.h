/* What each of PostgreSQL's settings has to do with the host. */
#pragma once

#include "base/common.h"

typedef struct inspection inspection;
typedef struct host_setting host_setting;
/* Reports what is wrong with `value` on this host. */
typedef void setting_check(inspection *in, const host_setting *row, const char *value);

struct host_setting {
    const char *name;      /* NULL ends the table */
    setting_check *check;  /* NULL if only the server's own program can judge it, or nothing needs to */
    const char *usual;     /* its default, where that must be checked too */
    const char *needs;     /* a switch without which it has no effect */
    const char *fallback;  /* the one safe value, where this host does not take the old one */
    bool suits_any_host;   /* the fallback costs little even if the server runs elsewhere after all */
    bool is_minor;         /* the server starts and takes connections even if it is wrong */
    bool is_patronis;      /* Patroni always sets it */
    uint64_t unit;         /* of an amount of memory, in bytes */
    const char *objection; /* why --set may not change it */
};

/* In the order in which they are checked. */
extern const host_setting host_settings[];
/* Ignores case. NULL for a setting that is no text and has nothing to do with the host. */
const host_setting *host_setting_find(const char *name);
