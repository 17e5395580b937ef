/* What the files of the C module share.
 *
 * ../_native.pyi says what each function does, and names its twin in Python. No function trusts its
 * input: every read and write is checked against the buffer's length, even if another thread
 * changes its bytes.
 */

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if !defined(__GNUC__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this needs GCC or Clang and a little-endian machine; ckptcodec works without it"
#endif

#define INLINE static inline __attribute__((always_inline))
#define SHARED __attribute__((visibility("hidden"))) /* among these files only */

INLINE uint64_t load(const uint8_t *from, size_t width) {
    uint64_t word = 0;
    memcpy(&word, from, width);
    return word;
}

INLINE bool require(bool condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

/* Takes any number of buffers. One that was zeroed and never filled is passed over. */
#define release(...)                                                                      \
    do {                                                                                  \
        Py_buffer *buffers[] = {__VA_ARGS__};                                             \
        for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) PyBuffer_Release(buffers[i]); \
    } while (0)

SHARED void prepare_crc(void);
SHARED uint32_t masked_crc(const uint8_t *data, size_t size);

#define ABREAST 4
typedef struct {
    const uint8_t *data;
    size_t size;
    uint32_t crc;
} Summed;
SHARED void masked_crcs(Summed *runs, size_t count); /* of up to ABREAST runs */

/* ---- Choosing instructions at run time ---- */

SHARED extern bool is_vectorised;

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,bmi,bmi2,fma,lzcnt")))
#else
#define AVX2
#endif

/* Defines `name`, which runs `loop` without the GIL. The same source is compiled twice. */
#define KERNEL(name, loop, Job)                                  \
    static void name##_portable(Job *job) { loop(job); }         \
    AVX2 static void name##_avx2(Job *job) { loop(job); }        \
    static void name(Job *job) {                                 \
        Py_BEGIN_ALLOW_THREADS                                   \
        (is_vectorised ? name##_avx2 : name##_portable)(job);    \
        Py_END_ALLOW_THREADS                                     \
    }
