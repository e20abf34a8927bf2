/* The set of relations that WAL names. */
#include "tests/unit/helpers.h"

#include "recovery/restore/named_relations.h"

enum { MAIN_FORK = 0, VISIBILITY_MAP = 2 };

/* A record with one block, and nothing else. */
static void note(named_relations *list, relation_id relation, uint8_t fork, uint32_t block)
{
    AUTO_BUF buf body = {0};
    buf_append(&body, (uint8_t[]){0, fork, 0, 0}, 4);
    buf_append(&body, (uint32_t[]){relation.tablespace, relation.database, relation.node, block}, 16);
    named_relations_note(list, &(wal_record){.body = (const uint8_t *)body.data,
                                             .body_length = (uint32_t)body.length,
                                             .body_kept = body.length});
}

TEST(each_relation_comes_once_in_order_with_the_extent_of_its_main_fork)
{
    named_relations first = {0}, second = {0};
    note(&first, (relation_id){1663, 5, 30}, MAIN_FORK, 7);
    note(&first, (relation_id){1663, 5, 10}, MAIN_FORK, 4);
    note(&first, (relation_id){1663, 5, 30}, MAIN_FORK, 9);
    note(&first, (relation_id){1663, 5, 30}, VISIBILITY_MAP, 0);
    note(&second, (relation_id){1663, 5, 30}, MAIN_FORK, 2);
    note(&second, (relation_id){1664, 0, 30}, MAIN_FORK, 1);
    note(&second, (relation_id){1663, 5, 20}, MAIN_FORK, 3);
    named_relations_add_all(&first, &second);

    const named_relation expected[] = {
        {{1664, 0, 30}, 1, 1}, {{1663, 5, 10}, 4, 4}, {{1663, 5, 20}, 3, 3}, {{1663, 5, 30}, 2, 9}};
    assert_int_equal(first.count, COUNT_OF(expected));
    assert_memory_equal(first.items, expected, sizeof expected);
    VEC_FREE(&first);
    VEC_FREE(&second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_relation_comes_once_in_order_with_the_extent_of_its_main_fork),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
