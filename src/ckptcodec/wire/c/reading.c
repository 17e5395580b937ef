/* Many small arrays, read from a file and checked.
 *
 * Making an array needs the GIL, and filling it does not. So this thread makes the arrays, a part at
 * a time, while a second thread fills the parts that are made. Threads of Python's would lose more
 * by handing the GIL back and forth than a part takes.
 */

#include "native.h"

#ifndef _WIN32 /* which has no pread */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "columns.h"
#include "kinds.h"

#define PART (512 << 10) /* bytes of arrays that change hands at a time */
#define MAX_GAP 4096     /* that is read over, since another call would cost more */
#define MAX_OFFSET ((uint64_t)INT64_MAX / 2)

typedef struct {
    char *data;
    uint64_t offset, size;
    uint32_t crc;
} Wanted;

typedef struct {
    int file;
    size_t read_size;
    bool is_checked;
    Wanted *rows;
    char *is_done;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t has_more;
    size_t made, taken;
    bool is_all_made;
} Job;

/* Returns how many bytes it has read, which are fewer at the file's end or after an error. */
static size_t read_at(int file, uint8_t *buffer, size_t size, uint64_t offset) {
    size_t done = 0;
    while (done < size) {
        ssize_t count = pread(file, buffer + done, size - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            break;
    }
    return done;
}

/* Fills rows from `first` on, as many as one read takes. Returns the next. */
static size_t fill_run(const Job *job, size_t first, size_t stop, uint8_t *buffer) {
    const Wanted *rows = job->rows;
    uint64_t start = rows[first].offset, end = start;
    size_t next = first;
    for (; next < stop && rows[next].offset <= MAX_OFFSET; next++) {
        uint64_t its_end = rows[next].offset + rows[next].size;
        if (rows[next].offset - end > MAX_GAP || its_end - start > job->read_size) break;
        end = its_end;
    }
    end = start + read_at(job->file, buffer, end - start, start);
    for (size_t row = first, count; row < next; row += ABREAST) {
        Summed runs[ABREAST];
        for (count = 0; count < ABREAST && row + count < next; count++) {
            const Wanted *each = &rows[row + count];
            if (each->offset + each->size > end) break;
            runs[count] = (Summed){buffer + (each->offset - start), each->size};
        }
        if (job->is_checked) masked_crcs(runs, count);
        for (size_t j = 0; j < count; j++) {
            memcpy(rows[row + j].data, runs[j].data, runs[j].size);
            job->is_done[row + j] = !job->is_checked || runs[j].crc == rows[row + j].crc;
        }
    }
    return next > first ? next : first + 1;
}

static void *fill_parts(void *given) {
    Job *job = given;
    uint8_t *buffer = malloc(job->read_size);
    while (buffer) {
        pthread_mutex_lock(&job->lock);
        while (job->taken == job->made && !job->is_all_made)
            pthread_cond_wait(&job->has_more, &job->lock);
        size_t first = job->taken;
        for (uint64_t size = 0; job->taken < job->made && size < PART;)
            size += job->rows[job->taken++].size;
        size_t stop = job->taken;
        pthread_mutex_unlock(&job->lock);
        if (first == stop) break;
        while (first < stop) first = fill_run(job, first, stop, buffer);
    }
    free(buffer);
    return NULL;
}

static void hand_over(Job *job, size_t made, bool is_all_made) {
    pthread_mutex_lock(&job->lock);
    job->made = made;
    job->is_all_made = is_all_made;
    pthread_mutex_unlock(&job->lock);
    pthread_cond_signal(&job->has_more);
}

/* Until the job is over, `arrays` is the only holder of each array, and no Python code sees it. */
static bool make_and_fill(Job *job, PyObject *kinds, PyObject **arrays, bool has_helper) {
    pthread_t helper;
    has_helper = has_helper && pthread_create(&helper, NULL, fill_parts, job) == 0;
    size_t row = 0, count = (size_t)PyTuple_Size(kinds);
    PyObject *last = NULL;
    Kind kind = {0};
    for (uint64_t size = 0; row < count; row++) {
        PyObject *pair = PyTuple_GetItem(kinds, (Py_ssize_t)row);
        if ((pair != last && !read_kind(last = pair, &kind)) || !(arrays[row] = empty_array(&kind)))
            break;
        job->rows[row].data = PyArray_DATA((PyArrayObject *)arrays[row]);
        job->rows[row].size = kind.size;
        if ((size += kind.size) >= PART) {
            hand_over(job, row + 1, false);
            size = 0;
        }
    }
    hand_over(job, row, true);
    Py_BEGIN_ALLOW_THREADS
    fill_parts(job);
    if (has_helper) pthread_join(helper, NULL);
    Py_END_ALLOW_THREADS
    return row == count;
}

/* An array that has not been filled holds whatever was in its memory, so it becomes None. */
static PyObject *listed(PyObject **arrays, const char *is_done, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t row = 0; list && row < count; row++)
        PyList_SetItem(list, (Py_ssize_t)row, Py_NewRef(is_done[row] ? arrays[row] : Py_None));
    return list ? Py_BuildValue("Ny#", list, is_done, (Py_ssize_t)count) : NULL;
}

static PyObject *read_arrays(PyObject *module, PyObject *args) {
    Job job = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_more = PTHREAD_COND_INITIALIZER};
    PyObject *given, *result = NULL, **arrays = NULL;
    Py_buffer offsets, sums = {0};
    Py_ssize_t read_size;
    int has_helper;
    if (PyArray_ImportNumPyAPI() < 0 ||
        !PyArg_ParseTuple(args, "Oiy*np|y*", &given, &job.file, &offsets, &read_size, &has_helper, &sums))
        return NULL;
    PyObject *kinds = PySequence_Tuple(given);
    size_t count = rows_of(&offsets);
    if (kinds && (!sums.obj || require_same_rows(&offsets, &sums)) &&
        require((size_t)PyTuple_Size(kinds) == count && read_size > 0,
                "each kind must have an offset, and a read a size")) {
        job.read_size = read_size < PART ? (size_t)read_size : PART;
        job.is_checked = sums.obj != NULL;
        job.rows = PyMem_Calloc(count, sizeof *job.rows);
        job.is_done = PyMem_Calloc(count, 1);
        arrays = PyMem_Calloc(count, sizeof *arrays);
        if (!job.rows || !job.is_done || !arrays) PyErr_NoMemory();
    }
    if (!PyErr_Occurred()) {
        for (size_t row = 0; row < count; row++) {
            job.rows[row].offset = cell(&offsets, row);
            job.rows[row].crc = sums.obj ? (uint32_t)cell(&sums, row) : 0;
        }
        if (make_and_fill(&job, kinds, arrays, has_helper)) result = listed(arrays, job.is_done, count);
    }
    for (size_t row = 0; arrays && row < count; row++) Py_XDECREF(arrays[row]);
    PyMem_Free(arrays);
    PyMem_Free(job.rows);
    PyMem_Free(job.is_done);
    pthread_mutex_destroy(&job.lock);
    pthread_cond_destroy(&job.has_more);
    Py_XDECREF(kinds);
    release(&offsets, &sums);
    return result;
}
#endif

SHARED PyMethodDef reading_methods[] = {
#ifndef _WIN32
    {"read_arrays", read_arrays, METH_VARARGS, NULL},
#endif
    {NULL, NULL, 0, NULL},
};
