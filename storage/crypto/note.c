#include "storage/crypto/pgp_message.h"

#define MAGIC "WALCNOTE"

/* A note's text, and then this. Only the message's seal follows. */
typedef struct {
    uint64_t key_id, salt;
    digest masked;
    uint64_t before, text_length;
    uint64_t check; /* a hash of the note up to here */
    char magic[8];
} note_foot;

/* How many of the last bytes a reader must keep. */
#define LONGEST_ENDING (NOTE_TEXT_LIMIT + sizeof(note_foot) + PGP_SEAL_SIZE)

void cipher_note_free(cipher_note *note)
{
    buf_free(&note->text);
}

static size_t text_length(const cipher_note *note)
{
    return note->text.length <= NOTE_TEXT_LIMIT ? note->text.length : 0;
}

size_t pgp_note_size(const cipher_note *note)
{
    bool is_empty = text_length(note) == 0 && digest_equal(note->content, (digest){0});
    return is_empty ? 0 : text_length(note) + sizeof(note_foot);
}

void pgp_note_encode(const pgp_keys *keys, const cipher_note *note, uint64_t before, buf *out)
{
    note_foot foot = {pgp_first_recipient(keys), random64(), note->content, before, text_length(note)};
    pgp_mask(keys, foot.key_id, foot.salt, &foot.masked);
    buf_append(out, buf_text(&note->text), foot.text_length);
    buf_append(out, &foot, offsetof(note_foot, check));
    wire_put(out, hash64(out->data, out->length, 0), sizeof foot.check);
    buf_puts(out, MAGIC);
}

struct note_reader {
    pgp_keys *keys;
    pgp_splitter packets;
    hasher *before;
    buf ending; /* the bodies' bytes that are not hashed yet */
};

note_reader *note_reader_new(const keyring *ring)
{
    note_reader *r = NEW(note_reader);
    *r = (note_reader){pgp_keys_of(ring), .before = hasher_new()};
    return r;
}

static void hash_all_but(note_reader *r, size_t kept)
{
    size_t length = r->ending.length - kept;
    hasher_add(r->before, r->ending.data, length);
    memmove(r->ending.data, r->ending.data + length, kept);
    buf_truncate(&r->ending, kept);
}

static err *pass_over(void *context, const void *data, size_t length)
{
    note_reader *r = context;
    pgp_piece piece;
    for (wire in = {data, length}; in.left > 0;) {
        if (!pgp_split(&r->packets, &in, &piece))
            return cipher_damaged();
        if (piece.body.left > 0)
            buf_append(&r->ending, piece.body.at, piece.body.left);
        if (r->ending.length > 8 * LONGEST_ENDING)
            hash_all_but(r, LONGEST_ENDING);
    }
    return NULL;
}

sink note_reader_sink(note_reader *r)
{
    return (sink){pass_over, r};
}

err *note_reader_finish(note_reader *r, cipher_note *out, bool *found)
{
    note_foot foot;
    size_t after_text = sizeof foot + PGP_SEAL_SIZE;
    *found = false;
    if (r->packets.tag != PGP_PROTECTED_DATA || r->packets.phase != PGP_AT_TAG)
        return cipher_cut_short();
    if (r->ending.length < after_text)
        return NULL;
    memcpy(&foot, r->ending.data + r->ending.length - after_text, sizeof foot);
    if (memcmp(foot.magic, MAGIC, sizeof foot.magic) != 0)
        return NULL;
    if (foot.text_length > MIN(r->ending.length - after_text, NOTE_TEXT_LIMIT))
        return cipher_damaged();
    hash_all_but(r, foot.text_length + after_text);
    uint64_t before = hasher_finish(r->before).low;
    r->before = NULL;
    if (before != foot.before ||
        foot.check != hash64(r->ending.data, foot.text_length + offsetof(note_foot, check), 0))
        return cipher_damaged();
    TRY(r->keys ? pgp_holds(r->keys, foot.key_id, found) : NULL);
    *found = *found && pgp_mask(r->keys, foot.key_id, foot.salt, &foot.masked);
    if (*found) {
        out->content = foot.masked;
        buf_append(&out->text, r->ending.data, foot.text_length);
    }
    return NULL;
}

void note_reader_free(note_reader *r)
{
    if (r->before)
        hasher_finish(r->before);
    buf_free(&r->ending);
    free(r);
}
