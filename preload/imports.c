#include "preload/imports.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload/server.h"
#include "preload/waiting.h"

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "the library knows the import tables of x86-64 and ARM64"
#endif

/*
 * No known server makes these calls. One that does handles its files in a way that nobody has checked, and
 * might read a missing page, or take a placeholder for a link.
 */
static const char unchecked_calls[] =
    " preadv2 preadv64v2 pwritev2 pwritev64v2 sendfile sendfile64 splice fallocate fallocate64 syscall"
    " aio_read aio_read64 aio_write aio_write64 lio_listio lio_listio64 io_submit openat openat64 __openat_2"
    " __openat64_2 openat2 creat creat64 fstatat fstatat64 __fxstatat __fxstatat64 statx faccessat unlinkat"
    " remove renameat renameat2 fdopendir readdir_r readdir64_r getdents64 scandir scandir64 nftw nftw64 ";

static bool is_among(const char *name, const char *names)
{
    size_t length = strlen(name);
    for (const char *at = names; length > 0 && (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static void *load_extension(const char *path, int flags);

static void (*replacement_for(const char *name, bool is_server))(void)
{
    /* An extension's own dlopen stays, since it searches by who calls it. */
    if (is_server && strcmp(name, "dlopen") == 0)
        return (void (*)(void))load_extension;
    const redirection *const tables[] = {descriptor_calls, path_calls};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const redirection *call = tables[i]; call->names; call++)
            if (is_among(name, call->names))
                return call->replacement;
    return NULL;
}

typedef struct {
    const struct link_map *object;
    uintptr_t begin, end; /* of the pages that the loader has made read-only after relocating them */
} sealed_pages;

static int find_sealed_pages(struct dl_phdr_info *info, size_t size, void *argument)
{
    (void)size;
    sealed_pages *sealed = argument;
    uintptr_t page_mask = ~(uintptr_t)(getpagesize() - 1);
    if (info->dlpi_addr != sealed->object->l_addr)
        return 0;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++)
        if (segment->p_type == PT_GNU_RELRO) {
            sealed->begin = (info->dlpi_addr + segment->p_vaddr) & page_mask;
            sealed->end = (info->dlpi_addr + segment->p_vaddr + segment->p_memsz) & page_mask;
        }
    return 1;
}

static void protect(const sealed_pages *sealed, int protection)
{
    if (sealed->end > sealed->begin &&
        mprotect((void *)sealed->begin, sealed->end - sealed->begin, protection) != 0)
        server_fail("cannot redirect the file calls of the server: %s", strerror(errno));
}

static uintptr_t dynamic_value(const struct link_map *object, long tag)
{
    for (const ElfW(Dyn) *item = object->l_ld; item->d_tag != DT_NULL; item++)
        if (item->d_tag == tag)
            return item->d_un.d_val;
    return 0;
}

/* Some loaders leave these addresses relative to the object. */
static const void *dynamic_table(const struct link_map *object, long tag)
{
    uintptr_t address = dynamic_value(object, tag);
    return (const void *)(address < object->l_addr ? object->l_addr + address : address);
}

/* Returns whether it met the call that reads pages. */
static bool redirect_table(const struct link_map *object, long table_tag, long size_tag, bool is_server)
{
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    const ElfW(Rela) *imports = dynamic_table(object, table_tag);
    bool reads_pages = false;
    for (size_t i = 0, count = dynamic_value(object, size_tag) / sizeof *imports; i < count; i++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(imports[i].r_info)];
        const char *name = names + symbol->st_name;
        if (symbol->st_shndx != SHN_UNDEF || !*name)
            continue;
        if (is_server && is_among(name, unchecked_calls))
            server_fail("this server calls %s, which the library does not know; run `wal-c fill` on the "
                        "directory first",
                        name);
        void (*replacement)(void) = replacement_for(name, is_server);
        if (replacement)
            *(void (**)(void))(object->l_addr + imports[i].r_offset) = replacement;
        reads_pages |= replacement && strstr(name, "pread");
    }
    return reads_pages;
}

static void redirect(const struct link_map *object, bool is_server)
{
    sealed_pages sealed = {object};
    dl_iterate_phdr(find_sealed_pages, &sealed);
    protect(&sealed, PROT_READ | PROT_WRITE);
    bool reads_pages = redirect_table(object, DT_JMPREL, DT_PLTRELSZ, is_server);
    reads_pages |= redirect_table(object, DT_RELA, DT_RELASZ, is_server);
    protect(&sealed, PROT_READ);
    if (is_server && !reads_pages)
        server_fail(
            "this server does not read its pages through libc; run `wal-c fill` on the directory first");
}

static const struct link_map *object_of(void *handle)
{
    const struct link_map *object = NULL;
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, (void *)&object) != 0)
        server_fail("cannot find the imports of the server: %s", dlerror());
    return object;
}

/* The server hands an extension descriptors of side files, which it may then read by itself. */
static void redirect_extension(void *handle)
{
    const struct link_map *object = object_of(handle);
    if (object->l_ld != _DYNAMIC)
        redirect(object, false);
}

static void *load_extension(const char *path, int flags)
{
    void *handle = dlopen(path, flags);
    if (handle && !fill_map_has(&directory_map, FILL_WHOLE))
        redirect_extension(handle);
    return handle;
}

void imports_redirect(void)
{
    const struct link_map *server = object_of(dlopen(NULL, RTLD_NOW));
    redirect(server, true);
    for (const struct link_map *object = server->l_next; object; object = object->l_next) {
        void *handle = dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (handle && dlsym(handle, "Pg_magic_func"))
            redirect_extension(handle);
    }
}
