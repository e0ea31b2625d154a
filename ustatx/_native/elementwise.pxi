# Element-wise steps. libm's exp and log do not vectorize, so they are implemented as branch-free polynomials.

# Exponent biases, from which `compute_exp2` derives the exponents of 0 and of infinity. They are variables because
# compile-time constants would turn its vector minimum and maximum instructions into slower masks.
cdef double DOUBLE_BIAS = 1023, FLOAT_BIAS = 127
cdef double MAX_DOUBLE = 1.7e308, MAX_FLOAT = 3.4e38


cdef inline real select_min(real x, real y) noexcept nogil:
    return x if x < y else y


cdef inline real select_max(real x, real y) noexcept nogil:
    return x if x > y else y


cdef inline real evaluate_exp2_polynomial(real f) noexcept nogil:
    """Evaluate a Chebyshev fit of (2^f - 1) / f on [-1/2, 1/2], with error below 9e-16 (double) or 8e-9 (float)."""
    cdef real result
    if real is double:
        result = (7.070977866508138e-09 * f + 1.0205905413765595e-07) * f + 1.3215451633221434e-06
        result = (result * f + 1.5252672924850737e-05) * f + 0.00015403530424776529
        result = (result * f + 0.0013333558200794592) * f + 0.009618129107618665
        result = (result * f + 0.05550410866465167) * f + 0.24022650695910075
        return result * f + 0.6931471805599462
    else:
        result = <float>0.0001545316294512069 * f + <float>0.0013390863364671234
        result = (result * f + <float>0.009618082557277852) * f + <float>0.05550357114219078
        return (result * f + <float>0.24022650760568126) * f + <float>0.6931471880262288


cdef void compute_exp2(
    const real* x, real* out, Py_ssize_t size, real scale, real offset, real output_offset,
) noexcept nogil:
    """Compute 2^(scale x + offset) + output_offset, as 2^n (2^f - 1) + (2^n + output_offset).

    With output_offset = -1, this form gives expm1 to full precision. `size` is a multiple of COLUMN_ALIGNMENT. The CPU
    overlaps two short loops better than one long loop.
    """
    cdef real[COLUMN_ALIGNMENT] fractions, powers
    cdef real bias = DOUBLE_BIAS if real is double else FLOAT_BIAS
    # Adding this constant rounds to an integer, and leaves the biased exponent in the low bits.
    cdef real rounding_constant = (6755399441055744.0 if real is double else 12582912.0) + bias
    # Limiting 2^n in the product keeps a negative fraction from giving inf - inf where 2^n overflows.
    cdef real max_power = MAX_DOUBLE if real is double else MAX_FLOAT
    cdef real exponent, rounded, power
    cdef uint64_t bits64
    cdef uint32_t bits32
    cdef Py_ssize_t _, k
    for _ in range(size // COLUMN_ALIGNMENT):
        for k in range(COLUMN_ALIGNMENT):
            # The clamp propagates NaN.
            exponent = select_min(<real>(bias + 1.25), select_max(<real>-bias, <real>(scale * x[k] + offset)))
            rounded = exponent + rounding_constant
            fractions[k] = exponent - (rounded - rounding_constant)
            if real is double:
                memcpy(&bits64, &rounded, 8)
                bits64 <<= 52
                memcpy(&power, &bits64, 8)
            else:
                memcpy(&bits32, &rounded, 4)
                bits32 <<= 23
                memcpy(&power, &bits32, 4)
            powers[k] = power
        for k in range(COLUMN_ALIGNMENT):
            out[k] = (evaluate_exp2_polynomial(fractions[k]) * (fractions[k] * select_min(powers[k], max_power))
                      + (powers[k] + output_offset))
        x += COLUMN_ALIGNMENT
        out += COLUMN_ALIGNMENT


cdef inline double compute_log(double x) noexcept nogil:
    """Write x = 2^n m, with m within a factor sqrt(2) of 1, and use log m = 2 atanh((m - 1) / (m + 1))."""
    cdef uint64_t bits, exponent_bits, sqrt_half_bits = 0x3FE6A09E667F3BCDULL
    cdef double biased_exponent, mantissa, ratio, ratio_squared, series, result
    cdef int k
    memcpy(&bits, &x, 8)
    bits += 0x3FF0000000000000ULL - sqrt_half_bits
    exponent_bits = (bits >> 52) | 0x4330000000000000ULL  # 2^52 + the biased exponent
    bits = (bits & 0x000FFFFFFFFFFFFFULL) + sqrt_half_bits
    memcpy(&biased_exponent, &exponent_bits, 8)
    memcpy(&mantissa, &bits, 8)
    ratio = (mantissa - 1) / (mantissa + 1)
    ratio_squared = ratio * ratio
    series = 2.0 / 19
    for k in range(9):
        series = series * ratio_squared + 2.0 / (17 - 2 * k)
    result = (biased_exponent - (4503599627370496.0 + 1023)) * 0.6931471805599453 + ratio * series
    result = result if x < INFINITY else x
    result = -INFINITY if x == 0 else result
    return NAN if x < 0 else result


cdef inline real compute_sqrt(real x) noexcept nogil:
    if real is double:
        return sqrt(x)
    else:
        return sqrtf(x)


cdef inline bint is_in_safe_range(const double* x, Py_ssize_t size, double scale, double offset) noexcept nogil:
    """Return whether every scale x + offset is positive and far from underflow and overflow, by its exponent bits."""
    cdef uint64_t bits, combined_bits = 0
    cdef double value
    cdef Py_ssize_t k
    for k in range(size):
        value = scale * x[k] + offset
        memcpy(&bits, &value, 8)
        combined_bits |= bits - 0x2000000000000000ULL
    return combined_bits >> 62 == 0


cdef void compute_inverse_sqrt(
    const double* x, double* out, Py_ssize_t size, double scale, double offset, double output_offset,
) noexcept nogil:
    """Compute 1 / sqrt(scale x + offset) + output_offset, twice as fast as a square root and a division.

    Halving the exponent gives an estimate, which is refined to an error of 2e-6 and then to rounding error.
    """
    cdef double[COLUMN_ALIGNMENT] values, estimates
    cdef double value, estimate, z
    cdef uint64_t bits
    cdef Py_ssize_t _, k
    for _ in range(size // COLUMN_ALIGNMENT):
        for k in range(COLUMN_ALIGNMENT):
            value = values[k] = scale * x[k] + offset
            memcpy(&bits, &value, 8)
            bits = 0x5FE6EB50C7B537A9ULL - (bits >> 1)
            memcpy(&estimate, &bits, 8)
            z = value * estimate * estimate
            estimates[k] = estimate * (((-0.312776886 * z + 1.314611384) * z - 2.190893484) * z + 2.189058238)
        for k in range(COLUMN_ALIGNMENT):
            estimate = estimates[k]
            z = 1 - values[k] * estimate * estimate
            out[k] = (estimate * z) * (0.375 * z + 0.5) + (estimate + output_offset)
        x += COLUMN_ALIGNMENT
        out += COLUMN_ALIGNMENT


cdef inline void combine_operands(
    bint is_product, const real* x, const real* y, real* out, Py_ssize_t size,
    real x_scale, real x_offset, real y_scale, real y_offset, real output_offset,
) noexcept nogil:
    """Compute the product of the scaled and offset operands plus `output_offset`, or else their sum.

    The sum ignores `y_offset` and `output_offset`, which the caller adds to `x_offset`.
    """
    cdef Py_ssize_t _, k
    for _ in range(size // COLUMN_ALIGNMENT):
        for k in range(COLUMN_ALIGNMENT):
            out[k] = (
                (x_scale * x[k] + x_offset) * (y_scale * y[k] + y_offset) + output_offset if is_product
                else y_scale * y[k] + (x_scale * x[k] + x_offset))
        x += COLUMN_ALIGNMENT
        y += COLUMN_ALIGNMENT
        out += COLUMN_ALIGNMENT


cdef void run_elementwise(
    const Step* step, const real* x, const real* y, real* out, Py_ssize_t size,
) noexcept nogil:
    cdef real x_scale = step.x_scale, x_offset = step.x_offset, y_scale = step.y_scale, y_offset = step.y_offset
    cdef real output_offset = step.output_offset, one = 1, value
    cdef Py_ssize_t k
    if step.opcode == IDENTITY or step.opcode == PYTHON_PROFILE or step.opcode == C_PROFILE:
        for k in range(size):
            out[k] = (x_scale * x[k] + x_offset) + output_offset
    elif step.opcode == ADD:
        combine_operands(False, x, y, out, size, x_scale, <real>(x_offset + y_offset + output_offset), y_scale,
                         y_offset, output_offset)
    elif step.opcode == MULTIPLY and x_scale == 1 and x_offset == 0 and y_scale == 1 and y_offset == 0:
        # The compiler eliminates these constant scales and offsets.
        combine_operands(True, x, y, out, size, one, <real>-0.0, one, <real>-0.0, output_offset)
    elif step.opcode == MULTIPLY:
        combine_operands(True, x, y, out, size, x_scale, x_offset, y_scale, y_offset, output_offset)
    elif step.opcode == EXP2:
        compute_exp2(x, out, size, x_scale, x_offset, output_offset)
    elif step.opcode == LOG:
        for k in range(size):
            out[k] = compute_log(x_scale * x[k] + x_offset) + output_offset
    elif step.opcode == SQRT:
        for k in range(size):
            out[k] = compute_sqrt(x_scale * x[k] + x_offset) + output_offset
    elif step.opcode == RSQRT:
        if real is double:
            # PANEL_BYTES > 32 selects the builds that have fused multiply-add.
            if PANEL_BYTES > 32 and is_in_safe_range(x, size, x_scale, x_offset):
                compute_inverse_sqrt(x, out, size, x_scale, x_offset, output_offset)
                return
        for k in range(size):
            out[k] = one / compute_sqrt(x_scale * x[k] + x_offset) + output_offset
    elif step.opcode == RECIPROCAL:
        for k in range(size):
            out[k] = one / (x_scale * x[k] + x_offset) + output_offset
    elif step.opcode == ABS:
        for k in range(size):
            out[k] = <real>fabs(x_scale * x[k] + x_offset) + output_offset
    elif step.opcode == SIGN:
        for k in range(size):
            value = x_scale * x[k] + x_offset
            out[k] = (one if value > 0 else -one if value < 0 else value) + output_offset
