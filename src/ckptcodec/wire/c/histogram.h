/* A histogram that widens its bins as the range grows. numerics/histogram.py is its twin. */

#include <math.h>

#define MAX_BINS 24
#define AT_ONCE 4 /* bins that are counted in one pass; it divides MAX_BINS */
#define LANES 32  /* counters of one byte each, which a block is too short to fill */

/* Bin i is from (first + i) * 2^exponent up to the next. */
typedef struct {
    double low, high;
    int64_t exponent, first, bins, counts[MAX_BINS];
} Histogram;

INLINE Histogram empty_histogram(int least_exponent) {
    return (Histogram){.low = INFINITY, .high = -INFINITY, .exponent = least_exponent};
}

INLINE int64_t exponent_of(double value) {
    int exponent;
    frexp(value, &exponent);
    return exponent;
}

INLINE int64_t at_least(int64_t a, int64_t b) { return a > b ? a : b; }

INLINE double power_of_two(int64_t exponent) {
    uint64_t bits = (uint64_t)(1023 + exponent) << 52;
    double value;
    memcpy(&value, &bits, 8);
    return value;
}

/* A tiny negative value may be scaled to zero, and yet belongs below it. */
INLINE double bin_of(double value, double scale) {
    double bin = floor(value * scale);
    return value < 0 && bin == 0 ? -1 : bin;
}

INLINE void widen(Histogram *h, double low, double high) {
    if (low >= h->low && high <= h->high) return;
    Histogram old = *h;
    h->low = low = low < old.low ? low : old.low;
    h->high = high = high > old.high ? high : old.high;
    double largest = -low > high ? -low : high;
    if (largest) h->exponent = at_least(h->exponent, exponent_of(largest) - 52);
    if (high > low) h->exponent = at_least(h->exponent, exponent_of(high - low) - 7);
    for (;; h->exponent++) {
        double scale = power_of_two(-h->exponent);
        h->first = (int64_t)bin_of(low, scale);
        h->bins = (int64_t)bin_of(high, scale) - h->first + 1;
        if (h->bins <= MAX_BINS) break;
    }
    memset(h->counts, 0, sizeof h->counts);
    int64_t shift = h->exponent - old.exponent < 63 ? h->exponent - old.exponent : 63;
    for (int64_t i = 0; i < old.bins; i++)
        h->counts[((old.first + i) >> shift) - h->first] += old.counts[i];
}

/* Comparing each number with every bin's beats a counter's increment, which can't be vectorised. */
INLINE void count_bins(Histogram *h, const int32_t *bins, size_t count) {
    uint8_t numbers[BLOCK + LANES];
    for (size_t i = 0; i < count; i++) numbers[i] = (uint8_t)bins[i];
    memset(numbers + count, MAX_BINS, LANES);
    for (int bin = 0; bin < h->bins; bin += AT_ONCE) {
        uint8_t lanes[AT_ONCE][LANES] = {{0}};
        for (size_t first = 0; first < count; first += LANES)
#pragma omp simd
            for (size_t i = 0; i < LANES; i++)
                for (int j = 0; j < AT_ONCE; j++)
                    lanes[j][i] += numbers[first + i] == (uint8_t)(bin + j);
        for (int j = 0; j < AT_ONCE; j++) {
            uint16_t sum = 0;
            for (size_t i = 0; i < LANES; i++) sum += lanes[j][i];
            h->counts[bin + j] += sum;
        }
    }
}
