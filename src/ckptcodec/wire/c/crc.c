/* CRC-32C of short runs of bytes, for which a call from Python costs more than the sum. */

#include "native.h"

#define POLYNOMIAL 0x82F63B78u
#define MASK_DELTA 0xA282EAD8u

/* tables[n][b] is the CRC of the byte b followed by n zeros. */
static uint32_t tables[8][256];

void prepare_crc(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int zeros = 0; zeros < 8; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
            tables[zeros][byte] = crc;
        }
    }
}

static uint32_t by_tables(uint32_t crc, const uint8_t *data, size_t words) {
    for (size_t i = 0; i < words; i++) {
        uint64_t word = load(data + 8 * i, 8) ^ crc;
        crc = 0;
        for (int byte = 0; byte < 8; byte++) crc ^= tables[7 - byte][word >> 8 * byte & 0xFF];
    }
    return crc;
}

#ifdef __x86_64__
AVX2 static uint32_t by_instruction(uint32_t first, const uint8_t *data, size_t words) {
    uint64_t crc = first;
    for (size_t i = 0; i < words; i++) crc = __builtin_ia32_crc32di(crc, load(data + 8 * i, 8));
    return (uint32_t)crc;
}

/* The instruction takes three cycles, but one can start in each. Returns the bytes done of each. */
AVX2 static size_t side_by_side(Summed *runs) {
    size_t size = SIZE_MAX;
    uint64_t crcs[ABREAST];
    for (int j = 0; j < ABREAST; j++) {
        size = runs[j].size / 8 * 8 < size ? runs[j].size / 8 * 8 : size;
        crcs[j] = runs[j].crc;
    }
    for (size_t at = 0; at < size; at += 8)
        for (int j = 0; j < ABREAST; j++)
            crcs[j] = __builtin_ia32_crc32di(crcs[j], load(runs[j].data + at, 8));
    for (int j = 0; j < ABREAST; j++) runs[j].crc = (uint32_t)crcs[j];
    return size;
}
#else
#define by_instruction by_tables
#define side_by_side(runs) 0
#endif

static uint32_t finished(uint32_t crc, const uint8_t *data, size_t size) {
    crc = (is_vectorised ? by_instruction : by_tables)(crc, data, size / 8);
    for (size_t at = size / 8 * 8; at < size; at++)
        crc = crc >> 8 ^ tables[0][(crc ^ data[at]) & 0xFF];
    crc = ~crc;
    return (crc >> 15 | crc << 17) + MASK_DELTA;
}

uint32_t masked_crc(const uint8_t *data, size_t size) { return finished(~0u, data, size); }

void masked_crcs(Summed *runs, size_t count) {
    for (size_t j = 0; j < count; j++) runs[j].crc = ~0u;
    size_t done = is_vectorised && count == ABREAST ? side_by_side(runs) : 0;
    for (size_t j = 0; j < count; j++)
        runs[j].crc = finished(runs[j].crc, runs[j].data + done, runs[j].size - done);
}
