/* Many small arrays, read from a file and checked: from known places, or from a table's blocks. */

#include "native.h"

#ifndef _WIN32
#include "columns.h"
#include "filling.h"
#include "varint.h"

#include "entries.h"

/* ---- Memory images at known offsets, each with a checksum of its own ---- */

#define MAX_GAP 4096 /* that is read over, since another call would cost more */

typedef struct {
    Py_buffer offsets, sums;
} Places;

static size_t end_of_images(const Job *job, size_t row) {
    for (size_t size = 0; row < job->made && size < PART;) size += job->rows[row++].size;
    return row;
}

static void take_images(const Job *job, size_t first, size_t count, Summed *images) {
    const Py_buffer *sums = &((const Places *)job->plan)->sums;
    if (sums->obj) masked_crcs(images, count);
    for (size_t j = 0; j < count; j++) {
        Row *row = &job->rows[first + j];
        memcpy(row->data, images[j].data, row->size);
        row->is_filled = !sums->obj || images[j].crc == cell(sums, first + j);
    }
}

static void fill_with_images(const Job *job, size_t first, size_t stop, uint8_t *buffer) {
    const Py_buffer *offsets = &((const Places *)job->plan)->offsets;
    for (size_t next; first < stop; first = next > first ? next : first + 1) {
        uint64_t start = cell(offsets, first), end = start, at;
        for (next = first; next < stop && (at = cell(offsets, next)) <= MAX_OFFSET; next++) {
            if (at - end > MAX_GAP || at + job->rows[next].size - start > job->buffer_size) break;
            end = at + job->rows[next].size;
        }
        size_t size = read_at(job->file, buffer, end - start, start), count;
        for (size_t row = first; row < next; row += ABREAST) {
            Summed images[ABREAST];
            for (count = 0; count < ABREAST && row + count < next; count++) {
                size_t length = job->rows[row + count].size;
                if ((at = cell(offsets, row + count) - start) > size || length > size - at) break;
                images[count] = (Summed){buffer + at, length};
            }
            take_images(job, row, count, images);
        }
    }
}

static PyObject *read_arrays(PyObject *module, PyObject *args) {
    Places places = {0};
    Job job = {.end_of_part = end_of_images, .fill = fill_with_images, .plan = &places};
    PyObject *kinds, *result = NULL;
    Py_ssize_t read_size;
    int has_helper;
    if (!PyArg_ParseTuple(args, "O!iy*np|y*", &PyTuple_Type, &kinds, &job.file, &places.offsets,
                          &read_size, &has_helper, &places.sums))
        return NULL;
    job.buffer_size = read_size < PART ? (size_t)read_size : PART;
    if ((!places.sums.obj || require_same_rows(&places.offsets, &places.sums)) &&
        require((size_t)PyTuple_Size(kinds) == rows_of(&places.offsets) && read_size > 0,
                "each kind must have an offset, and a read a size"))
        result = make_and_fill(&job, kinds, has_helper);
    release(&places.offsets, &places.sums);
    return result;
}

/* ---- Records in plain blocks, as containers/block.py and table_writer.py draw them ---- */

#define MAX_BLOCK (1 << 20)
#define MAX_KEY 4096
#define TRAILER 5

typedef struct {
    uint64_t stop; /* the first row of the next block */
    uint64_t offset, size;
    int64_t sum; /* that its trailer has to have, or -1 for any */
} Block;

/* A record's key is a name within the first two, and its value starts with it within the others. */
typedef struct {
    Text parts[4];
} Frames;

typedef struct {
    Text name;
    const Frames *frames;
} Wanted;

typedef struct {
    Block *blocks;
    Text *bounds; /* two for each block: its keys follow the first, if any, and not the second */
    size_t count, key_growth;
    Wanted *wanted;
    bool is_checked;
} Table;

/* How `bytes` sort against a framed name. `*length` becomes that of the framed name. */
static int compare(const uint8_t *bytes, size_t size, const Text *frame, Text name, size_t *length) {
    Text parts[] = {frame[0], name, frame[1]};
    *length = 0;
    for (int i = 0; i < 3; i++) {
        size_t wanted = (size_t)parts[i].size, left = size - *length;
        int order = memcmp(bytes + *length, parts[i].bytes, wanted < left ? wanted : left);
        if (order || left < wanted) return order ? order : -1;
        *length += wanted;
    }
    return 0;
}

/* Fills the rows whose records are among the entries. Returns whether those are all valid. */
static bool take_records(const Job *job, const Block *block, size_t row, size_t stop,
                         const uint8_t *data, size_t size) {
    const Table *table = job->plan;
    const Wanted *wanted = table->wanted;
    const Text *low = &table->bounds[2 * (block - table->blocks)], *high = low + 1;
    uint8_t key[MAX_KEY];
    size_t key_size = 0, all_keys = 0, length;
    for (size_t at = 0; at < size;) {
        bool is_first = at == 0;
        Entry entry;
        if (!read_entry(data, size, &at, key, key_size, is_first, &entry) ||
            (key_size = entry.shared + entry.tail_size) > MAX_KEY)
            return false;
        memcpy(key + entry.shared, entry.tail, entry.tail_size);
        all_keys += key_size;
        if (is_first && low->bytes && !follows(key, key_size, (uint8_t *)low->bytes, (size_t)low->size))
            return false;
        for (; row < stop; row++) {
            const Text *frames = wanted[row].frames->parts;
            int order = compare(key, key_size, frames, wanted[row].name, &length);
            if (order < 0) break;
            Row *its = &job->rows[row];
            its->is_filled = !order && length == key_size &&
                             !compare(entry.value, entry.size, frames + 2, wanted[row].name, &length) &&
                             entry.size - length == its->size;
            if (its->is_filled) memcpy(its->data, entry.value + length, its->size);
        }
    }
    return all_keys <= table->key_growth * block->size &&
           !(high->bytes && follows(key, key_size, (uint8_t *)high->bytes, (size_t)high->size));
}

static const Block *block_of(const Table *table, size_t row) {
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (table->blocks[middle].stop <= row)
            low = middle + 1;
        else
            high = middle;
    }
    return low < table->count && table->blocks[low].stop > row ? &table->blocks[low] : NULL;
}

static size_t end_of_block(const Job *job, size_t row) {
    const Block *block = block_of(job->plan, row);
    return block && block->stop <= job->made ? block->stop : row;
}

static void fill_with_records(const Job *job, size_t first, size_t stop, uint8_t *buffer) {
    const Table *table = job->plan;
    const Block *block = block_of(table, first);
    size_t size = block->size;
    if (size < 4 || size > MAX_BLOCK || block->offset > MAX_OFFSET ||
        read_at(job->file, buffer, size + TRAILER, block->offset) < size + TRAILER || buffer[size])
        return;
    uint64_t sum = load(buffer + size + 1, 4), restarts = load(buffer + size - 4, 4);
    if ((block->sum >= 0 && sum != (uint64_t)block->sum) || restarts > (size - 4) / 4 ||
        (table->is_checked && masked_crc(buffer, size + 1) != sum))
        return;
    if (!take_records(job, block, first, stop, buffer, size - 4 - 4 * restarts))
        while (first < stop) job->rows[first++].is_filled = false;
}

/* The tuples keep the bytes alive. A row with the frames of the row before shares those. */
static bool read_wanted(PyObject *frames, PyObject *names, Wanted *wanted, Frames *distinct) {
    PyObject *last = NULL;
    for (Py_ssize_t row = 0; row < PyTuple_Size(names); row++) {
        PyObject *its = PyTuple_GetItem(frames, row);
        if (its != last) {
            distinct += last != NULL;
            last = its;
            for (int i = 0; i < 4; i++) {
                PyObject *part = PyTuple_GetItem(its, i);
                Text *text = &distinct->parts[i];
                if (!part || PyBytes_AsStringAndSize(part, &text->bytes, &text->size) < 0) return false;
            }
        }
        Text *name = &wanted[row].name;
        wanted[row].frames = distinct;
        if (!(name->bytes = (char *)PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, row), &name->size)))
            return false;
    }
    return true;
}

static bool read_bounds(PyObject *given, Text *bounds) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(given); i++) {
        PyObject *key = PyTuple_GetItem(given, i);
        if (key != Py_None && PyBytes_AsStringAndSize(key, &bounds[i].bytes, &bounds[i].size) < 0)
            return false;
    }
    return true;
}

static PyObject *read_records(PyObject *module, PyObject *args) {
    Table table;
    Job job = {.buffer_size = MAX_BLOCK + TRAILER, .end_of_part = end_of_block,
               .fill = fill_with_records, .plan = &table};
    PyObject *kinds, *frames, *names, *bounds, *result = NULL;
    Py_buffer blocks;
    unsigned short key_growth;
    int is_checked, has_helper;
    if (!PyArg_ParseTuple(args, "O!iO!O!y*O!Hpp", &PyTuple_Type, &kinds, &job.file, &PyTuple_Type,
                          &frames, &PyTuple_Type, &names, &blocks, &PyTuple_Type, &bounds,
                          &key_growth, &is_checked, &has_helper))
        return NULL;
    size_t rows = (size_t)PyTuple_Size(kinds), count = (size_t)blocks.len / sizeof(Block);
    table = (Table){PyMem_Calloc(count, sizeof(Block)), PyMem_Calloc(2 * count, sizeof(Text)), count,
                    key_growth, PyMem_Calloc(rows, sizeof(Wanted)), is_checked};
    Frames *distinct = PyMem_Calloc(rows, sizeof *distinct);
    if (!table.blocks || !table.bounds || !table.wanted || !distinct) {
        PyErr_NoMemory();
    } else if (require((size_t)PyTuple_Size(frames) == rows && (size_t)PyTuple_Size(names) == rows &&
                           (size_t)PyTuple_Size(bounds) == 2 * count,
                       "each kind must have frames and a name, and each block two bounds") &&
               read_wanted(frames, names, table.wanted, distinct) && read_bounds(bounds, table.bounds)) {
        memcpy(table.blocks, blocks.buf, count * sizeof(Block));
        result = make_and_fill(&job, kinds, has_helper);
    }
    PyMem_Free(table.blocks);
    PyMem_Free(table.bounds);
    PyMem_Free(table.wanted);
    PyMem_Free(distinct);
    PyBuffer_Release(&blocks);
    return result;
}
#endif

SHARED PyMethodDef reading_methods[] = {
#ifndef _WIN32
    {"read_arrays", read_arrays, METH_VARARGS, NULL},
    {"read_records", read_records, METH_VARARGS, NULL},
#endif
    {NULL, NULL, 0, NULL},
};
