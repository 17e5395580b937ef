/* Arrays of varints, as in a packed protobuf field. */

#include "native.h"

#include "varint.h"

#define WINDOW 64 /* bytes whose ends fit in one bitmap */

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

INLINE void unpack_any(Job *job) {
    job->flag ? unpack_as(job, 1, true) : BY_WIDTH(unpack_as, job, false);
}

INLINE void pack_any(Job *job) {
    job->flag ? BY_WIDTH(pack_as, job, true) : BY_WIDTH(pack_as, job, false);
}

KERNEL(run_unpack, unpack_any, Job)
KERNEL(run_pack, pack_any, Job)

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
        run_unpack(&job);
        result = job.failed ? Py_NewRef(Py_None) : Py_BuildValue("nn", job.count, job.size);
    }
    release(&data, &out);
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
        run_pack(&job);
        result = PyLong_FromSize_t(job.size);
    }
    release(&numbers, &out);
    return result;
}

SHARED PyMethodDef packed_methods[] = {
    {"unpack", unpack, METH_VARARGS, NULL},
    {"pack", pack, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
