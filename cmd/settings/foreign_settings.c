#include "cmd/settings/foreign_settings.h"

#include <fnmatch.h>
#include <string.h>

#include "base/mem.h"

/*
 * The lists hold shell patterns, separated by spaces, that match with or without WALG_ or WALE_ in front.
 * They are consulted only for a name that has no row in the table of settings.
 */

/* Without these the archive is as complete and as private. */
static const char harmless[] =
    /* They tune how WAL-G works inside. */
    "ALIVE_CHECK_INTERVAL BACKUP_DOWNLOAD_MAX_RETRY DAEMON_WAL_UPLOAD_TIMEOUT DIRECT_IO* "
    "DISABLE_PARTIAL_RESTORE DOWNLOAD_FILE_RETRIES ENVELOPE_CACHE_EXPIRATION FAILOVER_STORAGES_* "
    "FORCE_WAL_DELTA GODEBUG GOMAXPROCS PG_BLOCK_SIZE PG_READY_RENAME PG_WAL_PAGE_SIZE PG_WAL_SIZE "
    "PREVENT_WAL_OVERWRITE S3_DELETE_BATCH_SIZE S3_DISABLE_100_CONTINUE S3_LOG_LEVEL "
    "S3_M??_THROTTLING_RETRY_DELAY S3_MAX_PART_SIZE S3_MAX_RETRIES S3_RANGE_* S3_SKIP_VALIDATION "
    "SERIALIZER_TYPE SKIP_REDUNDANT_TARS STORE_ALL_CORRUPT_BLOCKS STREAM_* TAR_DISABLE_FSYNC "
    "TAR_SIZE_THRESHOLD TOTAL_BG_UPLOADED_LIMIT UPLOAD_QUEUE USE_*_COMPOSER USE_REVERSE_UNPACK "
    "USE_WAL_DELTA VERIFY_PAGE_CHECKSUMS "
    /* Its own monitoring. */
    "HTTP_EXPOSE_* HTTP_LISTEN PROFILE_* "
    /* They tune its clients for Azure and Google. */
    "AZURE_BUFFER_SIZE AZURE_MAX_BUFFERS AZURE_TRY_TIMEOUT GCS_CONTEXT_TIMEOUT GCS_MAX_CHUNK_SIZE "
    "GCS_MAX_RETRIES "
    /* They mean nothing without the prefix of a store that is refused. */
    "OS_* OSS_* "
    /* Other programs keep them in the same place; most are Spilo's. */
    "AWS_DEFAULT_OUTPUT BACKUP_COMPRESSION_METHOD BACKUP_FROM_REPLICA BUCKET_SCOPE_* "
    "DISABLE_S3_SSE PGBACKREST_STANZA RECEIVE_BULKMETADATA_PATH";

static const struct {
    const char *patterns, *complaint, *hint;
} refusals[] = {
    {"WABS_PREFIX SWIFT_PREFIX OSS_PREFIX", "names a kind of store that wal-c does not have",
     "`wal-c help settings` lists the kinds that it has, under --archive"},
    {"*PGP *PGP_* *PGP*KEY* *GPG* *CSE_KMS* YC_*", "asks for a kind of encryption that wal-c does not have",
     "nothing was written unencrypted; `wal-c help settings` lists the kinds that it has"},
};

static bool matches(const char *variable, const char *patterns)
{
    bool prefixed = strncmp(variable, "WALG_", 5) == 0 || strncmp(variable, "WALE_", 5) == 0;
    AUTO_FREE char *copy = str_copy(patterns);
    for (char *rest = copy, *pattern; (pattern = strsep(&rest, " "));)
        if (fnmatch(pattern, variable + (prefixed ? 5 : 0), 0) == 0)
            return true;
    return false;
}

err *foreign_setting_refuse(const char *variable, const char *typed)
{
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (matches(variable, refusals[i].patterns))
            return err_hint(err_new(ERR_INVALID, "%s %s", typed, refusals[i].complaint), "%s",
                            refusals[i].hint);
    return NULL;
}

bool foreign_setting_is_known(const char *variable)
{
    return !err_succeeded(foreign_setting_refuse(variable, variable)) || matches(variable, harmless);
}
