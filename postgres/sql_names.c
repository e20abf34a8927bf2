#include "postgres/sql_names.h"

#include <iconv.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "postgres/catalog_rows.h"

/* The key words that quote_ident() quotes, each between spaces. */
static const char key_words[] =
    " all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean"
    " both case cast char character check coalesce collate collation column concurrently constraint create"
    " cross current_catalog current_date current_role current_schema current_time current_timestamp"
    " current_user dec decimal default deferrable desc distinct do else end except exists extract false"
    " fetch float for foreign freeze from full grant greatest group grouping having ilike in initially inner"
    " inout int integer intersect interval into is isnull join json json_array json_arrayagg json_exists"
    " json_object json_objectagg json_query json_scalar json_serialize json_table json_value lateral leading"
    " least left like limit localtime localtimestamp merge_action national natural nchar none normalize not"
    " notnull null nullif numeric offset on only or order out outer overlaps overlay placing position"
    " precision primary real references returning right row select session_user setof similar smallint some"
    " substring symmetric system_user table tablesample then time timestamp to trailing treat trim true union"
    " unique user using values varchar variadic verbose when where window with xmlattributes xmlconcat"
    " xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable ";

/* By the server's numbers. UTF-8 needs no conversion, and SQL_ASCII and MULE_INTERNAL have none. */
static const char *const encodings[] = {
    NULL,         "EUC-JP", "EUC-CN",      "EUC-KR",  "EUC-TW",     "EUC-JISX0213", NULL,
    NULL,         "LATIN1", "LATIN2",      "LATIN3",  "LATIN4",     "LATIN5",       "LATIN6",
    "LATIN7",     "LATIN8", "ISO-8859-15", "LATIN10", "CP1256",     "CP1258",       "CP866",
    "CP874",      "KOI8-R", "CP1251",      "CP1252",  "ISO-8859-5", "ISO-8859-6",   "ISO-8859-7",
    "ISO-8859-8", "CP1250", "CP1253",      "CP1254",  "CP1255",     "CP1257",       "KOI8-U"};

/* A name that cannot be converted stays as it is. */
static char *as_utf8(const char *name, uint32_t encoding)
{
    if (encoding >= COUNT_OF(encodings) || !encodings[encoding])
        return str_copy(name);
    iconv_t converter = iconv_open("UTF-8", encodings[encoding]);
    if ((intptr_t)converter == -1)
        return str_copy(name);
    char converted[4 * SQL_NAME_SIZE] = "", *in = (char *)name, *out = converted;
    size_t left = strlen(name), room = sizeof converted - 1;
    /* The second call gives up a last letter that was kept in case an accent followed. */
    bool is_whole = iconv(converter, &in, &left, &out, &room) != (size_t)-1 &&
                    iconv(converter, NULL, NULL, &out, &room) != (size_t)-1;
    iconv_close(converter);
    return str_copy(is_whole ? converted : name);
}

void sql_name_append(buf *out, const char *name, uint32_t encoding)
{
    AUTO_FREE char *word = str_format(" %s ", name);
    if (text_consists_of(name, TEXT_LOWER TEXT_DIGITS "_") && !strchr(TEXT_DIGITS, *name) &&
        !strstr(key_words, word)) {
        buf_puts(out, name);
        return;
    }
    AUTO_FREE char *converted = as_utf8(name, encoding);
    buf_putc(out, '"');
    for (const char *c = converted; *c; c++)
        buf_append(out, *c == '"' ? "\"\"" : c, *c == '"' ? 2 : 1);
    buf_putc(out, '"');
}

/* Returns what follows the part; NULL if its quote never ends. */
static const char *take_part(const char *text, buf *part)
{
    if (*text != '"') {
        buf_append(part, text, strcspn(text, "."));
        return text + part->length;
    }
    for (text++; *text && (*text != '"' || text[1] == '"'); text += *text == '"' ? 2 : 1)
        buf_putc(part, *text);
    return *text ? text + 1 : NULL;
}

dotted_name dotted_name_parse(const char *text)
{
    dotted_name name = {0};
    for (const char *at = text; name.count < COUNT_OF(name.parts); at++) {
        buf part = {0};
        name.parts[name.count].is_quoted = *at == '"';
        at = take_part(at, &part);
        name.parts[name.count++].text = buf_take(&part);
        if (at && !*at)
            return name;
        if (!at || *at != '.')
            break;
    }
    dotted_name_free(&name);
    return (dotted_name){{{str_copy(text)}}, 1};
}

void dotted_name_free(dotted_name *name)
{
    while (name->count > 0)
        free(name->parts[--name->count].text);
}

/* The server cuts a long name to 63 bytes, or up to three fewer so as not to split a character. */
static bool part_means(const char *typed, bool is_quoted, const char *name)
{
    size_t length = strlen(name);
    bool was_cut = strlen(typed) >= SQL_NAME_SIZE && length + 4 >= SQL_NAME_SIZE;
    return (is_quoted ? strncmp : strncasecmp)(typed, name, was_cut ? length : length + 1) == 0;
}

bool sql_name_means_table(const char *typed, const char *database, const char *spelled)
{
    AUTO_DOTTED_NAME dotted_name sought = dotted_name_parse(typed);
    AUTO_DOTTED_NAME dotted_name actual = dotted_name_parse(spelled);
    const char *last_first[] = {actual.parts[actual.count - 1].text,
                                actual.count > 1 ? actual.parts[actual.count - 2].text : NULL, database};
    /* The table's own name may have dots or quotes in it. */
    if (part_means(typed, false, last_first[0]))
        return true;
    bool matches = true;
    for (size_t i = 0; i < sought.count; i++) {
        const char *name = last_first[sought.count - 1 - i];
        matches &= !name || part_means(sought.parts[i].text, sought.parts[i].is_quoted, name);
    }
    return matches;
}

bool sql_name_means_database(const char *typed, const char *database)
{
    AUTO_DOTTED_NAME dotted_name sought = dotted_name_parse(typed);
    return part_means(typed, false, database) ||
           (sought.count == 1 && part_means(sought.parts[0].text, sought.parts[0].is_quoted, database));
}
