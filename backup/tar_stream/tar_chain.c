#include "backup/tar_stream/tar_chain.h"

#include "base/hash.h"

/* Each holds a list of files as text while it opens. */
#define OPENED_AT_ONCE 4

static err *open_link(void *links, size_t number, void *opened)
{
    return tar_link_open((chain_link *)links + number, (tar_link *)opened + number);
}

static void describe_cluster(tar_chain *c, backup_index *index)
{
    tar_link *newest = c->links.items;
    backup_index listed = {
        .seed = random64(),
        .has_checksums = c->cluster.has_checksums,
        .tablespace_folder =
            str_format("PG_%d_%u", newest->link->backup->server_version / 10000, c->cluster.catalog_version),
        .tablespaces = newest->contents.tablespaces,
        .databases = newest->contents.databases};
    backup_index_copy_cluster(&listed, index);
    free(listed.tablespace_folder);
}

err *tar_chain_open(chain *links, tar_chain *out)
{
    bool has_frames = true;
    *out = (tar_chain){0};
    VEC_EACH (link, links)
        has_frames &= chain_link_has_frames(link);
    if (has_frames)
        return NULL;
    for (size_t i = 0; i < links->count; i++)
        VEC_PUSH(&out->links, (tar_link){0});
    TRY(run_for_each(OPENED_AT_ONCE, out->links.items, out->links.count, open_link, links->items));
    tar_link_make_target(out->links.items);
    for (size_t i = 1; i < out->links.count; i++)
        TRY(tar_link_pass_wants(&out->links.items[i - 1], &out->links.items[i]));
    TRY(tar_link_read_control(out->links.items, &out->cluster));
    if (!links->items[0].backup->has_index)
        describe_cluster(out, &links->items[0].index);
    VEC_EACH (l, &out->links)
        l->cluster = &links->items[0].index;
    return NULL;
}

uint64_t tar_chain_stored_size(const tar_chain *c)
{
    uint64_t size = 0;
    VEC_EACH (l, &c->links)
        size += l->stored_size;
    return size;
}

void tar_chain_free(tar_chain *c)
{
    VEC_EACH (l, &c->links)
        tar_link_free(l);
    VEC_FREE(&c->links);
}
