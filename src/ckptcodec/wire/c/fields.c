/* The fields of many protobuf messages, as columns. */

#include "native.h"

#include "columns.h"
#include "varint.h"

enum { NUMBER = 0, SIZED = 2, FIXED32 = 5 }; /* wire types */
#define MAX_TAGS 8

typedef struct {
    uint64_t value; /* a number, or where the bytes start */
    uint64_t size;  /* of the bytes */
} Field;

/* Reads the field at `*at` and steps past it, if it has this tag and is whole and not negative. */
INLINE bool read_field(const uint8_t *data, size_t *at, size_t end, uint64_t tag, Field *field) {
    uint64_t value, size = 0;
    int used = 1;
    if (tag < 0x80) { /* as nearly all are */
        if (*at == end || data[*at] != tag) return false;
    } else {
        used = read_varint(data + *at, end - *at, &value);
        if (used <= 0 || value != tag || (size_t)used != varint_size(tag)) return false;
    }
    size_t next = *at + (size_t)used;
    if ((tag & 7) == FIXED32) {
        if (end - next < 4) return false;
        value = load(data + next, 4);
        next += 4;
    } else {
        used = read_varint(data + next, end - next, &value);
        if (used <= 0 || used == LONGEST) return false;
        next += (size_t)used;
    }
    if ((tag & 7) == SIZED) {
        if (value > end - next) return false;
        size = value;
        value = next;
    }
    *field = (Field){value, size};
    *at = next + size;
    return true;
}

/* Fills `table`, which has two columns for each tag, and lists the rows that are irregular. */
static bool split_each(const Py_buffer *data, const Py_buffer *offsets, const Py_buffer *sizes,
                       const Py_buffer *tags, char *table, PyObject *irregular) {
    size_t rows = rows_of(offsets);
    for (size_t row = 0; row < rows; row++) {
        Field fields[MAX_TAGS] = {{0, 0}};
        size_t at = cell(offsets, row), size = cell(sizes, row), end = at + size;
        bool is_regular = lies_within(at, size, data);
        for (size_t i = 0; is_regular && i < rows_of(tags); i++)
            read_field(data->buf, &at, end, cell(tags, i), &fields[i]);
        if (!is_regular || at != end) {
            memset(fields, 0, sizeof fields);
            if (!append_new(irregular, PyLong_FromSize_t(row))) return false;
        }
        for (size_t i = 0; i < rows_of(tags); i++) {
            memcpy(table + 8 * (2 * i * rows + row), &fields[i].value, 8);
            memcpy(table + 8 * ((2 * i + 1) * rows + row), &fields[i].size, 8);
        }
    }
    return true;
}

static PyObject *split_fields(PyObject *module, PyObject *args) {
    Py_buffer data, offsets, sizes, tags;
    if (!PyArg_ParseTuple(args, "y*y*y*y*", &data, &offsets, &sizes, &tags)) return NULL;
    PyObject *result = NULL, *table = NULL, *irregular = NULL;
    if (require_same_rows(&offsets, &sizes) &&
        require(rows_of(&tags) <= MAX_TAGS, "there are too many tags") &&
        (table = PyBytes_FromStringAndSize(NULL, 2 * (Py_ssize_t)rows_of(&tags) * offsets.len)) &&
        (irregular = PyList_New(0)) &&
        split_each(&data, &offsets, &sizes, &tags, PyBytes_AsString(table), irregular))
        result = PyTuple_Pack(2, table, irregular);
    Py_XDECREF(table);
    Py_XDECREF(irregular);
    release(&data, &offsets, &sizes, &tags);
    return result;
}

static PyObject *split_repeated(PyObject *module, PyObject *args) {
    Py_buffer data;
    unsigned int tag;
    if (!PyArg_ParseTuple(args, "y*I", &data, &tag)) return NULL;
    PyObject *result = NULL, *offsets = new_column(), *sizes = new_column();
    bool is_well = offsets && sizes;
    size_t at = 0;
    for (Field field; is_well && read_field(data.buf, &at, data.len, tag, &field);)
        is_well = append_cell(offsets, field.value) && append_cell(sizes, field.size);
    if (is_well) result = Py_BuildValue("OOn", offsets, sizes, (Py_ssize_t)at);
    Py_XDECREF(offsets);
    Py_XDECREF(sizes);
    release(&data);
    return result;
}

/* Each message's first field as text, if it has this tag and is ASCII; and the bytes after that. */
static bool name_each(const Py_buffer *data, const Py_buffer *offsets, const Py_buffer *sizes,
                      unsigned int tag, PyObject *names, PyObject *rests) {
    const char *bytes = data->buf;
    PyObject *rest = NULL;
    for (size_t row = 0; row < rows_of(offsets); row++) {
        size_t at = cell(offsets, row), size = cell(sizes, row), start = at, end = at + size;
        Field name;
        if (!require(lies_within(at, size, data), "a message lies outside its buffer")) return false;
        bool is_plain = (tag & 7) == SIZED && read_field(data->buf, &at, end, tag, &name);
        for (size_t i = 0; is_plain && i < name.size; i++) is_plain = !(bytes[name.value + i] & 0x80);
        if (!is_plain) at = start;
        PyObject *text = is_plain ? PyUnicode_DecodeASCII(bytes + name.value, (Py_ssize_t)name.size, NULL)
                                  : Py_NewRef(Py_None);
        if (!append_new(names, text) || !append_new(rests, rest = piece_of(bytes + at, end - at, rest)))
            return false;
    }
    return true;
}

static PyObject *split_names(PyObject *module, PyObject *args) {
    Py_buffer data, offsets, sizes;
    unsigned int tag;
    if (!PyArg_ParseTuple(args, "y*y*y*I", &data, &offsets, &sizes, &tag)) return NULL;
    PyObject *result = NULL, *names = PyList_New(0), *rests = PyList_New(0);
    if (names && rests && require_same_rows(&offsets, &sizes) &&
        name_each(&data, &offsets, &sizes, tag, names, rests))
        result = PyTuple_Pack(2, names, rests);
    Py_XDECREF(names);
    Py_XDECREF(rests);
    release(&data, &offsets, &sizes);
    return result;
}

/* The head, and then the numbers of one row that are not zero. */
static PyObject *join_row(Text head, const Py_buffer *tags, const Py_buffer *table, size_t row,
                          size_t rows) {
    uint8_t tail[MAX_TAGS * 2 * LONGEST + SLACK];
    size_t used = 0;
    for (size_t i = 0; i < rows_of(tags); i++) {
        uint64_t tag = cell(tags, i), value = cell(table, i * rows + row);
        if (!value) continue;
        used += write_varint(tail + used, tag);
        if ((tag & 7) == FIXED32) {
            memcpy(tail + used, &value, 4);
            used += 4;
        } else {
            used += write_varint(tail + used, value);
        }
    }
    return joined((Text[]){head, {(char *)tail, (Py_ssize_t)used}}, 2);
}

static PyObject *join_fields(PyObject *module, PyObject *args) {
    PyObject *heads;
    Py_buffer tags, table;
    if (!PyArg_ParseTuple(args, "O!y*y*", &PyList_Type, &heads, &tags, &table)) return NULL;
    PyObject *messages = PyList_New(0);
    size_t rows = (size_t)PyList_Size(heads);
    if (messages && !require(rows_of(&tags) <= MAX_TAGS && rows_of(&table) == rows_of(&tags) * rows,
                             "the table must have a column for each of a few tags"))
        Py_CLEAR(messages);
    for (size_t row = 0; messages && row < rows; row++) {
        Text head;
        if (!text_at(heads, (Py_ssize_t)row, &head) ||
            !append_new(messages, join_row(head, &tags, &table, row, rows)))
            Py_CLEAR(messages);
    }
    release(&tags, &table);
    return messages;
}

SHARED PyMethodDef field_methods[] = {
    {"split_fields", split_fields, METH_VARARGS, NULL},
    {"split_repeated", split_repeated, METH_VARARGS, NULL},
    {"split_names", split_names, METH_VARARGS, NULL},
    {"join_fields", join_fields, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
