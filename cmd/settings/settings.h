/*
 * Settings: each has a flag, a WALC_ variable and a key in the configuration file, in that order of
 * precedence.
 */
#pragma once

#include "cmd/settings/options.h"
#include "postgres/session.h"
#include "upkeep/retention/policy.h"
#include "upkeep/setup/policy_changes.h"
#include "wal/worker/config.h"

enum {
    /* Which commands list a setting in their help. Every command accepts every setting. */
    SETTINGS_ARCHIVE = 1 << 0,
    SETTINGS_CONNECTION = 1 << 1,
    SETTINGS_ENGINE = 1 << 2,
    SETTINGS_WORKER = 1 << 3,
    SETTINGS_WAITING = 1 << 4,
    SETTINGS_INCREMENTAL = 1 << 5,
    SETTINGS_RETENTION = 1 << 6,
    SETTINGS_RECEIVER = 1 << 7,
    SETTINGS_NICE = 1 << 8, /* applies only to the commands that list it, so never to a hook or a server */

    /* How a setting is treated. */
    SETTINGS_KEY_PAIR = 1 << 9,    /* taken together from one source, never mixed */
    SETTINGS_ONE_RUN = 1 << 10,    /* never saved, and of no concern to the worker */
    SETTINGS_CONTENT = 1 << 11,    /* names a file whose content is the real setting */
    SETTINGS_TUNING = 1 << 12,     /* as a flag it is for this run, and is not saved */
    SETTINGS_RATE_LIMIT = 1 << 13, /* is not saved from a flag, nor from a variable */
    SETTINGS_CONTAINER = 1 << 14,  /* lasts only as long as the container that hands it to its processes */
    SETTINGS_POLICY = 1 << 15,     /* an entry of the archive's policy too, and listed by that command */
};

typedef struct {
    archive_config archive;
    worker_config worker;
    connection_config connection;
    const char *data_directory;
    const char *cluster;        /* Debian's name for it, which has been applied by now */
    const char *storage_prefix; /* is part of the archive's location by now */
    const char *target_storage;
    const char *as_of; /* as it was given; the store has the time */
    const char *log_level, *log_file;
    bool turbo, nice;
    const char *slot;
    double wal_timeout;
    const char *user_data, *delta_from_name, *delta_from_user_data, *fetch_user_data;
    unsigned max_delayed_wals;
    const char *fetch_failure;
    double stop_backup_timeout;
    bool always_full;
    const char *zstd_level; /* has become the compression level by now */
    const char *statsd_address, *statsd_tags;
    /*
     * Only checked here: commands take these from the policy in force, through `archive.policy`. `expire`
     * parses the periods, so that a mistake in one cannot stop the hooks.
     */
    retention_policy retention;
    const char *keep_window, *keep_wal, *free_deleted_after;
    unsigned delta_max_steps;
    const char *delta_origin;
    const char *mirrors, *mirror_addresses;
} settings_values;

/* In a file, before the name of a policy's entry: the value counts only while the archive has none. */
#define FALLBACK_PREFIX "fallback-"

extern const option settings_table[];

typedef enum { FROM_DEFAULT, FROM_FILE, FROM_ENVIRONMENT, FROM_FLAG } setting_source;

typedef struct {
    char *text;
    setting_source source;
    unsigned rank; /* of the name, within the source; the lowest wins */
    char *origin;  /* the flag, variable or line that gave it */
} setting_choice;

typedef struct {
    settings_values values;
    setting_choice *chosen;          /* one per row of the table */
    char *(*offered)[FROM_FLAG + 1]; /* likewise: what each source gave, chosen or not */
    char *file;                      /* the configuration file: the one read, or the one that `init` writes */
    char *file_location;             /* the archive that this file names; NULL if none */
    buf passed_on;                   /* the lines of that file that set other variables of libpq */
    strings content_files;           /* what `values.worker.files` points to */
    strings ignored;                 /* the names given that only tune WAL-G */
    strings owned;
} settings;

void settings_init(settings *s);
/* ERR_INVALID if an earlier flag gave it another value. */
MUST_USE err *settings_choose_flag(settings *s, const option *o, const char *text);
/* Whether WAL-G has such a flag. It has one for each variable, as in --walg-s3-prefix and --pghost. */
bool settings_is_wal_g_flag(const char *name);
MUST_USE err *settings_choose_wal_g_flag(settings *s, const char *name, const char *text);

typedef struct {
    const char *file;           /* from --config; NULL searches the usual places */
    const char *data_directory; /* one more such place; may be NULL */
    bool may_be_new;
    bool tries_fill; /* the settings by which an unfinished directory reaches its archive will do */
} settings_search;

/* After the flags: reads the environment and the file, and fills in `values`. */
MUST_USE err *settings_load(settings *s, const settings_search *search);
/* Loads the settings of a second archive. The file names that archive, and outranks the environment. */
MUST_USE err *settings_load_other(settings *s, const char *file);
void settings_free(settings *s);

/* In all of these, `name` is that of a row of the table. */
const option *setting_named(const char *name);
setting_choice *setting_choice_of(const settings *s, const char *name);
/* Drops a text or a path, which is then neither in `values` nor saved. */
void setting_forget(settings *s, const char *name);
bool settings_is_given(const settings *s, const char *name);
/* What this source gave, whether or not another outranks it; NULL if nothing. */
const char *settings_text_from(const settings *s, const char *name, setting_source source);
/* What would be in force without the flag; NULL for the default. */
const char *settings_text_without_flag(const settings *s, const char *name);
policy_flags settings_policy_flags(const settings *s);
/* Whether a setting was given by one of WAL-G's names for it. */
bool settings_has_wal_g_name(const settings *s, const char *name);
/* Changes what is saved for a server, but not `values`. */
void settings_replace(settings *s, const char *name, const char *text);
/* The variables now set that would override a server's settings file. */
void settings_variables_in_use(strings *names);
/* Whether a value must not be shown. */
bool setting_is_secret(const option *o, const char *text);
/* "WALC_UPLOAD_CONNECTIONS". The caller frees it. */
char *setting_variable(const option *o);
