/* The shape and the type of an array that is to be made.
 *
 * NumPy is imported by the first call, so that a checkpoint can be listed without it.
 */

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION /* which is NumPy 1.26's too */
#include <numpy/arrayobject.h>

#define MAX_RANK 32 /* of the oldest NumPy */

typedef struct {
    PyArray_Descr *dtype; /* borrowed */
    int rank;
    npy_intp shape[MAX_RANK];
    uint64_t size;
} Kind;

INLINE bool read_kind(PyObject *pair, Kind *kind) {
    PyObject *shape = PyTuple_GetItem(pair, 0), *dtype = shape ? PyTuple_GetItem(pair, 1) : NULL;
    if (!dtype || !require(PyTuple_Check(shape) && PyTuple_Size(shape) <= MAX_RANK &&
                               PyArray_DescrCheck(dtype) &&
                               !PyDataType_REFCHK((PyArray_Descr *)dtype) &&
                               PyDataType_ELSIZE((PyArray_Descr *)dtype) > 0,
                           "a kind must be a shape and a type of numbers"))
        return false;
    kind->dtype = (PyArray_Descr *)dtype;
    kind->rank = (int)PyTuple_Size(shape);
    kind->size = (uint64_t)PyDataType_ELSIZE(kind->dtype);
    for (int axis = 0; axis < kind->rank; axis++) {
        Py_ssize_t length = kind->shape[axis] = PyLong_AsSsize_t(PyTuple_GetItem(shape, axis));
        if (PyErr_Occurred() ||
            !require(length >= 0 && !__builtin_mul_overflow(kind->size, length, &kind->size),
                     "the shape is out of range"))
            return false;
    }
    return true;
}

INLINE PyObject *empty_array(const Kind *kind) {
    Py_INCREF((PyObject *)kind->dtype); /* the array takes it */
    return PyArray_NewFromDescr(&PyArray_Type, kind->dtype, kind->rank, kind->shape, NULL, NULL, 0, NULL);
}
