#include "postgres/conf_overlay.h"

#include <string.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"

static overlaid_file *find(const conf_overlay *overlay, const char *path)
{
    AUTO_FREE char *clean = path_absolute(path);
    VEC_EACH (file, &overlay->files)
        if (text_equal(file->path, clean))
            return file;
    return NULL;
}

static err *read_file(void *context, const char *path, buf *content)
{
    const conf_overlay *overlay = context;
    const overlaid_file *file = find(overlay, path);
    if (!file)
        return overlay->base->read(overlay->base->context, path, content);
    if (file->is_removed)
        return err_new(ERR_NOT_FOUND, "there is no \"%s\"", path);
    buf_append(content, buf_text(&file->content), file->content.length);
    return NULL;
}

/* No change adds a file to an included directory, or takes one away. */
static err *list_files(void *context, const char *directory, strings *files)
{
    const conf_reader *base = ((const conf_overlay *)context)->base;
    return base->list(base->context, directory, files);
}

conf_reader conf_overlay_reader(conf_overlay *overlay)
{
    return (conf_reader){read_file, list_files, overlay, overlay->base->reaches_this_host};
}

bool conf_overlay_has(conf_overlay *overlay, const char *path)
{
    AUTO_BUF buf unused = {0};
    return err_succeeded(read_file(overlay, path, &unused));
}

static void file_free(overlaid_file *file)
{
    free(file->path);
    buf_free(&file->content);
}

void conf_overlay_put(conf_overlay *overlay, const char *path, const buf *content)
{
    overlaid_file changed = {path_absolute(path), .is_removed = !content};
    if (content)
        buf_append(&changed.content, buf_text(content), content->length);
    overlaid_file *earlier = find(overlay, path);
    if (earlier) {
        file_free(earlier);
        memmove(earlier, earlier + 1, (size_t)(VEC_LAST(&overlay->files) - earlier) * sizeof *earlier);
        overlay->files.count--;
    }
    VEC_PUSH(&overlay->files, changed);
}

static err *commit_file(const overlaid_file *file)
{
    if (file->is_removed)
        return path_remove_all(file->path);
    AUTO_FREE char *directory = path_parent(file->path);
    TRY(file_exists(directory) ? NULL : dir_create_all(directory));
    return file_replace(file->path, file->content.data, file->content.length);
}

err *conf_overlay_commit(conf_overlay *overlay)
{
    VEC_EACH (file, &overlay->files)
        TRY(commit_file(file));
    conf_overlay_free(overlay);
    return NULL;
}

void conf_overlay_free(conf_overlay *overlay)
{
    VEC_EACH (file, &overlay->files)
        file_free(file);
    VEC_FREE(&overlay->files);
}

/* Like the server, this takes ".." back by the text, without asking where links lead. */
static char *without_climbing(const char *path)
{
    AUTO_FREE char *absolute = path_absolute(path);
    char *clean = str_copy("/");
    for (char *rest = absolute, *step; (step = strsep(&rest, "/"));)
        str_replace(&clean, text_equal(step, "..") ? path_parent(clean) : path_join(clean, step));
    return clean;
}

char *conf_path_inside(const char *directory, const char *path)
{
    AUTO_FREE char *outer = without_climbing(directory);
    AUTO_FREE char *inner = without_climbing(path);
    const char *rest = text_starts_with(inner, outer) ? inner + strlen(outer) : NULL;
    return rest && (!*rest || *rest == '/') ? str_copy(rest + (*rest == '/')) : NULL;
}
