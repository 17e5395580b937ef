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

static PyObject *frame_one(PyObject *frames, PyObject *names, Py_ssize_t row, const Text *last) {
    Text parts[] = {{NULL, 0}, {NULL, 0}, {NULL, 0}, *last};
    PyObject *frame = PyList_GetItem(frames, row);
    if (!frame || !text_at(names, row, &parts[1])) return NULL;
    for (int side = 0; side < 2; side++) {
        PyObject *part = PyTuple_GetItem(frame, side);
        if (!part || PyBytes_AsStringAndSize(part, &parts[2 * side].bytes, &parts[2 * side].size) < 0)
            return NULL;
    }
    return joined(parts, 4);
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
    {NULL, NULL, 0, NULL},
};
