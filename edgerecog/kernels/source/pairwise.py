"""One pairwise geometric histogram for each line, with exact entry weights.

The method is section 1 of the PGH paper (BMVC 1994, doi:10.5244/C.8.7; see `edgerecog.shape.pairwise`).
"""

from typing import Annotated

from edgerecog.arrays import Float32Array
from edgerecog.kernels.layout import HALF_LENGTH, LIGHTNESS, SEGMENT_ATTRIBUTES, UX, UY, X, Y
from edgerecog.kernels.source.intrinsics import f32, i32, inline_function, kernel
from edgerecog.kernels.source.segment_arrays import compute_angle_deg

# Within these limits two lines are collinear. They have no unique intersection, so both directions
# of the reference line receive half of the entry.
MAX_COLLINEAR_SINE = 1e-3
MAX_COLLINEAR_DISTANCE_PX = 0.05


@inline_function
def compute_trapezoid_cdf(x: float, half_width_a: float, half_width_b: float) -> float:
    """Return the CDF at `x` of the convolution of two centered box functions: a trapezoid or triangle."""
    wide = max(half_width_a, half_width_b, f32(1e-4))
    narrow = min(half_width_a, half_width_b)
    abs_x = abs(x)
    if abs_x >= wide + narrow:
        tail = f32(0)
    elif abs_x <= wide - narrow:
        tail = f32(0.5) - abs_x / (f32(2) * wide)
    else:
        tail = (wide + narrow - abs_x) * (wide + narrow - abs_x) / (f32(8) * wide * narrow)
    return tail if x < 0 else f32(1) - tail


@inline_function
def integrate_bin(index: int, center: float, half_width_a: float, half_width_b: float) -> float:
    """Return the fraction of a trapezoid at `center` that falls in bin `index`. The unit is one bin."""
    upper = compute_trapezoid_cdf(f32(index + 1) - center, half_width_a, half_width_b)
    lower = compute_trapezoid_cdf(f32(index) - center, half_width_a, half_width_b)
    return upper - lower


@inline_function
def find_covered_bins(center: float, radius: float, start: int, stop: int) -> range:
    """Return the bins of `range(start, stop)` that overlap `center` ± `radius` by over 0.01 bins."""
    low = i32(center - radius - f32(start + 0.01)) + start
    high = i32(center + radius - f32(start - 1.01)) + start
    return range(min(max(low, start), stop), min(max(high, start), stop))


@inline_function
def compute_outward_fraction(
    parallel: float, perpendicular: float, cosine: float, sine: float, half_length: float
) -> float:
    """Return the fraction of the reference line that points away from its intersection with another line.

    The other line's midpoint (`parallel`, `perpendicular`) and direction (`cosine`, `sine`) are in the
    reference line's coordinate frame.
    """
    if sine < MAX_COLLINEAR_SINE and abs(perpendicular) < MAX_COLLINEAR_DISTANCE_PX:
        return f32(0.5)
    intersection = parallel - perpendicular * cosine / max(sine, f32(1e-12))
    return min(max((half_length - intersection) / (f32(2) * half_length), f32(0)), f32(1))


@kernel
def compute_pairwise_histograms(
    segments: Annotated[Float32Array, f"{SEGMENT_ATTRIBUTES} n"],
    spread_deg: float,
    bin_px: float,
    blur_px: float,
    histograms: Annotated[Float32Array, "out n directions contrasts angles distances"],
) -> None:
    """Add every line's entry to every line's histogram of type (i). `spread_deg` is the paper's δθ.

    Direction 0 is the part of the reference line that points away from the intersection. Contrast 0 is
    the part of a line that is lighter on its right, viewed from the intersection. If either axis has
    size 1, it receives the sum of both cases.
    """
    line_count, direction_count, contrast_count, angle_bins, distance_bins = histograms.shape
    bins_per_deg = f32(angle_bins) / f32(180)
    bins_per_px = f32(1) / bin_px
    spread = spread_deg * bins_per_deg
    blur = blur_px * bins_per_px * f32(0.5)
    for reference in range(line_count if direction_count and contrast_count else 0):
        ux, uy = segments[UX, reference], segments[UY, reference]
        half_length = segments[HALF_LENGTH, reference]
        for other in range(line_count):
            dx, dy = segments[X, other] - segments[X, reference], segments[Y, other] - segments[Y, reference]
            parallel = dx * ux + dy * uy
            perpendicular = dy * ux - dx * uy
            cosine = segments[UX, other] * ux + segments[UY, other] * uy
            sine = segments[UY, other] * ux - segments[UX, other] * uy
            is_reversed = sine < 0 or (sine == 0 and cosine < 0)
            cosine = -cosine if is_reversed else cosine
            sine = abs(sine)
            is_darker_on_right = is_reversed != (segments[LIGHTNESS, other] < 0)
            outward_fraction = compute_outward_fraction(parallel, perpendicular, cosine, sine, half_length)
            angle = compute_angle_deg(cosine, sine) * bins_per_deg
            distance = perpendicular * bins_per_px + f32(distance_bins) * f32(0.5)
            extent = segments[HALF_LENGTH, other] * sine * bins_per_px
            length_product = f32(4) * half_length * segments[HALF_LENGTH, other]
            for k in find_covered_bins(angle, spread + spread, -angle_bins, 2 * angle_bins):
                # When the angle wraps past 0° or 180°, the intersection moves to the other end of both lines.
                is_wrapped = k < 0 or k >= angle_bins
                weight = length_product * integrate_bin(k, angle, spread, spread)
                row = (k + angle_bins) % angle_bins
                fraction = f32(1) - outward_fraction if is_wrapped else outward_fraction
                for column in find_covered_bins(distance, extent + blur, 0, distance_bins):
                    entry = weight * integrate_bin(column, distance, extent, blur)
                    is_inverted = (is_darker_on_right != is_wrapped) != (2 * column < distance_bins)
                    contrast = contrast_count - 1 if is_inverted else 0
                    histograms[reference, 0, contrast, row, column] += entry * fraction
                    histograms[reference, direction_count - 1, contrast, row, column] += entry * (
                        f32(1) - fraction
                    )
