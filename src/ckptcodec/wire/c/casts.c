/* Casts among float16, bfloat16 and float32, to the nearest value, and at a tie to the even one. */

#include "native.h"

#include "floats.h"

#define MAGNITUDE 0x7FFFFFFF

/* For each type, the bits of the least float32 that it has no finite value for. */
static const int32_t TOO_LARGE[] = {0x477FF000, 0x7F7F8000, 0x7F800000};

/* Drops the low `count` bits, and carries into the others where that is nearer. */
INLINE uint32_t round_off(uint32_t bits, int count) {
    return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

INLINE uint32_t to_float16(uint32_t bits) {
    int32_t magnitude = bits & MAGNITUDE;
    uint32_t normal = round_off((uint32_t)magnitude - REBIAS, 13);
    /* The last place of 0.5 is worth float16's least step, so the addition does the rounding. */
    uint32_t subnormal = bits_of(from_bits(magnitude) + 0.5f) - bits_of(0.5f);
    return (magnitude < REBIAS + (1 << 23) ? subnormal : normal) | (bits >> 16 & 0x8000);
}

typedef struct {
    const char *in;
    char *out;
    FloatType from, to;
    size_t count;
    bool is_finite;
} Job;

/* Returns the bits of the largest magnitude, a NaN's being the largest of all. */
INLINE int32_t narrow(const Float *values, size_t count, void *restrict out, FloatType to) {
    int32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = bits_of(values[i]);
        int32_t magnitude = bits & MAGNITUDE;
        largest = magnitude > largest ? magnitude : largest;
        if (to == FLOAT16) ((Bits16 *)out)[i] = (uint16_t)to_float16(bits);
        if (to == BFLOAT16) ((Bits16 *)out)[i] = (uint16_t)round_off(bits, 16);
        if (to == FLOAT32) ((Float *)out)[i] = values[i];
    }
    return largest;
}

INLINE void cast_all(Job *job) {
    job->is_finite = true;
    for (size_t first = 0; first < job->count && job->is_finite; first += BLOCK) {
        float scratch[BLOCK];
        size_t count = job->count - first < BLOCK ? job->count - first : BLOCK;
        const Float *values =
            as_float32(job->in + first * width_of(job->from), job->from, count, scratch);
        char *out = job->out + first * width_of(job->to);
        int32_t largest = job->to == FLOAT16    ? narrow(values, count, out, FLOAT16)
                          : job->to == BFLOAT16 ? narrow(values, count, out, BFLOAT16)
                                                : narrow(values, count, out, FLOAT32);
        job->is_finite = largest < TOO_LARGE[job->to];
    }
}

KERNEL(run_cast, cast_all, Job)

static PyObject *cast(PyObject *module, PyObject *args) {
    Py_buffer in, out;
    unsigned int from, to;
    if (!PyArg_ParseTuple(args, "y*Iw*I", &in, &from, &out, &to)) return NULL;
    PyObject *result = NULL;
    if (require(from <= FLOAT32 && to <= FLOAT32, "there is no such cast") &&
        require(in.len / width_of(from) == out.len / width_of(to), "the lengths differ")) {
        Job job = {in.buf, out.buf, from, to, in.len / width_of(from), false};
        run_cast(&job);
        result = PyBool_FromLong(job.is_finite);
    }
    release(&in, &out);
    return result;
}

SHARED PyMethodDef cast_methods[] = {{"cast", cast, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
