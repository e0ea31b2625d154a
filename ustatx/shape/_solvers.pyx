"""The inner loops of shape-restricted regression. Each included file describes its algorithm."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from scipy.linalg.cython_lapack cimport dpbtrf, dpbtrs, dptsv

import numpy as np

from ustatx.shape._certificate import ConvergenceError


cdef class Interruptible:
    """Checks for signals once per million work units, since acquiring the GIL at every step would block threads."""

    cdef Py_ssize_t work_since_check

    cdef int poll_signals(self, Py_ssize_t work) except -1 nogil:
        self.work_since_check += work
        if self.work_since_check > 1_000_000:
            self.work_since_check = 0
            with gil:
                PyErr_CheckSignals()
        return 0


include "ties.pxi"
include "prefix_rss.pxi"
include "support_reduction.pxi"
include "linear_splines.pxi"
include "discrete_splines.pxi"
include "splitting.pxi"
include "graph.pxi"
include "grid.pxi"
include "dominance.pxi"
