#include "backup/tar_stream/tar_chain.h"

#include "base/hash.h"

/* Each holds a list of files as text while it opens. */
#define OPENED_AT_ONCE 4

static err *open_member(void *members, size_t number, void *opened)
{
    return tar_backup_open((chain_member *)members + number, (tar_backup *)opened + number);
}

static void describe_cluster(tar_chain *c, backup_index *index)
{
    tar_backup *newest = c->members.items;
    backup_index listed = {.seed = random64(),
                           .has_checksums = c->cluster.has_checksums,
                           .tablespace_folder =
                               str_format("PG_%d_%u", newest->member->backup->server_version / 10000,
                                          c->cluster.catalog_version),
                           .tablespaces = newest->contents.tablespaces,
                           .databases = newest->contents.databases};
    backup_index_copy_cluster(&listed, index);
    free(listed.tablespace_folder);
}

err *tar_chain_open(chain *members, tar_chain *out)
{
    bool has_frames = true;
    *out = (tar_chain){0};
    VEC_EACH (member, members)
        has_frames &= chain_member_has_frames(member);
    if (has_frames)
        return NULL;
    for (size_t i = 0; i < members->count; i++)
        VEC_PUSH(&out->members, (tar_backup){0});
    TRY(run_for_each(OPENED_AT_ONCE, out->members.items, out->members.count, open_member, members->items));
    tar_backup_make_target(out->members.items);
    for (size_t i = 1; i < out->members.count; i++)
        TRY(tar_backup_pass_wants(&out->members.items[i - 1], &out->members.items[i]));
    TRY(tar_backup_read_control(out->members.items, &out->cluster));
    if (!members->items[0].backup->has_index)
        describe_cluster(out, &members->items[0].index);
    VEC_EACH (tars, &out->members)
        tars->cluster = &members->items[0].index;
    return NULL;
}

uint64_t tar_chain_stored_size(const tar_chain *c)
{
    uint64_t size = 0;
    VEC_EACH (tars, &c->members)
        size += tars->stored_size;
    return size;
}

void tar_chain_free(tar_chain *c)
{
    VEC_EACH (tars, &c->members)
        tar_backup_free(tars);
    VEC_FREE(&c->members);
}
