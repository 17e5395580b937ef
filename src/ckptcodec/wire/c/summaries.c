/* The sums behind `stats` and `diff`, in float64, for each of several runs of values.
 *
 * Each block of values comes from memory once. These loops take only ordinary values: finite, and
 * neither so large nor so small that their squares are at risk. A run with any other is left
 * undone, for numerics/summary.py and numerics/distance.py, which know what to make of it.
 */

#include "native.h"

#include "columns.h"
#include "floats.h"
#include "histogram.h"

#define LARGEST 0x1p400

/* Python reads these by their fields' order. Each field takes eight bytes. */
typedef struct {
    int64_t is_done, zeros;
    double mean, std, norm;
    double deviations; /* squared, and summed */
    Histogram histogram;
} Summary;

typedef struct {
    int64_t is_done, changed;
    double largest, total; /* of the absolute differences */
    double norm, old_norm, new_norm, cosine;
    double step_squares, old_squares, new_squares, dot; /* sums */
    Histogram histogram;                               /* of new - old */
} Distance;

typedef struct {
    Py_buffer old, new, counts; /* there is no `new` for a summary */
    unsigned int old_type, new_type;
    int least_exponent;
    double atol, rtol;
    char *rows;
    bool is_within;
} Job;

/* `is_double` and `is_relative` are constants wherever these are inlined. */
INLINE double value_at(const void *values, size_t i, bool is_double) {
    return is_double ? ((const Double *)values)[i] : ((const Float *)values)[i];
}

INLINE bool is_ordinary(double low, double high) {
    double largest = -low > high ? -low : high;
    return largest == 0 || (largest > 1 / LARGEST && largest < LARGEST);
}

/* No float32 is so tiny that scaling makes it zero. */
INLINE int32_t bin_number(double value, double scale, double first, bool is_double) {
    return (int32_t)((is_double ? bin_of(value, scale) : floor(value * scale)) - first);
}

/* Adds a block to the `seen` values before it. Its deviations are from its own mean, which loses
 * nothing to a large offset. */
INLINE bool summarise(Summary *s, const void *values, size_t count, size_t seen, bool is_double) {
    double low = INFINITY, high = -INFINITY, sum = 0;
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : sum)
    for (size_t i = 0; i < count; i++) {
        double value = value_at(values, i, is_double);
        low = value < low ? value : low;
        high = value > high ? value : high;
        sum += value;
    }
    if (!isfinite(sum) || !is_ordinary(low, high)) return false;
    widen(&s->histogram, low, high);

    int32_t bins[BLOCK];
    double scale = power_of_two(-s->histogram.exponent), first = (double)s->histogram.first;
    double mean = low == high ? low : sum / count, deviations = 0;
    int64_t zeros = 0;
#pragma omp simd reduction(+ : deviations, zeros)
    for (size_t i = 0; i < count; i++) {
        double value = value_at(values, i, is_double);
        deviations += (value - mean) * (value - mean);
        zeros += value == 0;
        bins[i] = bin_number(value, scale, first, is_double);
    }
    count_bins(&s->histogram, bins, count);

    double shift = mean - s->mean, share = (double)count / (seen + count);
    s->zeros += zeros;
    s->mean += shift * share;
    s->deviations += deviations + shift * shift * seen * share;
    return true;
}

/* Every finite float32 is ordinary, so only float64 has to be asked. */
INLINE bool are_ordinary(const Double *values, size_t count) {
    double largest = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++)
        largest = fabs(values[i]) > largest ? fabs(values[i]) : largest;
    return is_ordinary(0, largest);
}

INLINE bool compare(Distance *d, const Job *job, const void *old, const void *new, size_t count,
                    bool is_double, bool is_relative) {
    if (is_double && !(are_ordinary(old, count) && are_ordinary(new, count))) return false;
    double steps[BLOCK];
    double low = INFINITY, high = -INFINITY, old_squares = 0, new_squares = 0, dot = 0;
#pragma omp simd reduction(min : low) reduction(max : high) \
    reduction(+ : old_squares, new_squares, dot)
    for (size_t i = 0; i < count; i++) {
        double a = value_at(old, i, is_double), b = value_at(new, i, is_double);
        double step = steps[i] = b - a;
        low = step < low ? step : low;
        high = step > high ? step : high;
        old_squares += a * a;
        new_squares += b * b;
        dot += a * b;
    }
    if (!isfinite(old_squares + new_squares) || !is_ordinary(low, high)) return false;
    widen(&d->histogram, low, high);

    int32_t bins[BLOCK];
    double scale = power_of_two(-d->histogram.exponent), first = (double)d->histogram.first;
    double atol = job->atol, rtol = job->rtol, total = 0, step_squares = 0;
    int64_t changed = 0;
#pragma omp simd reduction(+ : total, step_squares, changed)
    for (size_t i = 0; i < count; i++) {
        /* The fabs keeps the product from being fused with the sum, and so rounded otherwise. */
        double step = steps[i], more = is_relative ? fabs(rtol * value_at(old, i, is_double)) : 0;
        changed += fabs(step) > (is_relative ? atol + more : atol);
        total += fabs(step);
        step_squares += step * step;
        bins[i] = bin_number(step, scale, first, is_double);
    }
    count_bins(&d->histogram, bins, count);

    d->changed += changed;
    d->total += total;
    d->step_squares += step_squares;
    d->old_squares += old_squares;
    d->new_squares += new_squares;
    d->dot += dot;
    return true;
}

/* ---- Runs ---- */

INLINE const void *block_at(const Py_buffer *values, FloatType type, size_t first, size_t count,
                            float *scratch) {
    return as_float32((const char *)values->buf + first * width_of(type), type, count, scratch);
}

INLINE void summarise_run(const Job *job, size_t start, size_t length, size_t row) {
    Summary s = {.is_done = true, .histogram = empty_histogram(job->least_exponent)};
    for (size_t seen = 0; seen < length && s.is_done; seen += BLOCK) {
        float scratch[BLOCK];
        size_t count = length - seen < BLOCK ? length - seen : BLOCK;
        const void *values = block_at(&job->old, job->old_type, start + seen, count, scratch);
        s.is_done = job->old_type == FLOAT64 ? summarise(&s, values, count, seen, true)
                                             : summarise(&s, values, count, seen, false);
    }
    s.std = sqrt(s.deviations / length);
    s.norm = sqrt(s.deviations + length * s.mean * s.mean);
    memcpy(job->rows + row * sizeof s, &s, sizeof s);
}

INLINE void compare_run(const Job *job, size_t start, size_t length, size_t row) {
    Distance d = {.is_done = true, .histogram = empty_histogram(job->least_exponent)};
    for (size_t seen = 0; seen < length && d.is_done; seen += BLOCK) {
        float scratch[2][BLOCK];
        size_t count = length - seen < BLOCK ? length - seen : BLOCK;
        const void *old = block_at(&job->old, job->old_type, start + seen, count, scratch[0]);
        const void *new = block_at(&job->new, job->new_type, start + seen, count, scratch[1]);
        d.is_done = job->old_type == FLOAT64 ? compare(&d, job, old, new, count, true, true)
                    : job->rtol              ? compare(&d, job, old, new, count, false, true)
                                             : compare(&d, job, old, new, count, false, false);
    }
    d.largest = fmax(fabs(d.histogram.low), fabs(d.histogram.high));
    d.norm = sqrt(d.step_squares);
    d.old_norm = sqrt(d.old_squares);
    d.new_norm = sqrt(d.new_squares);
    d.cosine = d.old_norm && d.new_norm ? d.dot / (d.old_norm * d.new_norm) : 0;
    memcpy(job->rows + row * sizeof d, &d, sizeof d);
}

INLINE void each_run(Job *job) {
    size_t start = 0, total = job->old.len / width_of(job->old_type);
    job->is_within = true;
    for (size_t row = 0; row < rows_of(&job->counts); row++) {
        size_t length = cell(&job->counts, row);
        job->is_within = length <= total - start;
        if (!job->is_within) return;
        if (job->new.obj) compare_run(job, start, length, row);
        else summarise_run(job, start, length, row);
        start += length;
    }
}

KERNEL(run_all, each_run, Job)

static bool require_valid(const Job *job) {
    bool are_alike =
        !job->new.obj ||
        (job->new_type <= FLOAT64 && (job->old_type == FLOAT64) == (job->new_type == FLOAT64) &&
         job->old.len / width_of(job->old_type) == job->new.len / width_of(job->new_type));
    return require(job->old_type <= FLOAT64 && are_alike, "the types or lengths do not fit") &&
           require(job->least_exponent >= -1022 && job->least_exponent <= 1022,
                   "the exponent is out of range");
}

static PyObject *rows_for(Job *job, size_t row_size) {
    PyObject *rows = NULL;
    if (require_valid(job) &&
        (rows = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(rows_of(&job->counts) * row_size)))) {
        job->rows = PyBytes_AsString(rows);
        run_all(job);
        if (!require(job->is_within, "the runs are longer than the values")) Py_CLEAR(rows);
    }
    release(&job->old, &job->new, &job->counts);
    return rows;
}

static PyObject *summaries(PyObject *module, PyObject *args) {
    Job job = {0};
    if (!PyArg_ParseTuple(args, "y*Iy*i", &job.old, &job.old_type, &job.counts,
                          &job.least_exponent))
        return NULL;
    return rows_for(&job, sizeof(Summary));
}

static PyObject *distances(PyObject *module, PyObject *args) {
    Job job = {0};
    if (!PyArg_ParseTuple(args, "y*Iy*Iy*idd", &job.old, &job.old_type, &job.new, &job.new_type,
                          &job.counts, &job.least_exponent, &job.atol, &job.rtol))
        return NULL;
    return rows_for(&job, sizeof(Distance));
}

SHARED PyMethodDef summary_methods[] = {
    {"summaries", summaries, METH_VARARGS, NULL},
    {"distances", distances, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
