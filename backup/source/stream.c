#include "backup/source/stream.h"

#include "backup/source/fill_traces.h"
#include "backup/source/rules.h"
#include "base/file.h"
#include "base/text.h"
#include "fillmap/names.h"
#include "postgres/control.h"
#include "postgres/data_files.h"
#include "postgres/versions.h"

#define LARGEST_LABEL_FILE (16 * MIB)

/*
 * The name is needed before pg_control, which the stream sends last. A released major version's catalog
 * number never changes, and `check_end` verifies it.
 */
static char *tablespace_folder_of(int major)
{
    return str_format("PG_%d_%u", major, pg_version_of_major(major)->catalog_version);
}

err *stream_source_start(replication *walsender, bool fast, backup_mode *mode, stream_source *out)
{
    *out = (stream_source){.tablespace_folder =
                               tablespace_folder_of(session_version(replication_session(walsender)) / 10000),
                           .tar = tar_reader_new()};
    AUTO_FREE char *permissions = NULL;
    TRY(replication_show(walsender, "data_directory_mode", &permissions));
    out->directory_mode = (uint32_t)strtoul(permissions, NULL, 8);
    TRY(base_backup_start(walsender, fast, mode, &out->backup));
    /* Tablespaces come before the directories leading to them, and WAL may be written before pg_wal comes. */
    static const char *const outline[] = {"", "pg_tblspc", "pg_wal", "pg_wal/archive_status"};
    for (size_t i = 0; i < COUNT_OF(outline); i++)
        strings_add(&out->outline, str_copy(outline[i]));
    strings_add(&out->left_out, str_copy("pg_wal/"));
    VEC_EACH (part, &out->backup.parts) {
        if (*part->location == '/')
            VEC_PUSH(&out->tablespaces, (index_item){part->oid, str_copy(part->location)});
        else if (part->oid)
            strings_add(&out->outline, str_format("pg_tblspc/%u", part->oid));
    }
    return NULL;
}

/* TAR_NEEDS_INPUT once the stream is over. */
static err *next_event(stream_source *s, tar_event *event)
{
    for (;;) {
        TRY(tar_reader_next(s->tar, &s->input, event));
        if (event->kind != TAR_NEEDS_INPUT || s->backup.over)
            return NULL;
        TRY(base_backup_read(&s->backup, &s->input.at, &s->input.left));
        if (s->tar_number == s->backup.begun && !s->backup.over)
            continue;
        TRY(tar_reader_end(s->tar, false));
        tar_reader_free(s->tar);
        s->tar = tar_reader_new();
        s->tar_number = s->backup.begun;
    }
}

err *stream_source_read(stream_source *s, void *into, size_t length)
{
    if (length > s->left)
        return err_new(ERR_CORRUPT, "\"%s\" is shorter than was asked for", s->path);
    s->left -= length;
    if (s->rate)
        TRY(throttle_pay(s->rate, length));
    for (uint8_t *at = into; length > 0;) {
        if (s->content.left == 0) {
            tar_event event;
            TRY(next_event(s, &event));
            s->content = (wire){event.data, event.length};
        }
        size_t piece = MIN(length, s->content.left);
        memcpy(at, wire_take(&s->content, piece), piece);
        at += piece;
        length -= piece;
    }
    return NULL;
}

static buf *kept_aside(stream_source *s)
{
    if (text_equal(s->path, "backup_label"))
        return &s->backup.mode->label;
    if (text_equal(s->path, "tablespace_map"))
        return &s->backup.mode->tablespace_map;
    return text_equal(s->path, CONTROL_PATH) ? &s->control : NULL;
}

/* The server has applied its own rules, which are most of ours. */
static bool is_wanted(stream_source *s, bool is_directory)
{
    VEC_EACH (prefix, &s->left_out)
        if (text_starts_with(s->path, *prefix))
            return false;
    if (is_directory && strings_contain(&s->outline, s->path))
        return false;
    bool wanted = !source_leaves_out(s->path, &(strings){0});
    if (is_directory && (!wanted || data_directory_is_transient(s->path)))
        strings_add(&s->left_out, str_format("%s/", s->path));
    return wanted;
}

static err *check_end(const stream_source *s)
{
    control cluster;
    TRY(err_wrap(control_parse(&s->control, &cluster), "the stream's pg_control"));
    if (s->backup.mode->label.length == 0)
        return err_new(ERR_CORRUPT, "the stream has no backup_label");
    if (s->backup.parts.count > 1 &&
        !text_ends_with(s->tablespace_folder, label_of("_%u", cluster.catalog_version).text))
        return err_new(ERR_INVALID, "the server's catalog version, %u, is not that of a released PostgreSQL",
                       cluster.catalog_version);
    s->backup.mode->on_standby = cluster.state != CLUSTER_IN_PRODUCTION;
    return NULL;
}

err *stream_source_next(stream_source *s, source_entry *entry)
{
    *entry = (source_entry){0};
    s->content = (wire){0};
    if (s->outlined < s->outline.count) {
        *entry = (source_entry){.path = s->outline.items[s->outlined++],
                                .modified = clock_now() / MICROS_PER_SECOND,
                                .mode = s->directory_mode,
                                .is_directory = true};
        return NULL;
    }
    for (;;) {
        tar_event event;
        TRY(next_event(s, &event));
        if (event.kind == TAR_NEEDS_INPUT)
            return check_end(s);
        if (event.kind != TAR_ENTRY)
            continue;
        const tar_entry *found = &event.entry;
        uint32_t tablespace = s->backup.parts.items[s->tar_number - 1].oid;
        str_replace(&s->path, tablespace ? str_format("pg_tblspc/%u/%s", tablespace, found->name)
                                         : str_copy(found->name));
        s->left = found->size;
        if (text_equal(s->path, FILL_FOLDER))
            return fill_refusal(NULL);
        buf *aside = found->size <= LARGEST_LABEL_FILE ? kept_aside(s) : NULL;
        if (aside && aside->length == 0 && found->size > 0) {
            TRY(stream_source_read(s, buf_extend(aside, found->size), found->size));
        } else if (is_wanted(s, found->is_directory)) {
            *entry = (source_entry){.path = s->path,
                                    .size = found->size,
                                    .modified = found->modified,
                                    .mode = found->mode,
                                    .is_directory = found->is_directory};
            return source_check_size(entry);
        }
    }
}

void stream_source_free(stream_source *s)
{
    base_backup_free(&s->backup);
    free(s->tablespace_folder);
    index_items_free(&s->tablespaces);
    buf_free(&s->control);
    tar_reader_free(s->tar);
    free(s->path);
    strings_free(&s->left_out);
    strings_free(&s->outline);
    *s = (stream_source){0};
}
