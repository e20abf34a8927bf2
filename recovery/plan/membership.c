#include "recovery/plan/membership.h"

#include "archive/wal_objects.h"
#include "wal/objects/role.h"

/* A copy or a branch has the cluster's identifier, and only its timeline shows that it has parted from it. */
static err *check_timeline(archive *a, replication *walsender, timeline_id id)
{
    AUTO_BUF buf text = {0};
    AUTO_HISTORY history ours = {0};
    AUTO_HISTORY history archived = {0};
    if (id == 1)
        return NULL;
    TRY(replication_history(walsender, id, &text));
    TRY(history_parse(id, &text, &ours));
    TRY(err_ignore(ERR_NOT_FOUND, wal_object_history(a, id, &archived)));
    bool same = ours.count == archived.count;
    for (size_t i = 0; same && i < ours.count; i++)
        same = ours.items[i].timeline == archived.items[i].timeline &&
               ours.items[i].end == archived.items[i].end;
    return same ? NULL
                : err_new(ERR_INVALID,
                          "the source's timeline %u is not in it, so the source is a copy or a branch", id);
}

err *membership_check_role(archive *a, replication *walsender)
{
    AUTO_FREE char *role = NULL;
    TRY(err_ignore(ERR_NOT_FOUND, replication_show(walsender, ROLE_SETTING, &role)));
    return role_check_setting(a, role);
}

err *membership_check(archive *a, replication *walsender, const server_identity *server)
{
    cluster_identity owner;
    TRY(archive_owner(a, &owner));
    TRY(archive_check_owner(a, owner, (cluster_identity){server->system_id, server->segment_size}));
    TRY(membership_check_role(a, walsender));
    return check_timeline(a, walsender, server->timeline);
}
