#include "storage/azure/shared_key.h"

#include <ctype.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/text.h"
#include "storage/cloud/encoding.h"
#include "storage/http/url.h"

static const char *value_of(const strings *headers, const char *name)
{
    VEC_EACH (header, headers)
        if (text_starts_with(*header, name) && (*header)[strlen(name)] == ':')
            return *header + strlen(name) + 1;
    return "";
}

static void append_headers(const azure_request *request, buf *out)
{
    static const char *const standard[] = {"content-encoding",
                                           "content-language",
                                           "content-length",
                                           "content-md5",
                                           "content-type",
                                           "date",
                                           "if-modified-since",
                                           "if-match",
                                           "if-none-match",
                                           "if-unmodified-since",
                                           "range"};
    for (size_t i = 0; i < COUNT_OF(standard); i++) {
        if (text_equal(standard[i], "content-length") && request->body_length > 0)
            buf_printf(out, "%ju", (uintmax_t)request->body_length);
        buf_printf(out, "%s\n", value_of(request->headers, standard[i]));
    }
    AUTO_STRINGS strings own = {0};
    VEC_EACH (header, request->headers)
        if (text_starts_with(*header, "x-ms-"))
            strings_add(&own, str_copy(*header));
    strings_sort(&own);
    VEC_EACH (header, &own)
        buf_printf(out, "%s\n", *header);
}

static void append_query(const char *query, buf *out)
{
    AUTO_FREE char *copy = str_copy(query);
    AUTO_STRINGS strings parameters = {0};
    for (char *rest = copy, *parameter; (parameter = strsep(&rest, "&"));) {
        char *at = parameter;
        for (; *at && *at != '='; at++)
            *at = (char)tolower((unsigned char)*at);
        if (*at)
            *at = ':';
        url_decode(parameter);
        strings_add(&parameters, str_copy(parameter));
    }
    strings_sort(&parameters);
    VEC_EACH (parameter, &parameters)
        buf_printf(out, "\n%s", *parameter);
}

char *shared_key_header(const azure_request *request, const buf *key)
{
    AUTO_BUF buf text = {0};
    buf_printf(&text, "%s\n", request->method);
    append_headers(request, &text);
    buf_printf(&text, "/%s%s", request->account, request->path);
    append_query(request->query, &text);
    unsigned char code[SHA256_DIGEST_LENGTH] = {0};
    HMAC(EVP_sha256(), key->data, (int)key->length, (const unsigned char *)text.data, text.length, code,
         NULL);
    return str_format("authorization:SharedKey %s:%s", request->account,
                      base64_label(code, sizeof code).text);
}
