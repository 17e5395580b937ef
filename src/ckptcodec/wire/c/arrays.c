/* Many small NumPy arrays, made from one buffer or copied into one. */

#include "native.h"

#include "columns.h"
#include "kinds.h"
#include "memo.h"

static PyObject *array_at(const Kind *kind, const Py_buffer *data, uint64_t offset) {
    if (!require(lies_within(offset, kind->size, data), "an array lies outside its buffer"))
        return NULL;
    PyObject *array = empty_array(kind);
    if (array && kind->size)
        memcpy(PyArray_DATA((PyArrayObject *)array), (char *)data->buf + offset, kind->size);
    return array;
}

static PyObject *make_arrays(PyObject *module, PyObject *args) {
    PyObject *given;
    Py_buffer data;
    if (PyArray_ImportNumPyAPI() < 0 || !PyArg_ParseTuple(args, "Oy*", &given, &data)) return NULL;
    PyObject *kinds = PySequence_Tuple(given), *arrays = kinds ? PyList_New(0) : NULL, *last = NULL;
    Kind kind = {0};
    uint64_t offset = 0;
    for (Py_ssize_t row = 0; arrays && row < PyTuple_Size(kinds); row++, offset += kind.size) {
        PyObject *pair = PyTuple_GetItem(kinds, row);
        if ((pair != last && !read_kind(last = pair, &kind)) ||
            !append_new(arrays, array_at(&kind, &data, offset)))
            Py_CLEAR(arrays);
    }
    Py_XDECREF(kinds);
    PyBuffer_Release(&data);
    return arrays;
}

INLINE PyArrayObject *as_array(PyObject *value) {
    return value && PyArray_CheckExact(value) ? (PyArrayObject *)value : NULL;
}

/* Each array is somewhere else in memory, so the processor cannot foresee where the next begins. */
INLINE void prefetch(PyObject *values, Py_ssize_t row) {
    if (row + 8 >= PyList_Size(values)) return;
    __builtin_prefetch(PyList_GetItem(values, row + 8));
    PyArrayObject *array = as_array(PyList_GetItem(values, row + 4));
    if (!array) return;
    __builtin_prefetch(PyArray_DIMS(array));
    for (uintptr_t at = 0; at < 512; at += 64) __builtin_prefetch((void *)((uintptr_t)PyArray_DATA(array) + at));
}

static PyObject *copy_arrays(PyObject *module, PyObject *args) {
    PyObject *values;
    Py_buffer sizes, out;
    if (PyArray_ImportNumPyAPI() < 0 ||
        !PyArg_ParseTuple(args, "O!y*w*", &PyList_Type, &values, &sizes, &out))
        return NULL;
    bool is_done = (size_t)PyList_Size(values) == rows_of(&sizes);
    uint64_t offset = 0;
    for (size_t row = 0; is_done && row < rows_of(&sizes); row++) {
        PyArrayObject *array = as_array(PyList_GetItem(values, (Py_ssize_t)row));
        uint64_t size = cell(&sizes, row);
        prefetch(values, (Py_ssize_t)row);
        is_done = array && PyArray_IS_C_CONTIGUOUS(array) && !PyDataType_REFCHK(PyArray_DESCR(array)) &&
                  (uint64_t)PyArray_NBYTES(array) == size && lies_within(offset, size, &out);
        if (is_done && size) memmove((char *)out.buf + offset, PyArray_DATA(array), size);
        offset += size;
    }
    release(&sizes, &out);
    return PyBool_FromLong(is_done);
}

static uint64_t hash_of_value(const void *values, Py_ssize_t row) {
    PyArrayObject *array = as_array(PyTuple_GetItem((PyObject *)values, row));
    uint64_t hash = array ? mixed(0, (uintptr_t)PyArray_DESCR(array)) : 0;
    for (int axis = 0; array && axis < PyArray_NDIM(array); axis++)
        hash = mixed(hash, (uint64_t)PyArray_DIM(array, axis));
    return hash;
}

static bool are_of_one_kind(const void *values, Py_ssize_t first, Py_ssize_t second) {
    PyArrayObject *a = as_array(PyTuple_GetItem((PyObject *)values, first));
    PyArrayObject *b = as_array(PyTuple_GetItem((PyObject *)values, second));
    bool is_alike = a && b && PyArray_DESCR(a) == PyArray_DESCR(b) && PyArray_NDIM(a) == PyArray_NDIM(b);
    for (int axis = 0; is_alike && axis < PyArray_NDIM(a); axis++)
        is_alike = PyArray_DIM(a, axis) == PyArray_DIM(b, axis);
    return is_alike;
}

static PyObject *call_on_value(PyObject *function, const void *values, Py_ssize_t row) {
    return PyObject_CallFunctionObjArgs(function, PyTuple_GetItem((PyObject *)values, row), NULL);
}

static PyObject *map_kinds(PyObject *module, PyObject *args) {
    PyObject *function, *given, *values;
    if (PyArray_ImportNumPyAPI() < 0 || !PyArg_ParseTuple(args, "OO", &function, &given) ||
        !(values = PySequence_Tuple(given)))
        return NULL;
    PyObject *results = memoised(function, values, PyTuple_Size(values), hash_of_value,
                                 are_of_one_kind, call_on_value);
    Py_DECREF(values);
    return results;
}

SHARED PyMethodDef array_methods[] = {
    {"make_arrays", make_arrays, METH_VARARGS, NULL},
    {"copy_arrays", copy_arrays, METH_VARARGS, NULL},
    {"map_kinds", map_kinds, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
