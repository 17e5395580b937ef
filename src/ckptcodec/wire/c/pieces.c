/* Many pieces of one buffer: cut out, checksummed, or checked and copied elsewhere. */

#include "native.h"

#include "columns.h"

static const char OUTSIDE[] = "a piece lies outside its buffer";

static bool raise_to(PyObject *ends, int64_t file, uint64_t end) {
    PyObject *key = PyLong_FromLongLong(file), *value = PyLong_FromUnsignedLongLong(end);
    PyObject *old = key && value ? PyDict_GetItemWithError(ends, key) : NULL;
    bool is_well = !PyErr_Occurred();
    if (is_well && end > (old ? PyLong_AsUnsignedLongLong(old) : 0))
        is_well = PyDict_SetItem(ends, key, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return is_well;
}

static PyObject *ends(PyObject *module, PyObject *args) {
    Py_buffer files, offsets, sizes;
    if (!PyArg_ParseTuple(args, "y*y*y*", &files, &offsets, &sizes)) return NULL;
    bool are_alike = require_same_rows(&files, &offsets) && require_same_rows(&files, &sizes);
    PyObject *found = are_alike ? PyDict_New() : NULL;
    uint64_t furthest = 0; /* of the rows in a row that have this file */
    for (size_t row = 0, rows = rows_of(&files); found && row < rows; row++) {
        uint64_t end, file = cell(&files, row);
        bool is_negative = __builtin_add_overflow((int64_t)cell(&offsets, row),
                                                  (int64_t)cell(&sizes, row), &end);
        if (!is_negative && end > furthest) furthest = end;
        if (row + 1 < rows && cell(&files, row + 1) == file) continue;
        if (!raise_to(found, (int64_t)file, furthest)) Py_CLEAR(found);
        furthest = 0;
    }
    release(&files, &offsets, &sizes);
    return found;
}

static PyObject *total(PyObject *module, PyObject *args) {
    Py_buffer sizes;
    if (!PyArg_ParseTuple(args, "y*", &sizes)) return NULL;
    double sum = 0;
    for (size_t row = 0; row < rows_of(&sizes); row++) {
        int64_t size = (int64_t)cell(&sizes, row);
        sum += size > 0 ? (double)size : 0;
    }
    PyBuffer_Release(&sizes);
    return PyFloat_FromDouble(sum);
}

static PyObject *cut(PyObject *module, PyObject *args) {
    Py_buffer data, offsets, sizes;
    if (!PyArg_ParseTuple(args, "y*y*y*", &data, &offsets, &sizes)) return NULL;
    PyObject *pieces = require_same_rows(&offsets, &sizes) ? PyList_New(0) : NULL, *last = NULL;
    for (size_t row = 0; pieces && row < rows_of(&offsets); row++) {
        uint64_t offset = cell(&offsets, row), size = cell(&sizes, row);
        if (!require(lies_within(offset, size, &data), OUTSIDE) ||
            !append_new(pieces, last = piece_of((char *)data.buf + offset, size, last)))
            Py_CLEAR(pieces);
    }
    release(&data, &offsets, &sizes);
    return pieces;
}

static bool sum_each(const Py_buffer *data, const Py_buffer *offsets, const Py_buffer *sizes,
                     char *sums) {
    for (size_t first = 0, rows = rows_of(offsets); first < rows; first += ABREAST) {
        Summed runs[ABREAST];
        size_t count = rows - first < ABREAST ? rows - first : ABREAST;
        for (size_t j = 0; j < count; j++) {
            uint64_t offset = cell(offsets, first + j), size = cell(sizes, first + j);
            if (!lies_within(offset, size, data)) return false;
            runs[j] = (Summed){(uint8_t *)data->buf + offset, size};
        }
        masked_crcs(runs, count);
        for (size_t j = 0; j < count; j++) memcpy(sums + 8 * (first + j), &(uint64_t){runs[j].crc}, 8);
    }
    return true;
}

static PyObject *checksums(PyObject *module, PyObject *args) {
    Py_buffer data, offsets, sizes;
    if (!PyArg_ParseTuple(args, "y*y*y*", &data, &offsets, &sizes)) return NULL;
    PyObject *sums = NULL;
    if (require_same_rows(&offsets, &sizes) &&
        (sums = PyBytes_FromStringAndSize(NULL, offsets.len))) {
        char *out = PyBytes_AsString(sums);
        bool is_within;
        Py_BEGIN_ALLOW_THREADS
        is_within = sum_each(&data, &offsets, &sizes, out);
        Py_END_ALLOW_THREADS
        if (!require(is_within, OUTSIDE)) Py_CLEAR(sums);
    }
    release(&data, &offsets, &sizes);
    return sums;
}

typedef struct {
    Py_buffer data, offsets, sizes, out, starts, expected;
} Gathering;

static void gather_each(const Gathering *job, char *is_done) {
    for (size_t row = 0; row < rows_of(&job->offsets); row++) {
        uint64_t offset = cell(&job->offsets, row), size = cell(&job->sizes, row);
        uint64_t start = cell(&job->starts, row);
        is_done[row] = lies_within(offset, size, &job->data) && lies_within(start, size, &job->out);
        if (!is_done[row]) continue;
        uint8_t *copy = (uint8_t *)job->out.buf + start;
        memmove(copy, (uint8_t *)job->data.buf + offset, size);
        if (job->expected.obj) is_done[row] = masked_crc(copy, size) == cell(&job->expected, row);
    }
}

static PyObject *gather(PyObject *module, PyObject *args) {
    Gathering job = {0};
    if (!PyArg_ParseTuple(args, "y*y*y*w*y*|y*", &job.data, &job.offsets, &job.sizes, &job.out,
                          &job.starts, &job.expected))
        return NULL;
    PyObject *flags = NULL;
    if (require_same_rows(&job.offsets, &job.sizes) &&
        require_same_rows(&job.offsets, &job.starts) &&
        (!job.expected.obj || require_same_rows(&job.offsets, &job.expected)) &&
        (flags = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)rows_of(&job.offsets)))) {
        char *is_done = PyBytes_AsString(flags);
        Py_BEGIN_ALLOW_THREADS
        gather_each(&job, is_done);
        Py_END_ALLOW_THREADS
    }
    release(&job.data, &job.offsets, &job.sizes, &job.out, &job.starts, &job.expected);
    return flags;
}

SHARED PyMethodDef piece_methods[] = {
    {"ends", ends, METH_VARARGS, NULL},
    {"total", total, METH_VARARGS, NULL},
    {"cut", cut, METH_VARARGS, NULL},
    {"checksums", checksums, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
