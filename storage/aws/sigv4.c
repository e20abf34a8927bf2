#include "storage/aws/sigv4.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/text.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

typedef struct {
    unsigned char bytes[SHA256_DIGEST_LENGTH];
} sha256;

static char *in_hex(sha256 value)
{
    buf hex = {0};
    text_append_hex(&hex, value.bytes, sizeof value.bytes);
    return buf_take(&hex);
}

char *sigv4_hash(const void *data, size_t length)
{
    sha256 hash = {0};
    SHA256(data, length, hash.bytes);
    return in_hex(hash);
}

static sha256 hmac(const void *key, size_t key_length, const char *text)
{
    sha256 code = {0};
    HMAC(EVP_sha256(), key, (int)key_length, (const unsigned char *)text, strlen(text), code.bytes, NULL);
    return code;
}

/* Whole lines would put "a-b:" before "a:". */
static int compare_names(const void *a, const void *b)
{
    const char *left = *(char *const *)a, *right = *(char *const *)b;
    size_t left_length = strcspn(left, ":"), right_length = strcspn(right, ":");
    int order = memcmp(left, right, MIN(left_length, right_length));
    return order != 0 ? order : COMPARE(left_length, right_length);
}

static char *hash_canonical_request(const sigv4_request *request, const strings *headers, buf *names)
{
    AUTO_BUF buf canonical = {0};
    buf_printf(&canonical, "%s\n%s\n%s\n", request->method, *request->url->path ? request->url->path : "/",
               request->query ? request->query : "");
    VEC_EACH (header, headers) {
        buf_printf(&canonical, "%s\n", *header);
        buf_printf(names, "%s%.*s", names->length > 0 ? ";" : "", (int)strcspn(*header, ":"), *header);
    }
    buf_printf(&canonical, "\n%s\n%s", buf_text(names), request->payload_hash);
    return sigv4_hash(canonical.data, canonical.length);
}

void sigv4_sign(const sigv4_request *request, const credentials *keys, strings *headers)
{
    label day = format_instant_as(request->when, "%Y%m%d");
    label moment = format_instant_as(request->when, "%Y%m%dT%H%M%SZ");
    strings_add(headers, str_format("host:%s", request->url->host));
    strings_add(headers, str_format("x-amz-date:%s", moment.text));
    if (keys->token)
        strings_add(headers, str_format("x-amz-security-token:%s", keys->token));
    VEC_SORT(headers, compare_names);

    AUTO_BUF buf names = {0};
    AUTO_FREE char *request_hash = hash_canonical_request(request, headers, &names);
    AUTO_FREE char *scope = str_format("%s/%s/%s/aws4_request", day.text, request->region, request->service);
    AUTO_FREE char *to_sign = str_format(ALGORITHM "\n%s\n%s\n%s", moment.text, scope, request_hash);

    AUTO_FREE char *seed = str_format("AWS4%s", keys->secret);
    sha256 code = hmac(seed, strlen(seed), day.text);
    const char *steps[] = {request->region, request->service, "aws4_request", to_sign};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        code = hmac(code.bytes, sizeof code.bytes, steps[i]);
    AUTO_FREE char *signature = in_hex(code);
    strings_add(headers,
                str_format("authorization:" ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                           keys->key_id, scope, buf_text(&names), signature));
}
