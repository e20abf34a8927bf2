#include "storage/sftp/packet.h"

#include <endian.h>
#include <string.h>

#include "base/mem.h"

enum { HAS_SIZE = 1, HAS_OWNER = 2, HAS_MODE = 4, HAS_TIMES = 8 };
#define HAS_EXTENSIONS 0x80000000U

enum { STATUS_OK, STATUS_END, STATUS_NO_SUCH_FILE, STATUS_DENIED };

void packet_put_u32(buf *out, uint32_t value)
{
    value = htobe32(value);
    buf_append(out, &value, sizeof value);
}

void packet_put_u64(buf *out, uint64_t value)
{
    packet_put_u32(out, (uint32_t)(value >> 32));
    packet_put_u32(out, (uint32_t)value);
}

void packet_put_bytes(buf *out, const void *data, size_t length)
{
    packet_put_u32(out, (uint32_t)length);
    buf_append(out, data, length);
}

void packet_put_text(buf *out, const char *text)
{
    packet_put_bytes(out, text, strlen(text));
}

void packet_put_mode(buf *out, unsigned mode)
{
    packet_put_u32(out, HAS_MODE);
    packet_put_u32(out, mode);
}

static packet_cursor take(packet_cursor *in, size_t length)
{
    in->failed |= length > in->left;
    if (in->failed)
        return (packet_cursor){(const uint8_t *)"", 0, true};
    in->at += length;
    in->left -= length;
    return (packet_cursor){in->at - length, length};
}

uint32_t packet_u32(packet_cursor *in)
{
    uint32_t value = 0;
    packet_cursor field = take(in, sizeof value);
    memcpy(&value, field.at, field.left);
    return be32toh(value);
}

uint64_t packet_u64(packet_cursor *in)
{
    uint64_t high = packet_u32(in);
    return high << 32 | packet_u32(in);
}

packet_cursor packet_bytes(packet_cursor *in)
{
    return take(in, packet_u32(in));
}

char *packet_text(packet_cursor *in)
{
    packet_cursor text = packet_bytes(in);
    in->failed |= memchr(text.at, '\0', text.left) != NULL;
    return str_copy_n((const char *)text.at, text.left);
}

sftp_attributes packet_attributes(packet_cursor *in)
{
    const uint32_t needed = HAS_SIZE | HAS_MODE | HAS_TIMES;
    uint32_t has = packet_u32(in);
    in->failed |= (has & needed) != needed;
    sftp_attributes out = {.size = packet_u64(in)};
    take(in, has & HAS_OWNER ? 8 : 0);
    out.mode = packet_u32(in);
    take(in, 4); /* when it was last read */
    out.modified = packet_u32(in) * MICROS_PER_SECOND;
    for (uint32_t pairs = has & HAS_EXTENSIONS ? packet_u32(in) : 0; pairs > 0 && !in->failed; pairs--) {
        packet_bytes(in);
        packet_bytes(in);
    }
    return out;
}

err *packet_status(packet_cursor *in)
{
    uint32_t code = packet_u32(in);
    if (in->failed)
        return err_new(ERR_SYSTEM, "the server's reply is cut short");
    AUTO_FREE char *message = packet_text(in);
    switch (code) {
    case STATUS_OK:
        return NULL;
    case STATUS_END:
        return err_new(ERR_ENOUGH, "it ends there");
    case STATUS_NO_SUCH_FILE:
        return err_new(ERR_NOT_FOUND, "no such file");
    case STATUS_DENIED:
        return err_new(ERR_DENIED, "the server denies permission");
    default:
        return err_new(ERR_SYSTEM, "the server says \"%.200s\"", message);
    }
}
