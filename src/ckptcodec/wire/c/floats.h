/* The floating types that the kernels know, without a branch, so that loops of them vectorise. */

typedef enum { FLOAT16, BFLOAT16, FLOAT32, FLOAT64 } FloatType;

#define BLOCK 2048 /* values at a time, which stay in the nearest cache between loops */

INLINE size_t width_of(FloatType type) { return type == FLOAT64 ? 8 : type == FLOAT32 ? 4 : 2; }

/* Values in a file or a batch need not be aligned. */
typedef uint16_t __attribute__((aligned(1), may_alias)) Bits16;
typedef float __attribute__((aligned(1), may_alias)) Float;
typedef double __attribute__((aligned(1), may_alias)) Double;

INLINE float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, 4);
    return value;
}

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    return bits;
}

/* float16 has 5 bits of exponent, biased by 15, and 10 of fraction; float32 has 8, 127 and 23. */
#define REBIAS ((127 - 15) << 23)

INLINE float from_float16(uint32_t bits) {
    int32_t magnitude = bits & 0x7FFF;
    uint32_t normal = (magnitude << 13) + REBIAS + (magnitude >= 0x7C00 ? REBIAS : 0);
    uint32_t subnormal = bits_of((float)magnitude * 0x1p-24f);
    return from_bits((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

/* The next `count` values as float32, which they are already if `type` says so. */
INLINE const Float *as_float32(const void *values, FloatType type, size_t count, float *scratch) {
    const Bits16 *bits = values;
    if (type == FLOAT16)
        for (size_t i = 0; i < count; i++) scratch[i] = from_float16(bits[i]);
    if (type == BFLOAT16)
        for (size_t i = 0; i < count; i++) scratch[i] = from_bits((uint32_t)bits[i] << 16);
    return type == FLOAT16 || type == BFLOAT16 ? scratch : values;
}
