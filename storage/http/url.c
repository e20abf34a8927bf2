#include "storage/http/url.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"

void url_encode(buf *out, const char *text, bool keep_slashes)
{
    while (*text) {
        size_t plain = strspn(text, keep_slashes ? TEXT_ALPHANUMERIC "-._~/" : TEXT_ALPHANUMERIC "-._~");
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
    size_t length = strspn(host + bracketed, bracketed ? "0123456789abcdef:." : TEXT_LOWER TEXT_DIGITS "-._");
    char *rest = host + bracketed + length;
    if (length == 0 || (bracketed && *rest++ != ']'))
        return false;
    if (!*rest)
        return true;
    if (*rest != ':' || !text_consists_of(rest + 1, "0123456789"))
        return false;
    unsigned long port = strtoul(rest + 1, NULL, 10);
    if (port == (tls ? 443 : 80))
        *rest = '\0';
    return port > 0 && port <= UINT16_MAX;
}

err *url_parse_endpoint(const char *text, url *out)
{
    if (strpbrk(text, "@?#"))
        return err_new(ERR_INVALID, "an endpoint cannot hold a user name, a password or a query");
    AUTO_FREE char *copy = str_copy(text);
    char *rest = text_trim(copy);
    bool tls = strncasecmp(rest, "http://", strlen("http://")) != 0;
    if (!tls || strncasecmp(rest, "https://", strlen("https://")) == 0)
        rest = strchr(rest, '/') + 2;
    for (size_t end = strlen(rest); end > 0 && rest[end - 1] == '/'; end--)
        rest[end - 1] = '\0';

    const char *path = rest + strcspn(rest, "/");
    AUTO_FREE char *host = str_copy_n(rest, (size_t)(path - rest));
    if (!normalise_host(host, tls) || (*path && !text_consists_of(path, TEXT_ALPHANUMERIC "-._~/")))
        return err_new(ERR_INVALID, "\"%s\" is not an endpoint such as https://store.example.com:9000", text);
    *out = (url){tls, str_copy(host), str_copy(path)};
    return NULL;
}

char *url_text(const url *u, const char *query)
{
    return str_format("%s://%s%s%s%s", u->tls ? "https" : "http", u->host, u->path, query ? "?" : "",
                      query ? query : "");
}

bool url_is_private(const url *u)
{
    AUTO_FREE char *name =
        str_copy_n(u->host, *u->host == '[' ? strcspn(u->host, "]") + 1 : strcspn(u->host, ":"));
    struct in_addr address;
    return u->tls || text_equal(name, "localhost") || text_equal(name, "[::1]") ||
           (inet_pton(AF_INET, name, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

void url_free(url *u)
{
    free(u->host);
    free(u->path);
    *u = (url){0};
}
