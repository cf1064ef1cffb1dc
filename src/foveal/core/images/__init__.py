"""Image files in and out. Pixels are 8-bit RGB everywhere else."""

from foveal.core.images.headers import MAX_PIXELS, ImageHeader, ImageTooLargeError
from foveal.core.images.names import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, is_image_file, is_junk
from foveal.core.images.pillow import encode_image, image_pixels, open_image
from foveal.core.images.pixels import DEEP_IMAGES_SAMPLED, Decoding, array_pixels
from foveal.core.images.reading import read_header, read_image, read_range, read_reduced

__all__ = [
    "DEEP_IMAGES_SAMPLED",
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "UNREADABLE_SUFFIXES",
    "Decoding",
    "ImageHeader",
    "ImageTooLargeError",
    "array_pixels",
    "encode_image",
    "image_pixels",
    "is_image_file",
    "is_junk",
    "open_image",
    "read_header",
    "read_image",
    "read_range",
    "read_reduced",
]
