"""Sizes and memory layouts shared by the kernels and their callers."""

# Identifies the computation from an image to its descriptor and histogram. Change it with anything that
# changes those bytes, and regenerate models/cohort.npy; galleries are then re-extracted from thumbnails.
DESCRIPTOR_VERSION = "2"

# The canonical crop. Each coordinate fits in one byte.
CROP_WIDTH_PX = 256
CROP_HEIGHT_PX = 176
# The anchor is the position of the plate's center, in pixel indices.
ANCHOR_X_PX = 127.5
ANCHOR_Y_PX = 107.5

# A crop's visibility mask and background mean have one value for each square cell of this size.
CELL_PX = 8
CELL_COLUMNS = CROP_WIDTH_PX // CELL_PX
CELL_ROWS = CROP_HEIGHT_PX // CELL_PX

# A descriptor is a fixed-size byte record, and the kernels are memory-safe for any content. It holds:
#   1. for each segment, x0, y0, x1, y1, weight and polarity (all zero for an unused segment);
#   2. the visibility mask, one bit for each cell;
#   3. three 16-bit Z-norm offsets.
MAX_SEGMENTS = 256
SEGMENT_BYTES = 6
SEGMENT_WEIGHT_OFFSET = 4
SEGMENT_POLARITY_OFFSET = 5
VISIBILITY_OFFSET = MAX_SEGMENTS * SEGMENT_BYTES
ZNORM_OFFSET = VISIBILITY_OFFSET + CELL_ROWS * CELL_COLUMNS // 8
ZNORM_BYTES = 6
DESCRIPTOR_BYTES = ZNORM_OFFSET + ZNORM_BYTES

# A gallery stores three descriptors of a vehicle, which `edgerecog.features.views` packs into one record.
PACKED_VIEWS_BYTES = 2 * DESCRIPTOR_BYTES + ZNORM_BYTES

# A segment array is float32, with one column for each segment and these rows. (X, Y) is the midpoint,
# (UX, UY) the unit direction, and ANGLE is in degrees from 0 to 180. (LIGHTNESS, REDNESS) is the polarity:
# the unit vector of the color difference from the segment's left side to its right side.
SEGMENT_ATTRIBUTES = 9
X, Y, UX, UY, HALF_LENGTH, ANGLE, WEIGHT, LIGHTNESS, REDNESS = range(SEGMENT_ATTRIBUTES)

# Descriptors are compared as short sub-segments, so that the score barely depends on where a curve was split.
MAX_SUBSEGMENT_LENGTH_PX = 10
MAX_SUBSEGMENTS = 768

ORIENTATIONS = 8  # The orientation channels of a proximity map.
# A query has a coarse and a fine map, of shape (ORIENTATIONS, rows, columns).
COARSE_DOWNSAMPLING = 4
COARSE_ROWS = CROP_HEIGHT_PX // COARSE_DOWNSAMPLING
COARSE_COLUMNS = CROP_WIDTH_PX // COARSE_DOWNSAMPLING
FINE_ROWS = 2 * COARSE_ROWS
FINE_COLUMNS = 2 * COARSE_COLUMNS

# A warp is a quadratic displacement field with these coefficients, in pixels. Each comment gives the
# displacement per unit of the coefficient; (u, v) is the offset from the anchor divided by WARP_UNIT_PX.
WARP_UNIT_PX = 100
WARP_TERMS = 12
(
    TRANSLATE_Y,  # dy = 1
    SCALE,  # dx = u, dy = v
    ROTATION,  # dy = u
    TRANSLATE_X,  # dx = 1
    SCALE_X,  # dx = u
    SCALE_Y,  # dy = v
    QUADRATIC_Y,  # dy = u²: a curved rear viewed from above
    QUADRATIC_X,  # dx = u²: a curved rear viewed from the side
    SHEAR,  # dx = v
    KEYSTONE_X,  # dx = uv
    KEYSTONE_Y,  # dy = uv
    FORESHORTENING_Y,  # dy = v²: perspective from above
) = range(WARP_TERMS)

# The grid search evaluates this many vertical offsets at once, unmirrored and mirrored, with one
# 128-bit load for each point. The SIMD lane is 2 × (offset index) + (1 if mirrored).
GRID_Y_OFFSETS = 8
GRID_SIMD_LANES = 2 * GRID_Y_OFFSETS
# It reads the coarse map in the shape (ORIENTATIONS, columns, padded rows, 2), where the last axis holds the
# map and its mirror image.
TOP_PADDING_ROWS = GRID_Y_OFFSETS // 2
PADDED_ROWS = COARSE_ROWS + GRID_Y_OFFSETS - 1

# The shortlist histogram's bins: distance from the plate's vertical axis, vertical position, and angle.
X_BINS = 3
Y_BINS = 11
ANGLE_BINS = 12
HISTOGRAM_BINS = X_BINS * Y_BINS * ANGLE_BINS
HISTOGRAM_SCALE = 640  # A stored bin is this times the square root of its probability.
