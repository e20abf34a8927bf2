#include "storage/http/url.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZ" LOWER_AND_DIGITS

static bool consists_of(const char *text, const char *allowed)
{
    return *text && !text[strspn(text, allowed)];
}

void url_encode(buf *out, const char *text, bool keep_slashes)
{
    while (*text) {
        size_t plain = strspn(text, keep_slashes ? ALPHANUMERIC "-._~/" : ALPHANUMERIC "-._~");
        buf_append(out, text, plain);
        text += plain;
        if (*text)
            buf_printf(out, "%%%02X", (unsigned char)*text++);
    }
}

bool url_decode(char *text)
{
    char *out = text;
    for (; *text; text++, out++) {
        if (*text != '%') {
            *out = (char)(*text == '+' ? ' ' : *text);
            continue;
        }
        if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
            return false;
        *out = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
        if (!*out)
            return false;
        text += 2;
    }
    *out = '\0';
    return true;
}

void url_add_parameter(buf *query, const char *name, const char *value)
{
    buf_printf(query, "%s%s=", query->length > 0 ? "&" : "", name);
    url_encode(query, value, false);
}

/* Checks host[:port] and brings it, in place, to the form that is sent and signed. */
static bool normalise_host(char *host, bool tls)
{
    for (char *at = host; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    bool bracketed = *host == '[';
    size_t length = strspn(host + bracketed, bracketed ? "0123456789abcdef:." : LOWER_AND_DIGITS "-._");
    char *rest = host + bracketed + length;
    if (length == 0 || (bracketed && *rest++ != ']'))
        return false;
    if (!*rest)
        return true;
    if (*rest != ':' || !consists_of(rest + 1, "0123456789"))
        return false;
    unsigned long port = strtoul(rest + 1, NULL, 10);
    if (port == (tls ? 443 : 80))
        *rest = '\0';
    return port > 0 && port <= UINT16_MAX;
}

err *url_parse_endpoint(const char *text, url *out)
{
    if (strpbrk(text, "@?#"))
        return err_hint(err_new(ERR_INVALID, "an endpoint cannot hold a user name, a password or a query"),
                        "give keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    AUTO_FREE char *copy = str_copy(text);
    char *rest = text_trim(copy);
    bool tls = strncasecmp(rest, "http://", strlen("http://")) != 0;
    if (!tls || strncasecmp(rest, "https://", strlen("https://")) == 0)
        rest = strchr(rest, '/') + 2;
    for (size_t end = strlen(rest); end > 0 && rest[end - 1] == '/'; end--)
        rest[end - 1] = '\0';

    const char *path = rest + strcspn(rest, "/");
    AUTO_FREE char *host = str_copy_n(rest, (size_t)(path - rest));
    if (!normalise_host(host, tls) || (*path && !consists_of(path, ALPHANUMERIC "-._~/")))
        return err_new(ERR_INVALID, "\"%s\" is not an endpoint such as https://s3.example.com:9000", text);
    *out = (url){tls, str_copy(host), str_copy(path)};
    return NULL;
}

url url_of_aws(const char *service, const char *region)
{
    const char *domain = text_starts_with(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
    return (url){true, str_format("%s.%s.%s", service, region, domain), str_copy("")};
}

url url_of_object(const url *endpoint, const char *bucket, bool path_style, const char *key)
{
    buf path = {0};
    buf_puts(&path, endpoint->path);
    if (path_style)
        buf_printf(&path, "/%s", bucket);
    if (key || !path_style)
        buf_putc(&path, '/');
    if (key)
        url_encode(&path, key, true);
    char *host = path_style ? str_copy(endpoint->host) : str_format("%s.%s", bucket, endpoint->host);
    return (url){endpoint->tls, host, buf_take(&path)};
}

char *url_text(const url *u, const char *query)
{
    return str_format("%s://%s%s%s%s", u->tls ? "https" : "http", u->host, u->path, query ? "?" : "",
                      query ? query : "");
}

void url_free(url *u)
{
    free(u->host);
    free(u->path);
    *u = (url){0};
}

bool url_is_region(const char *text)
{
    return consists_of(text, ALPHANUMERIC "-_") && strlen(text) < sizeof(label);
}

bool url_is_host_label(const char *bucket)
{
    return consists_of(bucket, LOWER_AND_DIGITS "-") && strlen(bucket) <= 63;
}
