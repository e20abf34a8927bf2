#include "postgres/conf_tree.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

#define DIRECTIVE_MARK "# wal-c directive: "
#define BEGIN_MARK "# wal-c begin: "
#define TEXT_MARK "# wal-c text: "
#define END_MARK "# wal-c end"
/* Folding twice doubles the server's own limit. */
#define MOST_DEPTH 32
#define MOST_FILES 1000

static const char *const directives[] = {"include", "include_if_exists", "include_dir", NULL};

/* What the line includes, for the caller to free; NULL if it is no directive. */
static char *included_by(const char *line, const char **directive)
{
    buf text = {(char *)line, strlen(line)};
    for (const char *const *name = directives; *name; name++) {
        char *value = conf_value(&text, *name);
        *directive = *name;
        if (value)
            return value;
    }
    return NULL;
}

mode_t conf_tree_mode(const conf_reader *from, const char *path)
{
    struct stat status;
    return from == &conf_local_files && stat(path, &status) == 0 && (status.st_mode & S_IROTH) ? 0644 : 0640;
}

typedef struct {
    const conf_reader *from;
    const char *main_file;
    char *root;     /* the main file's folder, with a slash */
    strings marked; /* the files and directories below it that a marked directive names */
} folding;

/* The part of an absolute path below the root; NULL if there is none, or a mark could not hold it. */
static const char *below_root(const folding *f, const char *path)
{
    const char *rest = text_starts_with(path, f->root) ? path + strlen(f->root) : "";
    return path_is_plain(rest) && !strpbrk(rest, "\r\n") ? rest : NULL;
}

/* An absolute path would lead to the old host's folder, so it becomes a relative one. */
static void mark_directive(folding *f, const char *here, const char *line, buf *out)
{
    const char *directive = NULL;
    AUTO_FREE char *name = included_by(line, &directive);
    if (!name)
        return;
    AUTO_FREE char *joined = *name == '/' ? str_copy(name) : path_join(here, name);
    AUTO_FREE char *target = path_absolute(joined);
    if (!below_root(f, target) || !text_starts_with(target, here) || target[strlen(here)] != '/')
        return;
    strings_add(&f->marked, str_copy(target));
    AUTO_BUF buf relative = {0};
    if (*name == '/')
        conf_append(&relative, directive, target + strlen(here) + 1);
    else
        buf_printf(&relative, "%s\n", line);
    buf_printf(out, DIRECTIVE_MARK "%s", relative.data);
}

static err *read_marking(void *context, const char *path, buf *content)
{
    folding *f = context;
    AUTO_FREE char *plain = path_absolute(path);
    AUTO_FREE char *here = path_parent(plain);
    bool is_main = text_equal(path, f->main_file);
    if (!is_main &&
        !(below_root(f, plain) && (strings_contain(&f->marked, plain) || strings_contain(&f->marked, here))))
        return f->from->read(f->from->context, path, content);
    AUTO_BUF buf text = {0};
    TRY(f->from->read(f->from->context, path, &text));
    if (!is_main)
        buf_printf(content, BEGIN_MARK "%o %s\n", conf_tree_mode(f->from, path), below_root(f, plain));
    for (char *cursor = text.data, *line; (line = text_next_line(&cursor));) {
        mark_directive(f, here, line, content);
        buf_printf(content, "%s\n", line);
    }
    if (!is_main)
        buf_puts(content, END_MARK "\n");
    return NULL;
}

/*
 * conf_flatten skips an optional file in a directory that we may not enter, but only for a reader of local
 * files. Ours wraps that reader, so it must do the same.
 */
static err *read_or_miss(void *context, const char *path, buf *content)
{
    err *e = read_marking(context, path, content);
    bool is_local = ((folding *)context)->from == &conf_local_files;
    return e && is_local && !file_exists(path) ? err_as(ERR_NOT_FOUND, e) : e;
}

static err *list_plainly(void *context, const char *directory, strings *files)
{
    const conf_reader *from = ((folding *)context)->from;
    return from->list(from->context, directory, files);
}

err *conf_tree_fold(const conf_reader *from, const char *path, buf *out, strings *sources)
{
    AUTO_FREE char *plain = path_absolute(path);
    AUTO_FREE char *folder = path_parent(plain);
    folding f = {from, path, str_format("%s/", folder)};
    err *e = conf_flatten_from(&(conf_reader){read_or_miss, list_plainly, &f}, path, out, sources);
    free(f.root);
    strings_free(&f.marked);
    return e;
}

void conf_tree_attach(buf *folded, const char *name, mode_t mode, const buf *content)
{
    AUTO_FREE char *text = str_copy(buf_text(content));
    buf_printf(folded, BEGIN_MARK "%o %s\n", mode, name);
    for (char *cursor = text, *line; (line = text_next_line(&cursor));)
        buf_printf(folded, TEXT_MARK "%s\n", line);
    buf_puts(folded, END_MARK "\n");
}

conf_tree_file *conf_tree_find(const conf_tree *tree, const char *path)
{
    VEC_EACH (file, &tree->files)
        if (text_equal(file->path, path))
            return file;
    return NULL;
}

static void add_file(conf_tree *tree, conf_tree_file file)
{
    conf_tree_file *earlier = conf_tree_find(tree, file.path);
    if (!earlier) {
        VEC_PUSH(&tree->files, file);
        return;
    }
    free(earlier->path);
    buf_free(&earlier->text);
    *earlier = file;
}

static void note_directory(conf_tree *tree, const char *file, const char *line)
{
    const char *directive = NULL;
    AUTO_FREE char *name = included_by(line, &directive);
    if (!name || *name == '/' || !text_equal(directive, "include_dir"))
        return;
    AUTO_FREE char *rooted = str_format("/%.*s%s", (int)(path_base(file) - file), file, name);
    AUTO_FREE char *plain = path_absolute(rooted);
    if (path_is_plain(plain + 1) && !strings_contain(&tree->directories, plain + 1))
        strings_add(&tree->directories, str_copy(plain + 1));
}

/* The path in a mark that opens a file; NULL for any other line. A backup is untrusted input. */
static const char *opened_by(const char *line, mode_t *mode)
{
    if (!text_starts_with(line, BEGIN_MARK "644 ") && !text_starts_with(line, BEGIN_MARK "640 "))
        return NULL;
    *mode = (mode_t)strtoul(line + strlen(BEGIN_MARK), NULL, 8);
    const char *path = line + strlen(BEGIN_MARK "644 ");
    return path_is_plain(path) ? path : NULL;
}

static void unfold(char **cursor, conf_tree_file file, int depth, conf_tree *tree)
{
    for (char *line; (line = text_next_line(cursor)) && !(depth > 0 && text_equal(line, END_MARK));) {
        mode_t mode = 0;
        const char *inner = opened_by(line, &mode);
        if (inner && depth < MOST_DEPTH && tree->files.count < MOST_FILES) {
            unfold(cursor, (conf_tree_file){str_copy(inner), mode}, depth + 1, tree);
        } else if (text_starts_with(line, DIRECTIVE_MARK)) {
            buf_printf(&file.text, "%s\n", line + strlen(DIRECTIVE_MARK));
            note_directory(tree, file.path, line + strlen(DIRECTIVE_MARK));
            if (*cursor && text_starts_with(*cursor, "# ") && !text_starts_with(*cursor, "# wal-c "))
                text_next_line(cursor);
        } else {
            buf_printf(&file.text, "%s\n",
                       line + (text_starts_with(line, TEXT_MARK) ? strlen(TEXT_MARK) : 0));
        }
    }
    add_file(tree, file);
}

void conf_tree_unfold(const buf *folded, const char *name, mode_t mode, conf_tree *out)
{
    AUTO_FREE char *text = str_copy(buf_text(folded));
    unfold(&(char *){text}, (conf_tree_file){str_copy(name), mode}, 0, out);
}

void conf_tree_free(conf_tree *tree)
{
    VEC_EACH (file, &tree->files) {
        free(file->path);
        buf_free(&file->text);
    }
    VEC_FREE(&tree->files);
    strings_free(&tree->directories);
}
