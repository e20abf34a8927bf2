/*
 * The WAL names the files and places that a transaction changed, and scratch copies say what those mean.
 *
 * Most mistakes change only rows. They need no pg_dump, and a plain DELETE needs only the earlier copy. A
 * transaction that changed the catalog takes the longer way of recovery/undo/schema.h.
 *
 * Every file that it changed must be accounted for: reversed, named as not reversed, or known to follow from
 * something else, as TOAST does.
 */
#include "recovery/undo/undo.h"

#include "base/log.h"
#include "base/text.h"
#include "base/when.h"
#include "recovery/undo/difference.h"
#include "recovery/undo/schema.h"

/* clang-format off */
#define IDENTIFY_FILES \
    "SELECT c.oid, relname, relkind = 't', c.oid < 16384, relisshared FROM unnest($1::int8[]) AS file " \
    "LEFT JOIN pg_class c ON c.oid = pg_filenode_relation(((file >> 32) & 4294967295)::oid, " \
    "(file & 4294967295)::oid)"
/* The second column says whether a foreign key carries changes to it from one of the changed tables. */
#define LIST_UNSEEN_TABLES \
    "SELECT c.oid::regclass, EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' " \
    "AND confrelid = ANY ($1::oid[]) AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', " \
    "'d'))) FROM pg_class c LEFT JOIN pg_am m ON m.oid = relam WHERE relkind = 'f' OR relkind = 'r' " \
    "AND relpersistence <> 't' AND (relpersistence = 'u' OR amhandler <> 'heap_tableam_handler'::regproc) " \
    "ORDER BY c.oid::regclass::text"
/* clang-format on */
enum { FILE_OID, FILE_NAME, FILE_IS_TOAST, FILE_IS_CATALOG, FILE_IS_SHARED };
#define UNSEEN_TABLES_NAMED 10

typedef struct {
    copies copies;
    transaction transaction;
    script script;
    buf table_oids; /* of the users' relations that it changed, each after a comma */
    bool changes_catalog;
} undoer;

static char *as_array(const buf *items)
{
    return str_format("{%s}", items->length ? items->data + 1 : "");
}

static void note_catalog(undoer *u, const char *name, bool is_shared)
{
    static const char *const derived[] = {"pg_shdepend", "pg_statistic", "pg_statistic_ext_data", NULL};
    if (text_among(name, derived))
        return;
    if (text_starts_with(name, "pg_largeobject"))
        script_cannot(&u->script, "the changes to large objects, in %s", name);
    else if (text_equal(name, "pg_subscription_rel"))
        script_cannot(&u->script, "the changes to which tables its subscriptions replicate, in %s", name);
    else if (is_shared)
        script_cannot(&u->script, "the changes to %s, which belongs to the whole cluster", name);
    else
        u->changes_catalog = true;
}

static err *identify_files(undoer *u)
{
    AUTO_BUF buf files = {0};
    AUTO_ROWS PGresult *rows = NULL;
    ID_MAP_EACH (slot, &u->transaction.files)
        buf_printf(&files, ",%lld", (long long)slot->id);
    AUTO_FREE char *array = as_array(&files);
    TRY(session_query(copies_any(&u->copies)->session, IDENTIFY_FILES, array, &rows));
    for (int i = 0; i < PQntuples(rows); i++) {
        /* A file that one copy does not know was created or dropped by the transaction. */
        if (PQgetisnull(rows, i, FILE_OID))
            u->changes_catalog = true;
        else if (*PQgetvalue(rows, i, FILE_IS_TOAST) == 't')
            continue;
        else if (*PQgetvalue(rows, i, FILE_IS_CATALOG) == 't')
            note_catalog(u, PQgetvalue(rows, i, FILE_NAME), *PQgetvalue(rows, i, FILE_IS_SHARED) == 't');
        else
            buf_printf(&u->table_oids, ",%s", PQgetvalue(rows, i, FILE_OID));
    }
    return NULL;
}

/* The WAL cannot show whether these were changed. Where a cascade leads to one, we must assume that it was.
 */
static err *name_unseen_tables(undoer *u)
{
    AUTO_FREE char *changed = as_array(&u->table_oids);
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_BUF buf names = {0};
    TRY(session_query(copies_any(&u->copies)->session, LIST_UNSEEN_TABLES, changed, &rows));
    for (int i = 0; i < PQntuples(rows); i++) {
        if (*PQgetvalue(rows, i, 1) == 't' && u->transaction.ends_rows)
            script_cannot(&u->script, "what a cascade did to %s, of which the WAL has no record",
                          PQgetvalue(rows, i, 0));
        if (i < UNSEEN_TABLES_NAMED)
            buf_printf(&names, "%s%s", i ? ", " : "", PQgetvalue(rows, i, 0));
    }
    if (PQntuples(rows) > UNSEEN_TABLES_NAMED)
        buf_printf(&names, " and %d more", PQntuples(rows) - UNSEEN_TABLES_NAMED);
    if (names.length > 0)
        script_notes(&u->script, "the WAL cannot show changes to these tables, so any would stay: %s",
                     names.data);
    if (u->transaction.has_extension_records)
        script_cannot(&u->script, "what an extension wrote in a WAL format of its own");
    return NULL;
}

static err *undo_only_rows(undoer *u)
{
    AUTO_FREE char *oids = as_array(&u->table_oids);
    relation_list relations = {0};
    changed_tables tables = {0};
    err *e = relations_load(copies_any(&u->copies), oids, &relations);
    VEC_EACH (table, &relations.by_name)
        difference_add_table(&u->transaction, table, table, &tables, &u->script);
    if (!e)
        e = rows_undo(&u->copies, &tables, &u->script);
    VEC_FREE(&tables);
    relations_free(&relations);
    return e;
}

static err *beyond_scripts(const transaction *t, const char *reason)
{
    return err_hint(err_new(ERR_INVALID, "%s", reason),
                    "`wal-c restore DIR --to-xid %u --before --start` makes a copy of the cluster as it was",
                    t->xid);
}

static err *write_script(undoer *u, const undo_request *request, sink out)
{
    const recovery_goal *goal = &request->restore->goal;
    const transaction *t = &u->transaction;
    undo_summary *summary = u->script.summary;
    TRY(copies_open(request->scratch, &u->copies));
    const char *directory = scratch_path(u->copies.before.server);
    TRY(transaction_find(u->copies.archive, goal->target.xid, goal->timeline, directory, &u->transaction));
    summary->xid = t->xid;
    summary->time = t->time;
    log_info("transaction %u committed at %s", t->xid, format_when(t->time).text);
    if (t->xid != goal->target.xid)
        script_notes(&u->script, "%u is a subtransaction, and all of transaction %u is undone",
                     goal->target.xid, t->xid);
    if (t->files.count == 0)
        return err_new(ERR_INVALID, "the WAL has no change of it; temporary and unlogged tables leave none");
    if (t->drops_database || !t->database)
        return beyond_scripts(t, "it changed databases, roles or tablespaces, which no script can set back");

    TRY(spill_open(directory, &u->script.body));
    TRY(copies_start(&u->copies, t->ends_rows || t->drops_files, t->makes_rows || t->drops_files));
    summary->database = str_copy(copies_any(&u->copies)->database);
    TRY(identify_files(u));
    TRY(name_unseen_tables(u));
    if (u->changes_catalog)
        TRY(copies_start(&u->copies, true, true));
    TRY(u->changes_catalog ? schema_undo(&u->copies, &u->script) : undo_only_rows(u));
    summary->downloaded =
        scratch_downloaded(u->copies.before.server) + scratch_downloaded(u->copies.after.server);
    if (summary->undone.count > 0)
        return script_finish(&u->script, copies_any(&u->copies), request->skips_conflicts, out);
    return summary->not_undone.count > 0
               ? beyond_scripts(t, "none of its changes can be undone")
               : err_new(ERR_INVALID,
                         "it left the rows and the schema as they were, so there is nothing to undo");
}

err *undo_write(archive *a, const undo_request *request, sink out, undo_summary *summary)
{
    *summary = (undo_summary){0};
    undoer u = {.transaction = TRANSACTION_NONE, .script = {SPILL_NONE, summary}};
    u.copies = (copies){a, request->restore, &u.transaction, .segment = STAGED_NONE};
    err *e = write_script(&u, request, out);
    spill_close(&u.script.body);
    transaction_free(&u.transaction);
    buf_free(&u.table_oids);
    return err_wrap(copies_close(&u.copies, e), "undo transaction %u", request->restore->goal.target.xid);
}

void undo_summary_free(undo_summary *summary)
{
    free(summary->database);
    strings_free(&summary->undone);
    strings_free(&summary->not_undone);
    strings_free(&summary->notes);
}
