"""Fast Fourier transforms of feature maps, and products of their spectra.

A feature map is a float32 array of shape (rows, columns, channels). Each pair of channels is treated as one
complex channel, and all channels are transformed together with SIMD, which is several times faster than a
library FFT of each channel. The pairs need not be separated: the real part of the correlation of two such
maps is the sum of the correlations of their real channels.
"""

import numpy as np

from tracker.core.numeric.jit import ComplexArray, FloatArray, allocate_empty, inline, jit
from tracker.core.numeric.simd import (
    LANES,
    Lanes,
    broadcast_pair,
    load,
    load_scalar,
    reduce_sum,
    round_mantissa,
    store,
    swap_pairs,
)

# The supported side lengths of a map, besides 1.
FFT_LENGTHS: list[int] = sorted(2**twos * 3**threes for twos in range(1, 8) for threes in range(4))

_MAX_LENGTH = FFT_LENGTHS[-1]  # A multiple of every supported length.
_ROOTS_OF_UNITY = np.exp(2j * np.pi * np.arange(_MAX_LENGTH) / _MAX_LENGTH).astype(np.complex64)
_FORWARD = -1
_INVERSE = 1
_STRIP_WIDTH = 4 * LANES


@inline
def multiply_complex(value: Lanes, factor: complex) -> Lanes:
    """Multiply the eight interleaved complex numbers in `value` by the scalar `factor`."""
    return value * factor.real + swap_pairs(value) * broadcast_pair(-factor.imag, factor.imag)


@inline
def _get_twiddle_factor(index: int, sign: int) -> complex:
    root = _ROOTS_OF_UNITY[np.uint64(index)]
    return complex(root.real, root.imag * np.float32(sign))


@inline
def _transform_lines(lines: FloatArray, length: int, width: int, sign: int) -> int:
    """Run a Stockham FFT across `length` lines of `width` floats. Returns the result's offset in `lines`."""
    source = 0
    target = length * width
    remaining = length
    stride = 1
    root_step = _MAX_LENGTH // length
    while remaining > 1:
        radix = 4 if remaining % 4 == 0 else 3 if remaining % 3 == 0 else 2
        # Division by a constant is faster than division by `radix`.
        remaining = remaining // 4 if radix == 4 else remaining // 3 if radix == 3 else remaining // 2
        block_size = stride * width
        input_stride = remaining * block_size
        sine = np.float32(sign * (0.75**0.5 if radix == 3 else 1))
        rotation = broadcast_pair(-sine, sine)
        for group in range(remaining):
            read = source + group * block_size
            write = target + group * radix * block_size
            angle = group * stride * root_step
            root = _get_twiddle_factor(angle, sign)
            if radix == 4:
                root_squared = _get_twiddle_factor(2 * angle, sign)
                root_cubed = _get_twiddle_factor(3 * angle, sign)
                for offset in range(0, block_size, LANES):
                    a = load(lines, read + offset)
                    b = load(lines, read + input_stride + offset)
                    c = load(lines, read + 2 * input_stride + offset)
                    d = load(lines, read + 3 * input_stride + offset)
                    rotated = swap_pairs(b - d) * rotation
                    store(lines, write + offset, (a + c) + (b + d))
                    store(lines, write + block_size + offset, multiply_complex((a - c) + rotated, root))
                    store(
                        lines,
                        write + 2 * block_size + offset,
                        multiply_complex((a + c) - (b + d), root_squared),
                    )
                    store(
                        lines,
                        write + 3 * block_size + offset,
                        multiply_complex((a - c) - rotated, root_cubed),
                    )
            elif radix == 3:
                root_squared = _get_twiddle_factor(2 * angle, sign)
                for offset in range(0, block_size, LANES):
                    a = load(lines, read + offset)
                    b = load(lines, read + input_stride + offset)
                    c = load(lines, read + 2 * input_stride + offset)
                    cosine_term = a - (b + c) * 0.5
                    rotated = swap_pairs(b - c) * rotation
                    store(lines, write + offset, a + (b + c))
                    store(lines, write + block_size + offset, multiply_complex(cosine_term + rotated, root))
                    store(
                        lines,
                        write + 2 * block_size + offset,
                        multiply_complex(cosine_term - rotated, root_squared),
                    )
            else:
                for offset in range(0, block_size, LANES):
                    a = load(lines, read + offset)
                    b = load(lines, read + input_stride + offset)
                    store(lines, write + offset, a + b)
                    store(lines, write + block_size + offset, multiply_complex(a - b, root))
        source, target = target, source
        stride *= radix
    return source


@jit("float32[:,:,::1](float32[:,:,::1], float32[:,::1], intp)")
def _transform_features(features: FloatArray, window: FloatArray, sign: int) -> FloatArray:
    """Transform each row, then strips of columns that fit in the L1 cache."""
    rows, columns, channels = features.shape
    output = allocate_empty(rows, columns, channels)
    width = columns * channels
    lines = allocate_empty(2, 1, max(width, rows * _STRIP_WIDTH))
    for row in range(rows):
        for column in range(columns):
            weight = window[row, column]
            for offset in range(column * channels, (column + 1) * channels, LANES):
                store(lines, offset, load(features, row * width + offset) * weight)
        result_offset = _transform_lines(lines, columns, channels, sign)
        for offset in range(0, width, LANES):
            store(output, row * width + offset, load(lines, result_offset + offset))
    for start in range(0, width, _STRIP_WIDTH):
        strip_width = min(_STRIP_WIDTH, width - start)
        for row in range(rows):
            for offset in range(0, strip_width, LANES):
                store(lines, row * strip_width + offset, load(output, row * width + start + offset))
        result_offset = _transform_lines(lines, rows, strip_width, sign)
        for row in range(rows):
            for offset in range(0, strip_width, LANES):
                store(
                    output,
                    row * width + start + offset,
                    load(lines, result_offset + row * strip_width + offset),
                )
    return output


def compute_fft(features: FloatArray, window: FloatArray) -> FloatArray:
    """Return the spectrum of `features` times the (rows, columns) `window`, in the shape of `features`."""
    return _transform_features(features, window, _FORWARD)


@jit("float32[:,:,::1](float32[:,:,::1])")
def compute_inverse_fft(spectrum: FloatArray) -> FloatArray:
    """Return the windowed feature map that has this `spectrum`."""
    rows, columns, _ = spectrum.shape
    return _transform_features(spectrum, np.full((rows, columns), 1 / (rows * columns), np.float32), _INVERSE)


@jit("complex64[:,::1](complex64[:,::1], intp)")
def _transform_columns(values: ComplexArray, sign: int) -> ComplexArray:
    """Transform each column of the single-channel map `values`, and return the transposed result."""
    rows, columns = values.shape
    padded_columns = -(-2 * columns // LANES) * LANES // 2
    lines = allocate_empty(2, rows, 2 * padded_columns)
    complex_lines = lines.reshape(-1).view(np.complex64)
    for row in range(rows):
        store(lines, 2 * (row + 1) * padded_columns - LANES, broadcast_pair(0, 0))
        for column in range(columns):
            complex_lines[np.uint64(row * padded_columns + column)] = values[row, column]
    result_offset = _transform_lines(lines, rows, 2 * padded_columns, sign) // 2
    output = np.empty((columns, rows), np.complex64)
    for column in range(columns):
        for row in range(rows):
            output[column, row] = load_scalar(complex_lines, result_offset + row * padded_columns + column)
    return output


@jit("complex64[:,::1](float32[:,::1])")
def compute_map_fft(values: FloatArray) -> ComplexArray:
    """Return the spectrum of `values`, a real map of shape (rows, columns)."""
    return _transform_columns(_transform_columns(values.astype(np.complex64), _FORWARD), _FORWARD)


@jit("float32[:,::1](complex64[:,::1])")
def compute_inverse_map_fft(spectrum: ComplexArray) -> FloatArray:
    """Return the real part of the inverse FFT of `spectrum`, which has the shape (rows, columns)."""
    values = _transform_columns(_transform_columns(spectrum, _INVERSE), _INVERSE)
    output = np.empty(values.size, np.float32)
    scale = np.float32(1 / values.size)
    for offset in range(values.size):
        output[offset] = load_scalar(values, offset).real * scale
    return output.reshape(values.shape)


@inline
def apply_frequency_filter(spectrum: ComplexArray, gains: ComplexArray) -> FloatArray:
    """Multiply `spectrum` by `gains` in place, and return the real part of its inverse FFT."""
    for row in range(spectrum.shape[0]):
        for column in range(spectrum.shape[1]):
            spectrum[row, column] *= gains[row, column]
    return compute_inverse_map_fft(spectrum)


@inline
def correlate_cell(model: FloatArray, sample: FloatArray, start: int) -> complex:
    """Return the sum of `conj(model) * sample` over the channels of the cell at offset `start`."""
    real = imaginary = broadcast_pair(0, 0)
    for offset in range(start, start + model.shape[2], LANES):
        real += load(model, offset) * load(sample, offset)
        imaginary += load(model, offset) * swap_pairs(load(sample, offset))
    return complex(reduce_sum(real), reduce_sum(imaginary * broadcast_pair(1, -1)))


@jit("complex64[:,::1](float32[:,:,::1], float32[:,:,::1])")
def compute_cross_spectrum(model: FloatArray, sample: FloatArray) -> ComplexArray:
    """Return `conj(model) * sample`, summed over channels: the spectrum of their cross-correlation."""
    rows, columns, channels = model.shape
    output = np.empty((rows, columns), np.complex64)
    flat = output.reshape(-1)
    for cell in range(rows * columns):
        flat[cell] = correlate_cell(model, sample, cell * channels)
    return output


@jit("float32[:,::1](float32[:,:,::1])")
def compute_power_spectrum(spectrum: FloatArray) -> FloatArray:
    """Return the squared magnitude of `spectrum`, summed over channels, in the shape (rows, columns)."""
    rows, columns, channels = spectrum.shape
    power = np.empty(rows * columns, np.float32)
    for cell in range(rows * columns):
        squares = broadcast_pair(0, 0)
        for offset in range(cell * channels, (cell + 1) * channels, LANES):
            squares += load(spectrum, offset) * load(spectrum, offset)
        power[cell] = reduce_sum(squares)
    return power.reshape(rows, columns)


@jit("float32(float32[:,:,::1], float32[:,:,::1])")
def dot(left: FloatArray, right: FloatArray) -> float:
    """Return the dot product of the flattened feature maps `left` and `right`."""
    first = second = broadcast_pair(0, 0)  # Two accumulators hide the latency of the additions.
    for offset in range(0, left.size, LANES):
        first, second = second, first + load(left, offset) * load(right, offset)
    return float(reduce_sum(first + second))


@jit("void(float32[:,:,::1], float32[:,:,::1], float32)")
def blend_in_place(model: FloatArray, sample: FloatArray, weight: float) -> None:
    """Set `model` to `model + weight * (sample - model)`.

    The result is rounded to 16 significant bits. Further bits are noise, which checkpoints cannot compress.
    """
    for offset in range(0, model.size, LANES):
        store(
            model,
            offset,
            round_mantissa(load(model, offset) + (load(sample, offset) - load(model, offset)) * weight),
        )


@inline
def _compute_shift_phases(length: int, shift: float) -> ComplexArray:
    phases = np.empty(length, np.complex64)
    for index in range(length):
        angle = 2 * np.pi * shift * (index if 2 * index < length else index - length) / length
        # The Nyquist frequency has no sign. A complex factor there would mix the two channels of a pair.
        phases[index] = complex(np.cos(angle), 0.0 if 2 * index == length else np.sin(angle))
    return phases


@jit("void(float32[:,:,::1], float64, float64)")
def recentre_spectrum(spectrum: FloatArray, dy: float, dx: float) -> None:
    """Phase-shift `spectrum` in place, so that the displacement (`dy`, `dx`) cells moves to the centre."""
    rows, columns, channels = spectrum.shape
    row_phases = _compute_shift_phases(rows, dy)
    column_phases = _compute_shift_phases(columns, dx)
    for row in range(rows):
        for column in range(columns):
            phase = row_phases[row] * column_phases[column]
            start = (row * columns + column) * channels
            for offset in range(start, start + channels, LANES):
                store(spectrum, offset, multiply_complex(load(spectrum, offset), phase))
