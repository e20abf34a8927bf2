#include "base/crc32c.h"

#include <pthread.h>
#include <string.h>

#include "base/wire.h"

#if defined(__x86_64__)
#define WITH_INSTRUCTION __attribute__((target("sse4.2")))
#define HAS_INSTRUCTION __builtin_cpu_supports("sse4.2")
#define STEP_WORD __builtin_ia32_crc32di
#define STEP_BYTE __builtin_ia32_crc32qi
#elif defined(__aarch64__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define WITH_INSTRUCTION __attribute__((target("+crc")))
#define HAS_INSTRUCTION (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define STEP_WORD(crc, word) __crc32cd((uint32_t)(crc), word)
#define STEP_BYTE __crc32cb
#endif

/*
 * The CRC instruction takes three cycles, but a new one can start in every cycle. So three runs of this
 * length are computed side by side, and then combined.
 */
#define RUN ((size_t)512)

/* Entry [k][b] is the CRC of byte b followed by k zeros, so that eight bytes take one step. */
static uint32_t byte_table[8][256];
/* Entry [k][b] is what RUN zeros make of a CRC that has only b, as its byte k. */
static uint32_t run_table[4][256];

static uint32_t past_zeros(uint32_t crc, size_t count)
{
    for (size_t bit = 0; bit < 8 * count; bit++)
        crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    return crc;
}

/* A CRC is linear, so the entries of single bits give all the others. */
static void fill_row(uint32_t *row, unsigned shift, size_t zeros)
{
    for (uint32_t byte = 1; byte < 256; byte++) {
        uint32_t lowest = byte & -byte;
        row[byte] = byte == lowest ? past_zeros(byte << shift, zeros) : row[lowest] ^ row[byte ^ lowest];
    }
}

static void fill_tables(void)
{
    for (size_t k = 0; k < 8; k++)
        fill_row(byte_table[k], 0, k + 1);
    for (unsigned k = 0; k < 4; k++)
        fill_row(run_table[k], 8 * k, RUN);
}

static void need_tables(void)
{
    static pthread_once_t filled = PTHREAD_ONCE_INIT;
    pthread_once(&filled, fill_tables);
}

uint32_t crc32c_portable(uint32_t crc, const void *data, size_t length)
{
    const uint8_t *at = data;
    need_tables();
    crc = ~crc;
    for (; length >= 8; at += 8, length -= 8) {
        uint32_t next = 0;
        for (unsigned i = 0; i < 8; i++)
            next ^= byte_table[7 - i][(at[i] ^ (i < 4 ? crc >> 8 * i : 0)) & 0xFF];
        crc = next;
    }
    for (; length > 0; at++, length--)
        crc = crc >> 8 ^ byte_table[0][(crc ^ *at) & 0xFF];
    return ~crc;
}

#ifdef WITH_INSTRUCTION

static uint64_t past_run(uint64_t crc)
{
    return run_table[0][crc & 0xFF] ^ run_table[1][crc >> 8 & 0xFF] ^ run_table[2][crc >> 16 & 0xFF] ^
           run_table[3][crc >> 24 & 0xFF];
}

WITH_INSTRUCTION static uint32_t crc32c_by_instruction(uint32_t crc, const uint8_t *at, size_t length)
{
    uint64_t first = ~crc;
    if (length >= 3 * RUN)
        need_tables();
    for (; length >= 3 * RUN; at += 3 * RUN, length -= 3 * RUN) {
        uint64_t second = 0, third = 0;
        for (size_t i = 0; i < RUN; i += 8) {
            first = STEP_WORD(first, load_u64(at + i));
            second = STEP_WORD(second, load_u64(at + RUN + i));
            third = STEP_WORD(third, load_u64(at + 2 * RUN + i));
        }
        first = past_run(past_run(first) ^ second) ^ third;
    }
    for (; length >= 8; at += 8, length -= 8)
        first = STEP_WORD(first, load_u64(at));
    crc = (uint32_t)first;
    for (; length > 0; at++, length--)
        crc = STEP_BYTE(crc, *at);
    return ~crc;
}
#endif

uint32_t crc32c(uint32_t crc, const void *data, size_t length)
{
#ifdef WITH_INSTRUCTION
    if (HAS_INSTRUCTION)
        return crc32c_by_instruction(crc, data, length);
#endif
    return crc32c_portable(crc, data, length);
}
