#include "recovery/host/corrections.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/staged.h"
#include "base/wire.h"
#include "postgres/debian.h"
#include "recovery/host/changes.h"
#include "recovery/host/inspection.h"

#define MAGIC "WALCCOR1"
#define MOST_ENTRIES 20000

/* The record is a list of entries, each with its kind, a name and some bytes. */
enum {
    ENTRY_SET = 's',
    ENTRY_UNSET = 'u',
    ENTRY_FILE = 'f',
    ENTRY_WRITTEN_SETTING = 'S',
    ENTRY_WRITTEN_FILE = 'F', /* with its hash */
};

/* A directory's configuration at one moment. */
typedef struct {
    conf_settings settings;
    conf_settings file_hashes, file_paths; /* by the name that a file has in the data directory */
} snapshot;

static void snapshot_free(snapshot *s)
{
    conf_settings_free(&s->settings);
    conf_settings_free(&s->file_hashes);
    conf_settings_free(&s->file_paths);
}
#define AUTO_SNAPSHOT __attribute__((cleanup(snapshot_free)))

/* Debian's rules lie outside, and a restore takes them there from the top of the data directory. */
static void add_file_hash(const char *data_directory, const char *path, snapshot *s)
{
    AUTO_FREE char *name = conf_path_inside(data_directory, path);
    AUTO_FREE char *main_file = name ? NULL : debian_main_file(data_directory);
    AUTO_FREE char *folder = main_file ? path_parent(main_file) : NULL;
    if (folder && text_starts_with(path_base(path), "pg_"))
        name = conf_path_inside(folder, path);
    AUTO_BUF buf content = {0};
    if (name && err_succeeded(conf_local_files.read(NULL, path, &content))) {
        uint64_t hash = hash64(buf_text(&content), content.length, 0);
        conf_settings_put(&s->file_hashes, name, label_of("%016" PRIx64, hash).text);
        conf_settings_put(&s->file_paths, name, path);
    }
}

static void add_named_files(const char *data_directory, const host_setting *row, snapshot *s)
{
    bool has_includes = row->check == check_access_rules || row->check == check_name_maps ||
                        row->check == check_host_certificates;
    const conf_setting *setting = conf_settings_find(&s->settings, row->name);
    const char *name = setting ? setting->value : row->usual;
    if (!name || !(has_includes || row->check == check_readable_file || row->check == check_private_key))
        return;
    AUTO_FREE char *path = *name == '/' ? str_copy(name) : path_join(data_directory, name);
    AUTO_STRINGS strings sources = {0};
    AUTO_BUF buf flat = {0};
    strings_add(&sources, str_copy(path));
    if (has_includes)
        err_free(conf_flatten(path, &flat, &sources));
    VEC_EACH (source, &sources)
        add_file_hash(data_directory, *source, s);
}

static err *take_snapshot(const char *data_directory, snapshot *out)
{
    AUTO_SERVER_CONFIG server_config config = {0};
    AUTO_BUF buf flat = {0};
    TRY(server_config_open(data_directory, &config));
    TRY(err_ignore(ERR_NOT_FOUND, server_config_flatten(&config, &flat)));
    conf_parse(&flat, &out->settings);
    for (const host_setting *row = host_settings; row->name; row++)
        add_named_files(data_directory, row, out);
    return NULL;
}

static void put_entry(buf *record, char kind, const char *name, const char *bytes, size_t length)
{
    buf_putc(record, kind);
    wire_put_text(record, name);
    wire_put(record, length, 4);
    buf_append(record, bytes, length);
}

static void put_settings(buf *record, char kind, const conf_settings *settings)
{
    VEC_EACH (setting, settings)
        put_entry(record, setting->value ? kind : ENTRY_UNSET, setting->name,
                  setting->value ? setting->value : "", setting->value ? strlen(setting->value) : 0);
}

static err *save(const corrections *c, const snapshot *written, const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, CORRECTIONS_FILE);
    AUTO_BUF buf record = {0};
    buf_puts(&record, MAGIC);
    put_settings(&record, ENTRY_SET, &c->settings);
    VEC_EACH (file, &c->files)
        put_entry(&record, ENTRY_FILE, file->path, buf_text(&file->content), file->content.length);
    put_settings(&record, ENTRY_WRITTEN_SETTING, &written->settings);
    put_settings(&record, ENTRY_WRITTEN_FILE, &written->file_hashes);
    return file_replace(path, record.data, record.length);
}

static void keep_name(corrections *c, const char *name)
{
    if (!strings_contain(&c->kept, name))
        strings_add(&c->kept, str_copy(name));
}

static void keep_setting(corrections *c, const char *name, const char *value, bool is_standby)
{
    if (!*name || name[conf_name_length(name)] || config_changes_objection(name, is_standby))
        return;
    conf_settings_put(&c->settings, name, value);
    keep_name(c, name);
}

static void keep_file(corrections *c, const char *path, const void *bytes, size_t length)
{
    if (!path_is_plain(path))
        return;
    corrected_file *kept = NULL;
    VEC_EACH (file, &c->files)
        kept = text_equal(file->path, path) ? file : kept;
    if (!kept) {
        VEC_PUSH(&c->files, (corrected_file){str_copy(path)});
        kept = VEC_LAST(&c->files);
    }
    buf_free(&kept->content);
    buf_append(&kept->content, bytes, length);
    keep_name(c, path);
}

static bool decode(const buf *record, bool is_standby, corrections *out, snapshot *written)
{
    wire in = {.at = (const uint8_t *)buf_text(record), .left = record->length};
    const uint8_t *magic = wire_take(&in, strlen(MAGIC));
    in.failed |= magic && memcmp(magic, MAGIC, strlen(MAGIC)) != 0;
    for (size_t count = 0; in.left > 0 && !in.failed && count < MOST_ENTRIES; count++) {
        uint64_t kind = wire_get(&in, 1);
        AUTO_FREE char *name = wire_get_text(&in);
        size_t length = wire_get(&in, 4);
        const uint8_t *bytes = wire_take(&in, length);
        if (in.failed)
            break;
        AUTO_FREE char *text = str_copy_n((const char *)bytes, length);
        if (kind == ENTRY_FILE)
            keep_file(out, name, bytes, length);
        else if (kind == ENTRY_SET || kind == ENTRY_UNSET)
            keep_setting(out, name, kind == ENTRY_SET ? text : NULL, is_standby);
        else
            conf_settings_put(kind == ENTRY_WRITTEN_FILE ? &written->file_hashes : &written->settings, name,
                              text);
    }
    return !in.failed;
}

static bool differs(const conf_setting *now, const conf_settings *written)
{
    const conf_setting *then = conf_settings_find(written, now->name);
    return !then || !text_equal(then->value, now->value);
}

static err *keep_edits(bool is_standby, const snapshot *written, const snapshot *now, corrections *out)
{
    VEC_EACH (setting, &now->settings)
        if (differs(setting, &written->settings))
            keep_setting(out, setting->name, setting->value, is_standby);
    VEC_EACH (setting, &written->settings)
        if (!conf_settings_find(&now->settings, setting->name))
            keep_setting(out, setting->name, NULL, is_standby);
    VEC_EACH (file, &now->file_hashes) {
        const char *path = conf_settings_find(&now->file_paths, file->name)->value;
        AUTO_BUF buf content = {0};
        if (!differs(file, &written->file_hashes))
            continue;
        TRY(conf_local_files.read(NULL, path, &content));
        keep_file(out, file->name, buf_text(&content), content.length);
    }
    return NULL;
}

err *corrections_load(const char *data_directory, bool is_standby, corrections *out)
{
    AUTO_FREE char *path = path_join(data_directory, CORRECTIONS_FILE);
    AUTO_BUF buf record = {0};
    bool is_unfinished = dir_has(data_directory, RESTORING_FILE);
    if (!file_exists(path) || !(is_unfinished || dir_has(data_directory, "recovery.signal") ||
                                dir_has(data_directory, "standby.signal")))
        return NULL;
    TRY(conf_local_files.read(NULL, path, &record));
    AUTO_SNAPSHOT snapshot written = {0}, now = {0};
    err *e =
        decode(&record, is_standby, out, &written) ? NULL : err_new(ERR_INVALID, "\"%s\" is damaged", path);
    /* In an unfinished directory it is a restore that has changed the files. */
    bool is_watched = written.settings.count > 0 && !is_unfinished;
    if (!e && is_watched)
        e = take_snapshot(data_directory, &now);
    if (!e && is_watched)
        e = keep_edits(is_standby, &written, &now, out);
    return err_hint(err_wrap(e, "keep the corrections of the last attempt"),
                    "remove \"%s\" to start from the backup's configuration", path);
}

void corrections_overrule(corrections *c, const char *name, const char *value)
{
    conf_settings_put(&c->settings, name, value);
    strings rest = {0};
    VEC_EACH (kept, &c->kept)
        if (strcasecmp(*kept, name) != 0)
            strings_add(&rest, str_copy(*kept));
    strings_free(&c->kept);
    c->kept = rest;
}

err *corrections_secure(const corrections *c, const char *data_directory)
{
    return c->kept.count > 0 ? save(c, &(snapshot){0}, data_directory) : NULL;
}

err *corrections_watch(const corrections *c, const char *data_directory)
{
    AUTO_SNAPSHOT snapshot written = {0};
    TRY(take_snapshot(data_directory, &written));
    return save(c, &written, data_directory);
}

err *corrections_forget(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, CORRECTIONS_FILE);
    return path_remove_all(path);
}

void corrections_free(corrections *c)
{
    conf_settings_free(&c->settings);
    VEC_EACH (file, &c->files) {
        free(file->path);
        buf_free(&file->content);
    }
    VEC_FREE(&c->files);
    strings_free(&c->kept);
}
