#include "cmd/setting_names.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

/* WAL-G settings that tune how it works inside. Without them the archive is as complete and as private. */
static const char *const harmless[] = {
    "WALG_ALIVE_CHECK_INTERVAL",
    "WALG_DAEMON_WAL_UPLOAD_TIMEOUT",
    "WALG_DIRECT_IO",
    "WALG_DIRECT_IO_BLOCK_COUNT",
    "WALG_DOWNLOAD_FILE_RETRIES",
    "WALG_PG_BLOCK_SIZE",
    "WALG_PG_WAL_SIZE",
    "WALG_PREVENT_WAL_OVERWRITE",
    "WALG_S3_MAX_PART_SIZE",
    "WALG_S3_MAX_RETRIES",
    "WALG_SKIP_REDUNDANT_TARS",
    "WALG_STORE_ALL_CORRUPT_BLOCKS",
    "WALG_TAR_DISABLE_FSYNC",
    "WALG_TAR_SIZE_THRESHOLD",
    "WALG_UPLOAD_QUEUE",
    "WALG_UPLOAD_WAL_METADATA",
    "WALG_USE_COPY_COMPOSER",
    "WALG_USE_RATING_COMPOSER",
    "WALG_USE_REVERSE_UNPACK",
    "WALG_USE_WAL_DELTA",
    "WALG_VERIFY_PAGE_CHECKSUMS",
    "WALG_WITHOUT_FILES_METADATA",
    "WALG_ZSTD_LEVEL",
    "TOTAL_BG_UPLOADED_LIMIT",
    NULL,
};

static char *as_variable(const char *prefix, const char *name)
{
    char *variable = str_format("%s%s", prefix, name);
    for (char *at = variable; *at; at++)
        *at = *at == '-' ? '_' : (char)toupper((unsigned char)*at);
    return variable;
}

char *setting_variable(const option *o)
{
    return as_variable("WALC_", o->name);
}

/* The variables of AWS and libpq are often set for other programs, so they give way quietly, in order. */
static bool is_alias(const option *o, const char *variable, unsigned *rank)
{
    AUTO_FREE char *aliases = str_copy(o->aliases);
    unsigned position = 0;
    for (char *rest = aliases, *alias; (alias = strsep(&rest, " ")); position++) {
        if (text_equal(alias, variable)) {
            *rank = text_starts_with(alias, "WAL") ? 0 : 1 + position;
            return true;
        }
    }
    return false;
}

const option *setting_by_name(const char *name, unsigned *rank)
{
    AUTO_FREE char *typed = as_variable("", name);
    *rank = 0;
    for (const option *o = settings_table; o->name; o++) {
        AUTO_FREE char *variable = setting_variable(o);
        if (is_alias(o, typed, rank) || text_equal(typed, variable) ||
            text_equal(typed, variable + strlen("WALC_")))
            return o;
    }
    return NULL;
}

static char *closest_name(const char *name)
{
    char *closest = NULL;
    for (const option *o = settings_table; o->name; o++) {
        AUTO_FREE char *variable = setting_variable(o);
        AUTO_FREE char *aliases = str_copy(o->aliases);
        suggest(name, o->name, &closest);
        suggest(name, variable, &closest);
        for (char *rest = aliases, *alias; (alias = strsep(&rest, " "));)
            suggest(name, alias, &closest);
    }
    return closest;
}

err *setting_refuse_unknown(const char *name)
{
    static const char *const encrypting[] = {"LIBSODIUM", "PGP", "GPG", "CSE_KMS", "SSE_C", "YC_"};
    AUTO_FREE char *variable = as_variable("", name);
    if (text_among(variable, harmless))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(encrypting); i++)
        if (strstr(variable, encrypting[i]))
            return err_hint(
                err_new(ERR_INVALID, "%s asks for a kind of encryption that wal-c does not have", name),
                "nothing was written unencrypted; server-side encryption is set with --s3-sse");
    AUTO_FREE char *closest = closest_name(name);
    err *e = err_new(ERR_INVALID, "%s is not a setting that wal-c has", name);
    return closest ? err_hint(e, "did you mean %s?", closest)
                   : err_hint(e, "`wal-c help settings` lists them");
}
