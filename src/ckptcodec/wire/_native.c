/* The loops that Python and NumPy are too slow for: arrays of varints, and a block's entries.
 *
 * _native.pyi says what each function does. Where this module is not built, wire/packed_numpy.py,
 * containers/block.py and the protobuf bindings do the same. No function trusts its input: every
 * read and write is checked against the buffer's length, even if another thread changes its bytes.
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
#define LONGEST 10                 /* bytes in a varint */
#define TOPS 0x8080808080808080ULL /* the bits that say "more follows" */
#define WINDOW 64                  /* bytes whose ends fit in one bitmap */
#define SLACK 16                   /* that whole-word loads and stores may run past a varint */

/* ---- One number ---- */

INLINE uint64_t load(const uint8_t *from, size_t width) {
    uint64_t word = 0;
    memcpy(&word, from, width);
    return word;
}

/* Reads a byte at a time. Returns the size; 0 if the data ends first, or -1 if it is too long. */
static int read_varint(const uint8_t *data, size_t size, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < LONGEST; i++) {
        if (i == size) return 0;
        uint8_t byte = data[i];
        *value |= (uint64_t)(byte & 0x7F) << 7 * i;
        if (byte < 0x80) return (int)i + 1;
    }
    return -1;
}

/* Reads without a branch, but touches SLACK bytes. Only the low `width` bytes are right. */
INLINE uint64_t read_varint_fast(const uint8_t *data, size_t width) {
    uint64_t word = load(data, 8), ends = ~word & TOPS;
    word &= (ends ^ (ends - 1)) & ~TOPS;
    if (width <= 2) return (word & 0x7F) | (word >> 1 & 0x3F80) | (word >> 2 & 0xC000);
    word = (word & 0x007F007F007F007F) | (word >> 1 & 0x3F803F803F803F80);
    word = (word & 0x00003FFF00003FFF) | (word >> 2 & 0x0FFFC0000FFFC000);
    word = (word & 0x000000000FFFFFFF) | (word >> 4 & 0x00FFFFFFF0000000);
    if (width < 8) return word;
    uint64_t last = load(data + 8, 2);
    last = (last & 0x7F) | (last >> 1 & last & 0x80);
    return word | (last << 56 & -(uint64_t)!ends);
}

INLINE uint64_t widen(const uint8_t *from, size_t width, bool is_signed) {
    uint64_t value = load(from, width);
    return is_signed && width == 4 ? (uint64_t)(int32_t)value : value;
}

/* Likewise for one or two bytes, in a type narrow enough for the compiler to vectorise. */
INLINE int32_t widen_short(const uint8_t *from, size_t width, bool is_signed) {
    uint16_t value = *from;
    if (width == 2) memcpy(&value, from, 2);
    return !is_signed ? value : width == 1 ? (int8_t)value : (int16_t)value;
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

/* ---- Arrays. `width` and the flag are constants wherever these are inlined. ---- */

typedef struct {
    const uint8_t *in;
    uint8_t *out;
    size_t size;  /* of the varints, in bytes */
    size_t count; /* of the numbers */
    size_t width; /* of a number */
    bool flag;    /* in unpacking, that they are booleans; else that they are signed */
    bool failed;
} Job;

INLINE void store(uint8_t *to, uint64_t value, size_t width, bool is_bool) {
    if (is_bool) value = value != 0;
    memcpy(to, &value, width);
}

/* A bitmap of where a window's varints end frees each from waiting for the size of the last. */
INLINE void unpack_as(Job *job, size_t width, bool is_bool) {
    const uint8_t *in = job->in;
    uint8_t *out = job->out;
    size_t size = job->size, room = job->count, at = 0, count = 0;
    while (size - at >= WINDOW + SLACK && room - count >= WINDOW) {
        uint64_t more = 0;
        for (int i = 0; i < WINDOW; i += 8)
            more |= (load(in + at + i, 8) & TOPS) * 0x0002040810204081 >> 56 << i;
        uint64_t run = more & more >> 1;
        run &= run >> 2;
        run &= run >> 4;
        if (run & run >> 2) break; /* ten in a row; the loop below will come to them */
        size_t start = 0;
        for (uint64_t ends = ~more; ends; ends &= ends - 1) {
            uint64_t value = read_varint_fast(in + at + start, is_bool ? 8 : width);
            store(out + width * count++, value, width, is_bool);
            start = (size_t)__builtin_ctzll(ends) + 1;
        }
        at += start;
    }
    for (uint64_t value; count < room; count++) {
        int used = read_varint(in + at, size - at, &value);
        job->failed = used < 0;
        if (used <= 0) break;
        store(out + width * count, value, width, is_bool);
        at += (size_t)used;
    }
    job->size = at;
    job->count = count;
}

/* With no `out`, this only measures. */
INLINE void pack_as(Job *job, size_t width, bool is_signed) {
    const uint8_t *in = job->in;
    uint8_t *out = job->out;
    size_t count = job->count, size = 0;
    if (!out && width <= 2) { /* comparisons, unlike a count of zeros, can be vectorised */
        for (size_t first = 0; first < count; first += 4096) {
            uint16_t sum = 0;
            for (size_t i = first, end = count - first < 4096 ? count : first + 4096; i < end; i++) {
                uint16_t value = (uint16_t)widen_short(in + width * i, width, is_signed);
                sum += 1 + (value >= 1 << 7) + (value >= 1 << 14) + (is_signed ? value >> 15 : 0) * 7;
            }
            size += sum;
        }
    } else if (!out) {
        for (size_t i = 0; i < count; i++)
            size += varint_size(widen(in + width * i, width, is_signed));
    } else if (width <= 2) {
        for (size_t first = 0; first < count; first += 256) {
            uint32_t words[256];
            size_t some = count - first < 256 ? count - first : 256;
            for (size_t i = 0; i < some; i++) { /* three bytes, and the size in the fourth */
                uint32_t value = (uint32_t)widen_short(in + width * (first + i), width, is_signed);
                uint32_t two = value >= 1 << 7, three = value >= 1 << 14, ten = value >> 31;
                words[i] = (value & 0x7F) | (value << 1 & 0x7F00) | (value << 2 & 0x7F0000) |
                           two << 7 | three << 15 | ten << 23 | (1 + two + three + 7 * ten) << 24;
            }
#pragma GCC unroll 4
            for (size_t i = 0; i < some; i++) {
                uint32_t word = words[i];
                memcpy(out + size, &word, 4);
                if (is_signed) memcpy(out + size + 3, "\xFF\xFF\xFF\xFF\xFF\xFF\x01", 8);
                size += word >> 24;
            }
        }
    } else {
        for (size_t i = 0; i < count; i++)
            size += write_varint(out + size, widen(in + width * i, width, is_signed));
    }
    job->size = size;
}

#define BY_WIDTH(loop, job, flag)       \
    (job->width == 1   ? loop(job, 1, flag) \
     : job->width == 2 ? loop(job, 2, flag) \
     : job->width == 4 ? loop(job, 4, flag) \
                       : loop(job, 8, flag))

INLINE void run(Job *job, bool is_unpacking) {
    if (is_unpacking) job->flag ? unpack_as(job, 1, true) : BY_WIDTH(unpack_as, job, false);
    else job->flag ? BY_WIDTH(pack_as, job, true) : BY_WIDTH(pack_as, job, false);
}

/* The same source, compiled twice. */
static void run_portable(Job *job, bool is_unpacking) { run(job, is_unpacking); }

#ifdef __x86_64__
__attribute__((target("avx2,bmi,bmi2,lzcnt"))) static void run_avx2(Job *job, bool is_unpacking) {
    run(job, is_unpacking);
}
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
#else
#define run_avx2 run_portable
#define HAS_AVX2 false
#endif

static bool is_vectorised;

static void run_without_gil(Job *job, bool is_unpacking) {
    Py_BEGIN_ALLOW_THREADS
    (is_vectorised ? run_avx2 : run_portable)(job, is_unpacking);
    Py_END_ALLOW_THREADS
}

static bool require(bool condition, const char *message) {
    if (!condition) PyErr_SetString(PyExc_ValueError, message);
    return condition;
}

static bool require_width(int width, const Py_buffer *numbers) {
    bool is_known = width == 1 || width == 2 || width == 4 || width == 8;
    return require(is_known && numbers->len % width == 0, "the width must be 1, 2, 4 or 8");
}

static PyObject *unpack(PyObject *module, PyObject *args) {
    Py_buffer data, out;
    int width, is_bool;
    if (!PyArg_ParseTuple(args, "y*w*ip", &data, &out, &width, &is_bool)) return NULL;
    PyObject *result = NULL;
    if (require_width(width, &out)) {
        Job job = {data.buf, out.buf, data.len, out.len / width, width, is_bool, false};
        run_without_gil(&job, true);
        result = job.failed ? Py_NewRef(Py_None) : Py_BuildValue("nn", job.count, job.size);
    }
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return result;
}

static PyObject *pack(PyObject *module, PyObject *args) {
    Py_buffer numbers, out = {0};
    int width, is_signed;
    if (!PyArg_ParseTuple(args, "y*ip|w*", &numbers, &width, &is_signed, &out)) return NULL;
    PyObject *result = NULL;
    if (require_width(width, &numbers) &&
        require(!out.obj || (out.len >= SLACK && (out.len - SLACK) / LONGEST >= numbers.len / width),
                "the output must have room for the worst case")) {
        Job job = {numbers.buf, out.buf, 0, numbers.len / width, width, is_signed, false};
        run_without_gil(&job, false);
        result = PyLong_FromSize_t(job.size);
    }
    PyBuffer_Release(&numbers);
    PyBuffer_Release(&out);
    return result;
}

static PyObject *use_vectors(PyObject *module, PyObject *wanted) {
    is_vectorised = wanted == Py_True && HAS_AVX2;
    return PyBool_FromLong(is_vectorised);
}

/* ---- Entries. These make and read Python objects, and so keep the GIL. ---- */

/* The key that shares `shared` bytes with `previous`; None unless it sorts after that. */
static PyObject *next_key(PyObject *previous, size_t shared, const uint8_t *tail, size_t size) {
    if (shared > (previous ? (size_t)PyBytes_Size(previous) : 0)) Py_RETURN_NONE;
    PyObject *key = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(shared + size));
    if (!key) return NULL;
    if (shared) memcpy(PyBytes_AsString(key), PyBytes_AsString(previous), shared);
    if (size) memcpy(PyBytes_AsString(key) + shared, tail, size);
    int is_in_order = previous ? PyObject_RichCompareBool(key, previous, Py_GT) : 1;
    if (is_in_order > 0) return key;
    Py_DECREF(key);
    return is_in_order ? NULL : Py_NewRef(Py_None);
}

/* Returns 1 if the entries are sound, 0 if not, and -1 with an exception. */
static int walk(const uint8_t *data, size_t size, size_t base, size_t budget, PyObject *entries) {
    PyObject *key = NULL;
    int status = 1;
    for (size_t at = 0; at < size && status > 0;) {
        uint64_t head[3]; /* bytes shared, bytes not shared, the value's size */
        for (int i = 0; i < 3 && status; i++) {
            int used = read_varint(data + at, size - at, &head[i]);
            status = used > 0 && used < LONGEST;
            at += status ? (size_t)used : 0;
        }
        status = status && head[1] <= size - at && head[2] <= size - at - head[1] &&
                 head[0] + head[1] <= budget;
        if (!status) break;
        PyObject *previous = key, *place = NULL;
        key = next_key(previous, head[0], data + at, head[1]);
        Py_XDECREF(previous);
        if (key && key != Py_None) place = Py_BuildValue("nn", base + at + head[1], (size_t)head[2]);
        status = key == Py_None ? 0 : place && !PyDict_SetItem(entries, key, place) ? 1 : -1;
        Py_XDECREF(place);
        budget -= head[0] + head[1];
        at += head[1] + head[2];
    }
    Py_XDECREF(key);
    return status;
}

static PyObject *parse_entries(PyObject *module, PyObject *args) {
    Py_buffer data;
    Py_ssize_t base, budget;
    if (!PyArg_ParseTuple(args, "y*nn", &data, &base, &budget)) return NULL;
    PyObject *entries = PyDict_New();
    int status = entries ? walk(data.buf, data.len, base, budget < 0 ? 0 : budget, entries) : -1;
    PyBuffer_Release(&data);
    if (status > 0) return entries;
    Py_XDECREF(entries);
    return status ? NULL : Py_NewRef(Py_None);
}

static PyObject *encode_entry(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    char *text[3]; /* the last key, this key, the value */
    Py_ssize_t size[3], shared = 0;
    if (!require(count == 3, "this takes the last key, a key and a value")) return NULL;
    for (int i = 0; i < 3; i++)
        if (PyBytes_AsStringAndSize(args[i], &text[i], &size[i]) < 0) return NULL;
    while (shared < size[0] && shared < size[1] && text[0][shared] == text[1][shared]) shared++;

    uint8_t head[3 * LONGEST + SLACK];
    size_t tail = (size_t)(size[1] - shared), used = write_varint(head, shared);
    used += write_varint(head + used, tail);
    used += write_varint(head + used, size[2]);
    PyObject *entry = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(used + tail) + size[2]);
    if (!entry) return NULL;
    char *out = PyBytes_AsString(entry);
    memcpy(out, head, used);
    memcpy(out + used, text[1] + shared, tail);
    memcpy(out + used + tail, text[2], size[2]);
    return entry;
}

static PyObject *split_fields(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    char *types;
    Py_ssize_t most;
    Py_buffer message;
    if (!require(count == 2, "this takes a message and its wire types") ||
        PyBytes_AsStringAndSize(args[1], &types, &most) < 0 ||
        PyObject_GetBuffer(args[0], &message, PyBUF_SIMPLE) < 0)
        return NULL;
    const uint8_t *at = message.buf, *end = at + message.len;
    PyObject *fields = PyTuple_New(most);
    bool is_sound = true;
    for (Py_ssize_t i = 0; fields && i < most; i++) {
        uint64_t value = 0;
        if (at < end && *at == ((i + 1) << 3 | types[i]) && *at < 0x80) {
            size_t left = (size_t)(end - ++at);
            int used = types[i] == 5 ? (left < 4 ? 0 : 4) : read_varint(at, left, &value);
            is_sound &= used > 0 && used < LONGEST && (types[i] != 2 || value <= left - used);
            if (!is_sound) break;
            if (types[i] == 5) value = load(at, 4);
            at += used;
        }
        PyObject *field = types[i] == 2 ? PyBytes_FromStringAndSize((const char *)at, value)
                                        : PyLong_FromUnsignedLongLong(value);
        at += types[i] == 2 ? value : 0;
        if (!field || PyTuple_SetItem(fields, i, field) < 0) Py_CLEAR(fields);
    }
    PyBuffer_Release(&message);
    if (!fields || (is_sound && at == end)) return fields;
    Py_DECREF(fields);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"unpack", unpack, METH_VARARGS, NULL},
    {"pack", pack, METH_VARARGS, NULL},
    {"use_vectors", use_vectors, METH_O, NULL},
    {"parse_entries", parse_entries, METH_VARARGS, NULL},
    {"encode_entry", (PyCFunction)(void (*)(void))encode_entry, METH_FASTCALL, NULL},
    {"split_fields", (PyCFunction)(void (*)(void))split_fields, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
