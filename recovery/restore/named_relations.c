#include "recovery/restore/named_relations.h"

#include <string.h>

#define MAIN_FORK_NUMBER 0

static int compare(relation_id a, relation_id b)
{
    if (a.database != b.database)
        return COMPARE(a.database, b.database);
    return a.tablespace != b.tablespace ? COMPARE(a.tablespace, b.tablespace) : COMPARE(a.node, b.node);
}

static void add(named_relations *list, named_relation named)
{
    size_t at = 0;
    for (size_t end = list->count; at < end;) {
        size_t middle = at + (end - at) / 2;
        if (compare(list->items[middle].relation, named.relation) < 0)
            at = middle + 1;
        else
            end = middle;
    }
    if (at == list->count || compare(list->items[at].relation, named.relation) != 0) {
        VEC_PUSH(list, named);
        memmove(list->items + at + 1, list->items + at, (list->count - 1 - at) * sizeof named);
        list->items[at] = named;
    }
    named_relation *known = &list->items[at];
    known->lowest_block = MIN(known->lowest_block, named.lowest_block);
    known->highest_block = MAX(known->highest_block, named.highest_block);
}

void named_relations_note(named_relations *list, const wal_record *record)
{
    block_reference blocks[WAL_RECORD_MAX_BLOCKS];
    size_t count = 0;
    if (!wal_record_blocks(record, blocks, &count))
        return;
    for (size_t i = 0; i < count; i++)
        if (blocks[i].fork == MAIN_FORK_NUMBER)
            add(list, (named_relation){blocks[i].relation, blocks[i].block, blocks[i].block});
}

void named_relations_add_all(named_relations *list, const named_relations *more)
{
    VEC_EACH (named, more)
        add(list, *named);
}
