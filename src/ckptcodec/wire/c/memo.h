/* Calling a function for each of many rows, but not again for a row that is like an earlier one. */

#define MEMO_BITS 10

INLINE uint64_t mixed(uint64_t hash, uint64_t more) { return (hash ^ more) * 0x9E3779B97F4A7C15u; }

/* Only the latest row of each hash is remembered, so the function may be called twice for one. */
INLINE PyObject *memoised(PyObject *function, const void *rows, Py_ssize_t count,
                          uint64_t hash_of(const void *, Py_ssize_t),
                          bool are_alike(const void *, Py_ssize_t, Py_ssize_t),
                          PyObject *call(PyObject *, const void *, Py_ssize_t)) {
    Py_ssize_t latest[1 << MEMO_BITS] = {0};
    PyObject *results = PyList_New(0), *result = NULL;
    for (Py_ssize_t row = 0; results && row < count; row++) {
        if (row && are_alike(rows, row - 1, row)) { /* as most are */
            Py_INCREF(result);
        } else {
            Py_ssize_t *earlier = &latest[hash_of(rows, row) >> (64 - MEMO_BITS)];
            result = row && are_alike(rows, *earlier, row)
                         ? Py_XNewRef(PyList_GetItem(results, *earlier))
                         : call(function, rows, row);
            *earlier = row;
        }
        if (!append_new(results, result)) Py_CLEAR(results);
    }
    return results;
}
