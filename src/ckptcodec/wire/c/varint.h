/* One varint: seven bits a byte, lowest first, the top bit set on all but the last. */

#define LONGEST 10                 /* bytes in a varint */
#define TOPS 0x8080808080808080ULL /* the bits that say "more follows" */
#define SLACK 16                   /* that whole-word loads and stores may run past a varint */

/* Reads a byte at a time. Returns the size; 0 if the data ends first, or -1 if it is too long. */
INLINE int read_varint(const uint8_t *data, size_t size, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < LONGEST; i++) {
        if (i == size) return 0;
        uint8_t byte = data[i];
        *value |= (uint64_t)(byte & 0x7F) << 7 * i;
        if (byte < 0x80) return (int)i + 1;
    }
    return -1;
}

INLINE size_t varint_size(uint64_t value) {
    return (size_t)((63 - __builtin_clzll(value | 1)) * 9 + 73) >> 6;
}

/* Writes without a branch, but touches SLACK bytes. */
INLINE size_t write_varint(uint8_t *out, uint64_t value) {
    static const uint64_t more[LONGEST + 1] = {
        0, 0, TOPS >> 56, TOPS >> 48, TOPS >> 40, TOPS >> 32, TOPS >> 24, TOPS >> 16, TOPS >> 8,
        TOPS, TOPS};
    size_t size = varint_size(value);
    uint64_t word = (value & 0x000000000FFFFFFF) | (value << 4 & 0x0FFFFFFF00000000);
    word = (word & 0x00003FFF00003FFF) | (word << 2 & 0x3FFF00003FFF0000);
    word = (word & 0x007F007F007F007F) | (word << 1 & 0x7F007F007F007F00) | more[size];
    uint16_t last = (uint16_t)(value >> 56 | value >> 63 << 8);
    memcpy(out, &word, 8);
    memcpy(out + 8, &last, 2);
    return size;
}
