/* The two threads that filling.h describes. */

#include "native.h"

#ifndef _WIN32 /* which has no pread */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "filling.h"
#include "kinds.h"

size_t read_at(int file, uint8_t *buffer, size_t size, uint64_t offset) {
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

static void *fill_parts(void *given) {
    Job *job = given;
    uint8_t *buffer = malloc(job->buffer_size);
    while (buffer) {
        size_t first, stop;
        pthread_mutex_lock(&job->lock);
        while (first = job->taken, (stop = job->end_of_part(job, first)) == first && !job->is_all_made)
            pthread_cond_wait(&job->has_more, &job->lock);
        job->taken = stop;
        pthread_mutex_unlock(&job->lock);
        if (first == stop) break;
        job->fill(job, first, stop, buffer);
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

#ifdef __GLIBC__
#define POPULATE_WRITE 23 /* MADV_POPULATE_WRITE, which Linux before 5.14 refuses harmlessly */
#define MAX_GROWTH (1 << 20)

/* If the heap has grown for `data`, maps its new pages in one call, as the next arrays will fill
 * them. A fault for each page would take longer than making the arrays. Returns the heap's end. */
static uintptr_t map_new_heap(const void *data, uintptr_t former_end) {
    uintptr_t end = (uintptr_t)sbrk(0), start = (uintptr_t)data;
    if (end != former_end && start < end && end - start <= MAX_GROWTH) {
        start -= start % (uintptr_t)getpagesize();
        madvise((void *)start, end - start, POPULATE_WRITE);
    }
    return end;
}
#else
#define map_new_heap(data, former_end) (former_end)
#endif

/* Until the job is over, `arrays` is the only holder of each array, and no Python code sees it. */
static bool run(Job *job, PyObject *kinds, PyObject **arrays, bool has_helper) {
    pthread_t helper;
    has_helper = has_helper && pthread_create(&helper, NULL, fill_parts, job) == 0;
    size_t row = 0, count = (size_t)PyTuple_Size(kinds);
    PyObject *last = NULL;
    Kind kind = {0};
    uintptr_t heap_end = 0;
    for (uint64_t size = 0; row < count; row++) {
        PyObject *pair = PyTuple_GetItem(kinds, (Py_ssize_t)row);
        if ((pair != last && !read_kind(last = pair, &kind)) || !(arrays[row] = empty_array(&kind)))
            break;
        job->rows[row] = (Row){PyArray_DATA((PyArrayObject *)arrays[row]), kind.size, false};
        heap_end = map_new_heap(job->rows[row].data, heap_end);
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

/* An array that has not been filled holds whatever was in its memory, so it is not given out. */
static PyObject *results(const Row *rows, PyObject **arrays, Py_ssize_t count) {
    PyObject *list = PyList_New(count), *flags = PyBytes_FromStringAndSize(NULL, count);
    char *is_filled = list && flags ? PyBytes_AsString(flags) : NULL;
    for (Py_ssize_t row = 0; is_filled && row < count; row++) {
        is_filled[row] = rows[row].is_filled;
        PyList_SetItem(list, row, Py_NewRef(is_filled[row] ? arrays[row] : Py_None));
    }
    PyObject *both = is_filled ? PyTuple_Pack(2, list, flags) : NULL;
    Py_XDECREF(list);
    Py_XDECREF(flags);
    return both;
}

PyObject *make_and_fill(Job *job, PyObject *kinds, bool has_helper) {
    if (PyArray_ImportNumPyAPI() < 0) return NULL;
    Py_ssize_t count = PyTuple_Size(kinds);
    PyObject *result = NULL, **arrays = PyMem_Calloc((size_t)count, sizeof *arrays);
    job->rows = PyMem_Calloc((size_t)count, sizeof *job->rows);
    job->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    job->has_more = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    if (!arrays || !job->rows)
        PyErr_NoMemory();
    else if (run(job, kinds, arrays, has_helper))
        result = results(job->rows, arrays, count);
    for (Py_ssize_t row = 0; arrays && row < count; row++) Py_XDECREF(arrays[row]);
    PyMem_Free(arrays);
    PyMem_Free(job->rows);
    pthread_mutex_destroy(&job->lock);
    pthread_cond_destroy(&job->has_more);
    return result;
}
#endif
