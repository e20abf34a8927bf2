#include "base/text.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"

bool text_consists_of(const char *text, const char *allowed)
{
    return *text && !text[strspn(text, allowed)];
}

bool text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcmp(text + length - wanted, suffix) == 0;
}

bool text_among(const char *text, const char *const *list)
{
    for (; *list; list++)
        if (strcmp(text, *list) == 0)
            return true;
    return false;
}

char *text_trim(char *text)
{
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

char *text_next_line(char **cursor)
{
    char *line = *cursor;
    if (!line || !*line)
        return NULL;
    char *end = line + strcspn(line, "\n");
    *cursor = *end ? end + 1 : end;
    *end = '\0';
    if (end > line && end[-1] == '\r')
        end[-1] = '\0';
    return line;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

size_t text_distance(const char *a, const char *b)
{
    size_t height = strlen(a), width = strlen(b) + 1;
    AUTO_FREE size_t *rows = mem_zeroed(3 * width, sizeof *rows);
    for (size_t i = 0; i <= height; i++) {
        size_t *row = rows + i % 3 * width, *above = rows + (i + 2) % 3 * width;
        const size_t *two_above = rows + (i + 1) % 3 * width;
        for (size_t j = 0; j < width; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] = MIN(above[j - 1] + !same_letter(a[i - 1], b[j - 1]), MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[height % 3 * width + width - 1];
}

char *text_shell_word(const char *text)
{
    if (text_consists_of(text, TEXT_ALPHANUMERIC "_-./:,+@"))
        return str_copy(text);
    buf word = {0};
    buf_putc(&word, '\'');
    for (; *text; text++) {
        if (*text == '\'')
            buf_puts(&word, "'\\''");
        else
            buf_putc(&word, *text);
    }
    buf_putc(&word, '\'');
    return buf_take(&word);
}

/* The length of the well-formed UTF-8 sequence at `at`, or 0. */
static size_t sequence_length(const unsigned char *at)
{
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*at < 0x80)
        return 1;
    size_t length = *at >= 0xF8 ? 0 : *at >= 0xF0 ? 4 : *at >= 0xE0 ? 3 : *at >= 0xC0 ? 2 : 0;
    uint32_t code = *at & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3F);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code < lowest[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

static char *escape_controls(const char *text, const char *allowed)
{
    buf safe = {0};
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = MAX(sequence_length(at), 1);
        /* Terminals obey 0x80 to 0x9F as UTF-8, and some as bare bytes. */
        unsigned code = length == 2 && *at == 0xC2 ? at[1] : *at;
        bool is_control = (code < ' ' || (code >= 0x7F && code < 0xA0)) && !strchr(allowed, *at);
        for (; length > 0; length--, at++) {
            if (is_control)
                buf_printf(&safe, "\\x%02x", *at);
            else
                buf_putc(&safe, (char)*at);
        }
    }
    return buf_take(&safe);
}

char *text_printable(const char *text)
{
    return escape_controls(text, "\n\t");
}

char *text_one_line(const char *text)
{
    return escape_controls(text, "");
}

char *text_one_message(const char *text)
{
    AUTO_FREE char *safe = text_printable(text);
    buf message = {0};
    for (const char *at = safe; *at; at++) {
        buf_putc(&message, *at);
        if (*at == '\n' && at[1] && at[1] != ' ')
            buf_putc(&message, '\t');
    }
    return buf_take(&message);
}

char *text_as_utf8(const char *text)
{
    buf valid = {0};
    while (*text) {
        size_t length = sequence_length((const unsigned char *)text);
        if (length > 0)
            buf_append(&valid, text, length);
        else
            buf_puts(&valid, "\xEF\xBF\xBD");
        text += MAX(length, 1);
    }
    return buf_take(&valid);
}

void text_append_hex(buf *out, const void *data, size_t length)
{
    static const char digits[] = "0123456789abcdef";
    for (const unsigned char *byte = data; length > 0; byte++, length--) {
        buf_putc(out, digits[*byte >> 4]);
        buf_putc(out, digits[*byte & 15]);
    }
}
