/* The entries of a table's block. containers/block.py draws the layout. */

#include "native.h"

#include "columns.h"
#include "varint.h"

#include "entries.h"

/* ---- Reading ---- */

typedef struct {
    PyObject *keys, *offsets, *sizes;
} Entries;

/* Returns 1 if the entries are valid, 0 if not, and -1 with an exception. */
static int walk(const uint8_t *data, size_t size, size_t base, size_t budget, Entries *found) {
    const uint8_t *last = data;
    size_t last_size = 0;
    for (size_t at = 0; at < size;) {
        bool is_first = at == 0;
        Entry entry;
        if (!read_entry(data, size, &at, last, last_size, is_first, &entry)) return 0;
        if ((last_size = entry.shared + entry.tail_size) > budget) return 0;

        PyObject *key = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)last_size);
        if (!key) return -1;
        uint8_t *bytes = (uint8_t *)PyBytes_AsString(key);
        memcpy(bytes, last, entry.shared);
        memcpy(bytes + entry.shared, entry.tail, entry.tail_size);
        if (!append_new(found->keys, key)) return -1;
        if (!append_cell(found->offsets, base + (size_t)(entry.value - data))) return -1;
        if (!append_cell(found->sizes, entry.size)) return -1;
        last = bytes; /* the list keeps it alive */
        budget -= last_size;
    }
    return 1;
}

static PyObject *parse_entries(PyObject *module, PyObject *args) {
    Py_buffer data;
    Py_ssize_t base, budget;
    if (!PyArg_ParseTuple(args, "y*nn", &data, &base, &budget)) return NULL;
    Entries found = {PyList_New(0), new_column(), new_column()};
    PyObject *result = NULL;
    if (found.keys && found.offsets && found.sizes) {
        int status = walk(data.buf, data.len, base, budget < 0 ? 0 : budget, &found);
        if (status > 0) result = PyTuple_Pack(3, found.keys, found.offsets, found.sizes);
        if (status == 0) result = Py_NewRef(Py_None);
    }
    Py_XDECREF(found.keys);
    Py_XDECREF(found.offsets);
    Py_XDECREF(found.sizes);
    PyBuffer_Release(&data);
    return result;
}

/* ---- Writing ---- */

typedef struct {
    PyObject *keys, *values;
    Py_ssize_t first, interval, limit;
    Py_ssize_t stop; /* the first entry that is left for the next block */
    size_t size;     /* of the entries */
} Plan;

static size_t restart_count(const Plan *plan, Py_ssize_t stop) {
    return stop == plan->first ? 1 : (size_t)((stop - plan->first - 1) / plan->interval + 1);
}

static void put_u32(uint8_t *to, size_t value) { memcpy(to, &(uint32_t){(uint32_t)value}, 4); }

/* With no `out`, this only fills in the plan. No Python code runs between that and the writing. */
static bool lay_out(Plan *plan, uint8_t *out) {
    Py_ssize_t count = PyList_Size(plan->keys), row = plan->first;
    size_t at = 0;
    for (Text last = {NULL, 0}, key, value; row < count; last = key) {
        if (!text_at(plan->keys, row, &key) || !text_at(plan->values, row, &value)) return false;
        if ((row - plan->first) % plan->interval == 0) {
            last.size = 0;
            if (out) put_u32(out + plan->size + 4 * ((row - plan->first) / plan->interval), at);
        }
        Py_ssize_t shared = 0;
        while (shared < last.size && shared < key.size && last.bytes[shared] == key.bytes[shared])
            shared++;

        uint8_t head[3 * LONGEST + SLACK];
        size_t tail = (size_t)(key.size - shared), used = write_varint(head, shared);
        used += write_varint(head + used, tail);
        used += write_varint(head + used, value.size);
        if (out) {
            memcpy(out + at, head, used);
            memcpy(out + at + used, key.bytes + shared, tail);
            memcpy(out + at + used + tail, value.bytes, value.size);
        }
        at += used + tail + value.size;
        if (at + 4 * restart_count(plan, ++row) + 4 >= (size_t)plan->limit) break;
    }
    plan->stop = row;
    plan->size = at;
    return true;
}

static PyObject *encode_block(PyObject *module, PyObject *args) {
    Plan plan;
    if (!PyArg_ParseTuple(args, "O!O!nnn", &PyList_Type, &plan.keys, &PyList_Type, &plan.values,
                          &plan.first, &plan.interval, &plan.limit) ||
        !require(plan.first >= 0 && plan.interval > 0, "the start or the interval is too low") ||
        !lay_out(&plan, NULL))
        return NULL;
    size_t restarts = restart_count(&plan, plan.stop);
    PyObject *block = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(plan.size + 4 * restarts + 4));
    if (!block) return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AsString(block);
    put_u32(out + plan.size, 0); /* even an empty block has one restart */
    put_u32(out + plan.size + 4 * restarts, restarts);
    lay_out(&plan, out);
    return Py_BuildValue("Nn", block, plan.stop);
}

static PyObject *survey_entries(PyObject *module, PyObject *args) {
    PyObject *keys, *values;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &keys, &PyList_Type, &values)) return NULL;
    Py_ssize_t total = 0, largest = 0, ascending = 0;
    Text last = {NULL, 0}, key, value;
    for (Py_ssize_t row = 0; row < PyList_Size(keys); row++, last = key) {
        if (!text_at(keys, row, &key) || !text_at(values, row, &value)) return NULL;
        total += value.size;
        if (key.size + value.size > largest) largest = key.size + value.size;
        ascending += ascending == row && (!row || follows((uint8_t *)key.bytes, (size_t)key.size,
                                                          (uint8_t *)last.bytes, (size_t)last.size));
    }
    return Py_BuildValue("nnn", total, largest, ascending);
}

SHARED PyMethodDef block_methods[] = {
    {"parse_entries", parse_entries, METH_VARARGS, NULL},
    {"encode_block", encode_block, METH_VARARGS, NULL},
    {"survey_entries", survey_entries, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
