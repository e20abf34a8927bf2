/* Little-endian fields in byte strings, read with bounds checked. */
#pragma once

#include <string.h>

#include "base/buf.h"
#include "base/mem.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wal-c reads the files of little-endian servers");

static inline uint64_t load_bytes(const void *at, size_t width)
{
    uint64_t value = 0;
    memcpy(&value, at, width);
    return value;
}
#define load_u16(at) ((uint16_t)load_bytes(at, 2))
#define load_u32(at) ((uint32_t)load_bytes(at, 4))
#define load_u64(at) load_bytes(at, 8)

static inline void wire_put(buf *out, uint64_t value, size_t width)
{
    buf_append(out, &value, width);
}

/* A 32-bit length, then the bytes. */
static inline void wire_put_text(buf *out, const char *text)
{
    wire_put(out, strlen(text), 4);
    buf_puts(out, text);
}

/* Reading past the end yields zeros and sets `failed`, so one check can follow many reads. */
typedef struct {
    const uint8_t *at;
    size_t left;
    bool failed;
} wire;

/* NULL if fewer are left. */
static inline const uint8_t *wire_take(wire *in, uint64_t length)
{
    in->failed |= length > in->left;
    if (in->failed)
        return NULL;
    in->at += length;
    in->left -= length;
    return in->at - length;
}

/* For a unit that comes in pieces: moves bytes until `into` holds `wanted`, and says whether it does. */
static inline bool wire_gather(wire *in, buf *into, size_t wanted)
{
    size_t length = MIN(in->left, wanted - into->length);
    buf_append(into, wire_take(in, length), length);
    return into->length == wanted;
}

static inline uint64_t wire_get(wire *in, size_t width)
{
    const uint8_t *field = wire_take(in, width);
    return field ? load_bytes(field, width) : 0;
}

/* Never NULL; the caller frees it. */
static inline char *wire_get_text(wire *in)
{
    uint64_t length = wire_get(in, 4);
    const uint8_t *text = wire_take(in, length);
    in->failed |= text && memchr(text, 0, length);
    return text ? str_copy_n((const char *)text, length) : str_copy("");
}
