/* The parsers of a backup's outline, and of the file from which it learns what is hot. */
#include <string.h>

#include "backup/format/file_list.h"
#include "backup/format/hot_list.h"
#include "backup/format/startup_pack.h"
#include "base/path.h"
#include "postgres/prewarm.h"
#include "tests/fuzz/target.h"

static const index_seal root = {1, 7};

static void check_file(void *unused, const listed_file *file)
{
    (void)unused;
    require(*file->path ? path_is_plain(file->path) : file->is_directory);
    require(file->part < 2 && file->size <= LARGEST_FILE && file->mode <= 0777);
}

static void parse_list(buf *input)
{
    index_part parts[] = {{"part_001", "", .file_bytes = 8200}, {"pg_control", "global/pg_control"}};
    err_free(file_list_decode(input, root, &(backup_index){.parts = {parts, 2}}, check_file, NULL));
}

static void list_seed(unsigned number, buf *out)
{
    index_entry entries[] = {{"", ENTRY_DIRECTORY, 0700},
                             {"base/1", ENTRY_WHOLE, 0600, 8192},
                             {"base/12", ENTRY_UNCHANGED, 0600, 8},
                             {"global/pg_control", ENTRY_WHOLE, 0600}};
    if (number > 0)
        return;
    file_list_begin(root, out);
    file_list_add_section(&(part_index){.entries = {entries, 3}}, out);
    file_list_add_section(&(part_index){.entries = {entries + 3, 1}}, out);
}

static const uint8_t in_base[HASHED_PAGE + 5];

static void make_base(startup_pack *base)
{
    startup_pack_begin(root, &base->bytes);
    startup_pack_add("a", in_base, sizeof in_base, NULL, &base->bytes);
    require(!startup_pack_decode(root, base));
}

static void parse_pack(buf *input)
{
    AUTO_STARTUP_PACKS startup_packs packs = {0};
    make_base(&packs.base);
    buf_append(&packs.own.bytes, input->data, input->length);
    if (!err_succeeded(startup_pack_decode(root, &packs.own)))
        return;
    VEC_EACH (file, &packs.own.files) {
        AUTO_FREE uint8_t *content = mem_alloc(file->size);
        require(startup_pack_find(&packs.own, file->path) == file);
        err_free(startup_packs_read(&packs, file, content));
    }
}

static void pack_seed(unsigned number, buf *out)
{
    AUTO_STARTUP_PACKS startup_packs packs = {0};
    if (number > 0)
        return;
    make_base(&packs.base);
    startup_pack_begin(root, out);
    startup_pack_add("a", in_base, sizeof in_base - 1, &packs.base, out);
    startup_pack_add("b", in_base, 3, &packs.base, out);
}

static void parse_hot_list(buf *input)
{
    AUTO_HOT_RANGES hot_ranges ranges = {0};
    if (!err_succeeded(hot_list_decode(input, root, &ranges)))
        return;
    VEC_EACH (range, &ranges)
        require(path_is_plain(range->path) && range->first_page + range->pages > range->first_page);
}

static void hot_list_seed(unsigned number, buf *out)
{
    if (number == 0)
        hot_list_encode(root, &(hot_ranges){(hot_range[]){{"base/5/7", 128, 128}, {"global/1", 0, 1}}, 2},
                        out);
}

static void check_page(void *unused, const prewarm_page *page)
{
    (void)unused;
    AUTO_FREE char *path = prewarm_page_path(page, "PG_1", 131072);
    require(path_is_plain(path));
}

static void parse_prewarm(buf *input)
{
    prewarm_read(&(prewarm_reader){check_page}, (const uint8_t *)input->data, input->length);
}
SEEDS(prewarm_seed, "<<3>>\n0,1664,1262,0,0\n5,1663,16384,2,1\n5,16400,16401,0,4294967295\n")

const fuzz_target outline_targets[] = {{"file-list", parse_list, list_seed},
                                       {"startup-pack", parse_pack, pack_seed},
                                       {"hot-list", parse_hot_list, hot_list_seed},
                                       {"prewarm", parse_prewarm, prewarm_seed},
                                       {0}};
