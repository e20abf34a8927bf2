/* A backup's index as bytes: what is written reads back, and nothing else can lead a restore astray. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "backup/format/index.h"
#include "base/hash.h"
#include "base/text.h"

#define SEEDS 200

static uint64_t draw(uint64_t *seed, uint64_t below)
{
    ++*seed;
    return hash64(seed, sizeof *seed, 0) % below;
}

static char *some_name(uint64_t *seed)
{
    buf name = {0};
    for (uint64_t length = 1 + draw(seed, 6); length > 0; length--)
        buf_putc(&name, "ab_ \n\xff"[draw(seed, 6)]);
    return buf_take(&name);
}

static void make_increment(index_entry *entry, uint64_t *seed)
{
    uint32_t pages = 1 + (uint32_t)draw(seed, 9);
    entry->kind = ENTRY_INCREMENT;
    entry->size = (uint64_t)pages * HASHED_PAGE;
    entry->blocks = mem_zeroed(pages, sizeof(uint32_t));
    for (uint32_t block = 0; block < pages; block++)
        if (draw(seed, 3) == 0)
            entry->blocks[entry->block_count++] = block;
}

/* Cut as the packer cuts: frames end between entries, or between the pages of a file. */
static part_index some_part(uint64_t seed)
{
    part_index index = {0};
    uint64_t position = 0, framed = 0;
    for (uint64_t count = 1 + draw(&seed, 8); count > 0; count--) {
        AUTO_FREE char *name = some_name(&seed);
        index_entry entry = {.path = str_format("x./%s/.y", name),
                             .kind = draw(&seed, 4) == 0 ? ENTRY_DIRECTORY : ENTRY_WHOLE,
                             .mode = (uint32_t)draw(&seed, 01000),
                             .offset = position + 512,
                             .first_hash = index.hashes.count};
        entry.size = entry.kind == ENTRY_DIRECTORY ? 0 : draw(&seed, 5) * HASHED_PAGE + draw(&seed, 3);
        if (draw(&seed, 4) == 0)
            make_increment(&entry, &seed);
        else if (draw(&seed, 6) == 0)
            entry.kind = ENTRY_UNCHANGED;
        VEC_PUSH(&index.entries, entry);
        for (uint64_t at = 0; at < index_entry_stored_bytes(&entry); at += HASHED_PAGE) {
            VEC_PUSH(&index.hashes, draw(&seed, UINT64_MAX));
            if (draw(&seed, 3) == 0) {
                part_index_add_frame(&index, 1 + draw(&seed, 9000), entry.offset + at - framed);
                framed = entry.offset + at;
            }
        }
        position = entry.offset + round_up(index_entry_stored_bytes(&entry), 512);
    }
    part_index_add_frame(&index, 100, position + 1024 - framed);
    return index;
}

static backup_index some_root(uint64_t seed)
{
    backup_index index = {.seed = draw(&seed, UINT64_MAX), .tablespace_folder = str_copy("PG_15_202209061")};
    for (uint32_t i = (uint32_t)draw(&seed, 4); i > 0; i--) {
        VEC_PUSH(&index.tablespaces, (index_item){UINT32_MAX - i, str_format("/disk %u", i)});
        VEC_PUSH(&index.databases, (index_item){i, some_name(&seed)});
        strings_add(&index.replication_slots, some_name(&seed));
        index_part part = {.name = str_format("part_%03u", i),
                           .first_path = some_name(&seed),
                           .stored_size = draw(&seed, UINT64_MAX)};
        part.file_bytes = draw(&seed, UINT64_MAX);
        part.seal.size = draw(&seed, UINT64_MAX);
        part.seal.hash = draw(&seed, UINT64_MAX);
        VEC_PUSH(&index.parts, part);
    }
    return index;
}

static void assert_same_items(const index_items *a, const index_items *b)
{
    assert_int_equal(a->count, b->count);
    for (size_t i = 0; i < a->count; i++) {
        assert_int_equal(a->items[i].oid, b->items[i].oid);
        assert_string_equal(a->items[i].text, b->items[i].text);
    }
}

static void parts_read_back(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        part_index written = some_part(seed << 32), read;
        AUTO_BUF buf bytes = {0};
        part_index_encode(&written, &bytes);
        assert_null(part_index_decode(&bytes, &read));
        assert_int_equal(read.frames.count, written.frames.count);
        assert_memory_equal(read.frames.items, written.frames.items, read.frames.count * sizeof(index_frame));
        assert_int_equal(read.hashes.count, written.hashes.count);
        for (size_t i = 0; i < read.hashes.count; i++)
            assert_int_equal(read.hashes.items[i], written.hashes.items[i]);
        assert_int_equal(read.entries.count, written.entries.count);
        for (size_t i = 0; i < read.entries.count; i++) {
            const index_entry *a = &read.entries.items[i], *b = &written.entries.items[i];
            assert_string_equal(a->path, b->path);
            assert_true(a->kind == b->kind && a->mode == b->mode && a->size == b->size &&
                        a->offset == b->offset && a->first_hash == b->first_hash);
            assert_int_equal(a->block_count, b->block_count);
            for (size_t slot = 0; slot < a->block_count; slot++)
                assert_int_equal(a->blocks[slot], b->blocks[slot]);
        }
        part_index_free(&written);
        part_index_free(&read);
    }
}

static void roots_read_back(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        backup_index written = some_root(seed << 32), read;
        AUTO_BUF buf bytes = {0};
        backup_index_encode(&written, &bytes);
        assert_null(backup_index_decode(&bytes, &read));
        assert_int_equal(read.seed, written.seed);
        assert_string_equal(read.tablespace_folder, written.tablespace_folder);
        assert_same_items(&read.tablespaces, &written.tablespaces);
        assert_same_items(&read.databases, &written.databases);
        assert_int_equal(read.parts.count, written.parts.count);
        for (size_t i = 0; i < read.parts.count; i++) {
            const index_part *a = &read.parts.items[i], *b = &written.parts.items[i];
            assert_string_equal(a->name, b->name);
            assert_string_equal(a->first_path, b->first_path);
            assert_true(a->stored_size == b->stored_size && a->file_bytes == b->file_bytes &&
                        a->seal.size == b->seal.size && a->seal.hash == b->seal.hash);
            assert_string_equal(read.replication_slots.items[i], written.replication_slots.items[i]);
        }
        backup_index_free(&written);
        backup_index_free(&read);
    }
}

static void assert_inside(const char *path)
{
    AUTO_FREE char *copy = str_copy(path);
    assert_true(*path != '/');
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));)
        assert_string_not_equal(name, "..");
}

/* Whether the bytes are accepted. If so, all that the writer relies on must hold. */
static bool accepts_part(const buf *bytes)
{
    part_index index;
    err *e = part_index_decode(bytes, &index);
    for (size_t i = 0; !e && i < index.entries.count; i++) {
        const index_entry *entry = &index.entries.items[i];
        assert_inside(entry->path);
        assert_true(entry->mode <= 0777);
        assert_true(entry->first_hash + index_entry_pages(entry) <= index.hashes.count);
        for (size_t slot = 0; slot < entry->block_count; slot++)
            assert_true((entry->blocks[slot] + UINT64_C(1)) * HASHED_PAGE <= entry->size);
        uint64_t stored = index_entry_stored_bytes(entry);
        if (stored == 0)
            continue;
        assert_true(entry->offset + stored <=
                    VEC_LAST(&index.frames)->offset + VEC_LAST(&index.frames)->size);
        VEC_EACH (frame, &index.frames)
            if (frame->offset > entry->offset && frame->offset < entry->offset + stored)
                assert_int_equal((frame->offset - entry->offset) % HASHED_PAGE, 0);
    }
    bool accepted = !e;
    err_free(e);
    part_index_free(&index);
    return accepted;
}

static bool accepts_root(const buf *bytes)
{
    backup_index index;
    err *e = backup_index_decode(bytes, &index);
    bool accepted = !e;
    if (accepted) {
        assert_null(strchr(index.tablespace_folder, '/'));
        VEC_EACH (part, &index.parts)
            assert_null(strchr(part->name, '/'));
        VEC_EACH (tablespace, &index.tablespaces)
            assert_int_equal(*tablespace->text, '/');
    }
    err_free(e);
    backup_index_free(&index);
    return accepted;
}

static void mutate_everywhere(buf *bytes, bool (*accepts)(const buf *))
{
    for (size_t at = 0; at < bytes->length; at++) {
        const char original = bytes->data[at], substitutes[] = {0, '.', '/', '\xff', (char)(original ^ 1)};
        for (size_t i = 0; i < sizeof substitutes; i++) {
            bytes->data[at] = substitutes[i];
            accepts(bytes);
        }
        bytes->data[at] = original;
        assert_false(accepts(&(buf){bytes->data, at, at}));
    }
    assert_true(accepts(bytes));
    buf_putc(bytes, 0);
    assert_false(accepts(bytes));
}

static void mutations_are_refused_or_harmless(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        part_index part = some_part(seed << 32);
        backup_index root = some_root(seed << 32);
        AUTO_BUF buf part_bytes = {0};
        AUTO_BUF buf root_bytes = {0};
        part_index_encode(&part, &part_bytes);
        backup_index_encode(&root, &root_bytes);
        mutate_everywhere(&part_bytes, accepts_part);
        mutate_everywhere(&root_bytes, accepts_root);
        part_index_free(&part);
        backup_index_free(&root);
    }
}

static void paths_that_leave_the_directory_are_refused(void **state)
{
    (void)state;
    const char *const paths[] = {"..", "../a", "a/../../b", "a/..", "/etc/passwd", "a//b", "./a", "a/"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        part_index part = some_part(1);
        AUTO_BUF buf bytes = {0};
        str_replace(&part.entries.items[0].path, str_copy(paths[i]));
        part_index_encode(&part, &bytes);
        assert_false(accepts_part(&bytes));
        part_index_free(&part);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_read_back),
        cmocka_unit_test(roots_read_back),
        cmocka_unit_test(mutations_are_refused_or_harmless),
        cmocka_unit_test(paths_that_leave_the_directory_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
