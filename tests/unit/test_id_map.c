#include "base/hash.h"
#include "base/id_map.h"
#include "tests/unit/helpers.h"

#define IDS 500

static void it_agrees_with_an_array(void **unused)
{
    (void)unused;
    id_map map = {0};
    uint32_t expected[IDS] = {0};
    for (uint32_t step = 1; step < 20000; step++) {
        uint64_t random = hash64(&step, sizeof step, 1), id = random % IDS;
        expected[id] = random >> 32 & 1 ? step : 0;
        if (expected[id])
            *ID_MAP_ENSURE(&map, id, uint32_t) = step;
        else
            id_map_remove(&map, id);
        size_t count = 0;
        for (id = 0; step % 50 == 0 && id < IDS; id++) {
            const uint32_t *found = id_map_find(&map, id);
            assert_int_equal(found ? *found : 0, expected[id]);
            count += found != NULL;
        }
        assert_true(step % 50 != 0 || count == map.count);
    }
    id_map_free(&map, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_agrees_with_an_array)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
