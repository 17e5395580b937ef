/* One entry of a table's block. containers/block.py draws the layout. */

/* Whether `a` sorts after `b`. */
INLINE bool follows(const uint8_t *a, size_t a_size, const uint8_t *b, size_t b_size) {
    int order = memcmp(a, b, a_size < b_size ? a_size : b_size);
    return order ? order > 0 : a_size > b_size;
}

typedef struct {
    size_t shared, tail_size, size; /* of the key's two parts, and of the value */
    const uint8_t *tail, *value;
} Entry;

/* Reads the entry at `*at` and steps past it, if it is whole and its key follows the `last`. */
INLINE bool read_entry(const uint8_t *data, size_t size, size_t *at, const uint8_t *last,
                       size_t last_size, bool is_first, Entry *entry) {
    uint64_t head[3];
    for (int i = 0; i < 3; i++) {
        int used = read_varint(data + *at, size - *at, &head[i]);
        if (used <= 0 || used == LONGEST) return false;
        *at += (size_t)used;
    }
    uint64_t shared = head[0], tail = head[1], value = head[2];
    if (tail > size - *at || value > size - *at - tail || shared > last_size) return false;
    *entry = (Entry){shared, tail, value, data + *at, data + *at + tail};
    *at += tail + value;
    return is_first || follows(entry->tail, tail, last + shared, last_size - shared);
}
