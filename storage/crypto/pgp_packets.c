#include "storage/crypto/pgp_packets.h"

uint64_t pgp_get_number(wire *in, size_t width)
{
    uint64_t value = 0;
    while (width-- > 0)
        value = value << 8 | wire_get(in, 1);
    return value;
}

static bool take_tag(pgp_splitter *s, uint8_t byte)
{
    bool is_old = !(byte & 0x40);
    *s = (pgp_splitter){PGP_IN_LENGTH, is_old ? byte >> 2 & 0x0F : byte & 0x3F, is_old ? 1 << (byte & 3) : 0};
    if (is_old && (byte & 3) == 3) {
        s->phase = PGP_IN_BODY;
        s->left = UINT64_MAX;
        s->is_open_ended = true;
    }
    return (byte & 0x80) && s->tag != 0;
}

static void take_length_byte(pgp_splitter *s, uint8_t byte)
{
    s->field[s->field_length++] = byte;
    uint8_t first = s->field[0];
    size_t new_width = first == 255 ? PGP_LENGTH_SIZE : first >= 192 && first < 224 ? 2 : 1;
    if (s->field_length < (s->old_width ? s->old_width : new_width))
        return;
    s->goes_on = !s->old_width && first >= 224 && first < 255;
    if (s->old_width)
        s->left = pgp_get_number(&(wire){s->field, s->old_width}, s->old_width);
    else if (first == 255)
        s->left = pgp_get_number(&(wire){s->field + 1, 4}, 4);
    else if (s->goes_on)
        s->left = (uint64_t)1 << (first & 0x1F);
    else
        s->left = first < 192 ? first : (first - 192U) * 256 + s->field[1] + 192;
    s->field_length = 0;
    s->phase = PGP_IN_BODY;
}

bool pgp_split(pgp_splitter *s, wire *in, pgp_piece *out)
{
    *out = (pgp_piece){0};
    if (s->phase == PGP_AT_TAG && !take_tag(s, (uint8_t)wire_get(in, 1)))
        return false;
    while (s->phase == PGP_IN_LENGTH && in->left > 0)
        take_length_byte(s, (uint8_t)wire_get(in, 1));
    if (s->phase != PGP_IN_BODY)
        return true;
    size_t length = MIN(in->left, s->left);
    s->left -= length;
    *out = (pgp_piece){s->tag, {wire_take(in, length), length}, s->offset, s->left == 0 && !s->goes_on};
    s->offset += length;
    if (s->left == 0)
        s->phase = s->goes_on ? PGP_IN_LENGTH : PGP_AT_TAG;
    return true;
}

bool pgp_splitter_is_whole(const pgp_splitter *s)
{
    return s->phase == PGP_AT_TAG || s->is_open_ended;
}

bool pgp_next_packet(wire *in, pgp_piece *out)
{
    *out = (pgp_piece){0};
    return in->left > 0 && pgp_split(&(pgp_splitter){0}, in, out) && out->is_last;
}

void pgp_store_length(uint8_t *at, uint32_t length)
{
    at[0] = 255;
    for (size_t i = 1; i < PGP_LENGTH_SIZE; i++)
        at[i] = (uint8_t)(length >> 8 * (PGP_LENGTH_SIZE - 1 - i));
}

void pgp_put_packet(buf *out, int tag, const buf *body)
{
    wire_put(out, PGP_TAG_BYTE(tag), 1);
    pgp_store_length(buf_extend(out, PGP_LENGTH_SIZE), (uint32_t)body->length);
    buf_append(out, body->data, body->length);
}

static wire take_bytes(wire *in, size_t length)
{
    const uint8_t *bytes = wire_take(in, length);
    return bytes ? (wire){bytes, length} : (wire){(const uint8_t *)"", 0, true};
}

wire pgp_get_integer(wire *in)
{
    return take_bytes(in, divide_up(pgp_get_number(in, 2), 8));
}

wire pgp_get_field(wire *in)
{
    return take_bytes(in, wire_get(in, 1));
}

void pgp_put_integer(buf *out, const uint8_t *bytes, size_t length)
{
    for (; length > 0 && *bytes == 0; bytes++)
        length--;
    size_t bits = length ? (length - 1) * 8 + 32 - (size_t)__builtin_clz(*bytes) : 0;
    wire_put(out, bits >> 8, 1);
    wire_put(out, bits, 1);
    buf_append(out, bytes, length);
}
