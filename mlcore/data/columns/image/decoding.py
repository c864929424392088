"""Decodes images with core TensorFlow operations. The readers and the export both do it here, so they agree."""

import atexit
import functools
from typing import Any

from mlcore.config.features import MAX_IMAGE_SIZE
from mlcore.data.columns.image.cells import JPEG, MAX_PIXELS, PNG
from mlcore.libraries import tf

WRONG_FORMAT = "Expected the bytes of a JPEG or PNG"
TOO_LARGE = f"Expected an image of at most {MAX_PIXELS:,} pixels"
_JPEG_RATIOS = (1, 2, 4, 8)
_EXIF_BYTES = 1 << 16
_MOST_EXIF_ENTRIES = 256
_ORIENTATION_TAG = 0x0112


def thumbnail(content: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The image as a viewer shows it, in 8-bit RGB with no side over MAX_IMAGE_SIZE; and how many pixels it had.

    The thumbnail of a thumbnail is the same pixels.
    """
    is_jpeg = _starts_with(content, JPEG)
    with tf.control_dependencies([tf.Assert(is_jpeg | _starts_with(content, PNG), [WRONG_FORMAT])]):
        sides = tf.cond(is_jpeg, lambda: _jpeg_sides(content), lambda: _png_sides(content))
    # The header is asked before anything is allocated: a small file can claim billions of pixels.
    pixels = tf.reduce_prod(tf.cast(sides, tf.float64))
    with tf.control_dependencies([tf.Assert(pixels <= MAX_PIXELS, [TOO_LARGE])]):
        image = tf.cond(is_jpeg, lambda: _jpeg(content, sides), lambda: _png(content))
    kept = tf.cast(tf.minimum(sides, MAX_IMAGE_SIZE), tf.int32)
    small = tf.cond(tf.reduce_any(sides > MAX_IMAGE_SIZE), lambda: _bytes(_resized(image, kept)), lambda: image)
    return _upright(small, _orientation(content, is_jpeg)), tf.cast(pixels, tf.int64)


@functools.cache
def compiled_thumbnail() -> Any:
    return tf.function(thumbnail, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)


# A function that outlives the TensorFlow module prints a traceback as it is freed.
atexit.register(compiled_thumbnail.cache_clear)


def thumbnails(contents: tf.Tensor) -> tf.Tensor:
    """The PNG of each image's thumbnail. An empty string, which is a missing image, stays one."""

    def one(content: tf.Tensor) -> tf.Tensor:
        return tf.cond(content == b"", lambda: content, lambda: tf.io.encode_png(thumbnail(content)[0], compression=0))

    return tf.map_fn(one, contents, parallel_iterations=4)


def pixels_of(pngs: tf.Tensor, size: int) -> tf.Tensor:
    """Thumbnails, squeezed to squares: float32 [batch, size, size, 3] from 0 to 255. A missing one is black."""

    def decoded(png: tf.Tensor) -> tf.Tensor:
        return tf.cast(_bytes(_resized(tf.io.decode_png(png, channels=3), [size, size])), tf.float32)

    def one(png: tf.Tensor) -> tf.Tensor:
        return tf.cond(png == b"", lambda: tf.zeros([size, size, 3]), lambda: decoded(png))

    return tf.map_fn(one, pngs, fn_output_signature=tf.TensorSpec([size, size, 3], tf.float32))


def _jpeg_sides(content: tf.Tensor) -> tf.Tensor:
    return tf.image.extract_jpeg_shape(content, output_type=tf.int64)[:2]


def _png_sides(content: tf.Tensor) -> tf.Tensor:
    header = _numbers(content, 24)
    return tf.reduce_sum(tf.reshape(header[16:], [2, 4]) * [1 << 24, 1 << 16, 1 << 8, 1], axis=1)[::-1]


def _jpeg(content: tf.Tensor, sides: tf.Tensor) -> tf.Tensor:
    """A photograph is shrunk while it is decoded, which takes a fraction of the time and memory."""
    decode = functools.partial(tf.io.decode_jpeg, content, channels=3, dct_method="INTEGER_ACCURATE")
    fits = tf.reduce_min(sides) >= MAX_IMAGE_SIZE * tf.constant(_JPEG_RATIOS[1:], tf.int64)
    choices = [functools.partial(decode, ratio=ratio) for ratio in _JPEG_RATIOS]
    return tf.switch_case(tf.reduce_sum(tf.cast(fits, tf.int32)), choices)


def _png(content: tf.Tensor) -> tf.Tensor:
    def on_white() -> tf.Tensor:
        image = tf.io.decode_png(content, channels=4)
        ink = tf.cast(255 - image[..., :3], tf.uint16) * tf.cast(image[..., 3:], tf.uint16)
        return 255 - tf.cast(tf.raw_ops.Div(x=ink, y=tf.constant(255, tf.uint16)), tf.uint8)

    # Asked for an alpha channel that a file of under 8 bits lacks, TensorFlow adds one that is nearly transparent.
    has_alpha = (_numbers(content, 26)[25] >= 4) | (tf.size(_cut(_cut(content, b"IDAT")[0], b"tRNS")) > 1)
    return tf.cond(has_alpha, on_white, lambda: tf.io.decode_png(content, channels=3))


def _orientation(content: tf.Tensor, is_jpeg: tf.Tensor) -> tf.Tensor:
    """EXIF's number from 1 to 8, or 0 if the file has none."""
    parts = tf.cond(
        is_jpeg,
        lambda: _cut(tf.strings.substr(content, 0, 4 * _EXIF_BYTES), b"Exif\0\0"),
        lambda: _cut(content, b"eXIf"),
    )
    tiff = parts[-1]
    is_little = _starts_with(tiff, b"II*\0")

    def read() -> tf.Tensor:
        data = _numbers(tiff, _EXIF_BYTES)

        def short(place: tf.Tensor) -> tf.Tensor:
            first, second = (tf.gather(data, tf.minimum(place + step, _EXIF_BYTES - 1)) for step in (0, 1))
            return tf.where(is_little, first + 256 * second, 256 * first + second)

        directory = short(tf.where(is_little, tf.constant(4, tf.int64), 6))
        entries = directory + 2 + 12 * tf.range(tf.minimum(short(directory), _MOST_EXIF_ENTRIES))
        found = tf.boolean_mask(short(entries + 8), short(entries) == _ORIENTATION_TAG)
        return tf.concat([found, [0]], axis=0)[0]

    number = tf.cond(is_little | _starts_with(tiff, b"MM\0*"), read, lambda: tf.constant(0, tf.int64))
    return tf.where(number <= 8, number, 0)


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    turned = tf.cond(orientation >= 5, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    flips = [tf.reduce_any(orientation == tf.constant(each, tf.int64)) for each in ([3, 4, 7, 8], [2, 3, 6, 7])]
    return tf.ensure_shape(tf.reverse(turned, tf.boolean_mask([0, 1], flips)), [None, None, 3])


def _resized(image: tf.Tensor, sides: tf.Tensor) -> tf.Tensor:
    return tf.image.resize(image, sides, antialias=True)


def _bytes(image: tf.Tensor) -> tf.Tensor:
    return tf.saturate_cast(tf.round(image), tf.uint8)


def _starts_with(content: tf.Tensor, start: bytes) -> tf.Tensor:
    return tf.strings.substr(content, 0, len(start)) == start


def _cut(content: tf.Tensor, mark: bytes) -> tf.Tensor:
    """What lies before the first mark, and if there is one, what lies after it."""
    return tf.raw_ops.StringSplitV2(input=[content], sep=mark, maxsplit=1).values


def _numbers(content: tf.Tensor, count: int) -> tf.Tensor:
    """The first bytes, filled up with zeros."""
    return tf.cast(tf.io.decode_raw(content, tf.uint8, fixed_length=count), tf.int64)
