#include "upkeep/versions/probe.h"

#include <inttypes.h>

#include "archive/lease_record.h"
#include "base/hash.h"

/* The probe lies among the leases, which wal-c never locks, so that only permissions decide. */
static err *try_with_probe(store *s, version_trial *out)
{
    label key = label_of(LEASE_FOLDER "probe-%016" PRIx64, random64());
    AUTO_VERSIONS store_versions versions = {0};
    TRY(store_create_unique(s, key.text, &(struct iovec){"\n", 1}, 1));
    TRY(store_remove_one(s, key.text));
    TRY(store_list_versions(s, &(store_query){.prefix = key.text}, &versions));
    out->keeps_versions = BUCKET_NO;
    VEC_EACH (version, &versions)
        if (!version->is_deletion)
            out->keeps_versions = BUCKET_YES;
    err *e = NULL;
    for (size_t i = versions.count; i-- > 0 && !e;) {
        e = store_remove_version(s, &versions.items[i]);
        out->may_remove = !e ? BUCKET_YES : err_is(e, ERR_DENIED) ? BUCKET_NO : BUCKET_UNKNOWN;
    }
    return e;
}

err *versions_try(store *s, version_trial *out)
{
    *out = (version_trial){0};
    return err_ignore(ERR_DENIED, try_with_probe(s, out));
}
