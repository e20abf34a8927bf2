#include "storage/cloud/md5.h"

#include <endian.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <string.h>

#include "storage/cloud/encoding.h"

#define BLOCK 64
#define DIGEST_LENGTH 16

typedef struct {
    uint32_t words[4];
    uint32_t block[BLOCK / 4];
    uint64_t length;
} md5;

/* The first 32 bits of the fraction of |sin(1)| to |sin(64)|. */
static const uint32_t sines[64] = {
    0xD76AA478, 0xE8C7B756, 0x242070DB, 0xC1BDCEEE, 0xF57C0FAF, 0x4787C62A, 0xA8304613, 0xFD469501,
    0x698098D8, 0x8B44F7AF, 0xFFFF5BB1, 0x895CD7BE, 0x6B901122, 0xFD987193, 0xA679438E, 0x49B40821,
    0xF61E2562, 0xC040B340, 0x265E5A51, 0xE9B6C7AA, 0xD62F105D, 0x02441453, 0xD8A1E681, 0xE7D3FBC8,
    0x21E1CDE6, 0xC33707D6, 0xF4D50D87, 0x455A14ED, 0xA9E3E905, 0xFCEFA3F8, 0x676F02D9, 0x8D2A4C8A,
    0xFFFA3942, 0x8771F681, 0x6D9D6122, 0xFDE5380C, 0xA4BEEA44, 0x4BDECFA9, 0xF6BB4B60, 0xBEBFBC70,
    0x289B7EC6, 0xEAA127FA, 0xD4EF3085, 0x04881D05, 0xD9D4D039, 0xE6DB99E5, 0x1FA27CF8, 0xC4AC5665,
    0xF4292244, 0x432AFF97, 0xAB9423A7, 0xFC93A039, 0x655B59C3, 0x8F0CCC92, 0xFFEFF47D, 0x85845DD1,
    0x6FA87E4F, 0xFE2CE6E0, 0xA3014314, 0x4E0811A1, 0xF7537E82, 0xBD3AF235, 0x2AD7D2BB, 0xEB86D391};
static const unsigned rotations[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};

static void absorb_block(md5 *m)
{
    uint32_t a = m->words[0], b = m->words[1], c = m->words[2], d = m->words[3];
#pragma GCC unroll 64
    for (unsigned step = 0; step < 64; step++) {
        unsigned round = step / 16, rotation = rotations[round][step % 4];
        const uint32_t mixes[] = {(b & c) | (~b & d), (d & b) | (~d & c), b ^ c ^ d, c ^ (b | ~d)};
        const unsigned places[] = {step, 5 * step + 1, 3 * step + 5, 7 * step};
        uint32_t sum = a + mixes[round] + sines[step] + le32toh(m->block[places[round] % 16]);
        a = d;
        d = c;
        c = b;
        b += (sum << rotation) | (sum >> (32 - rotation));
    }
    m->words[0] += a;
    m->words[1] += b;
    m->words[2] += c;
    m->words[3] += d;
}

static void add(md5 *m, const void *data, size_t length)
{
    for (size_t done = 0, fits = 0; done < length; done += fits) {
        fits = MIN(length - done, BLOCK - m->length % BLOCK);
        memcpy((char *)m->block + m->length % BLOCK, (const char *)data + done, fits);
        m->length += fits;
        if (m->length % BLOCK == 0)
            absorb_block(m);
    }
}

label md5_label_portably(const struct iovec *buffers, size_t count)
{
    static const unsigned char padding[BLOCK] = {0x80};
    md5 m = {.words = {0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476}};
    for (size_t i = 0; i < count; i++)
        add(&m, buffers[i].iov_base, buffers[i].iov_len);
    uint64_t bits = htole64(m.length * 8);
    add(&m, padding, BLOCK - (m.length + sizeof bits) % BLOCK);
    add(&m, &bits, sizeof bits);
    for (size_t i = 0; i < COUNT_OF(m.words); i++)
        m.words[i] = htole32(m.words[i]);
    return base64_label(m.words, DIGEST_LENGTH);
}

label md5_label(const struct iovec *buffers, size_t count)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && EVP_DigestInit_ex(context, EVP_md5(), NULL);
    for (size_t i = 0; ok && i < count; i++)
        ok = EVP_DigestUpdate(context, buffers[i].iov_base, buffers[i].iov_len);
    ok = ok && EVP_DigestFinal_ex(context, digest, NULL);
    EVP_MD_CTX_free(context);
    if (ok)
        return base64_label(digest, DIGEST_LENGTH);
    /* libcurl would take a leftover for the cause of its next failure. */
    ERR_clear_error();
    return md5_label_portably(buffers, count);
}
