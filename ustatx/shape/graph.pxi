# The best upper set of any order is one side of a minimum cut, found by the push-relabel algorithm.
#
# A node starts with the excess w (y - mean). Edges have infinite capacity upward, and residual capacity downward.
# The nodes that cannot reach a deficit are the upper set. No flow crosses that cut, so each side reuses its flow.


cdef struct Arc:
    int32_t head
    int32_t edge  # the edge index, bitwise complemented for a reverse arc


cdef class GraphSplitter(Splitter):
    """`edges` has a row (i, j) for each constraint that i is at most j."""

    cdef Py_ssize_t[::1] arc_start, arc_stop, next_arc  # each node's arcs within its block, and its current arc
    cdef int32_t[:, ::1] arc_storage
    cdef Arc* arcs
    cdef double[::1] flow, excess
    cdef int32_t[::1] distance  # to a deficit; at least the block's size if there is no path to one
    cdef uint8_t[::1] is_queued

    def __init__(self, Py_ssize_t size, const int32_t[:, ::1] edges):
        super().__init__(size)
        cdef int32_t edge, node, end
        degrees = np.bincount(np.ravel(edges), minlength=size)
        self.arc_start = np.cumsum(degrees) - degrees
        self.arc_stop, self.next_arc = np.array(self.arc_start), np.empty(size, np.intp)
        self.arc_storage = np.empty((2 * len(edges) + 1, 2), np.int32)
        self.arcs = <Arc*>&self.arc_storage[0, 0]
        self.flow, self.excess = np.zeros(len(edges)), np.empty(size)
        self.distance, self.is_queued = np.empty(size, np.int32), np.empty(size, np.uint8)
        # Store forward arcs first. Otherwise a large excess oscillates along a chain, in quadratic time.
        for end in range(2):
            for edge in range(edges.shape[0]):
                node = edges[edge, end]
                self.arcs[self.arc_stop[node]] = Arc(edges[edge, 1 - end], ~edge if end else edge)
                self.arc_stop[node] += 1

    cdef int mark_upper_set(self, const int32_t* nodes, Py_ssize_t count, double mean) except -1 nogil:
        cdef Py_ssize_t work = count, p, arc_index, write_index
        cdef int32_t node, edge
        cdef double excess
        for p in range(count):
            node = nodes[p]
            excess = self.w[node] * (self.y[node] - mean)
            for arc_index in range(self.arc_start[node], self.arc_stop[node]):
                edge = self.arcs[arc_index].edge
                excess += self.flow[~edge] if edge < 0 else -self.flow[edge]
            self.excess[node] = excess
            work += self.arc_stop[node] - self.arc_start[node]
        self.poll_signals(work)
        while self.discharge(self.relabel_globally(nodes, count), count, work):
            self.poll_signals(work)
        for p in range(count):
            self.is_upper[nodes[p]] = self.distance[nodes[p]] >= count
        for p in range(count):
            node = nodes[p]
            write_index = self.arc_start[node]
            for arc_index in range(self.arc_start[node], self.arc_stop[node]):
                self.arcs[write_index] = self.arcs[arc_index]
                write_index += self.is_upper[self.arcs[arc_index].head] == self.is_upper[node]
            self.arc_stop[node] = write_index
        return 0

    cdef Py_ssize_t relabel_globally(self, const int32_t* nodes, Py_ssize_t count) noexcept nogil:
        """Search breadth-first from the deficits. List the reached nodes at the end of `scratch`, farthest first."""
        cdef int32_t* queue = &self.scratch[count - 1]
        cdef Py_ssize_t reached = 0, p, arc_index
        cdef int32_t node
        cdef Arc arc
        for p in range(count):
            node = nodes[p]
            self.distance[node], self.is_queued[node], self.next_arc[node] = count, False, self.arc_start[node]
            if self.excess[node] < 0:
                self.distance[node], self.is_queued[node], queue[-reached] = 0, True, node
                reached += 1
        p = 0
        while p < reached < count:
            node = queue[-p]
            for arc_index in range(self.arc_start[node], self.arc_stop[node]):
                arc = self.arcs[arc_index]
                if not self.is_queued[arc.head] and (arc.edge < 0 or self.flow[arc.edge] > 0):
                    self.distance[arc.head], self.is_queued[arc.head] = self.distance[node] + 1, True
                    queue[-reached] = arc.head
                    reached += 1
            p += 1
        return reached

    cdef bint discharge(self, Py_ssize_t queued, Py_ssize_t count, Py_ssize_t budget) noexcept nogil:
        """Push excess towards deficits until `budget` is used up. Return whether any node was active."""
        cdef Py_ssize_t front = count - queued, back = 0, arc_index
        cdef bint was_active = False
        cdef int32_t node, min_distance
        cdef double amount
        cdef Arc arc
        while queued and budget > 0:
            node = self.scratch[front]
            front, queued = front + 1 if front + 1 < count else 0, queued - 1
            self.is_queued[node] = False
            while self.excess[node] > 0 and self.distance[node] < count:
                was_active = True
                if self.next_arc[node] == self.arc_stop[node]:
                    min_distance = count
                    for arc_index in range(self.arc_start[node], self.arc_stop[node]):
                        arc = self.arcs[arc_index]
                        if arc.edge >= 0 or self.flow[~arc.edge] > 0:
                            min_distance = min(min_distance, self.distance[arc.head])
                    self.distance[node], self.next_arc[node] = min_distance + 1, self.arc_start[node]
                    budget -= 1 + self.arc_stop[node] - self.arc_start[node]
                    continue
                arc = self.arcs[self.next_arc[node]]
                if self.distance[arc.head] + 1 != self.distance[node] or (arc.edge < 0 and self.flow[~arc.edge] <= 0):
                    self.next_arc[node] += 1
                    continue
                amount = self.excess[node]
                budget -= 1  # restarting from the farthest node merges excesses on the same path
                if arc.edge < 0:
                    amount = min(amount, self.flow[~arc.edge])
                    self.flow[~arc.edge] -= amount
                else:
                    self.flow[arc.edge] += amount
                self.excess[node] -= amount
                self.excess[arc.head] += amount
                if not self.is_queued[arc.head]:
                    self.scratch[back], self.is_queued[arc.head] = arc.head, True
                    back, queued = back + 1 if back + 1 < count else 0, queued + 1
        return was_active
