/* Large NumPy arrays that lie side by side in huge pages, and yet each own their memory.
 *
 * They are cut from one mapping. Each gets an allocator of its own (NumPy's PyDataMem_Handler),
 * which gives out that array's piece once, and unmaps it when the array is freed or resized.
 */

#include "native.h"

#ifdef __linux__
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "columns.h"
#include "kinds.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define MAX_TOTAL (SIZE_MAX / 4)
#define CAPSULE "mem_handler"

typedef struct {
    PyDataMem_Handler handler;
    char *data; /* NULL once it is unmapped */
    size_t size;
    bool is_given;
} Piece;

static size_t rounded_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static void unmap(char *start, char *stop) {
    if (start < stop) munmap(start, (size_t)(stop - start));
}

static void *give(void *context, size_t size) {
    Piece *piece = context;
    if (piece->is_given || size > piece->size) return malloc(size);
    piece->is_given = true;
    return piece->data;
}

static void *give_zeros(void *context, size_t count, size_t size) { return calloc(count, size); }

static void take_back(void *context, void *data, size_t size) {
    Piece *piece = context;
    if (data && data == piece->data) {
        unmap(piece->data, piece->data + piece->size);
        piece->data = NULL;
    } else {
        free(data);
    }
}

static void *resize(void *context, void *data, size_t size) {
    Piece *piece = context;
    if (!data || data != piece->data) return realloc(data, size);
    void *moved = malloc(size);
    if (moved) {
        memcpy(moved, data, size < piece->size ? size : piece->size);
        take_back(piece, data, 0);
    }
    return moved;
}

static void forget(PyObject *capsule) {
    Piece *piece = PyCapsule_GetPointer(capsule, CAPSULE);
    take_back(piece, piece->data, 0);
    free(piece);
}

/* It takes the piece over, even if it fails. */
static PyObject *array_in(const Kind *kind, char *data, size_t size) {
    Piece *piece = malloc(sizeof *piece);
    PyObject *capsule = piece ? PyCapsule_New(piece, CAPSULE, forget) : PyErr_NoMemory();
    if (!capsule) {
        free(piece);
        unmap(data, data + size);
        return NULL;
    }
    *piece = (Piece){{"ckptcodec", 1, {piece, give, give_zeros, resize, take_back}}, data, size, false};
    PyObject *usual = PyDataMem_SetHandler(capsule), *array = usual ? empty_array(kind) : NULL;
    if (usual) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        PyObject *ours = PyDataMem_SetHandler(usual);
        if (!ours) Py_CLEAR(array);
        if (type) PyErr_Restore(type, error, traceback);
        Py_XDECREF(ours);
        Py_DECREF(usual);
    }
    Py_DECREF(capsule);
    return array;
}

static PyObject *in_huge_pages(PyObject *module, PyObject *args) {
    PyObject *kinds;
    if (PyArray_ImportNumPyAPI() < 0 || !PyArg_ParseTuple(args, "O!", &PyTuple_Type, &kinds)) return NULL;
    size_t page = (size_t)getpagesize(), total = 0;
    Kind kind;
    for (Py_ssize_t row = 0; row < PyTuple_Size(kinds); row++) {
        if (!read_kind(PyTuple_GetItem(kinds, row), &kind)) return NULL;
        if (kind.size > MAX_TOTAL || total > MAX_TOTAL) return PyErr_NoMemory();
        total += rounded_up(kind.size, page);
    }
    char *mapped = mmap(NULL, total + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return PyErr_NoMemory();
    char *next = (char *)rounded_up((size_t)mapped, HUGE_PAGE), *end = next + total;
    unmap(mapped, next);
    unmap(end, mapped + total + HUGE_PAGE);
    madvise(next, total, MADV_HUGEPAGE);

    PyObject *arrays = PyList_New(0);
    for (Py_ssize_t row = 0; arrays && row < PyTuple_Size(kinds); row++) {
        PyObject *array = NULL;
        if (read_kind(PyTuple_GetItem(kinds, row), &kind)) {
            size_t size = rounded_up(kind.size, page);
            array = array_in(&kind, next, size);
            next += size;
        }
        if (!append_new(arrays, array)) Py_CLEAR(arrays);
    }
    unmap(next, end);
    return arrays;
}
#endif

SHARED PyMethodDef huge_page_methods[] = {
#ifdef __linux__
    {"in_huge_pages", in_huge_pages, METH_VARARGS, NULL},
#endif
    {NULL, NULL, 0, NULL},
};
