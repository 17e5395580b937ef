/* The fields of protobuf messages. */

#include "native.h"
#include "varint.h"

static PyObject *split_fields(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    char *types;
    Py_ssize_t most;
    Py_buffer message;
    if (!require(count == 2, "this takes a message and its wire types") ||
        PyBytes_AsStringAndSize(args[1], &types, &most) < 0 ||
        PyObject_GetBuffer(args[0], &message, PyBUF_SIMPLE) < 0)
        return NULL;
    const uint8_t *at = message.buf, *end = at + message.len;
    PyObject *fields = PyTuple_New(most);
    bool is_sound = true;
    for (Py_ssize_t i = 0; fields && i < most; i++) {
        uint64_t value = 0;
        if (at < end && *at == ((i + 1) << 3 | types[i]) && *at < 0x80) {
            size_t left = (size_t)(end - ++at);
            int used = types[i] == 5 ? (left < 4 ? 0 : 4) : read_varint(at, left, &value);
            is_sound &= used > 0 && used < LONGEST && (types[i] != 2 || value <= left - used);
            if (!is_sound) break;
            if (types[i] == 5) value = load(at, 4);
            at += used;
        }
        PyObject *field = types[i] == 2 ? PyBytes_FromStringAndSize((const char *)at, value)
                                        : PyLong_FromUnsignedLongLong(value);
        at += types[i] == 2 ? value : 0;
        if (!field || PyTuple_SetItem(fields, i, field) < 0) Py_CLEAR(fields);
    }
    PyBuffer_Release(&message);
    if (!fields || (is_sound && at == end)) return fields;
    Py_DECREF(fields);
    Py_RETURN_NONE;
}

SHARED PyMethodDef field_methods[] = {
    {"split_fields", (PyCFunction)(void (*)(void))split_fields, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};
