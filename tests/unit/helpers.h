/* cmocka, assertions about errors, seeded randomness and scratch directories. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/file.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

static inline void check_outcome(err *e, err_kind expected, const char *file, int line)
{
    if (expected ? err_is(e, expected) : !e) {
        err_free(e);
        return;
    }
    print_error("unexpected outcome: %s\n", e ? err_message(e) : "success");
    _fail(file, line);
}
#define assert_ok(call) check_outcome(call, 0, __FILE__, __LINE__)
#define assert_fails(kind, call) check_outcome(call, kind, __FILE__, __LINE__)

/* Compares a string that is the caller's, and frees it. */
#define assert_owned_equal(owned, expected)                                                                  \
    do {                                                                                                     \
        AUTO_FREE char *actual_ = (owned);                                                                   \
        assert_string_equal(actual_, expected);                                                              \
    } while (0)

/* The next number below `bound` of the sequence that `*seed` stands for. */
static inline uint64_t draw(uint64_t *seed, uint64_t bound)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*seed >> 24) % bound;
}

static inline void append_noise(buf *out, size_t length, uint64_t *seed)
{
    uint8_t *at = buf_extend(out, length);
    for (size_t i = 0; i < length; i++)
        at[i] = (uint8_t)draw(seed, 256);
}

/* Writes the bytes in pieces of 1 to `largest`. */
static inline err *feed_in_pieces(sink out, const buf *bytes, size_t largest, uint64_t *seed)
{
    for (size_t done = 0, piece = 0; done < bytes->length; done += piece) {
        piece = 1 + draw(seed, largest);
        piece = MIN(piece, bytes->length - done);
        TRY(sink_write(out, bytes->data + done, piece));
    }
    return NULL;
}

/* A test's `*state` is the path of an empty directory. */
static inline int make_scratch(void **state)
{
    *state = path_join(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", "wal-c-unit.XXXXXX");
    return mkdtemp(*state) ? 0 : -1;
}

static inline int remove_scratch(void **state)
{
    assert_ok(path_remove_all(*state));
    free(*state);
    return 0;
}
#define scratch_test(name) cmocka_unit_test_setup_teardown(name, make_scratch, remove_scratch)
