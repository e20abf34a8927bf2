#include "postgres/lsn.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define UPPER_HEX "0123456789ABCDEF"

label format_lsn(lsn position)
{
    return label_of("%X/%X", (uint32_t)(position >> 32), (uint32_t)position);
}

err *parse_lsn(const char *text, lsn *out)
{
    size_t high = strspn(text, UPPER_HEX "abcdef");
    size_t low = text[high] == '/' ? strspn(text + high + 1, UPPER_HEX "abcdef") : 0;
    if (high < 1 || high > 8 || low < 1 || low > 8 || text[high + 1 + low])
        return err_new(ERR_INVALID, "\"%s\" is not an LSN such as 16/B374D848", text);
    *out = strtoull(text, NULL, 16) << 32 | strtoull(text + high + 1, NULL, 16);
    return NULL;
}

int lsn_compare(const void *a, const void *b)
{
    return COMPARE(*(const lsn *)a, *(const lsn *)b);
}

int timeline_id_compare(const void *a, const void *b)
{
    return COMPARE(*(const timeline_id *)a, *(const timeline_id *)b);
}

bool segment_size_is_valid(uint64_t size)
{
    return size >= MIB && size <= GIB && (size & (size - 1)) == 0;
}

static uint32_t hex_word(const char *digits)
{
    return (uint32_t)strtoul(label_of("%.8s", digits).text, NULL, 16);
}

bool wal_name_parse(const char *text, wal_name *out)
{
    size_t digits = strspn(text, UPPER_HEX);
    const char *suffix = text + digits;
    *out = (wal_name){.kind = WAL_TIMELINE_HISTORY, .timeline = hex_word(text)};
    if (digits != SEGMENT_NAME_LENGTH || out->timeline == 0)
        return digits == 8 && out->timeline > 0 && text_equal(suffix, ".history");

    out->high = hex_word(text + 8);
    out->low = hex_word(text + 16);
    if (!*suffix)
        out->kind = WAL_SEGMENT;
    else if (text_equal(suffix, ".partial"))
        out->kind = WAL_PARTIAL;
    else if (*suffix == '.' && strspn(suffix + 1, UPPER_HEX) == 8 && text_equal(suffix + 9, ".backup"))
        out->kind = WAL_BACKUP_HISTORY;
    else
        return false;
    return true;
}

lsn wal_name_start(const wal_name *name, uint32_t segment_size)
{
    uint64_t offset = (uint64_t)name->low * segment_size;
    return offset > UINT32_MAX ? LSN_NEVER : (lsn)name->high << 32 | offset;
}

label segment_name(timeline_id timeline, lsn within, uint32_t segment_size)
{
    return label_of("%08X%08X%08X", timeline, (uint32_t)(within >> 32), (uint32_t)within / segment_size);
}

label history_name(timeline_id timeline)
{
    return label_of("%08X.history", timeline);
}
