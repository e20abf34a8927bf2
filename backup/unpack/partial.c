#include "backup/unpack/partial.h"

#include <fnmatch.h>
#include <string.h>

#include "backup/tar_stream/listing.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/catalog_rows.h"
#include "postgres/conf.h"
#include "postgres/data_files.h"
#include "postgres/sql_names.h"
#include "wal/objects/role.h"

#define TOAST_PREFIX "pg_toast.pg_toast_"

struct partial_fetch {
    const char *mask;
    const backup_info *backup;
    const backup_index *index;
    relation_names left_out; /* sorted */
};

/* One item of --restore-only. Both members may hold "*". */
typedef struct {
    char *database;
    char *table; /* with its schema; NULL for the whole database */
    bool has_matched;
} wish;
typedef VEC(wish) wishes;

static void wishes_free(wishes *list)
{
    VEC_EACH (w, list) {
        free(w->database);
        free(w->table);
    }
    VEC_FREE(list);
}

static err *add_wish(const char *item, wishes *out)
{
    size_t length = strcspn(item, "/");
    const char *rest = item[length] ? item + length + 1 : NULL;
    if (length == 0 || (rest && !*rest))
        return err_new(ERR_INVALID, "\"%s\" in --restore-only is not DATABASE or DATABASE/[SCHEMA.]TABLE",
                       item);
    char *table = rest ? str_format("%s%s", strpbrk(rest, "./") ? "" : "public.", rest) : NULL;
    if (table && strchr(table, '/'))
        *strchr(table, '/') = '.';
    VEC_PUSH(out, (wish){str_copy_n(item, length), table});
    return NULL;
}

/* Double quotes protect commas and the spaces after them, and are dropped. */
static err *parse_wishes(const char *text, wishes *out)
{
    AUTO_BUF buf item = {0};
    bool is_quoted = false;
    for (const char *at = text; *at; at++) {
        if (*at == '"') {
            is_quoted = !is_quoted;
        } else if (*at == ',' && !is_quoted) {
            TRY(add_wish(buf_text(&item), out));
            buf_truncate(&item, 0);
            at += strspn(at + 1, " ");
        } else {
            buf_putc(&item, *at);
        }
    }
    return add_wish(buf_text(&item), out);
}

static bool name_matches(const char *pattern, const char *name)
{
    return text_equal(pattern, name) || fnmatch(pattern, name, 0) == 0;
}

/* Backups spell names as SQL does. The caller frees it. */
static char *without_quotes(const char *spelled)
{
    AUTO_DOTTED_NAME dotted_name name = dotted_name_parse(spelled);
    return name.count == 2 ? str_format("%s.%s", name.parts[0].text, name.parts[1].text) : str_copy(spelled);
}

/* A catalog gets a file number like any table's when VACUUM FULL rewrites it. */
static bool is_of_catalog(const relation_name *relation)
{
    return text_starts_with(relation->name, "pg_catalog.") ||
           text_starts_with(relation->name, "information_schema.") ||
           (text_starts_with(relation->name, TOAST_PREFIX) &&
            strtoul(relation->name + strlen(TOAST_PREFIX), NULL, 10) < FIRST_USER_OID);
}

/* A table's TOAST data goes by the table's name. No backup says whose an index or a sequence is. */
static bool holds_rows(const relation_name *relation)
{
    return relation->kind == 'r' || relation->kind == 'm' || relation->kind == 't';
}

static bool is_wished_for(const relation_name *relation, const char *database, wishes *list)
{
    AUTO_FREE char *name = without_quotes(relation->name);
    bool is_wanted = false;
    VEC_EACH (w, list)
        if (w->table && name_matches(w->database, database) && name_matches(w->table, name))
            is_wanted = w->has_matched = true;
    return is_wanted;
}

/* Adds the relations that are left out of one database. */
static void choose_in(const index_item *database, const relation_names *names, wishes *list, partial_fetch *p)
{
    static const char *const always[] = {"template0", "template1", "postgres", NULL};
    bool is_whole = text_among(database->text, always), has_some = false;
    VEC_EACH (w, list) {
        if (!name_matches(w->database, database->text))
            continue;
        has_some = true;
        if (!w->table)
            is_whole = w->has_matched = true;
    }
    /* A table cannot be read without its indexes. */
    if (has_some && !is_whole && p->backup->is_foreign) {
        log_info("fetching all of database \"%s\", since WAL-G's backups do not tell tables from indexes",
                 database->text);
        is_whole = true;
    }
    VEC_EACH (relation, names) {
        if (relation->database != database->oid || relation->node == 0 ||
            (has_some && is_wished_for(relation, database->text, list)))
            continue;
        if (!is_whole && !is_of_catalog(relation) && (!has_some || holds_rows(relation)))
            VEC_PUSH(&p->left_out, (relation_name){relation->database, relation->node, relation->kind,
                                                   str_format("%s/%s", database->text, relation->name)});
    }
}

static err *check_matched(const wish *w, const backup_index *index)
{
    if (w->has_matched)
        return NULL;
    if (w->table)
        return err_hint(
            err_new(ERR_INVALID, "the backup names no table \"%s\" in a database \"%s\"", w->table,
                    w->database),
            "check the spelling and the case, or name the whole database; for a partitioned table, "
            "name its partitions, as in 'shop/orders_*'");
    AUTO_STRINGS strings known = {0};
    VEC_EACH (database, &index->databases)
        strings_add(&known, str_copy(database->text));
    AUTO_FREE char *list = strings_join(&known, ", ");
    return err_hint(err_new(ERR_INVALID, "the backup has no database named \"%s\"", w->database), "it has %s",
                    list);
}

static err *choose_relations(const strings *restore_only, partial_fetch *p)
{
    __attribute__((cleanup(wishes_free))) wishes list = {0};
    AUTO_RELATION_NAMES relation_names names = {0};
    VEC_EACH (text, restore_only)
        TRY(parse_wishes(*text, &list));
    /* No restore needs the names, so their loss must not be taken for damage to the backup. */
    TRY(err_as(ERR_INVALID, contents_load_names(p->backup, &names)));
    if (names.count == 0)
        return err_hint(err_new(ERR_INVALID, "the backup does not record the names of its tables"),
                        "leave out --restore-only");
    VEC_EACH (database, &p->index->databases)
        choose_in(database, &names, &list, p);
    VEC_EACH (w, &list)
        TRY(check_matched(w, p->index));
    relation_names_sort(&p->left_out);
    return NULL;
}

err *partial_plan(const partial_request *request, const backup_info *backup, const backup_index *index,
                  partial_fetch **out)
{
    bool has_mask = request->mask && *request->mask;
    if (!has_mask && request->restore_only.count == 0)
        return NULL;
    partial_fetch *p = *out = NEW(partial_fetch);
    *p = (partial_fetch){has_mask ? request->mask + strspn(request->mask, "/") : NULL, backup, index};
    /* The result is a copy even if nothing is left out, since whoever starts it relies on that. */
    return request->restore_only.count > 0 ? choose_relations(&request->restore_only, p) : NULL;
}

bool partial_wants(const partial_fetch *p, const char *path)
{
    relation_file file;
    if (!p)
        return true;
    if (p->mask && fnmatch(p->mask, path, FNM_PATHNAME) != 0)
        return false;
    return !relation_file_parse(path, &file) ||
           !relation_names_find(&p->left_out, data_file_database(path), file.node);
}

static err *list_left_out(const partial_fetch *p, const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, PARTIAL_FILE);
    AUTO_BUF buf text = {0};
    buf_printf(&text,
               "This directory holds only a part of backup %s. The relations below were left out.\n"
               "Replay may bring back some of their rows, but never rely on those. Drop them.\n\n",
               p->backup->name);
    VEC_EACH (relation, &p->left_out) {
        AUTO_FREE char *name = text_one_line(relation->name);
        if (relation->kind != 't')
            buf_printf(&text, "%s\n", name);
    }
    return file_replace(path, text.data, text.length);
}

static err *configure_as_copy(const partial_fetch *p, const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, "postgresql.auto.conf");
    AUTO_FREE char *role = role_setting(archive_main(p->backup->home), true);
    AUTO_BUF buf text = {0};
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, &text)));
    buf_puts(&text, "\n# This copy was fetched with --restore-only.\n");
    conf_append(&text, "cluster_name", "partial restore");
    conf_append(&text, "archive_mode", "off");
    conf_append(&text, ROLE_SETTING, role);
    /* Otherwise replay stops at a record that changes a page which was left out. */
    if (p->left_out.count > 0)
        conf_append(&text, "ignore_invalid_pages", "on");
    TRY(file_replace(path, text.data, text.length));
    return role_write(data_directory,
                      &(server_role){.archive = (char *)archive_location(archive_main(p->backup->home)),
                                     .is_copy = true,
                                     .replay_from = p->backup->start,
                                     .replay_until = LSN_NEVER,
                                     .tablespace_folder = p->index->tablespace_folder});
}

err *partial_announce(const partial_fetch *p, const char *data_directory)
{
    if (!p)
        return NULL;
    if (p->mask) {
        log_warning("\"%s\" gets only the files that match --mask, and no server can start on it",
                    data_directory);
        return NULL;
    }
    TRY(configure_as_copy(p, data_directory));
    if (p->left_out.count == 0) {
        log_warning(
            "--restore-only has left nothing out, but \"%s\" is a copy all the same, and its server will not "
            "archive; to bring back the cluster itself, fetch it without that option",
            data_directory);
        return NULL;
    }
    TRY(list_left_out(p, data_directory));
    log_warning("\"%s\" is not the whole cluster: " PARTIAL_FILE
                " in it lists what is left out, and its server will not archive",
                data_directory);
    return NULL;
}

void partial_free(partial_fetch *p)
{
    if (p)
        relation_names_free(&p->left_out);
    free(p);
}
