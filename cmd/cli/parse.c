/*
 * Parses the command line, in which flags may stand anywhere, as they may for WAL-G.
 *
 * The command decides what the flags mean, so a first pass finds its name. The second pass goes on after an
 * error, because the exit code of a failure can depend on the arguments: a mistyped restore_command must stop
 * a recovery, and not be taken for the end of the WAL. That is why getopt_long(3) is not enough.
 */
#include "cmd/cli/parse.h"

#include <ctype.h>
#include <string.h>

#include "cmd/settings/wal_g.h"

#define MOST_COMMAND_WORDS 3

typedef struct {
    char **words;
    int count, at;
    command_line *line;
    invocation *call;
    int command_places[MOST_COMMAND_WORDS]; /* of its name's words; 0 where there is none */
    const option *next_positional;
    strings given; /* "name=value" of the command's options so far */
} parser;

static const option no_options[] = {{0}};

static const option *own_options(const parser *p)
{
    return p->line->command ? p->line->command->options : no_options;
}

static const option *find(const option *table, const char *name, char letter)
{
    for (; table->name; table++) {
        bool has_letter = table->letter == letter || (table->wal_g_letter == letter && called_as_wal_g());
        if (!table->positional && (letter ? has_letter : text_equal(table->name, name)))
            return table;
    }
    return NULL;
}

static const option *find_flag(const parser *p, const char *name, char letter, bool *is_setting)
{
    const option *own = find(own_options(p), name, letter);
    *is_setting = !own;
    return own ? own : find(settings_table, name, letter);
}

static err *unknown_flag(const parser *p, const char *typed, const char *name)
{
    AUTO_FREE char *closest = NULL;
    const option *tables[] = {own_options(p), settings_table};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const option *o = tables[i]; o->name; o++)
            if (!o->positional)
                suggest(name, o->name, &closest);
    err *e = err_new(ERR_INVALID, "there is no option %.*s", (int)strcspn(typed, "="), typed);
    return closest ? err_hint(e, "did you mean --%s?", closest) : e;
}

static err *store_own(parser *p, const option *o, const char *value)
{
    AUTO_FREE char *prefix = str_format("%s=", o->name);
    VEC_EACH (earlier, &p->given)
        if (o->type != OPTION_LIST && text_starts_with(*earlier, prefix) &&
            !text_equal(*earlier + strlen(prefix), value))
            return err_new(ERR_INVALID, "--%s is given twice, with different values", o->name);
    strings_add(&p->given, str_format("%s%s", prefix, value));
    TRY(err_wrap(option_store(o, value, p->call->arguments, &p->line->owned), "%s%s",
                 o->positional ? "" : "--", o->name));
    if (text_equal(o->name, "start"))
        p->call->refuses_start = !*(bool *)((char *)p->call->arguments + o->offset);
    return NULL;
}

static err *take_value(parser *p, const char *flag, const char **value)
{
    if (!*value && (p->at == p->count || text_starts_with(p->words[p->at], "--")))
        return err_new(ERR_INVALID, "%s needs a value", flag);
    *value = *value ? *value : p->words[p->at++];
    return NULL;
}

static bool take_general_switch(parser *p, const char *word)
{
    bool last = p->at == p->count;
    if (text_equal(word, "--help") || text_equal(word, "-?") || (text_equal(word, "-h") && last))
        return p->line->wants_help = true;
    if (text_equal(word, "--version") || text_equal(word, "-V") ||
        (text_equal(word, "-v") && !p->line->command))
        return p->line->wants_version = true;
    if (!p->line->command || !p->line->command->has_json)
        return false;
    if (text_equal(word, "--json") || text_equal(word, "--json=true"))
        return p->call->json = true;
    return text_equal(word, "--json=false");
}

static err *take_config_file(parser *p, const char *value)
{
    TRY(take_value(p, "--config", &value));
    /* An unset shell variable must not lead to the usual file, which may be another cluster's. */
    if (text_equal(value, ""))
        return err_new(ERR_INVALID, "--config: it is empty");
    if (p->line->config_file && !text_equal(p->line->config_file, value))
        return err_new(ERR_INVALID, "--config is given twice, with different values");
    p->line->config_file = value;
    return NULL;
}

/* "-detail" would otherwise quietly name the database "etail". */
static err *refuse_missing_dash(const parser *p, const char *word)
{
    static const char *const general[] = {"config", "help", "json", "version", NULL};
    AUTO_FREE char *name = str_copy_n(word + 1, strcspn(word + 1, "="));
    bool is_setting = false;
    if (!text_among(name, general) && !find_flag(p, name, '\0', &is_setting))
        return NULL;
    return err_hint(err_new(ERR_INVALID, "there is no option -%s", name), "did you mean --%s?", name);
}

/* "--incremental wal" would otherwise name the directory "wal". */
static err *refuse_detached_value(const parser *p, const option *o)
{
    AUTO_FREE char *choices = str_copy(o->value);
    for (char *rest = choices, *choice; p->at < p->count && (choice = strsep(&rest, "|"));)
        if (text_equal(choice, p->words[p->at]))
            return err_hint(err_new(ERR_INVALID, "--%s takes its value after an equals sign", o->name),
                            "write --%s=%s", o->name, choice);
    return NULL;
}

static err *parse_flag(parser *p, const char *word)
{
    if (take_general_switch(p, word))
        return NULL;
    bool is_long = word[1] == '-', is_setting = false;
    AUTO_FREE char *name = str_copy_n(word + 2, strcspn(word + 2, "="));
    const char *value = is_long ? strchr(word, '=') : word[2] ? word + 1 : NULL;
    value = value ? value + 1 : NULL;
    if (is_long && text_equal(name, "config"))
        return take_config_file(p, value);
    if (!is_long)
        TRY(refuse_missing_dash(p, word));

    const option *o = find_flag(p, name, is_long ? '\0' : word[1], &is_setting);
    if (!o && is_long && !value && text_starts_with(name, "no-")) {
        o = find_flag(p, name + 3, '\0', &is_setting);
        o = o && o->type == OPTION_SWITCH ? o : NULL;
        value = "off";
    }
    if (!o && is_long && settings_is_wal_g_flag(name)) {
        TRY(take_value(p, word, &value));
        return settings_choose_wal_g_flag(&p->call->settings, name, value);
    }
    /* It may well be an option of the command whose name is incomplete. */
    if (!o && p->line->topic && !p->line->wants_help)
        return NULL;
    if (!o)
        return unknown_flag(p, word, is_long ? name : word + 1);
    /* Letters run together, as in -Pv. */
    if (o->type == OPTION_SWITCH && !is_long && value && isalpha((unsigned char)*value)) {
        strings_add(&p->line->owned, str_format("-%s", value));
        TRY(parse_flag(p, *VEC_LAST(&p->line->owned)));
        value = NULL;
    }
    if (o->type == OPTION_SWITCH && !value)
        value = "on";
    if (o->implied && !value) {
        TRY(refuse_detached_value(p, o));
        value = o->implied;
    }
    TRY(take_value(p, word, &value));
    return is_setting ? settings_choose_flag(&p->call->settings, o, value) : store_own(p, o, value);
}

static const option *positional_from(const option *o)
{
    while (o->name && !o->positional)
        o++;
    return o;
}

static err *parse_positional(parser *p, const char *word)
{
    const option *o = positional_from(p->next_positional);
    if (!o->name)
        return err_new(ERR_INVALID, "\"%s\" is one argument too many (a value with spaces needs quotes)",
                       word);
    p->next_positional = o->type == OPTION_LIST ? o : o + 1;
    return store_own(p, o, word);
}

/* Whether the next word is the value of this one, even if it is a command's name. */
static bool takes_next_word(const char *word)
{
    const option *setting = NULL;
    if (text_starts_with(word, "--"))
        setting = find(settings_table, word + 2, '\0');
    else if (word[0] == '-' && word[1] && !word[2])
        setting = find(settings_table, NULL, word[1]);
    return setting ? setting->type != OPTION_SWITCH
                   : text_equal(word, "--config") || (text_starts_with(word, "--") && !strchr(word, '=') &&
                                                      settings_is_wal_g_flag(word + 2));
}

static int next_place(const parser *p, int place, bool among_values)
{
    return place + (!among_values && takes_next_word(p->words[place]) ? 2 : 1);
}

/* Flags may stand between the words of a name, as in `delete --confirm retain 5`. */
static bool is_named_at(parser *p, const command *c, int place, bool among_values)
{
    AUTO_FREE char *name = str_copy(c->name);
    int places[MOST_COMMAND_WORDS] = {0}, count = 0;
    for (char *rest = name, *word; (word = strsep(&rest, " ")) && count < MOST_COMMAND_WORDS;) {
        while (count > 0 && place < p->count && p->words[place][0] == '-')
            place = next_place(p, place, among_values);
        if (place >= p->count || !text_equal(p->words[place], word))
            return false;
        places[count++] = place++;
    }
    memcpy(p->command_places, places, sizeof places);
    return true;
}

static bool is_family(const char *words)
{
    for (const command *const *c = commands; *c; c++)
        if (command_is_in_family(*c, words))
            return true;
    return false;
}

static const command *search_command(parser *p, bool among_values)
{
    for (int place = 1; place < p->count; place = next_place(p, place, among_values)) {
        for (const command *const *c = commands; *c; c++)
            if (is_named_at(p, *c, place, among_values))
                return *c;
        /* `st check` is not `check`. */
        if (is_family(p->words[place]) && p->words[place - 1][0] != '-')
            break;
    }
    return NULL;
}

/*
 * If a flag lacks its value, the command's name may stand in the value's place. That command still decides
 * the exit code.
 */
static const command *find_command(parser *p)
{
    const command *c = search_command(p, false);
    return c ? c : search_command(p, true);
}

static bool names_the_command(const parser *p, int place)
{
    for (int i = 0; i < MOST_COMMAND_WORDS; i++)
        if (p->command_places[i] == place)
            return true;
    return false;
}

/* The names that have these words, as "backup-list" and "branch list" have "list". */
static char *commands_with(const char *words)
{
    AUTO_STRINGS strings names = {0};
    for (const command *const *c = commands; *c; c++) {
        const char *name = (*c)->name, *at = strstr(name, words);
        if (at && (at == name || strchr(" -", at[-1])) && strchr(" -", at[strlen(words)]))
            strings_add(&names, str_copy(name));
    }
    return strings_join(&names, ", ");
}

static err *unknown_command(const parser *p, const char *words, const char *family)
{
    static const char *const of_wal_g[] = {"catchup-push", "catchup-fetch",   "catchup-list",
                                           "catchup-send", "catchup-receive", NULL};
    AUTO_FREE char *closest = NULL;
    for (const command *const *c = commands; *c; c++)
        suggest(words, (*c)->name, &closest);
    AUTO_FREE char *related = commands_with(family ? family : words);
    err *e =
        err_new(ERR_INVALID, "there is no %s \"%s\"", p->line->wants_help ? "help on" : "command", words);
    if (text_among(words, of_wal_g))
        return err_hint(e, "`wal-c clone --delta` brings a stale or diverged server up to date");
    if (family || (*related && !closest))
        return err_hint(e, "the commands are %s", related);
    return closest ? err_hint(e, "did you mean %s?", closest) : e;
}

/* Collects the words that begin the names of several commands, such as "st check". */
static err *without_command(parser *p, const char *word)
{
    const char *family = p->line->topic;
    char *words = family ? str_format("%s %s", family, word) : str_copy(word);
    strings_add(&p->line->owned, words);
    if (p->line->command || !(is_family(words) || (p->line->wants_help && text_equal(words, "settings"))))
        return unknown_command(p, words, text_equal(family, "settings") ? NULL : family);
    p->line->topic = words;
    return NULL;
}

static err *refuse_bare_family(const char *family)
{
    AUTO_FREE char *related = commands_with(family);
    return err_hint(err_new(ERR_INVALID, "\"%s\" needs another word", family), "the commands are %s",
                    related);
}

static err *parse_words(parser *p)
{
    int command_at = p->command_places[0];
    err *e = NULL;
    for (bool flags_ended = false; p->at < p->count;) {
        const char *word = p->words[p->at++];
        if (names_the_command(p, p->at - 1))
            continue;
        if (!flags_ended && text_equal(word, "--"))
            flags_ended = true;
        else if (!flags_ended && word[0] == '-' && word[1])
            e = err_first(e, parse_flag(p, word));
        else if (p->at == 2 && text_equal(word, "help"))
            p->line->wants_help = true;
        else if (p->at > command_at && command_at > 0)
            e = err_first(e, parse_positional(p, word));
        else
            e = err_first(e, without_command(p, word));
    }
    return e;
}

static err *require_flags(const parser *p)
{
    for (const option *o = own_options(p); o->name; o++) {
        AUTO_FREE char *prefix = str_format("%s=", o->name);
        bool is_missing = o->required && !o->positional;
        VEC_EACH (given, &p->given)
            is_missing &= !text_starts_with(*given, prefix);
        if (is_missing)
            return err_new(ERR_INVALID, "--%s is missing", o->name);
    }
    return NULL;
}

err *parse_command_line(int argc, char **argv, command_line *line, invocation *call)
{
    parser p = {.words = argv, .count = argc, .at = 1, .line = line, .call = call};
    line->command = find_command(&p);
    p.next_positional = own_options(&p);
    call->arguments = mem_zeroed(1, line->command ? MAX(line->command->arguments_size, 1) : 1);
    err *e = NULL;
    for (const option *o = own_options(&p); o->name; o++)
        if (o->fallback)
            e = err_first(e, option_store(o, o->fallback, call->arguments, &line->owned));
    e = err_first(e, parse_words(&p));
    if (!e && !line->wants_help && !line->wants_version)
        e = require_flags(&p);
    strings_free(&p.given);

    const option *missing = positional_from(p.next_positional);
    bool cluster_names_it = text_equal(missing->name, "DIR") &&
                            (settings_is_given(&call->settings, "cluster") || getenv("WALC_CLUSTER"));
    if (!e && missing->required && !cluster_names_it && !line->wants_help && !line->wants_version)
        e = err_new(ERR_INVALID, "%s is missing", missing->name);
    if (!e && !line->command && line->topic && !line->wants_help)
        e = refuse_bare_family(line->topic);
    if (line->command)
        return err_hint(e, "for example: wal-c %s; see `wal-c %s --help`", line->command->example,
                        line->command->name);
    return err_hint(e, "`wal-c --help` lists the commands");
}
