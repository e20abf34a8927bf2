/*
 * A catalog's first columns have fixed widths and are never null, so they lie at fixed offsets. Those offsets
 * come from the servers' postgres.bki, and few of them differ between versions.
 */
#include "postgres/catalog_rows.h"

#include "base/id_map.h"
#include "base/text.h"
#include "base/wire.h"
#include "postgres/versions.h"

#define ABSENT (-1)
#define REWRITE_PREFIX "pg_temp_"

typedef struct {
    system_catalog catalog;
    const char *noun;
    int name_at, schema_at, table_at;
} layout;

static const layout layouts[] = {
    {PG_CLASS, NULL, 4, 68, ABSENT},
    {PG_ATTRIBUTE, "column", 4, ABSENT, 0},
    {PG_TYPE, "type", 4, 68, ABSENT},
    {PG_PROC, "function", 4, 68, ABSENT},
    {PG_AUTHID, "role", 4, ABSENT, ABSENT},
    {PG_DATABASE, "database", 4, ABSENT, ABSENT},
    {PG_CONSTRAINT, "constraint", 4, 68, 76},
    {PG_INDEX, NULL, ABSENT, ABSENT, 4},
    {PG_INHERITS, NULL, ABSENT, ABSENT, 4},
    {PG_NAMESPACE, "schema", 4, ABSENT, ABSENT},
    {PG_REWRITE, "rule", 4, ABSENT, 68},
    {PG_TRIGGER, "trigger", 12, ABSENT, 4},
    {PG_EXTENSION, "extension", 4, ABSENT, ABSENT},
    {PG_POLICY, "policy", 4, ABSENT, 68},
    {PG_PUBLICATION, "publication", 4, ABSENT, ABSENT},
};

static const layout *layout_of(uint32_t oid)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i].catalog == oid)
            return &layouts[i];
    return NULL;
}

bool system_catalog_is_read(uint32_t oid)
{
    return layout_of(oid) != NULL;
}

static void parse_relation(int major, const uint8_t *head, catalog_row *row)
{
    const uint8_t *toast = head + (major_has(major, PG_HAS_ALL_FROZEN_COUNT) ? 112 : 108);
    row->node = load_u32(head + 88);
    row->tablespace = load_u32(head + 92);
    memcpy(&row->estimated_rows, head + 100, sizeof row->estimated_rows);
    row->toast = load_u32(toast);
    row->is_shared = toast[5];
    row->is_temporary = toast[6] == 't';
    row->kind = (char)toast[7];
}

static void parse_particulars(int major, const uint8_t *head, catalog_row *row)
{
    switch (row->catalog) {
    case PG_CLASS:
        parse_relation(major, head, row);
        break;
    case PG_ATTRIBUTE:
        row->oid = load_u16(head + (major_has(major, PG_HAS_SHORT_STATISTICS_TARGET) ? 74 : 78));
        row->is_implied = row->oid > INT16_MAX; /* system columns have negative numbers */
        row->is_dropped = load_u32(head + 68) == 0;
        break;
    case PG_TYPE: /* those of relations, multiranges and arrays */
        row->is_implied = head[79] == 'c' || head[79] == 'm' || (head[79] == 'b' && head[80] == 'A');
        break;
    case PG_CONSTRAINT:
        row->table = major_has(major, PG_HAS_ENFORCED_CONSTRAINTS) ? load_u32(head + 80) : row->table;
        row->is_implied = head[72] == 'n'; /* NOT NULL, which has a row since 18 */
        break;
    case PG_TRIGGER:
        row->is_implied = head[83];
        break;
    case PG_REWRITE:
        row->is_implied = text_equal(row->name, "_RETURN");
        break;
    case PG_INHERITS:
        row->number = load_u32(head + 8);
        break;
    case PG_DATABASE:
        row->encoding = load_u32(head + 72);
        break;
    default:
        break;
    }
}

catalog_row catalog_row_parse(system_catalog catalog, int major, const uint8_t *head)
{
    const layout *at = layout_of(catalog);
    catalog_row row = {.catalog = catalog,
                       .oid = load_u32(head),
                       .schema = at->schema_at == ABSENT ? 0 : load_u32(head + at->schema_at),
                       .table = at->table_at == ABSENT ? 0 : load_u32(head + at->table_at)};
    if (at->name_at != ABSENT)
        memcpy(row.name, head + at->name_at, SQL_NAME_SIZE - 1);
    parse_particulars(major, head, &row);
    return row;
}

uint64_t catalog_row_key(const catalog_row *row)
{
    return id_pair(row->catalog == PG_ATTRIBUTE ? row->table : row->number, row->oid);
}

const char *catalog_row_noun(const catalog_row *row)
{
    if (row->catalog != PG_CLASS)
        return layout_of(row->catalog)->noun;
    switch (row->kind) {
    case 'v':
        return "view";
    case 'i':
    case 'I':
        return "index";
    case 'S':
        return "sequence";
    case 'c':
        return "type";
    default:
        return catalog_row_is_table(row) ? "table" : NULL;
    }
}

bool catalog_row_is_table(const catalog_row *row)
{
    return row->kind && strchr("rpmf", row->kind);
}

uint32_t catalog_row_rewritten_table(const catalog_row *row)
{
    if (!catalog_row_is_table(row) || !text_starts_with(row->name, REWRITE_PREFIX))
        return 0;
    const char *digits = row->name + strlen(REWRITE_PREFIX);
    return text_consists_of(digits, TEXT_DIGITS) ? (uint32_t)strtoul(digits, NULL, 10) : 0;
}
