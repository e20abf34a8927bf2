#include "backup/format/tar.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "backup/format/tar_fields.h"
#include "base/mem.h"
#include "base/units.h"

#define LARGEST_NUMBER 077777777777ULL
#define LARGEST_ID 07777777U

static void put_octal(char *field, int digits, uint64_t value)
{
    for (; digits > 0; value /= 8)
        field[--digits] = (char)('0' + value % 8);
}

static void append_block(buf *out, const tar_entry *entry, char type)
{
    unsigned owner = geteuid(), group = getegid();
    char *block = memset(buf_extend(out, TAR_BLOCK), 0, TAR_BLOCK);
    memcpy(block + TAR_NAME, entry->name, strnlen(entry->name, TAR_NAME_ROOM));
    put_octal(block + TAR_MODE, 7, entry->mode & 0777);
    put_octal(block + TAR_OWNER, 7, owner <= LARGEST_ID ? owner : 0);
    put_octal(block + TAR_GROUP, 7, group <= LARGEST_ID ? group : 0);
    put_octal(block + TAR_SIZE, 11, entry->size <= LARGEST_NUMBER ? entry->size : 0);
    put_octal(block + TAR_TIME, 11, MIN((uint64_t)MAX(entry->modified, 0), LARGEST_NUMBER));
    block[TAR_TYPE] = type;
    memcpy(block + TAR_MAGIC, (char[]){'u', 's', 't', 'a', 'r', '\0', '0', '0'}, 8);

    put_octal(block + TAR_SUM, 6, tar_header_sum(block));
    block[TAR_SUM + 7] = ' ';
}

/* A record opens with its own length, digits included. */
static void append_pax_record(buf *out, const char *key, const char *value)
{
    size_t rest = strlen(key) + strlen(value) + 3, length = rest;
    while (length != rest + strlen(label_of("%zu", length).text))
        length++;
    buf_printf(out, "%zu %s=%s\n", length, key, value);
}

void tar_append_header(buf *out, const tar_entry *entry)
{
    AUTO_BUF buf records = {0};
    if (strlen(entry->name) > TAR_NAME_ROOM)
        append_pax_record(&records, "path", entry->name);
    if (entry->size > LARGEST_NUMBER)
        append_pax_record(&records, "size", label_of("%" PRIu64, entry->size).text);
    if (records.length > 0) {
        size_t padded = round_up(records.length, TAR_BLOCK);
        append_block(out, &(tar_entry){.name = "PaxHeader", .mode = 0600, .size = records.length}, 'x');
        memcpy(memset(buf_extend(out, padded), 0, padded), records.data, records.length);
    }
    append_block(out, entry, entry->is_directory ? '5' : '0');
}
