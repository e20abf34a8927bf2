#include "postgres/page.h"

#include "base/wire.h"

#define CHECKSUM_OFFSET 8
#define UPPER_OFFSET 14

/* The page is hashed as rows of 32 words, each column by its own FNV-1a variant from its own start value. */
#define COLUMNS 32
#define ROW_SIZE (COLUMNS * sizeof(uint32_t))

static const uint32_t column_starts[COLUMNS] = {
    0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
    0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
    0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
    0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756,
};

typedef uint32_t lanes __attribute__((vector_size(32)));
#define VECTORS (ROW_SIZE / sizeof(lanes))

__attribute__((always_inline)) static inline void mix_row(lanes *sums, const uint8_t *row)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < VECTORS; i++) {
        lanes words;
        memcpy(&words, row + i * sizeof words, sizeof words);
        words ^= sums[i];
        sums[i] = words * 16777619U ^ words >> 17;
    }
}

__attribute__((always_inline)) static inline uint32_t fold_page(const uint8_t *page)
{
    lanes sums[VECTORS];
    memcpy(sums, column_starts, sizeof sums);

    uint8_t row[ROW_SIZE];
    memcpy(row, page, sizeof row);
    memset(row + CHECKSUM_OFFSET, 0, sizeof(uint16_t));
    mix_row(sums, row);
    for (size_t offset = ROW_SIZE; offset < PG_PAGE_SIZE; offset += ROW_SIZE)
        mix_row(sums, page + offset);
    memset(row, 0, sizeof row);
    mix_row(sums, row);
    mix_row(sums, row);

    lanes together = sums[0] ^ sums[1] ^ sums[2] ^ sums[3];
    uint32_t folded = 0;
    for (size_t i = 0; i < COLUMNS / VECTORS; i++)
        folded ^= together[i];
    return folded;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static uint32_t fold_page_avx2(const uint8_t *page)
{
    return fold_page(page);
}
#endif

static uint16_t finish_checksum(uint32_t folded, uint32_t block)
{
    return (uint16_t)((folded ^ block) % 65535 + 1);
}

uint16_t page_checksum_portable(const uint8_t *page, uint32_t block)
{
    return finish_checksum(fold_page(page), block);
}

/* Each row waits for the last one's multiplication, so vectors wider than AVX2's would gain nothing. */
uint16_t page_checksum(const uint8_t *page, uint32_t block)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return finish_checksum(fold_page_avx2(page), block);
#endif
    return page_checksum_portable(page, block);
}

lsn page_lsn(const uint8_t *page)
{
    return (lsn)load_u32(page) << 32 | load_u32(page + 4);
}

bool page_is_sound(const uint8_t *page, uint32_t block)
{
    if (load_u16(page + UPPER_OFFSET) == 0)
        return page[0] == 0 && memcmp(page, page + 1, PG_PAGE_SIZE - 1) == 0;
    return page_checksum(page, block) == load_u16(page + CHECKSUM_OFFSET);
}
