/* The names of a backup's objects, and of our own files in a data directory. The caller frees keys. */
#pragma once

#include <string.h>

#include "archive/archive.h"
#include "base/text.h"

#define METADATA_OBJECT "metadata.json"
#define FILE_LIST_OBJECT "files_metadata.json"
#define PARTS_FOLDER "tar_partitions/"
#define INDEX_FOLDER "index/"
/* Holds the hash of the index that `merge` has added to a backup of WAL-G's. */
#define ADOPTION_OBJECT INDEX_FOLDER "seal.json"
/* Says that the finished parts of this unfinished backup may be taken over. */
#define RESUME_OBJECT INDEX_FOLDER "resume"
#define ROOT_OBJECT "root"
#define RELATION_NAMES_OBJECT "relations"
/* The three objects of a backup's outline. */
#define FILE_NAMES_OBJECT "files"
#define STARTUP_PACK_OBJECT "startup"
#define HOT_LIST_OBJECT "hot"
#define DATA_PART_PREFIX "part_"
#define LABEL_PART "backup_label"
#define CONTROL_PART "pg_control"

/* The settings that a restored server's hooks read. They hold secrets, so no backup takes them. */
#define RESTORED_SETTINGS_FILE "wal-c.conf"
#define BOOTSTRAP_SETTINGS_FILE "wal-c.bootstrap.conf" /* read by one recovery, and by nothing else */
/* A standby's password for its primary. No backup takes it either. */
#define PRIMARY_PASSWORD_FILE "wal-c.pgpass"
/* What the user corrected after a failed start. It describes one directory, so no backup takes it. */
#define CORRECTIONS_FILE "wal-c.corrections"
/* Marks an unfinished restore. It becomes pg_control in the last step. */
#define RESTORING_FILE "wal-c.restoring"
/* Inside a backup, the configuration that its server kept outside the data directory. */
#define SAVED_CONFIG_FOLDER "wal-c.config"

static inline bool part_holds_data(const char *part)
{
    return text_starts_with(part, DATA_PART_PREFIX);
}

static inline char *data_part_name(size_t number)
{
    return str_format(DATA_PART_PREFIX "%03zu", number);
}

/* Whether it belongs in the label's part. */
static inline bool path_is_label(const char *path)
{
    return text_equal(path, "backup_label") || text_equal(path, "tablespace_map");
}

static inline char *backup_key(const char *backup, const char *object)
{
    return str_format(BACKUP_FOLDER "%s/%s", backup, object);
}

static inline char *sentinel_key(const char *backup)
{
    return str_format(BACKUP_FOLDER "%s" SENTINEL_SUFFIX, backup);
}

/* The backup that this key of BACKUP_FOLDER is the sentinel of; NULL if it is no sentinel. */
static inline char *sentinel_backup_name(const char *key)
{
    const char *file = key + strlen(BACKUP_FOLDER);
    bool is_sentinel = !strchr(file, '/') && text_ends_with(file, SENTINEL_SUFFIX);
    return is_sentinel ? str_copy_n(file, strlen(file) - strlen(SENTINEL_SUFFIX)) : NULL;
}

static inline char *part_key(const char *backup, const char *part, codec c)
{
    return str_format(BACKUP_FOLDER "%s/" PARTS_FOLDER "%s.tar%s", backup, part, codec_extension(c));
}

/* `part` is NULL for the root. */
static inline char *index_key(const char *backup, const char *part)
{
    return str_format(BACKUP_FOLDER "%s/" INDEX_FOLDER "%s.zst", backup, part ? part : ROOT_OBJECT);
}

static inline bool key_is_of_outline(const char *key)
{
    return text_ends_with(key, "/" INDEX_FOLDER FILE_NAMES_OBJECT ".zst") ||
           text_ends_with(key, "/" INDEX_FOLDER STARTUP_PACK_OBJECT ".zst") ||
           text_ends_with(key, "/" INDEX_FOLDER HOT_LIST_OBJECT ".zst");
}

/* Whether this object lies among those of the index, although every restore can do without it. */
static inline bool key_is_accessory(const char *key)
{
    return key_is_of_outline(key) || text_ends_with(key, "/" INDEX_FOLDER RELATION_NAMES_OBJECT ".zst");
}
