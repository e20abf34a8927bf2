/* Small questions about strings, and quoting that keeps them text. Returned strings are the caller's. */
#pragma once

#include "base/buf.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

#define TEXT_UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TEXT_LOWER "abcdefghijklmnopqrstuvwxyz"
#define TEXT_DIGITS "0123456789"
#define TEXT_ALPHANUMERIC TEXT_UPPER TEXT_LOWER TEXT_DIGITS

/* Whether it has at least one character, and only those in `allowed`. */
bool text_consists_of(const char *text, const char *allowed);
/* Two NULLs are equal. */
bool text_equal(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Whether `text` is in the NULL-terminated `list`. */
bool text_among(const char *text, const char *const *list);

/* Cuts white space off the end in place, and returns the first character that is not white space. */
char *text_trim(char *text);
/* Cuts the next line off `*cursor` in place, without its LF or CRLF. NULL after the last. */
char *text_next_line(char **cursor);

/* The edits and swaps that turn one into the other, ignoring case, for "did you mean". */
size_t text_distance(const char *a, const char *b);

/* One word for /bin/sh. */
char *text_shell_word(const char *text);
/* Control characters other than newline and tab, those above ASCII too, become \xNN. */
char *text_printable(const char *text);
/* So do newline and tab, for a name that must keep to its line and column. */
char *text_one_line(const char *text);
/* Printable, with further lines indented, so that a name with a newline cannot pass for a message. */
char *text_one_message(const char *text);
/* Bytes that are not UTF-8 become U+FFFD. */
char *text_as_utf8(const char *text);
/* Appends lower-case hex digits. */
void text_append_hex(buf *out, const void *data, size_t length);
