/* Making many small arrays on this thread, while a second thread fills them from a file.
 *
 * Making an array needs the GIL, and filling it does not. Threads of Python's would lose more by
 * handing the GIL back and forth than a part of the work takes.
 */

#include <pthread.h>

#define PART (512 << 10) /* bytes of arrays that change hands at a time */
#define MAX_OFFSET ((uint64_t)INT64_MAX / 2)

typedef struct {
    char *data;
    size_t size;
    bool is_filled;
} Row;

typedef struct Job {
    int file;
    size_t buffer_size;
    /* Where the part that starts at row `first` ends, or `first` if its arrays are not made yet. */
    size_t (*end_of_part)(const struct Job *, size_t first);
    /* It runs without the GIL, so it may look only at plain memory. */
    void (*fill)(const struct Job *, size_t first, size_t stop, uint8_t *buffer);
    const void *plan; /* for those two */
    Row *rows;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t has_more;
    size_t made, taken;
    bool is_all_made;
} Job;

/* `kinds` is a tuple. Returns the arrays, with None for each that is not filled, and their flags. */
SHARED PyObject *make_and_fill(Job *job, PyObject *kinds, bool has_helper);

/* Returns how many bytes it has read, which are fewer at the file's end or after an error. */
SHARED size_t read_at(int file, uint8_t *buffer, size_t size, uint64_t offset);
