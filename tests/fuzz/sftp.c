/* What an SFTP server sends. */
#include <string.h>

#include "storage/sftp/files.h"
#include "tests/fuzz/target.h"

static void parse_replies(buf *input)
{
    packet_cursor reply = {(const uint8_t *)input->data, input->length}, status = reply;
    AUTO_REMOTE_ENTRIES remote_entries entries = {0};
    remote_entries_parse(reply, &entries);
    VEC_EACH (entry, &entries)
        require(*entry->name && !strchr(entry->name, '/') && strcmp(entry->name, "..") != 0);
    err_free(packet_status(&status));
}

static void seed_names(unsigned number, buf *out)
{
    if (number > 0)
        return;
    packet_put_u32(out, 1);
    packet_put_text(out, "wal_005");
    packet_put_text(out, "drwx------");
    const uint32_t attributes[] = {0x8000000f, 0, 4096, 26, 26, 040700, 1, 2, 1, 0, 0};
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        packet_put_u32(out, attributes[i]);
}

const fuzz_target sftp_targets[] = {{"sftp", parse_replies, seed_names}, {0}};
