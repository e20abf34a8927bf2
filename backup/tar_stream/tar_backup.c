#include "backup/tar_stream/tar_backup.h"

#include <inttypes.h>
#include <string.h>

#include "backup/format/layout.h"
#include "backup/format/wal_e.h"
#include "backup/source/rules.h"
#include "base/file.h"
#include "base/log.h"

#define CONTROL_LIMIT MIB

static bool is_control_part(const stored_part *part)
{
    return text_starts_with(path_base(part->key), CONTROL_PART ".tar");
}

static int compare_sizes(const void *a, const void *b)
{
    const stored_part *left = a, *right = b;
    return left->size == right->size ? strcmp(left->key, right->key) : left->size < right->size ? 1 : -1;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const stored_part *)a)->key, ((const stored_part *)b)->key);
}

static err *list_parts(void *argument)
{
    tar_backup *tars = argument;
    const backup_info *backup = tars->member->backup;
    if (!backup->is_foreign) {
        VEC_EACH (part, &tars->member->index.parts)
            VEC_PUSH(&tars->parts,
                     (stored_part){part_key(backup->name, part->name, tars->member->index.codec),
                                   part->stored_size});
        return chain_member_check_objects(tars->member);
    }
    AUTO_FREE char *folder = backup_key(backup->name, PARTS_FOLDER);
    AUTO_LISTING store_listing stored = {0};
    TRY(store_list(archive_store(backup->home), &(store_query){.prefix = folder, .shallow = true}, &stored));
    VEC_EACH (object, &stored)
        if (strstr(object->key + strlen(folder), ".tar") && !text_ends_with(object->key, "/"))
            VEC_PUSH(&tars->parts, (stored_part){str_copy(object->key), object->size});
    return NULL;
}

static err *load_contents(void *argument)
{
    tar_backup *tars = argument;
    return contents_load(tars->member->backup, &tars->contents);
}

/* The name in the list may have another extension than the object, or none. */
static err *require_part(const tar_backup *tars, const char *name)
{
    size_t stem = strcspn(name, ".");
    VEC_EACH (part, &tars->parts)
        if (strncmp(path_base(part->key), name, stem) == 0 && path_base(part->key)[stem] == '.')
            return NULL;
    AUTO_FREE char *key = str_format(BACKUP_FOLDER "%s/" PARTS_FOLDER "%s", tars->member->backup->name, name);
    return chain_member_lacks(tars->member, key);
}

err *tar_backup_check_size(const tar_backup *tars)
{
    const backup_info *backup = tars->member->backup;
    if (tars->stored_size >= backup->stored_size)
        return NULL;
    return err_new(ERR_CORRUPT,
                   "a part of backup %s is missing or cut short: they have %" PRIu64 " of %" PRIu64 " bytes",
                   backup->name, tars->stored_size, backup->stored_size);
}

/* WAL-E numbers its parts from 0. Whether the last one is there shows only once all have been read. */
static err *require_numbered_parts(const tar_backup *tars)
{
    for (size_t number = 0; number < MAX(tars->parts.count, 1); number++) {
        label name = label_of("part_%08zu.tar.lzo", number);
        if (number == tars->parts.count || !text_equal(path_base(tars->parts.items[number].key), name.text)) {
            AUTO_FREE char *key =
                str_format(BACKUP_FOLDER "%s/" PARTS_FOLDER "%s", tars->member->backup->name, name.text);
            return chain_member_lacks(tars->member, key);
        }
    }
    return NULL;
}

err *tar_backup_open(const chain_member *member, tar_backup *out)
{
    *out = (tar_backup){member, .is_of_wal_e = backup_is_of_wal_e(member->backup->name)};
    TRY(RUN_TOGETHER(out, list_parts, load_contents));
    VEC_SORT(&out->parts, out->is_of_wal_e ? compare_keys : compare_sizes);
    if (member->backup->is_foreign && out->contents.inner_tablespaces.count > 0)
        out->inner_entries = json_object();
    VEC_EACH (part, &out->parts)
        out->stored_size += part->size;
    if (out->is_of_wal_e)
        return require_numbered_parts(out);
    VEC_EACH (name, &out->contents.parts)
        TRY(require_part(out, *name));
    TRY(require_part(out, CONTROL_PART ".tar"));
    /* Without a list of files, nothing else would show a part that is gone. */
    return out->contents.files.count == 0 ? tar_backup_check_size(out) : NULL;
}

void tar_backup_make_target(tar_backup *tars)
{
    tars->is_target = true;
    VEC_EACH (file, &tars->contents.files)
        file->is_wanted = file->is_newest = true;
}

err *tar_backup_pass_wants(const tar_backup *child, tar_backup *parent)
{
    const backup_info *backup = parent->member->backup;
    if (child->member->backup->parent_start && child->member->backup->parent_start != backup->start)
        return err_new(ERR_CORRUPT, "backup %s builds on another %s than the one in the archive",
                       child->member->backup->name, backup->name);
    VEC_EACH (file, &child->contents.files) {
        if (!file->is_wanted || !(file->is_skipped || file->is_incremented))
            continue;
        described_file *older = contents_find(&parent->contents, file->path);
        if (!older)
            return err_new(ERR_CORRUPT, "backup %s needs \"%s\" from %s, which does not list it",
                           child->member->backup->name, file->path, backup->name);
        older->is_wanted = true;
        older->is_skipped_next = file->is_skipped;
        older->is_newest = file->is_newest && file->is_skipped;
    }
    return NULL;
}

/* Beside the folder of its version, a tablespace may hold anything of anybody's. */
static bool strays_from_tablespace(const backup_index *cluster, const char *path)
{
    if (!cluster || !text_starts_with(path, "pg_tblspc/"))
        return false;
    VEC_EACH (tablespace, &cluster->tablespaces) {
        AUTO_FREE char *link = str_format("pg_tblspc/%u/", tablespace->oid);
        AUTO_FREE char *folder = str_format("%s%s/", link, cluster->tablespace_folder);
        AUTO_FREE char *inside = str_format("%s/", path);
        if (text_starts_with(inside, link))
            return !text_starts_with(inside, folder);
    }
    return false;
}

/* WAL-G backs up files that would mislead the restored server, our own settings among them. */
static bool is_harmful(const tar_backup *tars, tar_entry_type type, const char *path)
{
    bool is_foreign = tars->member->backup->is_foreign;
    bool is_ours = source_file_is_ours(path) || text_starts_with(path, SAVED_CONFIG_FOLDER "/");
    return source_file_misdirects(path) || (is_foreign && is_ours) ||
           ((is_foreign || type == ENTRY_IS_FILE) && strays_from_tablespace(tars->cluster, path));
}

/*
 * For a tablespace inside the data directory, WAL-G names the files by that path, and not through pg_tblspc.
 * WAL-E stores them under both names.
 */
static bool move_to_inner_tablespace(const tar_backup *tars, streamed_file *file)
{
    VEC_EACH (tablespace, &tars->contents.inner_tablespaces) {
        size_t length = strlen(tablespace->text);
        if (!text_starts_with(file->path, tablespace->text) || !text_starts_with(file->path + length, "/PG_"))
            continue;
        file->path = file->renamed = str_format("pg_tblspc/%u%s", tablespace->oid, file->path + length);
        return true;
    }
    return false;
}

/*
 * WAL-G also stores each file of such a tablespace twice. Either version will do if this backup's WAL or the
 * next backup's increment is applied to it. But the next backup skips a file that is unchanged since the
 * later version, and nothing says which that is, so then the two must be equal.
 */
static bool is_second_copy(tar_backup *tars, described_file *listed, streamed_file *file)
{
    bool is_second = json_object_get(tars->inner_entries, file->path);
    json_object_set_new_nocheck(tars->inner_entries, file->path, json_true());
    if (listed && listed->is_skipped_next) {
        if (!listed->copies)
            listed->copies = mem_zeroed(2, sizeof(digest));
        file->content = &listed->copies[is_second];
    }
    return is_second;
}

static bool copies_differ(const described_file *file)
{
    return file->copies && !digest_equal(file->copies[1], (digest){0}) &&
           !digest_equal(file->copies[0], file->copies[1]);
}

static err *admit_special(tar_backup *tars, const stored_part *part, const streamed_file *file, bool *taken)
{
    const char *path = file->path;
    /* A backup through the replication protocol has an earlier pg_control among its other files. */
    bool is_control = text_equal(path, CONTROL_PATH);
    /*
     * A label whose name has a leading slash lay in the data directory, left by somebody's exclusive backup.
     */
    *taken = tars->is_target &&
             (is_control ? tars->is_of_wal_e || is_control_part(part) : !file->had_leading_slash);
    atomic_bool *seen = is_control                         ? &tars->has_control
                        : text_equal(path, "backup_label") ? &tars->has_label
                                                           : NULL;
    return *taken && seen && atomic_exchange(seen, true) ? err_new(ERR_CORRUPT, "\"%s\" comes twice", path)
                                                         : NULL;
}

static void count_entry(tar_backup *tars, const stored_part *part, uint64_t size)
{
    tars->file_bytes += size;
    if (part == VEC_LAST(&tars->parts)) {
        tars->last_part_bytes += size;
        tars->last_part_entries++;
    }
}

static err *admit(void *context, const stored_part *part, tar_entry_type type, streamed_file *file,
                  bool *taken)
{
    tar_backup *tars = context;
    described_file *listed = contents_find(&tars->contents, file->path);
    bool repeats = listed && atomic_exchange(&listed->was_seen, true) && !listed->has_namesakes;
    file->is_newest = !listed || listed->is_newest;
    count_entry(tars, part, file->size);
    if (type == ENTRY_IS_FILE && (text_equal(file->path, CONTROL_PATH) || path_is_label(file->path)))
        return admit_special(tars, part, file, taken);
    if (tars->inner_entries && move_to_inner_tablespace(tars, file) &&
        (tars->is_of_wal_e || is_second_copy(tars, listed, file))) {
        *taken = false;
        return NULL;
    }
    bool needs_no_listing = tars->is_target && (type != ENTRY_IS_FILE || tars->contents.files.count == 0);
    *taken = (needs_no_listing || (listed && listed->is_wanted)) && !is_harmful(tars, type, file->path);
    if (*taken && type == ENTRY_IS_LINK && !text_starts_with(file->path, "pg_tblspc/"))
        log_warning("backup %s has the symbolic link or pipe \"%s\" without what it led to; it is left out",
                    tars->member->backup->name, file->path);
    if (!*taken || type != ENTRY_IS_FILE)
        return NULL;
    file->is_increment = listed && listed->is_incremented && tars->member->backup->parent;
    return repeats ? err_new(ERR_CORRUPT, "\"%s\" comes twice", file->path) : NULL;
}

static err *check_complete(const tar_backup *tars)
{
    const char *lacking = !tars->is_target     ? NULL
                          : !tars->has_control ? CONTROL_PATH
                          : !tars->has_label   ? "backup_label"
                                               : NULL;
    size_t count = lacking != NULL;
    VEC_EACH (file, &tars->contents.files) {
        if (copies_differ(file))
            return err_new(ERR_CORRUPT,
                           "backup %s holds two versions of \"%s\", and the next backup skips it",
                           tars->member->backup->name, file->path);
        if (!file->is_wanted || file->was_seen || (file->is_skipped && tars->member->backup->parent))
            continue;
        lacking = lacking ? lacking : file->path;
        count++;
    }
    if (!lacking)
        return NULL;
    return err_new(ERR_CORRUPT, "no part of backup %s holds \"%s\"%s", tars->member->backup->name, lacking,
                   count > 1 ? label_of(", or %zu other files", count - 1).text : "");
}

static err *read_one(void *common, size_t number, void *parts)
{
    part_reading reading = *(const part_reading *)common;
    reading.part = (stored_part *)parts + number;
    return part_read(&reading);
}

err *tar_backup_read(tar_backup *tars, const file_visitor *visitor, progress *bar)
{
    /* Of two copies, the same one must always come first: an index may have been made of it. */
    size_t at_once = tars->inner_entries ? 1 : archive_engine(tars->member->backup->home)->size.jobs + 1;
    TRY(run_for_each(
        at_once, tars->parts.items, tars->parts.count, read_one,
        &(part_reading){tars->member, NULL, admit, tars, visitor, bar, NULL, tars->contents.files.count}));
    if (tars->is_of_wal_e)
        TRY(wal_e_check_last_part(
            tars->member->backup,
            (wal_e_reading){tars->file_bytes, tars->last_part_bytes, tars->last_part_entries}));
    return check_complete(tars);
}

static err *admit_control(void *kept, const stored_part *part, tar_entry_type type, streamed_file *file,
                          bool *taken)
{
    (void)part;
    if (kept && ((const buf *)kept)->length > 0)
        return err_new(ERR_ENOUGH, "pg_control has been read");
    *taken = type == ENTRY_IS_FILE && text_equal(file->path, CONTROL_PATH) && file->size <= CONTROL_LIMIT;
    return NULL;
}

static err *open_control(void *bytes, const streamed_file *file, void **handle)
{
    (void)file;
    buf_truncate(*handle = bytes, 0);
    return NULL;
}

static err *keep_control(void *into, uint64_t offset, const uint8_t *bytes, size_t length)
{
    (void)offset;
    buf_append(into, bytes, length);
    return NULL;
}

err *tar_backup_read_control(tar_backup *tars, control *out)
{
    AUTO_BUF buf bytes = {0};
    file_visitor keeper = {.open = open_control, .write = keep_control, .context = &bytes};
    /* WAL-E walks the folders in any order, but most of a cluster is in one, so "global" is near an end. */
    for (size_t i = 0; tars->is_of_wal_e && i < tars->parts.count && bytes.length == 0; i++) {
        const stored_part *part = &tars->parts.items[i % 2 ? tars->parts.count - 1 - i / 2 : i / 2];
        TRY(err_ignore(ERR_ENOUGH, part_read(&(part_reading){tars->member, part, admit_control, &bytes,
                                                             &keeper, NULL, &tars->key_id})));
    }
    VEC_EACH (part, &tars->parts)
        if (is_control_part(part))
            TRY(part_read(
                &(part_reading){tars->member, part, admit_control, NULL, &keeper, NULL, &tars->key_id}));
    return err_wrap(control_parse(&bytes, out), "the pg_control of backup %s", tars->member->backup->name);
}

void tar_backup_free(tar_backup *tars)
{
    contents_free(&tars->contents);
    json_decref(tars->inner_entries);
    VEC_EACH (part, &tars->parts)
        free(part->key);
    VEC_FREE(&tars->parts);
}
