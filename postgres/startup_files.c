#include "postgres/startup_files.h"

#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "postgres/data_files.h"

#define FIRST_USER_OID 16384

/* A catalog's file is numbered after its OID, which is the same in every version. Its indexes follow it. */
/* clang-format off */
static const uint32_t read_to_connect[] = {
    1259, 2662, 2663, 3455, /* pg_class */
    1249, 2658, 2659,       /* pg_attribute */
    2610, 2678, 2679,       /* pg_index */
    2601, 2651, 2652,       /* pg_am */
    2616, 2686, 2687,       /* pg_opclass */
    2603, 2655,             /* pg_amproc */
    2615, 2684, 2685,       /* pg_namespace */
    0};

static const uint32_t read_to_query[] = {
    1247, 2703, 2704,       /* pg_type */
    1255, 2690, 2691,       /* pg_proc */
    2617, 2688, 2689,       /* pg_operator */
    2602, 2653, 2654,       /* pg_amop */
    2753, 2755,             /* pg_opfamily */
    2605, 2661,             /* pg_cast */
    2600, 2650,             /* pg_aggregate */
    2619, 2696, 2840, 2841, /* pg_statistic, and its TOAST table */
    3381, 3379,             /* pg_statistic_ext */
    2606, 2665, 2667,       /* pg_constraint */
    2604, 2656,             /* pg_attrdef */
    2224, 5002,             /* pg_sequence */
    2618, 2693,             /* pg_rewrite */
    2620, 2701,             /* pg_trigger */
    3466, 3467,             /* pg_event_trigger */
    2611, 2680, 2187,       /* pg_inherits */
    3350, 3351,             /* pg_partitioned_table */
    3256, 3258,             /* pg_policy */
    3501, 3502, 3503,       /* pg_enum */
    2612, 2682,             /* pg_language */
    3456, 3085,             /* pg_collation */
    6104, 6110,             /* pg_publication */
    6106, 6113,             /* pg_publication_rel */
    6237, 6239,             /* pg_publication_namespace */
    0};

/* pg_shdepend is the one shared catalog that grows with the number of tables, and only DDL reads it. */
static const uint32_t shared_dependencies[] = {1214, 1232, 1233, 0};
/* clang-format on */

static bool is_among(uint32_t node, const uint32_t *list)
{
    while (*list && *list != node)
        list++;
    return *list != 0;
}

static startup_need need_of_relation(const char *path, const relation_file *file)
{
    if (file->file_number > 0)
        return NOT_NEEDED_AT_FIRST;
    if (file->fork == FORK_INIT)
        return NEEDED_TO_PROMOTE;
    bool is_shared = text_starts_with(path, "global/");
    bool to_connect =
        is_shared ? !is_among(file->node, shared_dependencies) : is_among(file->node, read_to_connect);
    bool to_query = !is_shared && is_among(file->node, read_to_query);
    if (file->fork != FORK_MAIN)
        return to_connect || to_query || file->node >= FIRST_USER_OID ? NEEDED_TO_REPLAY
                                                                      : NOT_NEEDED_AT_FIRST;
    return to_connect ? NEEDED_TO_CONNECT : to_query ? NEEDED_TO_QUERY : NOT_NEEDED_AT_FIRST;
}

startup_need startup_need_of(const char *path)
{
    static const char *const segment_folders[] = {"pg_xact", "pg_multixact/offsets", "pg_multixact/members",
                                                  "pg_commit_ts", NULL};
    relation_file file;
    if (relation_file_parse(path, &file))
        return need_of_relation(path, &file);
    const char *name = path_base(path);
    AUTO_FREE char *folder = path_parent(path);
    if (text_among(folder, segment_folders) && text_consists_of(name, TEXT_DIGITS "ABCDEF"))
        return NEEDED_IF_NEWEST;
    bool is_read = name == path || text_starts_with(path, "global/") || data_file_database(path) != 0 ||
                   text_ends_with(name, ".conf");
    return is_read ? NEEDED_TO_START : NEEDED_TO_BE_THERE;
}
