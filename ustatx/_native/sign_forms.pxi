# Computes s'Us for many sign vectors s, stored as bits. This replaces a matrix product in permutation tests and wild
# bootstraps.
#
# Four rows have only 16 sign combinations, so the 16 signed sums are tabulated for each four rows of a column strip. A
# vector then costs one addition for every four rows, where a matrix product needs four multiply-adds.

cdef enum:
    STRIP_WIDTH = 32  # columns
    TABLE_COUNT = 8  # 8 tables of 16 entries cover 32 rows, and fill most of the L1 cache
    SIGN_BATCH_SIZE = 1024  # sign vectors whose accumulators fit in the L2 cache


cdef void build_sign_tables(
    const double* values, Py_ssize_t row_count, Py_ssize_t stride, unaliased tables,
) noexcept nogil:
    """Entry e of a table adds the rows whose bit in e is set, and subtracts the other rows."""
    cdef Py_ssize_t table, bit, entry, j
    cdef double value
    for table in range(TABLE_COUNT):
        memset(tables, 0, STRIP_WIDTH * sizeof(double))
        for bit in range(4):
            for entry in range(1 << bit):
                for j in range(STRIP_WIDTH):
                    value = values[(4 * table + bit) * stride + j] if 4 * table + bit < row_count else 0
                    tables[(entry + (1 << bit)) * STRIP_WIDTH + j] = tables[entry * STRIP_WIDTH + j] + value
                    tables[entry * STRIP_WIDTH + j] -= value
        tables += 16 * STRIP_WIDTH


cdef void add_table_entries(
    const double* tables, const uint32_t* signs, Py_ssize_t vector_count, unaliased sums,
) noexcept nogil:
    cdef const double* entries[TABLE_COUNT]
    cdef Py_ssize_t vector, table, j
    for vector in range(vector_count):
        for table in range(TABLE_COUNT):
            entries[table] = tables + (16 * table + ((signs[vector] >> (4 * table)) & 15)) * STRIP_WIDTH
        for j in range(STRIP_WIDTH):
            sums[vector * STRIP_WIDTH + j] += (
                ((entries[0][j] + entries[1][j]) + (entries[2][j] + entries[3][j]))
                + ((entries[4][j] + entries[5][j]) + (entries[6][j] + entries[7][j])))


cdef void apply_column_signs(
    unaliased sums, const uint32_t* signs, Py_ssize_t vector_count, double* forms,
) noexcept nogil:
    """Add each vector's signed column sums to its quadratic form, and reset `sums` to zero."""
    cdef double[STRIP_WIDTH] signed_sums
    cdef uint64_t word
    cdef Py_ssize_t vector, j
    for vector in range(vector_count):
        word = signs[vector]
        for j in range(STRIP_WIDTH):
            signed_sums[j] = sums[vector * STRIP_WIDTH + j] if (word >> j) & 1 else -sums[vector * STRIP_WIDTH + j]
            sums[vector * STRIP_WIDTH + j] = 0
        forms[vector] += sum_lanes(signed_sums)


cdef void add_sign_forms(
    const Tile* tile, const double* values, const uint32_t* row_signs, const uint32_t* column_signs,
    Py_ssize_t vector_count, double* tables, double* sums, double* forms,
) noexcept nogil:
    """The sign arrays have shape (words, vector_count), with 32 rows per word. `sums` is zero on entry and on exit."""
    cdef Py_ssize_t batch, batch_start, batch_size, strip, word
    for batch in range(round_up(vector_count, SIGN_BATCH_SIZE) // SIGN_BATCH_SIZE):
        batch_start = batch * SIGN_BATCH_SIZE
        batch_size = min(SIGN_BATCH_SIZE, vector_count - batch_start)
        for strip in range(round_up(tile.column_count, STRIP_WIDTH) // STRIP_WIDTH):
            for word in range(round_up(tile.row_count, 32) // 32):
                if tile.is_triangle and tile.row_start + 32 * word >= tile.column_start + STRIP_WIDTH * (strip + 1):
                    break
                build_sign_tables(values + 32 * word * tile.width + STRIP_WIDTH * strip, tile.row_count - 32 * word,
                                  tile.width, tables)
                add_table_entries(
                    tables, row_signs + (tile.row_start // 32 + word) * vector_count + batch_start, batch_size, sums)
            apply_column_signs(sums, column_signs + (tile.column_start // 32 + strip) * vector_count + batch_start,
                               batch_size, forms + batch_start)


def compute_signed_sums(const double[:, ::1] values, const uint32_t[:, ::1] signs):
    """Return out[i, v], the sum of row i of `values` with the signs of vector v."""
    cdef Py_ssize_t row_count = values.shape[0], column_count = values.shape[1], vector_count = signs.shape[1], strip
    cdef Py_ssize_t word, strip_size, i, j
    cdef Py_ssize_t strip_count = round_up(row_count, STRIP_WIDTH) // STRIP_WIDTH
    cdef double[:, ::1] out = np.empty((row_count, vector_count))
    buffer = np.empty((32 + 16 * TABLE_COUNT + vector_count) * STRIP_WIDTH + 8)
    cdef double* transposed = <double*>round_up(<size_t>get_data(buffer), 64)
    cdef double* tables = transposed + 32 * STRIP_WIDTH
    cdef double* sums = tables + 16 * TABLE_COUNT * STRIP_WIDTH
    with nogil:
        for strip in range(strip_count):
            strip_size = min(STRIP_WIDTH, row_count - strip * STRIP_WIDTH)
            memset(sums, 0, vector_count * STRIP_WIDTH * sizeof(double))
            memset(transposed, 0, 32 * STRIP_WIDTH * sizeof(double))
            for word in range(signs.shape[0]):
                for j in range(strip_size):
                    for i in range(min(32, column_count - 32 * word)):
                        transposed[i * STRIP_WIDTH + j] = values[strip * STRIP_WIDTH + j, 32 * word + i]
                build_sign_tables(transposed, column_count - 32 * word, STRIP_WIDTH, tables)
                add_table_entries(tables, &signs[word, 0], vector_count, sums)
            for j in range(strip_size):
                for i in range(vector_count):
                    out[strip * STRIP_WIDTH + j, i] = sums[i * STRIP_WIDTH + j]
    return np.asarray(out)
