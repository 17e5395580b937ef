/* The entries of a table's block. containers/block.py draws the layout. */

#include "native.h"
#include "varint.h"

/* The key that shares `shared` bytes with `previous`; None unless it sorts after that. */
static PyObject *next_key(PyObject *previous, size_t shared, const uint8_t *tail, size_t size) {
    if (shared > (previous ? (size_t)PyBytes_Size(previous) : 0)) Py_RETURN_NONE;
    PyObject *key = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(shared + size));
    if (!key) return NULL;
    if (shared) memcpy(PyBytes_AsString(key), PyBytes_AsString(previous), shared);
    if (size) memcpy(PyBytes_AsString(key) + shared, tail, size);
    int is_in_order = previous ? PyObject_RichCompareBool(key, previous, Py_GT) : 1;
    if (is_in_order > 0) return key;
    Py_DECREF(key);
    return is_in_order ? NULL : Py_NewRef(Py_None);
}

/* Returns 1 if the entries are sound, 0 if not, and -1 with an exception. */
static int walk(const uint8_t *data, size_t size, size_t base, size_t budget, PyObject *entries) {
    PyObject *key = NULL;
    int status = 1;
    for (size_t at = 0; at < size && status > 0;) {
        uint64_t head[3]; /* bytes shared, bytes not shared, the value's size */
        for (int i = 0; i < 3 && status; i++) {
            int used = read_varint(data + at, size - at, &head[i]);
            status = used > 0 && used < LONGEST;
            at += status ? (size_t)used : 0;
        }
        status = status && head[1] <= size - at && head[2] <= size - at - head[1] &&
                 head[0] + head[1] <= budget;
        if (!status) break;
        PyObject *previous = key, *place = NULL;
        key = next_key(previous, head[0], data + at, head[1]);
        Py_XDECREF(previous);
        if (key && key != Py_None) place = Py_BuildValue("nn", base + at + head[1], (size_t)head[2]);
        status = key == Py_None ? 0 : place && !PyDict_SetItem(entries, key, place) ? 1 : -1;
        Py_XDECREF(place);
        budget -= head[0] + head[1];
        at += head[1] + head[2];
    }
    Py_XDECREF(key);
    return status;
}

static PyObject *parse_entries(PyObject *module, PyObject *args) {
    Py_buffer data;
    Py_ssize_t base, budget;
    if (!PyArg_ParseTuple(args, "y*nn", &data, &base, &budget)) return NULL;
    PyObject *entries = PyDict_New();
    int status = entries ? walk(data.buf, data.len, base, budget < 0 ? 0 : budget, entries) : -1;
    PyBuffer_Release(&data);
    if (status > 0) return entries;
    Py_XDECREF(entries);
    return status ? NULL : Py_NewRef(Py_None);
}

static PyObject *encode_entry(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    char *text[3]; /* the last key, this key, the value */
    Py_ssize_t size[3], shared = 0;
    if (!require(count == 3, "this takes the last key, a key and a value")) return NULL;
    for (int i = 0; i < 3; i++)
        if (PyBytes_AsStringAndSize(args[i], &text[i], &size[i]) < 0) return NULL;
    while (shared < size[0] && shared < size[1] && text[0][shared] == text[1][shared]) shared++;

    uint8_t head[3 * LONGEST + SLACK];
    size_t tail = (size_t)(size[1] - shared), used = write_varint(head, shared);
    used += write_varint(head + used, tail);
    used += write_varint(head + used, size[2]);
    PyObject *entry = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(used + tail) + size[2]);
    if (!entry) return NULL;
    char *out = PyBytes_AsString(entry);
    memcpy(out, head, used);
    memcpy(out + used, text[1] + shared, tail);
    memcpy(out + used + tail, text[2], size[2]);
    return entry;
}

SHARED PyMethodDef block_methods[] = {
    {"parse_entries", parse_entries, METH_VARARGS, NULL},
    {"encode_entry", (PyCFunction)(void (*)(void))encode_entry, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};
