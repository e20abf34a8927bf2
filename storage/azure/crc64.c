/*
 * A CRC is the remainder of a polynomial. So 16 bytes can be replaced by any others that leave the same
 * remainder further on, which takes two carry-less multiplications. Folding the input that way, in several
 * lanes at once, leaves one block for the table to finish. Bits are reflected: the lowest has the highest
 * power.
 */
#include "storage/azure/crc64.h"

#include <pthread.h>

#include "base/wire.h"

#define POLYNOMIAL UINT64_C(0x9A6C9329AC4BC9B5)
#define BLOCK ((size_t)16)
#define LANES ((size_t)8)

typedef uint64_t block __attribute__((vector_size(BLOCK), aligned(1), may_alias));

#if defined(__x86_64__)
#include <wmmintrin.h>
#define WITH_INSTRUCTION __attribute__((target("pclmul")))
#define HAS_INSTRUCTION __builtin_cpu_supports("pclmul")
#define MULTIPLY(a, b, half) ((block)_mm_clmulepi64_si128((__m128i)(a), (__m128i)(b), 0x11 * (half)))
#elif defined(__aarch64__) && !defined(__clang__)
#include <arm_neon.h>
#include <sys/auxv.h>
#define WITH_INSTRUCTION __attribute__((target("+crypto")))
#define HAS_INSTRUCTION (getauxval(AT_HWCAP) & HWCAP_PMULL)
#define MULTIPLY(a, b, half) ((block)vreinterpretq_u64_p128(vmull_p64((a)[half], (b)[half])))
#endif

/* Entry [k][b] is the CRC of byte b followed by k zeros, so that eight bytes take one step. */
static uint64_t byte_table[8][256];
/* What moves each half of a block on by one block, and by all the lanes. */
static block past_block, past_lanes;

static uint64_t times_power(uint64_t value, size_t power)
{
    for (; power > 0; power--)
        value = value >> 1 ^ (value & 1 ? POLYNOMIAL : 0);
    return value;
}

/* Multiplying reflected numbers raises the product by one power, so the factors have one less. */
static block factors_for(size_t bytes)
{
    const uint64_t one = UINT64_C(1) << 63;
    return (block){times_power(one, 8 * bytes + 63), times_power(one, 8 * bytes - 1)};
}

static void fill_tables(void)
{
    for (size_t k = 0; k < 8; k++)
        for (size_t byte = 0; byte < 256; byte++)
            byte_table[k][byte] = times_power(k == 0 ? byte : byte_table[k - 1][byte], 8);
    past_block = factors_for(BLOCK);
    past_lanes = factors_for(LANES * BLOCK);
}

static void need_tables(void)
{
    static pthread_once_t filled = PTHREAD_ONCE_INIT;
    pthread_once(&filled, fill_tables);
}

uint64_t crc64_portable(uint64_t crc, const void *data, size_t length)
{
    const uint8_t *at = data;
    need_tables();
    crc = ~crc;
    for (; length >= 8; at += 8, length -= 8) {
        uint64_t word = crc ^ load_u64(at);
        crc = 0;
#pragma GCC unroll 8
        for (unsigned i = 0; i < 8; i++)
            crc ^= byte_table[7 - i][word >> 8 * i & 0xFF];
    }
    for (; length > 0; at++, length--)
        crc = crc >> 8 ^ byte_table[0][(crc ^ *at) & 0xFF];
    return ~crc;
}

#ifdef WITH_INSTRUCTION

#define FOLD(value, factors) (MULTIPLY(value, factors, 0) ^ MULTIPLY(value, factors, 1))

/* Of one or more whole rounds of all the lanes. */
WITH_INSTRUCTION static uint64_t crc64_by_folding(uint64_t crc, const block *at, size_t rounds)
{
    need_tables();
    const block factors = past_lanes;
    block lanes[LANES];
    for (size_t i = 0; i < LANES; i++)
        lanes[i] = *at++;
    lanes[0] ^= (block){~crc, 0};
    for (; rounds > 1; rounds--, at += LANES) {
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES; i++)
            lanes[i] = FOLD(lanes[i], factors) ^ at[i];
    }
    block rest = lanes[0];
    for (size_t i = 1; i < LANES; i++)
        rest = FOLD(rest, past_block) ^ lanes[i];
    return crc64_portable(UINT64_MAX, &rest, BLOCK);
}
#endif

uint64_t crc64(uint64_t crc, const void *data, size_t length)
{
    size_t folded = 0;
#ifdef WITH_INSTRUCTION
    if (length >= LANES * BLOCK && HAS_INSTRUCTION) {
        folded = length - length % (LANES * BLOCK);
        crc = crc64_by_folding(crc, data, folded / (LANES * BLOCK));
    }
#endif
    return crc64_portable(crc, (const uint8_t *)data + folded, length - folded);
}
