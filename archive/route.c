/* An archive that is a branch: finding its parent, and which of the two holds a WAL file. */
#include "archive/archive.h"
#include "archive/state.h"

/* Stops a cycle among damaged records. It is far deeper than anyone nests branches. */
#define MAX_DEPTH 64

archive *archive_open_branch(archive *main, const char *name)
{
    AUTO_FREE char *folder = str_format(BRANCH_FOLDER "%s", name);
    archive *a = NEW(archive);
    *a = (archive){.store = store_open_view(main->store, folder),
                   .engine = main->engine,
                   .form = main->form,
                   .likely_codec = main->likely_codec,
                   .main = main,
                   .branch_name = str_copy(name),
                   .mirrors.lock = PTHREAD_MUTEX_INITIALIZER,
                   .lock = PTHREAD_MUTEX_INITIALIZER};
    return a;
}

static err *read_record(archive *a, branch_record *record)
{
    err *e = branch_record_get(a->main->store, a->branch_name, record);
    if (!err_is(e, ERR_NOT_FOUND))
        return e;
    err_free(e);
    return err_hint(err_new(ERR_INVALID, "the archive %s has no branch named %s",
                            store_location(a->main->store), a->branch_name),
                    "`wal-c branch list` shows the branches");
}

/* Other threads may be using what was learned first, so a record is only ever confirmed, never replaced. */
static err *learn_record(archive *a)
{
    if (a->depth >= MAX_DEPTH)
        return err_new(ERR_CORRUPT, "branch %s is nested more than %d deep", a->branch_name, MAX_DEPTH);
    branch_record record;
    err *e = read_record(a, &record);
    if (!e && !a->parent) {
        a->branch = record;
        a->parent = record.parent ? archive_open_branch(a->main, record.parent) : a->main;
        if (record.parent)
            a->parent->depth = a->depth + 1;
        return NULL;
    }
    if (!e && record.created != a->branch.created)
        e = err_new(ERR_INVALID, "branch %s has been deleted and made anew", a->branch_name);
    branch_record_free(&record);
    return e;
}

err *archive_load_branch(archive *a)
{
    if (!a->branch_name)
        return NULL;
    err *e = NULL;
    pthread_mutex_lock(&a->lock);
    if (clock_elapsed() >= a->owner_fresh_until && !(e = learn_record(a)))
        a->owner_fresh_until = clock_elapsed() + OWNER_FRESH_SECONDS;
    pthread_mutex_unlock(&a->lock);
    return e;
}

bool archive_inherits(const archive *a, timeline_id timeline)
{
    return a->parent && timeline <= history_timeline(&a->branch.inherited);
}

err *archive_route(archive *a, const wal_name *name, wal_route *out)
{
    *out = (wal_route){a, LSN_NEVER};
    for (;; out->holder = out->holder->parent) {
        TRY(archive_load_branch(out->holder));
        if (!archive_inherits(out->holder, name->timeline))
            return NULL;
        cluster_identity owner;
        TRY(archive_owner(a->main, &owner));
        const history_span *span = history_find(&out->holder->branch.inherited, name->timeline);
        out->usable_until = MIN(out->usable_until, branch_fork(&out->holder->branch));
        if (!span ||
            (name->kind != WAL_TIMELINE_HISTORY && wal_name_start(name, owner.segment_size) >= span->end)) {
            out->holder = NULL;
            return NULL;
        }
    }
}
