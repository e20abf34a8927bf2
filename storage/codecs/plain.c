/* No compression. */
#include <string.h>

#include "storage/codecs/driver.h"

static err *copy(void *unused, codec_step *step)
{
    (void)unused;
    size_t length = MIN(step->in_left, step->out_left);
    memcpy(step->out, step->in, length);
    codec_step_advance(step, length, length);
    step->ended = true;
    return NULL;
}

static size_t bound(size_t length)
{
    return length;
}

static err *pack(frame_place place, int level, const void *data, size_t length, void *packed,
                 size_t *packed_length)
{
    (void)place;
    (void)level;
    memcpy(packed, data, *packed_length = length);
    return NULL;
}

static err *unpack(frame_place place, const uint8_t *packed, size_t packed_length, void *into, size_t *length)
{
    (void)place;
    memcpy(into, packed, MIN(packed_length, *length));
    *length = packed_length;
    return NULL;
}

const codec_driver plain_driver = {
    .name = "none",
    .extension = "",
    .encode = copy,
    .decode = copy,
    .bound = bound,
    .pack = pack,
    .unpack = unpack,
};
