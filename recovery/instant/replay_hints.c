#include "recovery/instant/replay_hints.h"

#include "base/mem.h"
#include "fillmap/file.h"
#include "fillmap/requests.h"

#define DEFAULT_TABLESPACE 1663
#define SHARED_TABLESPACE 1664
/* How many blocks one page of each map describes. The first two pages of a free space map are its top. */
#define BLOCKS_PER_SPACE_PAGE 4069
#define BLOCKS_PER_VISIBILITY_PAGE 32672

static void hint(fill_map *map, const char *relation_path, const char *fork, uint64_t page)
{
    AUTO_FREE char *path = str_format("%s_%s", relation_path, fork);
    size_t file;
    if (fill_map_find(map, path, &file) && page < fill_file_pages(map, file))
        fill_queue_post(&map->live->expected, (fill_request){file, page});
}

void hint_maps_of_block(fill_map *map, relation_id relation, const char *folder, uint32_t block)
{
    AUTO_FREE char *path = relation.tablespace == SHARED_TABLESPACE ? str_format("global/%u", relation.node)
                           : relation.tablespace == DEFAULT_TABLESPACE
                               ? str_format("base/%u/%u", relation.database, relation.node)
                               : str_format("pg_tblspc/%u/%s/%u/%u", relation.tablespace, folder,
                                            relation.database, relation.node);
    hint(map, path, "fsm", 2 + block / BLOCKS_PER_SPACE_PAGE);
    hint(map, path, "vm", block / BLOCKS_PER_VISIBILITY_PAGE);
}
