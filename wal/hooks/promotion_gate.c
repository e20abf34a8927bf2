#include "wal/hooks/promotion_gate.h"

#include <string.h>

#include "archive/united.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "wal/objects/role.h"
#include "wal/writer/claim.h"
#include "wal/writer/watcher.h"

#define TIMELINE_DIGITS 8

typedef struct {
    const worker_config *config;
    wal_name name;
    char *data_directory;
    claim claim;
} gate;

static void gate_free(gate *g)
{
    free(g->data_directory);
    claim_free(&g->claim);
}

/* ERR_NOT_FOUND unless a recovery with a claim asks for a file of this kind. */
static err *gate_open(const fetch_request *request, wal_file_kind kind, gate *g)
{
    if (!wal_name_parse(request->name, &g->name) || g->name.kind != kind ||
        !text_starts_with(path_base(request->destination), "RECOVERY"))
        return err_new(ERR_NOT_FOUND, "no recovery asks");
    g->data_directory = wal_file_data_directory(request->destination);
    TRY(claim_load(g->data_directory, &g->claim));
    if (!wal_file_is_of_standby(request->destination))
        return NULL;
    TRY(claim_save(g->data_directory, NULL));
    return err_new(ERR_NOT_FOUND, "it has been made a standby");
}

static bool knows_mirrors(archive *a)
{
    mirror_set set = {0};
    err_free(archive_mirrors_known(a, &set));
    return set.count > 0;
}

/* Taking the term reads the archive's marker, which may name mirrors that this host did not know of. */
static err *take_everywhere(gate *g, archive *a, timeline_id next)
{
    archive *united = NULL;
    TRY(knows_mirrors(a) ? NULL : claim_take(a, &g->claim, g->data_directory, next, g->config->enabled));
    if (!knows_mirrors(a))
        return NULL;
    TRY(archive_unite(a, UNITE_ALL, &united));
    err *e = united ? archive_insist(united) : NULL;
    if (!e)
        e = claim_take(united ? united : a, &g->claim, g->data_directory, next, g->config->enabled);
    archive_close(united);
    return e;
}

static err *take(gate *g, timeline_id next)
{
    archive *a = NULL;
    TRY(archive_open(g->config->archive, &a));
    err *e = take_everywhere(g, a, next);
    archive_close(a);
    TRY(err_wrap(e, "refusing to promote"));
    if (!g->config->reach)
        log_and_free(LOG_WARNING,
                     watcher_ensure(g->config, g->data_directory, MAX(next, g->claim.next), NULL));
    return NULL;
}

static char *unclaimed_path(const char *data_directory)
{
    return path_join(data_directory, "pg_wal/wal-c.unclaimed");
}

/*
 * Notes a recovery that was set up by hand. Copies and branches have no claim either, but have a role file.
 */
static err *note_unclaimed(const gate *g, const fetch_request *request)
{
    AUTO_FREE char *path = unclaimed_path(g->data_directory);
    bool is_by_hand = dir_has(g->data_directory, "recovery.signal") && !dir_has(g->data_directory, ROLE_FILE);
    return is_by_hand ? file_replace(path, request->name, strlen(request->name)) : NULL;
}

bool promotion_gate_was_unclaimed(const char *data_directory, timeline_id promoted)
{
    AUTO_FREE char *path = unclaimed_path(data_directory);
    AUTO_BUF buf name = {0};
    err_free(file_read_all(path, &name));
    err_free(path_remove_all(path));
    return text_equal(buf_text(&name), history_name(promoted).text);
}

err *promotion_gate_before_fetch(const worker_config *config, const fetch_request *request)
{
    __attribute__((cleanup(gate_free))) gate g = {config};
    err *e = gate_open(request, WAL_SEGMENT, &g);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    const char *last = g.claim.take_at.text;
    if (g.claim.is_taken || strlen(last) != SEGMENT_NAME_LENGTH ||
        strcmp(request->name + TIMELINE_DIGITS, last + TIMELINE_DIGITS) < 0)
        return NULL;
    TRY(take(&g, claim_next_timeline(&g.claim)));
    return claim_save(g.data_directory, &g.claim);
}

err *promotion_gate_after_absent(const worker_config *config, const fetch_request *request)
{
    __attribute__((cleanup(gate_free))) gate g = {config};
    err *e = gate_open(request, WAL_TIMELINE_HISTORY, &g);
    if (err_is(e, ERR_NOT_FOUND) && g.data_directory && !wal_file_is_of_standby(request->destination))
        log_and_free(LOG_DEBUG, note_unclaimed(&g, request));
    if (e || g.name.timeline <= g.claim.followed)
        return err_ignore(ERR_NOT_FOUND, e);
    TRY(take(&g, g.name.timeline));
    if (g.name.timeline >= g.claim.next)
        return claim_save(g.data_directory, NULL);
    /* The server looks in pg_wal next, and goes on asking until it comes to the claim's number. */
    TRY(claim_save(g.data_directory, &g.claim));
    return claim_skip_timelines(&g.claim, g.data_directory);
}
