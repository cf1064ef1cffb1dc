"""Image files in and out. Pixels are 8-bit RGB everywhere else."""

from foveal.media.images.headers import MAX_PIXELS, ImageHeader, ImageTooLargeError
from foveal.media.images.names import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, is_image_file, is_junk
from foveal.media.images.pillow import encode_image, image_pixels, open_image
from foveal.media.images.pixels import DEEP_IMAGES_SAMPLED, array_pixels
from foveal.media.images.reading import read_extent, read_header, read_image, read_range, read_reduced

__all__ = [
    "DEEP_IMAGES_SAMPLED",
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "UNREADABLE_SUFFIXES",
    "ImageHeader",
    "ImageTooLargeError",
    "array_pixels",
    "encode_image",
    "image_pixels",
    "is_image_file",
    "is_junk",
    "open_image",
    "read_extent",
    "read_header",
    "read_image",
    "read_range",
    "read_reduced",
]
