"""Tiled pairwise summation, and its subquadratic alternatives: the Cantor expansion and sorted sums.

A summand is compiled to a short program (see _native/program.pxi). Its leaf steps fill a tile from two blocks of rows
with distances, inner products, or the values of a plugin's function. Its other steps are element-wise, and each is one
vectorized loop over a cache-resident tile. `run_job` runs the program on every tile of one rectangle of pairs, or of
its upper triangle, and passes each finished tile to a sink, which reduces it, multiplies by it or stores it. Kernels
and operations are therefore independent of each other.

All code here is serial and runs without the GIL; _engine/ distributes the rectangles to threads. This file is the
baseline build. _native/avx2.pyx and avx512.pyx compile it again for wider vectors.
"""

cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport INFINITY, M_LN2, M_LOG2E, NAN, fabs, isfinite, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memmove, memset, strcmp
from scipy.linalg.cython_blas cimport dgemm, dsyrk, sgemm, ssyrk

from ustatx.capi cimport (
    USTATX_API_CAPSULE, USTATX_API_MAJOR, USTATX_API_MINOR, USTATX_BAD_ARGUMENT, USTATX_KERNEL_FAILED,
    USTATX_NO_MEMORY, USTATX_NOT_FINITE, USTATX_OK, USTATX_PROFILE_CAPSULE, USTATX_TILE_CAPSULE,
    ustatx_api, ustatx_kernel, ustatx_profile, ustatx_rows, ustatx_sums, ustatx_tile,
)

import numpy as np

cnp.import_array()

include "_native/job.pxi"
include "_native/blas.pxi"
include "_native/elementwise.pxi"
include "_native/packing.pxi"
include "_native/wide_rows.pxi"
include "_native/sparse_rows.pxi"
include "_native/metrics.pxi"
include "_native/callbacks.pxi"
include "_native/sign_forms.pxi"
include "_native/sinks.pxi"
include "_native/tile_loop.pxi"
include "_native/arrays.pxi"
include "_native/program.pxi"
include "_native/operations.pxi"
include "_native/groups.pxi"
include "_native/permuted_products.pxi"
include "_native/cantor.pxi"
include "_native/sorted_sums.pxi"
include "_native/scan.pxi"
include "_native/capi.pxi"
