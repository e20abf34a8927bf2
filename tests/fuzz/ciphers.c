/* The readers of OpenPGP's and KMS's formats. OpenPGP's keys are parsed by librnp. */
#include "storage/crypto/pgp_message.h"
#include "tests/fuzz/target.h"
#include "tests/unit/keyrings.h"

static const keyring *ring_of(cipher_kind kind)
{
    static keyring rings[CIPHER_KINDS];
    if (!rings[kind].writes)
        rings[kind] = kind == CIPHER_OPENPGP ? new_pgp_keyring() : new_kms_keyring();
    return &rings[kind];
}

static void read_whole(const keyring *ring, const buf *stored)
{
    AUTO_BUF buf plain = {0};
    collector into = {&plain, MIB};
    decryptor *d = NULL;
    size_t half = stored->length / 2;
    if (err_succeeded(decryptor_open(&(cipher_opening){ring, stored}, collector_sink(&into), &d)) && d &&
        err_succeeded(sink_write(decryptor_sink(d), stored->data, half)) &&
        err_succeeded(sink_write(decryptor_sink(d), stored->data + half, stored->length - half)))
        err_free(decryptor_finish(d));
    decryptor_free(d);
}

static cipher_header encrypt_word(cipher_kind kind, buf *out)
{
    collector into = {out, SIZE_MAX};
    encryptor *e = encryptor_new(keyring_writer(ring_of(kind)), collector_sink(&into));
    if (kind == CIPHER_OPENPGP)
        buf_puts(&encryptor_note(e)->text, "note");
    require(!sink_write(encryptor_sink(e), "word", 4) && !encryptor_finish(e));
    cipher_header header = encryptor_header(e);
    encryptor_free(e);
    return header;
}

/* Takes the input for the end of a stream of about its size. */
static void enter(cipher_kind kind, const buf *input)
{
    static cipher_header headers[CIPHER_KINDS];
    AUTO_BUF buf unused = {0};
    if (!headers[kind].kind)
        headers[kind] = encrypt_word(kind, &unused);
    uint64_t overhead = cipher_stored_size(&headers[kind], 1) - 1;
    if (input->length <= overhead + 1)
        return;
    uint64_t size = input->length - overhead, offset = (uint8_t)input->data[0] % size;
    cipher_excerpt x = {&headers[kind], 0, size, {offset, size - offset}};
    size_t length = cipher_stored_span(&x).length, taken = MIN(length, input->length);
    AUTO_FREE uint8_t *stored = memcpy(mem_zeroed(length, 1), input->data + input->length - taken, taken);
    err_free(cipher_open_span(ring_of(kind), &x, stored));
}

static void parse_message(buf *input)
{
    AUTO_NOTE cipher_note note = {0};
    read_whole(ring_of(CIPHER_OPENPGP), input);
    enter(CIPHER_OPENPGP, input);
    note_reader *r = note_reader_new(ring_of(CIPHER_OPENPGP));
    if (err_succeeded(sink_write(note_reader_sink(r), input->data, input->length)))
        err_free(note_reader_finish(r, &note, &(bool){false}));
    note_reader_free(r);
}

static void message_seed(unsigned number, buf *out)
{
    if (number == 0)
        encrypt_word(CIPHER_OPENPGP, out);
}

/* Encrypts and seals the input, so that it reaches the readers of the packets inside. */
static void parse_content(buf *input)
{
    static buf packets;
    static data_key key;
    const keyring *ring = ring_of(CIPHER_OPENPGP);
    if (packets.length == 0)
        require(!pgp_session_begin(pgp_keys_of(ring), false, &key, &packets));
    AUTO_BUF buf body = {0}, stored = {0};
    memset(buf_extend(&body, 1 + PGP_PREFIX_SIZE), PGP_DATA_VERSION, 1 + PGP_PREFIX_SIZE);
    buf_append(&body, input->data, input->length);
    buf_puts(&body, PGP_SEAL_OPENING);
    uint8_t hash[EVP_MAX_MD_SIZE], zeros[PGP_BLOCK] = {0};
    require(EVP_Digest(body.data + 1, body.length - 1, hash, NULL, EVP_sha1(), NULL));
    buf_append(&body, hash, PGP_SEAL_SIZE - strlen(PGP_SEAL_OPENING));
    uint8_t *plain = (uint8_t *)body.data + 1;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    require(EVP_EncryptInit_ex(cipher, EVP_aes_128_cfb128(), NULL, key.bytes, zeros) &&
            EVP_EncryptUpdate(cipher, plain, &(int){0}, plain, (int)body.length - 1));
    EVP_CIPHER_CTX_free(cipher);
    buf_append(&stored, packets.data, packets.length);
    pgp_put_packet(&stored, PGP_PROTECTED_DATA, &body);
    read_whole(ring, &stored);
}

/* A literal packet in two pieces, after a signature's, and compressed. */
SEEDS(content_seeds,
      "\xCB\xE3"
      "b\x01ntimew\x03ord",
      "\xC4\x01\x03\xAC\x0A"
      "b\x01ntimeabc\xC2\x01\x04",
      "\xA3\x01\x3B\xCD\x95\xC4\x98\x57\x92\x99\x9B\x9A\x98\x94\x0C\x01")

static void parse_packages(buf *input)
{
    read_whole(ring_of(CIPHER_KMS), input);
    enter(CIPHER_KMS, input);
}

static void package_seed(unsigned number, buf *out)
{
    if (number == 0)
        encrypt_word(CIPHER_KMS, out);
}

const fuzz_target cipher_targets[] = {{"openpgp", parse_message, message_seed},
                                      {"openpgp-content", parse_content, content_seeds},
                                      {"kms-packages", parse_packages, package_seed},
                                      {0}};
