/*
 * Objects are matched by name, since the script finds them by name. So a table that was dropped and created
 * again with the same definition counts as truncated.
 *
 * What is gone can be made again. What was created or altered is only named: there is no general way back
 * from ALTER, and dropping a new object could take later work with it. After a rename nothing is made again,
 * because what seems to be gone is still there.
 */
#include "recovery/undo/difference.h"

#include "base/text.h"

#define PG_CLASS 1259

/* clang-format off */
/* pg_dump does not look inside extensions. */
#define DIGEST_EXTENSIONS \
    "SELECT extname, extversion || ' ' || (SELECT coalesce(sum(hashtext(concat_ws(' ', classid, objid, " \
    "(SELECT xmin FROM pg_proc WHERE oid = objid AND classid = 'pg_proc'::regclass), " \
    "(SELECT sum(xmin::text::int8) FROM pg_rewrite WHERE ev_class = objid " \
    "AND classid = 'pg_class'::regclass), (SELECT string_agg(concat_ws(' ', attname, atttypid), ' ' " \
    "ORDER BY attnum) FROM pg_attribute WHERE attrelid = objid AND classid = 'pg_class'::regclass)))), 0) " \
    "FROM pg_depend WHERE refclassid = 'pg_extension'::regclass AND refobjid = e.oid AND deptype = 'e'), " \
    "nullif(extversion, default_version) FROM pg_extension e " \
    "LEFT JOIN pg_available_extensions ON name = extname"
/* Nor does it show the triggers that enforce constraints, which DISABLE TRIGGER ALL switches off. */
#define LIST_UNENFORCED \
    "SELECT tgrelid::regclass, string_agg(tgname || tgenabled::text, ' ' ORDER BY tgname) FROM pg_trigger " \
    "WHERE tgisinternal AND tgconstraint <> 0 AND tgenabled <> 'O' GROUP BY tgrelid"
#define SEQUENCE_PROGRESS \
    "SELECT last_value * sign(seqincrement::numeric) FROM %s, pg_sequence WHERE seqrelid = %u"
/* clang-format on */
enum { EXTENSION_NAME, EXTENSION_DIGEST, EXTENSION_ODD_VERSION };

const relation *difference_relation(const difference *d, const dump_entry *entry)
{
    static const char *const kinds[] = {"TABLE",         "VIEW",     "MATERIALIZED VIEW",
                                        "FOREIGN TABLE", "SEQUENCE", NULL};
    return entry->catalog == PG_CLASS && text_among(entry->kind, kinds)
               ? relation_with_oid(&d->before, entry->oid)
               : NULL;
}

const narrowed_table *difference_narrowed(const difference *d, const dump_entry *entry)
{
    const relation *table = difference_relation(d, entry);
    VEC_EACH (narrowed, &d->narrowed)
        if (narrowed->before == table)
            return narrowed;
    return NULL;
}

void difference_add_table(const transaction *t, const relation *before, const relation *after,
                          changed_tables *tables, script *s)
{
    bool keeps_rows = relation_keeps_rows(before, after);
    const changed_file *file = keeps_rows ? id_map_find(&t->files, before->file) : NULL;
    if (keeps_rows && !file)
        return;
    if (before->kind == 'm')
        script_cannot(s, "the refresh of materialized view %s", before->name);
    else if (!before->is_logged || !after->is_logged)
        script_cannot(s, "the rows of %s, which is unlogged", before->name);
    else if (!relation_keeps_shape(before, after))
        script_cannot(s, "the rows of %s, whose columns it altered", before->name);
    else if (keeps_rows && !before->is_heap)
        script_cannot(s, "the rows of %s, which has an access method of its own", before->name);
    else
        VEC_PUSH(tables, (changed_table){before, after, file});
}

static void cannot_reverse(script *s, const char *what, const dump_entry *entry)
{
    AUTO_FREE char *object = dump_entry_describe(entry);
    script_cannot(s, "the %s %s", what, object);
}

static uint64_t identity_of(const dump_entry *entry)
{
    return id_pair(entry->catalog, entry->oid);
}

/* Returns whether something was renamed. */
static bool name_new_entries(const difference *d, const id_map *missing, script *s)
{
    bool has_renames = false;
    VEC_EACH (entry, &d->dump_after.entries) {
        if (dump_find(&d->dump_before, entry))
            continue;
        const dump_entry **earlier = entry->oid ? id_map_find(missing, identity_of(entry)) : NULL;
        has_renames |= earlier != NULL;
        cannot_reverse(s, earlier ? "new name of" : "creation of", entry);
    }
    return has_renames;
}

static void compare_entries(difference *d, script *s)
{
    id_map missing = {0};
    VEC_EACH (entry, &d->dump_before.entries)
        if (!dump_find(&d->dump_after, entry))
            *ID_MAP_ENSURE(&missing, identity_of(entry), const dump_entry *) = entry;
    bool has_renames = name_new_entries(d, &missing, s);
    id_map_free(&missing, NULL);
    VEC_EACH (entry, &d->dump_before.entries) {
        const dump_entry *later = dump_find(&d->dump_after, entry);
        if (!later && has_renames)
            cannot_reverse(s, "drop or renaming of", entry);
        else if (!later)
            ID_MAP_ENSURE(&d->gone, (uintptr_t)entry, bool);
        else if (!dump_entries_equal(entry, later) && !difference_narrowed(d, entry))
            cannot_reverse(s, "change to", entry);
    }
}

static void compare_relations(const transaction *t, difference *d, script *s)
{
    VEC_EACH (before, &d->before.by_name) {
        const relation *after = relation_named(&d->after, before->name);
        const relation *itself = relation_with_oid(&d->after, before->oid);
        narrowed_table narrowed;
        if (itself && itself != after && (before->kind == 'r' || before->kind == 'p'))
            script_cannot(s, "any change to the rows of %s, which it renamed", before->name);
        if (!after || after->kind != before->kind || (itself && itself != after))
            continue;
        if (columns_find_dropped(before, after, &narrowed))
            VEC_PUSH(&d->narrowed, narrowed);
        if (before->kind == 'r' || before->kind == 'm')
            difference_add_table(t, before, after, &d->tables, s);
        else if (before->kind == 'S' && before->file != after->file)
            VEC_PUSH(&d->restarted, before);
    }
}

/* Such as the tables of an extension, which CREATE EXTENSION would make again without their rows. */
static void name_tables_without_entries(const difference *d, script *s)
{
    id_map dumped = {0};
    VEC_EACH (entry, &d->dump_before.entries)
        if (difference_relation(d, entry))
            ID_MAP_ENSURE(&dumped, entry->oid, bool);
    VEC_EACH (table, &d->before.by_name)
        if (table->kind == 'r' && !relation_named(&d->after, table->name) &&
            !id_map_find(&dumped, table->oid))
            script_cannot(s, "the rows of %s, which belonged to an extension", table->name);
    id_map_free(&dumped, NULL);
}

/* The second field of the row whose first is `name`; NULL if there is none. */
static const char *value_named(const PGresult *rows, const char *name)
{
    for (int i = 0; i < PQntuples(rows); i++)
        if (text_equal(name, PQgetvalue(rows, i, 0)))
            return PQgetvalue(rows, i, 1);
    return NULL;
}

static err *compare_enforcement(const copies *c, script *s)
{
    AUTO_ROWS PGresult *before = NULL;
    AUTO_ROWS PGresult *after = NULL;
    TRY(session_query(c->before.session, LIST_UNENFORCED, NULL, &before));
    TRY(session_query(c->after.session, LIST_UNENFORCED, NULL, &after));
    for (int i = 0; i < PQntuples(before); i++)
        if (!text_equal(PQgetvalue(before, i, 1), value_named(after, PQgetvalue(before, i, 0))))
            script_cannot(s, "the change to which constraints of %s are disabled", PQgetvalue(before, i, 0));
    for (int i = 0; i < PQntuples(after); i++)
        if (!value_named(before, PQgetvalue(after, i, 0)))
            script_cannot(s, "the disabling of the constraints of %s", PQgetvalue(after, i, 0));
    return NULL;
}

static err *compare_extensions(const copies *c, script *s)
{
    AUTO_ROWS PGresult *before = NULL;
    AUTO_ROWS PGresult *after = NULL;
    TRY(session_query(c->before.session, DIGEST_EXTENSIONS, NULL, &before));
    TRY(session_query(c->after.session, DIGEST_EXTENSIONS, NULL, &after));
    for (int i = 0; i < PQntuples(before); i++) {
        const char *name = PQgetvalue(before, i, EXTENSION_NAME), *later = value_named(after, name);
        if (later && !text_equal(later, PQgetvalue(before, i, EXTENSION_DIGEST)))
            script_cannot(s, "the change to extension %s", name);
        else if (!later && !PQgetisnull(before, i, EXTENSION_ODD_VERSION))
            script_cannot(s, "the drop of extension %s exactly: it returns in its default version, not in %s",
                          name, PQgetvalue(before, i, EXTENSION_ODD_VERSION));
    }
    return NULL;
}

static err *sequence_progress(const copy *c, const relation *sequence, long double *progress)
{
    AUTO_FREE char *query = str_format(SEQUENCE_PROGRESS, sequence->name, sequence->oid);
    AUTO_FREE char *value = NULL;
    TRY(session_value(c->session, query, NULL, &value));
    *progress = value ? strtold(value, NULL) : 0;
    return NULL;
}

/* Setting a sequence back could give a number out twice, so only those that were set back are kept. */
static err *sift_sequences(const copies *c, difference *d, script *s)
{
    size_t kept = 0;
    VEC_EACH (sequence, &d->restarted) {
        long double before = 0, after = 0;
        TRY(sequence_progress(&c->before, *sequence, &before));
        TRY(sequence_progress(&c->after, relation_named(&d->after, (*sequence)->name), &after));
        if (!(*sequence)->is_logged)
            script_cannot(s, "the restart of sequence %s, which is unlogged", (*sequence)->name);
        else if (after < before)
            d->restarted.items[kept++] = *sequence;
        else if (after > before)
            script_notes(s, "sequence %s stays ahead of where it was", (*sequence)->name);
    }
    d->restarted.count = kept;
    return NULL;
}

typedef struct {
    const copy *copy;
    relation_list *relations;
    schema_dump *dump;
} survey;

static err *survey_copy(void *unused, size_t index, void *surveys)
{
    (void)unused;
    const survey *s = (survey *)surveys + index;
    TRY(relations_load(s->copy, NULL, s->relations));
    return dump_take(s->copy, s->dump);
}

err *difference_find(copies *c, script *s, difference *out)
{
    survey surveys[] = {{&c->before, &out->before, &out->dump_before},
                        {&c->after, &out->after, &out->dump_after}};
    TRY(err_wrap(run_for_each(2, surveys, 2, survey_copy, NULL), "read the schema"));
    compare_relations(c->transaction, out, s);
    compare_entries(out, s);
    name_tables_without_entries(out, s);
    TRY(compare_extensions(c, s));
    TRY(compare_enforcement(c, s));
    return sift_sequences(c, out, s);
}

err *difference_check_narrowed(const copies *c, const difference *d, script *s)
{
    schema_dump again = {0};
    if (d->narrowed.count == 0)
        return NULL;
    VEC_EACH (table, &d->narrowed)
        TRY(columns_drop_on_copy(c, table));
    err *e = dump_take(&c->before, &again);
    VEC_EACH (entry, &d->dump_before.entries) {
        if (e || !difference_narrowed(d, entry))
            continue;
        const dump_entry *expected = dump_find(&again, entry), *later = dump_find(&d->dump_after, entry);
        if (!expected || !later || !dump_entries_equal(expected, later))
            cannot_reverse(s, "other changes to", entry);
    }
    dump_free(&again);
    return e;
}

void difference_free(difference *d)
{
    VEC_EACH (table, &d->narrowed)
        free(table->numbers);
    VEC_FREE(&d->narrowed);
    VEC_FREE(&d->tables);
    VEC_FREE(&d->restarted);
    id_map_free(&d->gone, NULL);
    dump_free(&d->dump_before);
    dump_free(&d->dump_after);
    relations_free(&d->before);
    relations_free(&d->after);
}
