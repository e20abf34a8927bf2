#include "storage/s3/extra_headers.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "base/text.h"

#define MOST_HEADERS 32
#define LONGEST_TEXT (16 * KIB)

typedef struct {
    const char *at;
    int depth; /* in brackets, where a comma ends a value */
} cursor;

static err *malformed(void)
{
    return err_hint(err_new(ERR_INVALID, "it is not a mapping of names to values"),
                    "write {name: value, other-name: \"other value\"}");
}

static void skip_punctuation(cursor *c)
{
    for (; *c->at && (strchr(" \t\r\n,{}[]", *c->at) || text_starts_with(c->at, "- ")); c->at++)
        c->depth += (strchr("{[", *c->at) != NULL) - (strchr("}]", *c->at) != NULL);
}

static err *take_quoted(cursor *c, buf *out)
{
    char quote = *c->at++;
    for (; *c->at; c->at++) {
        bool is_escape = quote == '"' ? *c->at == '\\' : text_starts_with(c->at, "''");
        if (is_escape && (!c->at[1] || !strchr("\"'\\/", c->at[1])))
            return malformed();
        if (!is_escape && *c->at == quote) {
            c->at++;
            return NULL;
        }
        c->at += is_escape;
        buf_putc(out, *c->at);
    }
    return malformed();
}

static err *take_scalar(cursor *c, const char *enders, buf *out)
{
    c->at += strspn(c->at, " \t");
    if (*c->at == '"' || *c->at == '\'') {
        TRY(take_quoted(c, out));
        c->at += strspn(c->at, " \t");
        return strchr(enders, *c->at) ? NULL : malformed();
    }
    size_t length = strcspn(c->at, enders);
    buf_append(out, c->at, length);
    c->at += length;
    return NULL;
}

static bool is_ours(const char *name)
{
    static const char *const patterns[] = {"host",
                                           "authorization",
                                           "range",
                                           "if-*",
                                           "expect",
                                           "connection",
                                           "transfer-encoding",
                                           "content-length",
                                           "content-md5",
                                           "content-encoding",
                                           "accept-encoding",
                                           "x-amz-date",
                                           "x-amz-content-sha256",
                                           "x-amz-security-token",
                                           "x-amz-*checksum*",
                                           "x-amz-meta-walc-*",
                                           "x-amz-copy-source*",
                                           "x-amz-storage-class"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static err *add_header(char *name, const char *value, strings *out)
{
    if (!text_consists_of(name, TEXT_ALPHANUMERIC "-_.") || !*value)
        return malformed();
    for (char *at = name; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (is_ours(name))
        return err_new(ERR_INVALID, "wal-c must be the one to set %s", name);
    AUTO_BUF buf header = {0};
    buf_printf(&header, "%s:", name);
    VEC_EACH (earlier, out)
        if (text_starts_with(*earlier, header.data))
            return err_new(ERR_INVALID, "it names %s twice", name);
    for (const char *at = value; *at; at++) {
        if (*at < ' ' || *at > '~')
            return err_new(ERR_INVALID, "the value of %s is not printable ASCII", name);
        /* A signature counts a run of spaces as one. */
        if (*at != ' ' || at[1] != ' ')
            buf_putc(&header, *at);
    }
    strings_add(out, buf_take(&header));
    return NULL;
}

err *extra_headers_parse(const char *text, strings *out)
{
    cursor c = {text, 0};
    for (skip_punctuation(&c); *c.at; skip_punctuation(&c)) {
        if (out->count == MOST_HEADERS || strlen(text) > LONGEST_TEXT)
            return err_new(ERR_INVALID, "it has more than %d headers or %d bytes", MOST_HEADERS,
                           (int)LONGEST_TEXT);
        AUTO_BUF buf name = {0}, value = {0};
        TRY(take_scalar(&c, ":\n", &name));
        if (*c.at != ':')
            return malformed();
        c.at++;
        TRY(take_scalar(&c, c.depth > 0 ? "\r\n,}]" : "\r\n", &value));
        if (!name.data || !value.data)
            return malformed();
        TRY(add_header(text_trim(name.data), text_trim(value.data), out));
    }
    return c.depth == 0 ? NULL : malformed();
}
