/* Every setting, declared once: the general ones here, and the others in rows/. */
#include "cmd/settings/settings.h"

#define AT(field) .offset = offsetof(settings_values, field)
#define STORE(field) AT(archive.store.field)
#define AWS(field) STORE(s3.aws.field)

/* clang-format off */
const option settings_table[] = {
    {"archive", 0, OPTION_LOCATION, STORE(location), .value = "URL", .groups = SETTINGS_ARCHIVE,
     .help = "s3://bucket/path, gs://bucket/path, azure://container/path, ssh://host/path, or a directory",
     .aliases = "WALG_S3_PREFIX WALE_S3_PREFIX WALG_FILE_PREFIX WALE_FILE_PREFIX "
                "WALG_GS_PREFIX WALE_GS_PREFIX WALG_AZ_PREFIX WALE_AZ_PREFIX WALG_SSH_PREFIX WALE_SSH_PREFIX"},
    {"branch", 0, OPTION_TEXT, AT(archive.branch), .value = "NAME", .groups = SETTINGS_ARCHIVE,
     .help = "work on this branch of the archive"},
    {"as-of", 0, OPTION_TEXT, AT(as_of), .value = "TIME", .groups = SETTINGS_ARCHIVE,
     .help = "read a versioned bucket as it was then; for commands that only read"},
    {"storage-prefix", 0, OPTION_TEXT, AT(storage_prefix), .value = "PATH",
     .help = "a further path below the archive's address", .aliases = "WALG_STORAGE_PREFIX"},
    {"log-file", 0, OPTION_TEXT, AT(log_file), .value = "FILE", .groups = SETTINGS_TUNING,
     .help = "append the log here; errors still go to stderr too", .aliases = "WALG_LOG_DESTINATION"},
    {"log-level", 0, OPTION_CHOICE, AT(log_level), .value = "debug|info|warning|error|devel|normal|warn",
     .fallback = "info", .groups = SETTINGS_TUNING, .help = "how much goes to stderr",
     .aliases = "WALG_LOG_LEVEL"},

    {"cluster", 0, OPTION_TEXT, AT(cluster), .value = "VERSION/NAME", .groups = SETTINGS_ARCHIVE | SETTINGS_ONE_RUN,
     .help = "a Debian or Ubuntu cluster, such as 18/main: its directory, port, programs and settings"},
    {"pgdata", 'D', OPTION_PATH, AT(data_directory), .value = "DIR", .groups = SETTINGS_CONNECTION,
     .help = "the server's data directory", .aliases = "PGDATA"},
    {"host", 'h', OPTION_TEXT, AT(connection.host), .value = "HOST", .groups = SETTINGS_CONNECTION,
     .help = "the server's host or socket directory", .aliases = "PGHOST"},
    {"port", 'p', OPTION_TEXT, AT(connection.port), .value = "PORT", .groups = SETTINGS_CONNECTION,
     .help = "the server's port", .aliases = "PGPORT"},
    {"username", 'U', OPTION_TEXT, AT(connection.user), .value = "ROLE", .groups = SETTINGS_CONNECTION,
     .help = "the role to connect as", .aliases = "PGUSER"},
    {"dbname", 'd', OPTION_TEXT, AT(connection.database), .value = "NAME", .groups = SETTINGS_CONNECTION,
     .help = "a database or connection string (default postgres)", .aliases = "PGDATABASE"},

    {"jobs", 'j', OPTION_NUMBER, AT(archive.engine.jobs), .value = "N", .min = 1, .max = 1024,
     .groups = SETTINGS_ENGINE | SETTINGS_TUNING,
     .help = "threads that compress and check (default: by the cores)",
     .aliases = "WALG_UPLOAD_DISK_CONCURRENCY"},
    {"upload-connections", 0, OPTION_NUMBER, AT(archive.engine.upload_connections), .value = "N", .min = 1,
     .max = 1024, .groups = SETTINGS_ENGINE | SETTINGS_TUNING,
     .help = "uploads at once (default: 4 a core, at least 16)", .aliases = "WALG_UPLOAD_CONCURRENCY"},
    {"download-connections", 0, OPTION_NUMBER, AT(archive.engine.download_connections), .value = "N", .min = 1,
     .max = 1024, .groups = SETTINGS_ENGINE | SETTINGS_TUNING,
     .help = "downloads at once (likewise); 1 turns prefetch off", .aliases = "WALG_DOWNLOAD_CONCURRENCY"},
    {"memory", 0, OPTION_SIZE, AT(archive.engine.memory), .value = "SIZE", .min = ENGINE_MIN_MEMORY,
     .groups = SETTINGS_ENGINE | SETTINGS_TUNING,
     .help = "for all buffers (default: 48MB a core, at least 256MB)"},
    {"disk-rate-limit", 0, OPTION_SIZE, AT(archive.engine.disk_rate_limit), .value = "SIZE",
     .groups = SETTINGS_ENGINE | SETTINGS_RATE_LIMIT,
     .help = "what a backup may read of the cluster's files in a second", .aliases = "WALG_DISK_RATE_LIMIT"},
    {"network-rate-limit", 0, OPTION_SIZE, STORE(rate_limit), .value = "SIZE",
     .groups = SETTINGS_ENGINE | SETTINGS_RATE_LIMIT,
     .help = "what one process may move to and from the archive in a second",
     .aliases = "WALG_NETWORK_RATE_LIMIT"},
    {"nice", 0, OPTION_SWITCH, AT(nice), .groups = SETTINGS_ONE_RUN | SETTINGS_NICE,
     .help = "backup-push, merge, verify and copy take only idle CPU and disk time"},
    {"turbo", 0, OPTION_SWITCH, AT(turbo), .groups = SETTINGS_ONE_RUN, .help = "lift both rate limits"},
    {"compression", 0, OPTION_CHOICE, AT(archive.compression), .value = "zstd|lz4|brotli|lzma|none",
     .fallback = "zstd", .groups = SETTINGS_POLICY, .help = "the format to write; all are read",
     .aliases = "WALG_COMPRESSION_METHOD"},
    {"compression-level", 0, OPTION_NUMBER, AT(archive.compression_level), .value = "N", .min = 1, .max = 19,
     .fallback = "1", .groups = SETTINGS_POLICY,
     .help = "of zstd; higher is much slower, and on table data hardly smaller"},
    {"likely-compression", 0, OPTION_CHOICE, AT(archive.likely_compression), .value = "zstd|lz4|brotli|lzma|none",
     .help = "the format that wal-fetch tries first; init and restore save the policy's"},

    {"delta-max-steps", 0, OPTION_NUMBER, AT(delta_max_steps), .value = "N",
     .groups = SETTINGS_INCREMENTAL | SETTINGS_POLICY,
     .help = "above 0, backups are incremental, and a full one follows this many",
     .aliases = "WALG_DELTA_MAX_STEPS"},
    {"delta-origin", 0, OPTION_CHOICE, AT(delta_origin), .value = "latest|latest_full", .fallback = "latest",
     .groups = SETTINGS_INCREMENTAL | SETTINGS_POLICY, .help = "the backup that an incremental builds on",
     .aliases = "WALG_DELTA_ORIGIN"},
    {"delta-from-name", 0, OPTION_TEXT, AT(delta_from_name), .value = "NAME", .groups = SETTINGS_ONE_RUN,
     .help = "the default of backup-push's option", .aliases = "WALG_DELTA_FROM_NAME"},
    {"delta-from-user-data", 0, OPTION_TEXT, AT(delta_from_user_data), .value = "JSON",
     .groups = SETTINGS_ONE_RUN, .help = "likewise", .aliases = "WALG_DELTA_FROM_USER_DATA"},
    {"add-user-data", 0, OPTION_TEXT, AT(user_data), .value = "JSON", .groups = SETTINGS_ONE_RUN,
     .help = "likewise", .aliases = "WALG_SENTINEL_USER_DATA"},
    {"fetch-user-data", 0, OPTION_TEXT, AT(fetch_user_data), .value = "JSON", .groups = SETTINGS_ONE_RUN,
     .help = "the default of backup-fetch's --target-user-data", .aliases = "WALG_FETCH_TARGET_USER_DATA"},
    {"max-delayed-wals", 0, OPTION_NUMBER, AT(max_delayed_wals), .value = "N", .groups = SETTINGS_TUNING,
     .help = "how many of the newest segments wal-verify takes for delayed",
     .aliases = "WALG_INTEGRITY_MAX_DELAYED_WALS"},

    {"wal-timeout", 0, OPTION_DURATION, AT(wal_timeout), .value = "TIME", .fallback = "2min",
     .groups = SETTINGS_WAITING | SETTINGS_TUNING,
     .help = "how long to wait for an archiver that makes no progress"},
    {"stall-timeout", 0, OPTION_DURATION, STORE(stall_timeout), .value = "TIME", .fallback = "30s",
     .groups = SETTINGS_TUNING, .help = "a request that makes no progress for this long is repeated"},
    {"retry-timeout", 0, OPTION_DURATION, STORE(retry_timeout), .value = "TIME", .fallback = "90s",
     .groups = SETTINGS_TUNING,
     .help = "how long a failing request is repeated; unless it is set, init and check give up after 5s"},

    {"keep-full", 0, OPTION_NUMBER, AT(retention.full), .value = "N",
     .groups = SETTINGS_RETENTION | SETTINGS_POLICY,
     .help = "keep the newest N full backups, and all after them"},
    {"keep-window", 0, OPTION_TEXT, AT(keep_window), .value = "PERIOD",
     .groups = SETTINGS_RETENTION | SETTINGS_POLICY,
     .help = "keep what recovers any moment of this period, such as 14d"},
    {"keep-daily", 0, OPTION_NUMBER, AT(retention.daily), .value = "N",
     .groups = SETTINGS_RETENTION | SETTINGS_POLICY, .help = "keep the last backup of each of N days"},
    {"keep-weekly", 0, OPTION_NUMBER, AT(retention.weekly), .value = "N",
     .groups = SETTINGS_RETENTION | SETTINGS_POLICY, .help = "keep the last backup of each of N weeks"},
    {"keep-monthly", 0, OPTION_NUMBER, AT(retention.monthly), .value = "N",
     .groups = SETTINGS_RETENTION | SETTINGS_POLICY, .help = "keep the last backup of each of N months"},
    {"keep-yearly", 0, OPTION_NUMBER, AT(retention.yearly), .value = "N",
     .groups = SETTINGS_RETENTION | SETTINGS_POLICY, .help = "keep the last backup of each of N years"},
    {"keep-wal", 0, OPTION_TEXT, AT(keep_wal), .value = "PERIOD", .groups = SETTINGS_RETENTION | SETTINGS_POLICY,
     .help = "older backups keep only the WAL that makes them consistent"},
    {"free-deleted-after", 0, OPTION_TEXT, AT(free_deleted_after), .value = "PERIOD",
     .groups = SETTINGS_RETENTION | SETTINGS_POLICY, .aliases = "WALG_S3_ENABLE_VERSIONING",
     .help = "when a versioned bucket loses what has expired (default 30d, unless a lifecycle rule says)"},

    {"slot", 0, OPTION_TEXT, AT(slot), .value = "NAME", .groups = SETTINGS_RECEIVER,
     .help = "wal-receive's slot, created if need be (default wal_c; walg with WALG_*_PREFIX)",
     .aliases = "WALG_SLOTNAME"},

    {"worker", 0, OPTION_SWITCH, AT(worker.enabled), .fallback = "on", .groups = SETTINGS_WORKER,
     .help = "use a resident worker to upload ahead and prefetch"},
    {"worker-idle-timeout", 0, OPTION_DURATION, AT(worker.idle_timeout), .value = "TIME", .fallback = "90s",
     .help = "the worker leaves after this long without a hook"},
    {"runtime-dir", 0, OPTION_PATH, AT(worker.runtime_directory), .value = "DIR", .groups = SETTINGS_WORKER,
     .help = "where the worker's private folder goes (default /tmp)"},
    {"prefetch-dir", 0, OPTION_PATH, AT(worker.prefetch_directory), .value = "DIR", .groups = SETTINGS_WORKER,
     .help = "holds up to 256MB of prefetched WAL (default: beside the data directory)",
     .aliases = "WALG_PREFETCH_DIR"},

#include "cmd/settings/rows/azure.inc"
#include "cmd/settings/rows/encryption.inc"
#include "cmd/settings/rows/failover_storages.inc"
#include "cmd/settings/rows/google.inc"
#include "cmd/settings/rows/mirrors.inc"
#include "cmd/settings/rows/s3.inc"
#include "cmd/settings/rows/ssh.inc"
#include "cmd/settings/rows/wal_g.inc"
    {0},
};
/* clang-format on */
