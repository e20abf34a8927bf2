#include "base/direct.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

bool direct_suits(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 && (size_t)system.f_bsize <= DIRECT_UNIT &&
           (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC);
}

/* glibc's aligned_alloc cannot reuse a freed block for the next request of its size. */
uint8_t *direct_buffer(size_t size, void **allocation)
{
    uint8_t *start = *allocation = mem_alloc(size + DIRECT_UNIT);
    return start + (DIRECT_UNIT - (uintptr_t)start % DIRECT_UNIT);
}

err *direct_write_at(int fd, const char *name, const void *data, size_t length, uint64_t offset)
{
    AUTO_FREE void *allocation = NULL;
    if ((uintptr_t)data % DIRECT_UNIT != 0)
        data = memcpy(direct_buffer(length, &allocation), data, length);
    return file_write_at(fd, name, data, length, offset);
}
