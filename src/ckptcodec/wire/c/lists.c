/* Loops over lists whose items are few different objects. */

#include "native.h"

#include "columns.h"
#include "memo.h"

#define MAX_LISTS 4

typedef struct {
    PyObject *lists[MAX_LISTS]; /* tuples, so that the function cannot change them */
    Py_ssize_t count;
} Arguments;

static uint64_t hash_of_row(const void *given, Py_ssize_t row) {
    const Arguments *arguments = given;
    uint64_t hash = 0;
    for (Py_ssize_t i = 0; i < arguments->count; i++)
        hash = mixed(hash, (uintptr_t)PyTuple_GetItem(arguments->lists[i], row));
    return hash;
}

static bool are_same_rows(const void *given, Py_ssize_t a, Py_ssize_t b) {
    const Arguments *arguments = given;
    for (Py_ssize_t i = 0; i < arguments->count; i++)
        if (PyTuple_GetItem(arguments->lists[i], a) != PyTuple_GetItem(arguments->lists[i], b))
            return false;
    return true;
}

static PyObject *call_on_row(PyObject *function, const void *given, Py_ssize_t row) {
    const Arguments *arguments = given;
    PyObject *items[MAX_LISTS] = {NULL};
    for (Py_ssize_t i = 0; i < arguments->count; i++)
        items[i] = PyTuple_GetItem(arguments->lists[i], row);
    return PyObject_CallFunctionObjArgs(function, items[0], items[1], items[2], items[3], NULL);
}

static PyObject *map_alike(PyObject *module, PyObject *args) {
    PyObject *function, *given[MAX_LISTS] = {NULL}, *results = NULL;
    if (!PyArg_ParseTuple(args, "OO|OOO", &function, given, given + 1, given + 2, given + 3))
        return NULL;
    Arguments arguments = {{NULL}, PyTuple_Size(args) - 1};
    bool is_well = true;
    for (Py_ssize_t i = 0; is_well && i < arguments.count; i++)
        is_well = (arguments.lists[i] = PySequence_Tuple(given[i])) &&
                  require(PyTuple_Size(arguments.lists[i]) == PyTuple_Size(arguments.lists[0]),
                          "the lists must be equally long");
    if (is_well)
        results = memoised(function, &arguments, PyTuple_Size(arguments.lists[0]), hash_of_row,
                           are_same_rows, call_on_row);
    for (Py_ssize_t i = 0; i < arguments.count; i++) Py_XDECREF(arguments.lists[i]);
    return results;
}

/* The two parts of a row's frame, with its name in UTF-8 between them. */
static bool head_of(PyObject *frames, PyObject *names, Py_ssize_t row, Text parts[3]) {
    PyObject *frame = PyList_GetItem(frames, row), *name = frame ? PyList_GetItem(names, row) : NULL;
    if (!name || !(parts[1].bytes = (char *)PyUnicode_AsUTF8AndSize(name, &parts[1].size)))
        return false;
    for (int side = 0; side < 2; side++) {
        PyObject *part = PyTuple_GetItem(frame, side);
        if (!part || PyBytes_AsStringAndSize(part, &parts[2 * side].bytes, &parts[2 * side].size) < 0)
            return false;
    }
    return true;
}

static PyObject *frame_one(PyObject *frames, PyObject *names, Py_ssize_t row, const Text *last) {
    Text parts[] = {{NULL, 0}, {NULL, 0}, {NULL, 0}, *last};
    return head_of(frames, names, row, parts) ? joined(parts, 4) : NULL;
}

static PyObject *framed(PyObject *module, PyObject *args) {
    PyObject *frames, *names, *results = NULL;
    Py_buffer data = {0}, sizes = {0};
    if (!PyArg_ParseTuple(args, "O!O!|y*y*", &PyList_Type, &frames, &PyList_Type, &names, &data,
                          &sizes))
        return NULL;
    Py_ssize_t count = PyList_Size(names);
    if (require(PyList_Size(frames) == count && (!data.obj || (size_t)count == rows_of(&sizes)),
                "each name must have a frame, and a piece if any has"))
        results = PyList_New(0);
    uint64_t offset = 0;
    for (Py_ssize_t row = 0; results && row < count; row++) {
        uint64_t size = data.obj ? cell(&sizes, row) : 0;
        if (!require(lies_within(offset, size, &data), "a piece lies outside its buffer") ||
            !append_new(results, frame_one(frames, names, row,
                                           &(Text){size ? (char *)data.buf + offset : "", size})))
            Py_CLEAR(results);
        offset += size;
    }
    release(&data, &sizes);
    return results;
}

typedef struct {
    PyObject *frames, *names;
    Py_buffer data, offsets, lengths, out, starts, sizes;
} Unframing;

/* Returns 1 if the row's record is its head and then its tail, 0 if not, and -1 with an exception. */
static int unframe_one(const Unframing *job, size_t row) {
    uint64_t at = cell(&job->offsets, row), left = cell(&job->lengths, row);
    uint64_t start = cell(&job->starts, row), size = cell(&job->sizes, row);
    Text parts[3];
    if (PyList_GetItem(job->frames, (Py_ssize_t)row) == Py_None) return 0;
    if (!head_of(job->frames, job->names, (Py_ssize_t)row, parts)) return -1;
    if (!lies_within(at, left, &job->data) || !lies_within(start, size, &job->out)) return 0;
    for (int i = 0; i < 3; i++) {
        size_t length = (size_t)parts[i].size;
        if (length > left || memcmp((char *)job->data.buf + at, parts[i].bytes, length)) return 0;
        at += length;
        left -= length;
    }
    if (left == size && size) memmove((char *)job->out.buf + start, (char *)job->data.buf + at, size);
    return left == size;
}

static PyObject *unframe(PyObject *module, PyObject *args) {
    Unframing job;
    if (!PyArg_ParseTuple(args, "O!O!y*y*y*w*y*y*", &PyList_Type, &job.frames, &PyList_Type,
                          &job.names, &job.data, &job.offsets, &job.lengths, &job.out, &job.starts,
                          &job.sizes))
        return NULL;
    PyObject *flags = NULL;
    if (require_same_rows(&job.offsets, &job.lengths) && require_same_rows(&job.offsets, &job.starts) &&
        require_same_rows(&job.offsets, &job.sizes))
        flags = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)rows_of(&job.offsets));
    for (size_t row = 0; flags && row < rows_of(&job.offsets); row++) {
        int status = unframe_one(&job, row);
        if (status < 0)
            Py_CLEAR(flags);
        else
            PyBytes_AsString(flags)[row] = (char)status;
    }
    release(&job.data, &job.offsets, &job.lengths, &job.out, &job.starts, &job.sizes);
    return flags;
}

static PyObject *decode_all(PyObject *module, PyObject *keys) {
    PyObject *names = require(PyList_Check(keys), "the keys must be a list") ? PyList_New(0) : NULL;
    for (Py_ssize_t row = 0; names && row < PyList_Size(keys); row++) {
        Text key;
        if (!text_at(keys, row, &key) ||
            !append_new(names, PyUnicode_DecodeUTF8(key.bytes, key.size, "surrogateescape")))
            Py_CLEAR(names);
    }
    return names;
}

SHARED PyMethodDef list_methods[] = {
    {"map_alike", map_alike, METH_VARARGS, NULL},
    {"decode_all", decode_all, METH_O, NULL},
    {"framed", framed, METH_VARARGS, NULL},
    {"unframe", unframe, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
