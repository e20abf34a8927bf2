/*
 * Both copies are promoted. On the earlier one that rolls the transaction back and frees its locks, and it
 * lets us keep work tables there. One WAL record lies between the two, so whatever differs is the
 * transaction's doing, however busy other sessions were.
 */
#include "recovery/undo/copies.h"

#include "archive/wal_objects.h"
#include "base/log.h"
#include "base/task.h"

#define TEXT_FORMATS                                                                                         \
    "('DateStyle', 'ISO'), ('IntervalStyle', 'postgres'), ('extra_float_digits', '3'), "                     \
    "('bytea_output', 'hex'), ('xmloption', 'content'), ('array_nulls', 'on'), "                             \
    "('quote_all_identifiers', 'off'), ('escape_string_warning', 'off')"
/* PostgreSQL 19 has no escape_string_warning. */
#define THAT_EXIST " WHERE current_setting(name, true) IS NOT NULL"
#define PREPARE_SESSION                                                                                      \
    "SELECT count(set_config(name, value, false)) FROM (VALUES " TEXT_FORMATS ", ('jit', 'off'), "           \
    "('row_security', 'off'), ('temp_file_limit', '-1'), ('temp_tablespaces', ''), ('work_mem', '8MB'), "    \
    "('enable_tidscan', 'on'), ('enable_nestloop', 'on'), ('max_parallel_workers_per_gather', '0'), "        \
    "('default_table_access_method', 'heap')) AS settings (name, value)" THAT_EXIST
/* pg_dump leaves the last two as the database has them, so we do too. */
#define LIST_TEXT_SETTINGS                                                                                   \
    "SELECT string_agg(format(E'SET LOCAL %s = %L;\\n', name, value), '') FROM (VALUES " TEXT_FORMATS ", "   \
    "('lc_monetary', current_setting('lc_monetary')), "                                                      \
    "('standard_conforming_strings', current_setting('standard_conforming_strings'))) AS s (name, "          \
    "value)" THAT_EXIST

err *copies_open(const char *parent, copies *c)
{
    TRY(scratch_open(parent, "undo", &c->before.server));
    return scratch_open(parent, "undo", &c->after.server);
}

static err *enter_database(copy *c, uint32_t database)
{
    session *any = NULL;
    TRY(scratch_connect(c->server, NULL, &any));
    err *e = session_value(any, "SELECT datname FROM pg_database WHERE oid = $1",
                           label_of("%u", database).text, &c->database);
    session_close(any);
    TRY(e);
    if (!c->database)
        return err_new(ERR_NOT_FOUND, "there is no database with OID %u at that point", database);
    TRY(scratch_connect(c->server, c->database, &c->session));
    return session_query(c->session, PREPARE_SESSION, NULL, NULL);
}

static err *start(void *context, size_t index, void *items)
{
    const copies *all = context;
    copy *c = ((copy **)items)[index];
    restore_request request = *all->wanted;
    restore_result result;
    request.goal.timeline = all->transaction->timeline;
    request.goal.target =
        (recovery_target){TARGET_LSN, .before = c == &all->before, .position = all->transaction->commit};
    log_info("starting a copy from just %s the commit", c == &all->before ? "before" : "after");
    err *e = scratch_start(c->server, all->archive, &request, SCRATCH_THIN, NULL, &result);
    restore_result_free(&result);
    return e ? e : enter_database(c, all->transaction->database);
}

/* Each copy reads the commit's segment to plan, to replay, and to judge its recovery. */
static err *keep_segment(copies *c)
{
    const char *name = c->transaction->segment.text;
    if (!*name || c->segment.fd >= 0)
        return NULL;
    TRY(staged_open(scratch_path(c->before.server), &c->segment));
    return wal_object_keep(c->archive, name, c->segment.fd);
}

err *copies_start(copies *c, bool before, bool after)
{
    copy *wanted[2];
    unsigned count = 0;
    TRY(keep_segment(c));
    if (before && !c->before.session)
        wanted[count++] = &c->before;
    if (after && !c->after.session)
        wanted[count++] = &c->after;
    return count ? run_for_each(count, wanted, count, start, c) : NULL;
}

static err *close_copy(copy *c, err *outcome)
{
    session_close(c->session);
    free(c->database);
    return scratch_close(c->server, outcome);
}

err *copies_close(copies *c, err *outcome)
{
    wal_object_forget(c->archive);
    staged_close(&c->segment);
    return close_copy(&c->after, close_copy(&c->before, outcome));
}

err *copy_text_settings(const copy *c, buf *statements)
{
    AUTO_FREE char *text = NULL;
    TRY(session_value(c->session, LIST_TEXT_SETTINGS, NULL, &text));
    buf_puts(statements, text);
    return NULL;
}
