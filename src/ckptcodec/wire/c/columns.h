/* Columns: a 64-bit number for each of many items, in any buffer. */

INLINE size_t rows_of(const Py_buffer *column) { return (size_t)column->len / 8; }

/* A negative number becomes so large that it fails every check of bounds. */
INLINE uint64_t cell(const Py_buffer *column, size_t row) {
    return load((const uint8_t *)column->buf + 8 * row, 8);
}

INLINE bool lies_within(uint64_t offset, uint64_t size, const Py_buffer *data) {
    return offset <= (uint64_t)data->len && size <= (uint64_t)data->len - offset;
}

INLINE bool require_same_rows(const Py_buffer *a, const Py_buffer *b) {
    return require(a->len == b->len && a->len % 8 == 0, "the columns must be equally long");
}

/* A column that grows. It is a bytearray, so that there is one way to free it. */
INLINE PyObject *new_column(void) { return PyByteArray_FromStringAndSize(NULL, 0); }

INLINE bool append_cell(PyObject *column, uint64_t value) {
    Py_ssize_t size = PyByteArray_Size(column);
    if (PyByteArray_Resize(column, size + 8) < 0) return false;
    memcpy(PyByteArray_AsString(column) + size, &value, 8);
    return true;
}

/* Appends an object, or fails for want of one; either way the reference is used up. */
INLINE bool append_new(PyObject *list, PyObject *item) {
    bool is_done = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return is_done;
}

typedef struct {
    char *bytes;
    Py_ssize_t size;
} Text;

/* An item of a list of bytes. It is valid until Python code next runs. */
INLINE bool text_at(PyObject *list, Py_ssize_t row, Text *text) {
    PyObject *item = PyList_GetItem(list, row);
    return item && PyBytes_AsStringAndSize(item, &text->bytes, &text->size) == 0;
}

INLINE PyObject *joined(const Text *parts, int count) {
    Py_ssize_t size = 0;
    for (int i = 0; i < count; i++) size += parts[i].size;
    PyObject *whole = PyBytes_FromStringAndSize(NULL, size);
    char *out = whole ? PyBytes_AsString(whole) : NULL;
    for (int i = 0; out && i < count; out += parts[i++].size)
        memcpy(out, parts[i].bytes, (size_t)parts[i].size);
    return whole;
}

/* A piece that is like the `last` is that object again, which spares hashing it too. */
INLINE PyObject *piece_of(const char *bytes, size_t size, PyObject *last) {
    bool is_same = last && (size_t)PyBytes_Size(last) == size &&
                   memcmp(PyBytes_AsString(last), bytes, size) == 0;
    return is_same ? Py_NewRef(last) : PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
}
