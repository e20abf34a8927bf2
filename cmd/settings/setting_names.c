#include "cmd/settings/setting_names.h"

#include <ctype.h>
#include <string.h>

#include "base/log.h"
#include "cmd/settings/foreign_settings.h"
#include "cmd/settings/wal_g.h"

#define RANK_OF_OTHER_SPELLINGS 100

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

static bool is_wal_gs(const char *variable)
{
    return text_starts_with(variable, "WALG_") || text_starts_with(variable, "WALE_");
}

/* WAL-G takes a setting of a store bare, or after WALG_ or WALE_. NULL for any other name. */
static const char *bare_store_name(const char *variable)
{
    static const char *const stores[] = {"S3_", "AWS_", "GCS_", "AZURE_", "SSH_"};
    const char *bare = variable + (is_wal_gs(variable) ? strlen("WALG_") : 0);
    for (size_t i = 0; i < COUNT_OF(stores); i++)
        if (text_starts_with(bare, stores[i]))
            return text_equal(bare + strlen(stores[i]), "PREFIX") ? NULL : bare;
    return text_equal(bare, "UPLOAD_CONCURRENCY") ? bare : NULL;
}

/* The variables of AWS and libpq are often set for other programs, so they give way quietly, in order. */
static bool is_alias(const option *o, const char *variable, unsigned *rank)
{
    const char *bare = bare_store_name(variable);
    if (!o->aliases || !variable || !strstr(o->aliases, bare ? bare : variable))
        return false;
    AUTO_FREE char *aliases = str_copy(o->aliases);
    unsigned position = 0;
    for (char *rest = aliases, *alias; (alias = strsep(&rest, " ")); position++) {
        if (text_equal(alias, variable)) {
            *rank = is_wal_gs(alias) && !called_as_wal_g() ? 0 : 1 + position;
            return true;
        }
        if (bare && text_equal(bare_store_name(alias), bare)) {
            *rank = RANK_OF_OTHER_SPELLINGS + position;
            return true;
        }
    }
    return false;
}

const option *setting_by_alias(const char *name, unsigned *rank)
{
    AUTO_FREE char *typed = as_variable("", name);
    *rank = 0;
    for (const option *o = settings_table; o->name; o++)
        if (is_alias(o, typed, rank))
            return o;
    return NULL;
}

const option *setting_by_name(const char *name, unsigned *rank)
{
    AUTO_FREE char *typed = as_variable("", name);
    const option *aliased = setting_by_alias(name, rank);
    if (aliased)
        return aliased;
    char *own = typed + (text_starts_with(typed, "WALC_") ? strlen("WALC_") : 0);
    for (char *at = own; *at; at++)
        *at = *at == '_' ? '-' : (char)tolower((unsigned char)*at);
    return option_named(settings_table, own);
}

const option *setting_by_variable(const char *variable, unsigned *rank)
{
    static const char *const prefixes[] = {"WALC_", "WALG_", "WALE_", "AWS_", "PG"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts_with(variable, prefixes[i]))
            return setting_by_name(variable, rank);
    /* The bare UPLOAD_CONCURRENCY says nothing of whose it is. */
    if (strpbrk(variable, TEXT_LOWER) || text_equal(variable, "UPLOAD_CONCURRENCY"))
        return NULL;
    return setting_by_alias(variable, rank);
}

bool setting_variable_is_ours(const char *variable)
{
    if (text_starts_with(variable, "WALC_") || text_starts_with(variable, "WALG_") ||
        text_starts_with(variable, "WALE_GPG") || text_starts_with(variable, "WALE_S3_SSE") ||
        (text_starts_with(variable, "WALE_") && text_ends_with(variable, "_PREFIX")))
        return true;
    /* WAL-G reads these too. The last two turn encryption on. */
    bool is_read = text_starts_with(variable, "WALE_") || bare_store_name(variable) ||
                   text_equal(variable, "YC_CSE_KMS_KEY_ID") ||
                   (text_equal(variable, "GPG_KEY_ID") && called_as_wal_g());
    return is_read && !err_succeeded(foreign_setting_refuse(variable, variable));
}

char *setting_libpq_variable(const char *name)
{
    AUTO_FREE char *variable = as_variable("", name);
    return text_starts_with(variable, "PG") && session_reads_variable(variable) ? str_copy(variable) : NULL;
}

bool setting_name_is_secret(const char *name)
{
    AUTO_FREE char *variable = setting_libpq_variable(name);
    const option *o = setting_by_name(name, &(unsigned){0});
    return o ? o->secret : variable && strstr(variable, "PASSWORD");
}

bool setting_is_foreign(const char *name)
{
    AUTO_FREE char *variable = as_variable("", name);
    return foreign_setting_is_known(variable);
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

bool setting_is_about_encryption(const char *name)
{
    /* Not "PGP" alone, with which PGPORT and PGPASSWORD begin. */
    static const char *const signs[] = {"LIBSO", "SODIUM", "CRYPT",  "_SSE",    "PGP_",
                                        "GPG",   "CSE_",   "KMS_ID", "KMS_KEY", "LOCAL_KEY"};
    AUTO_FREE char *variable = as_variable("", name ? name : "");
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strstr(variable, signs[i]))
            return true;
    return false;
}

err *setting_refuse_unknown(const char *name, setting_source source)
{
    AUTO_FREE char *variable = as_variable("", name);
    err *refusal = foreign_setting_refuse(variable, name);
    if (!refusal && foreign_setting_is_known(variable))
        return NULL;
    AUTO_FREE char *meant = closest_name(name);
    /* WALG_PGP_KEYPATH is a slip, not a kind of encryption that we lack. */
    if (refusal && !setting_is_about_encryption(meant))
        return refusal;
    err_free(refusal);
    err *e = err_new(ERR_INVALID, "%s is not a setting that wal-c has", name);
    e = meant ? err_hint(e, "did you mean %s?", meant) : err_hint(e, "`wal-c help settings` lists them");
    if (!called_as_wal_g() || text_starts_with(variable, "WALC_") || setting_is_about_encryption(name) ||
        setting_is_about_encryption(meant))
        return e;
    log_and_free(source == FROM_FILE || meant ? LOG_WARNING : LOG_DEBUG, err_wrap(e, "ignored"));
    return NULL;
}
