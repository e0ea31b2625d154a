# Sums over pairs of sorted numbers, in O(n log n).

cdef enum:
    COLUMN_BATCH_SIZE = 4  # weight columns that are processed together
    SUM_BLOCK_SIZE = 1024  # terms in one partial sum; adding partial sums to the total bounds the rounding error


def sum_sorted_distances(const double[::1] x, const double[::1] y, double multiplier):
    """Return the sums of multiplier |a - b| over the ordered pairs within x, within y, and between x and y.

    Both samples are sorted. Each gap between adjacent values is counted once for each pair that spans it, so there is
    no cancellation.
    """
    cdef Py_ssize_t x_size = x.shape[0], y_size = y.shape[0], i = 0, j = 0, _
    cdef double within_x = 0, within_y = 0, between = 0, partial_x, partial_y, partial_between, gap, next_x, next_y
    cdef double previous = select_min(x[0], y[0] if y_size else x[0])
    with nogil:
        while i + j < x_size + y_size:
            partial_x = partial_y = partial_between = 0
            for _ in range(min(SUM_BLOCK_SIZE, x_size + y_size - i - j)):
                next_x, next_y = x[i] if i < x_size else INFINITY, y[j] if j < y_size else INFINITY
                gap, previous = (select_min(next_x, next_y) - previous) * multiplier, select_min(next_x, next_y)
                partial_x += gap * (i * (x_size - i))
                partial_y += gap * (j * (y_size - j))
                partial_between += gap * (i * (y_size - j) + j * (x_size - i))
                i, j = i + (next_x <= next_y), j + (next_x > next_y)
            within_x, within_y, between = within_x + partial_x, within_y + partial_y, between + partial_between
    return 2 * within_x, 2 * within_y, between


def add_signed_sums(const double[:, ::1] weights, const cnp.intp_t[::1] order, double factor, double[:, ::1] out):
    """Add to out[c, i] `factor` times the sum of weights[c] before row i in `order` minus the sum after it."""
    cdef Py_ssize_t row_count = order.shape[0], column, block, k
    cdef double[::1] sorted_weights = np.empty(row_count)
    cdef double total, prefix_sum, block_sum
    with nogil:
        for column in range(weights.shape[0]):
            for k in range(row_count):
                sorted_weights[k] = weights[column, order[k]]
            total, prefix_sum = pairwise_sum(&sorted_weights[0], row_count), 0
            for block in range(round_up(row_count, SUM_BLOCK_SIZE) // SUM_BLOCK_SIZE):
                block_sum = 0
                for k in range(block * SUM_BLOCK_SIZE, min(row_count, (block + 1) * SUM_BLOCK_SIZE)):
                    out[column, order[k]] += factor * (2 * (prefix_sum + block_sum) + sorted_weights[k] - total)
                    block_sum += sorted_weights[k]
                prefix_sum += block_sum


cdef inline void query_and_insert(
    Py_ssize_t width, Py_ssize_t rank, Py_ssize_t rank_count, const double* weights, unaliased lower_sums,
    unaliased tree,
) noexcept nogil:
    """Add the tree's sums over lower ranks to `lower_sums`, then insert `weights` at `rank` < `rank_count`.

    This performs the counting of a merge sort one row at a time: for each range of 2^(l+1) ranks, level l of the tree
    holds the running sum of the lower half. No row is moved, and no branch depends on the data.
    """
    cdef double is_upper_half
    cdef Py_ssize_t column
    while rank_count > 1:
        is_upper_half, rank, rank_count = rank & 1, rank >> 1, (rank_count + 1) >> 1
        for column in range(width):
            lower_sums[column] += is_upper_half * tree[rank * width + column]
            tree[rank * width + column] += (1 - is_upper_half) * weights[column]
        tree += rank_count * width


cdef struct RankBuckets:
    # A bucket holds SUM_BLOCK_SIZE ranks, so that the within-bucket and between-bucket trees both stay in cache.
    Py_ssize_t row_count, rank_count, bucket_count
    const cnp.intp_t* ranks
    cnp.intp_t* sorted_indices  # the index of each row after sorting by bucket
    cnp.intp_t* bucket_ends
    int32_t* local_ranks  # in sorted order
    double* values  # in sorted order
    double* tree


cdef inline void sum_lower_ranks(
    Py_ssize_t width, const RankBuckets* buckets, const double* weights, Py_ssize_t column_count, double* out,
) noexcept nogil:
    """Process `column_count` vectors of weights, padded to `width`, which is a constant so that the loops unroll."""
    cdef double[COLUMN_BATCH_SIZE] row_weights, lower_sums
    cdef double* values = buckets.values
    cdef Py_ssize_t row_count = buckets.row_count, local_rank_count = min(SUM_BLOCK_SIZE, buckets.rank_count), start = 0
    cdef Py_ssize_t bucket, k, column
    for k in range(row_count):
        for column in range(width):
            values[buckets.sorted_indices[k] * width + column] = weights[min(column, column_count - 1) * row_count + k]
    for bucket in range(buckets.bucket_count):
        memset(buckets.tree, 0, (local_rank_count + 64) * width * sizeof(double))
        for k in range(start, buckets.bucket_ends[bucket]):
            for column in range(width):
                row_weights[column], lower_sums[column] = values[k * width + column], 0
            query_and_insert(width, buckets.local_ranks[k], local_rank_count, row_weights, lower_sums, buckets.tree)
            for column in range(width):
                values[k * width + column] = lower_sums[column]
        start = buckets.bucket_ends[bucket]
    memset(buckets.tree, 0, (buckets.bucket_count + 64) * width * sizeof(double))
    for k in range(row_count):
        for column in range(width):
            row_weights[column] = weights[min(column, column_count - 1) * row_count + k]
            lower_sums[column] = values[buckets.sorted_indices[k] * width + column]
        query_and_insert(width, <size_t>buckets.ranks[k] // SUM_BLOCK_SIZE, buckets.bucket_count, row_weights,
                         lower_sums, buckets.tree)
        for column in range(column_count):
            out[column * row_count + k] = lower_sums[column]


def compute_dominance_sums(const double[:, ::1] weights, const cnp.intp_t[::1] ranks, Py_ssize_t rank_count):
    """Return out[c, k], the sum of weights[c, j] over j < k with ranks[j] < ranks[k] < `rank_count`."""
    cdef Py_ssize_t column_count = weights.shape[0], row_count = ranks.shape[0]
    cdef Py_ssize_t bucket_count = round_up(rank_count, SUM_BLOCK_SIZE) // SUM_BLOCK_SIZE
    cdef Py_ssize_t width = 1 if column_count == 1 else COLUMN_BATCH_SIZE, column = 0, k
    cdef double[:, ::1] out = np.empty((column_count, row_count))
    sorted_indices, bucket_ends = np.empty(row_count, np.intp), np.zeros(bucket_count + 1, np.intp)
    local_ranks = np.empty(row_count, np.int32)
    values, tree = np.empty(row_count * width), np.empty((max(SUM_BLOCK_SIZE, bucket_count) + 64) * width)
    cdef RankBuckets buckets = RankBuckets(row_count, rank_count, bucket_count, &ranks[0],
                                           <cnp.intp_t*>get_data(sorted_indices), <cnp.intp_t*>get_data(bucket_ends),
                                           <int32_t*>get_data(local_ranks), <double*>get_data(values),
                                           <double*>get_data(tree))
    with nogil:
        for k in range(row_count):
            buckets.bucket_ends[ranks[k] // SUM_BLOCK_SIZE + 1] += 1
        for k in range(bucket_count):
            buckets.bucket_ends[k + 1] += buckets.bucket_ends[k]
        for k in range(row_count):
            buckets.sorted_indices[k] = buckets.bucket_ends[ranks[k] // SUM_BLOCK_SIZE]
            buckets.bucket_ends[ranks[k] // SUM_BLOCK_SIZE] += 1
            buckets.local_ranks[buckets.sorted_indices[k]] = ranks[k] % SUM_BLOCK_SIZE
        while column < column_count:
            if width == 1:
                sum_lower_ranks(1, &buckets, &weights[column, 0], 1, &out[column, 0])
            else:
                sum_lower_ranks(COLUMN_BATCH_SIZE, &buckets, &weights[column, 0],
                                min(COLUMN_BATCH_SIZE, column_count - column), &out[column, 0])
            column += width
    return np.asarray(out)


def sum_ordered_products(const double[:, ::1] left, const double[:, ::1] right):
    """Return out[l, r], the sum over j < k of left[l, k] right[r, j]."""
    cdef double[:, ::1] out = np.zeros((left.shape[0], right.shape[0]))
    cdef double[SUM_BLOCK_SIZE] prefix_sums
    cdef double prefix_sum, block_sum
    cdef Py_ssize_t length = left.shape[1], right_index, left_index, block, size, k
    with nogil:
        for right_index in range(right.shape[0]):
            prefix_sum = 0
            for block in range(round_up(length, SUM_BLOCK_SIZE) // SUM_BLOCK_SIZE):
                size, block_sum = min(SUM_BLOCK_SIZE, length - block * SUM_BLOCK_SIZE), 0
                for k in range(size):
                    prefix_sums[k] = prefix_sum + block_sum
                    block_sum += right[right_index, block * SUM_BLOCK_SIZE + k]
                prefix_sum += block_sum
                for left_index in range(left.shape[0]):
                    out[left_index, right_index] += compute_dot(
                        <double*>&left[left_index, block * SUM_BLOCK_SIZE], prefix_sums, size)
    return np.asarray(out)
