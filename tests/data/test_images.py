import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from wmir.data.images import check_images, open_image
from wmir.data.pixels import convert_to_upright_rgb

# The transform from the upright image to the stored pixels, by EXIF orientation.
STORAGE_TRANSFORMS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.T,
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).T,
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("orientation", STORAGE_TRANSFORMS)
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
def test_open_image_applies_exif_orientation(tmp_path, orientation, file_format):
    upright = np.zeros((40, 80), np.uint8)
    upright[8:16, 56:72] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(STORAGE_TRANSFORMS[orientation](upright)).save(tmp_path / "a.jpg", file_format, exif=exif)
    image = open_image(tmp_path / "a.jpg")
    assert image.mode == "RGB"
    assert image.point(lambda value: 255 * (value > 128)).getbbox() == (56, 8, 72, 16)
    for decode in (True, False):
        assert check_images(tmp_path, ["a.jpg"], decode).iloc[0][["width", "height", "problem"]].tolist() == [
            80,
            40,
            "",
        ]


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "LA", "I;16", "CMYK", "transparent palette"])
def test_open_image_converts_every_mode_to_rgb(tmp_path, mode):
    gray = np.full((8, 8), 255, np.uint8)
    gray[2:4, 2:6] = 102
    image = Image.fromarray(gray)
    if mode == "I;16":
        image = Image.fromarray(gray.astype(np.uint16) * 257)
    elif mode.endswith("A"):  # black RGB values in the transparent pixels
        image = Image.fromarray(np.dstack([gray % 255, (gray < 255) * np.uint8(255)])).convert(mode)
    elif mode == "transparent palette":
        image = Image.fromarray(gray % 255).convert("P")
        image.info["transparency"] = 0
    else:
        image = image.convert(mode)
    image.save(tmp_path / "a", "TIFF" if mode == "CMYK" else "PNG")
    assert np.array(open_image(tmp_path / "a")).tolist() == np.dstack([gray] * 3).tolist()


def test_check_images_rejects_unusable_files_without_decoding(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 13000 13000 255 ")
    (tmp_path / "program.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    (tmp_path / "directory.jpg").mkdir()
    problems = check_images(tmp_path, ["huge.ppm", "program.jpg", "directory.jpg"], decode=False)["problem"]
    assert problems.tolist() == [
        "image has more than 150,000,000 pixels",
        "image is not in a supported format (JPEG, PNG, WEBP, BMP, TIFF, GIF, PPM, AVIF)",
        "image cannot be read",
    ]


GRADIENT = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize(
    ("samples", "file_format"),
    [
        (GRADIENT.astype(np.uint16), "PNG"),
        (GRADIENT.astype(np.uint16) * 4, "PNG"),
        (GRADIENT.astype(np.uint16) * 16, "TIFF"),
        (GRADIENT.astype(np.uint16) + 7680, "TIFF"),
        (GRADIENT.astype(np.uint16) * 257, "PPM"),
        (GRADIENT.astype(np.int32) * 100 - 9000, "TIFF"),
        (GRADIENT.astype(np.float32), "TIFF"),
        (GRADIENT.astype(np.float32) / 255, "TIFF"),
        (GRADIENT.astype(np.float32) / 20 + 290, "TIFF"),
    ],
    ids=["8-bit", "10-bit", "12-bit", "thermal", "pgm", "signed", "float", "fractions", "kelvin"],
)
def test_high_depth_samples_keep_their_gray_levels(tmp_path, samples, file_format):
    Image.fromarray(samples).save(tmp_path / "image", file_format)
    np.testing.assert_allclose(np.array(open_image(tmp_path / "image"))[..., 0], GRADIENT, atol=1)


def test_check_images_rejects_narrow_range_16_bit_color(tmp_path):
    for name, factor in (("narrow.png", 4), ("full.png", 257)):
        rows = np.dstack([GRADIENT.astype(np.uint16) * factor] * 3).astype(">u2")
        chunks = {
            b"IHDR": struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0),
            b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
            b"IEND": b"",
        }
        encoded_chunks = (
            struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
            for chunk_type, data in chunks.items()
        )
        (tmp_path / name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded_chunks))
        (tmp_path / name).with_suffix(".ppm").write_bytes(b"P6 16 16 65535\n" + rows.astype(">u2").tobytes())
    problems = check_images(tmp_path, ["narrow.png", "narrow.ppm", "full.png", "full.ppm"])["problem"]
    assert [problem[:23] for problem in problems] == ["image has 16-bit colour"] * 2 + [""] * 2


@pytest.mark.parametrize(
    ("exif", "expected_size"),
    [
        (b"Exif\0\0not a TIFF header", (80, 40)),
        # Orientation 6, and XResolution stored as text.
        (b"Exif\0\0II*\0" + struct.pack("<IHHHIIHHI4sI", 8, 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0), (40, 80)),
    ],
)
def test_malformed_exif_tags_other_than_orientation_are_ignored(tmp_path, exif, expected_size):
    Image.new("RGB", (80, 40)).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72))
    image = open_image(tmp_path / "a.jpg")
    assert image.size == convert_to_upright_rgb(image).size == expected_size
    assert check_images(tmp_path, ["a.jpg"]).iloc[0][["width", "height", "problem"]].tolist() == [*expected_size, ""]


@pytest.mark.parametrize(
    ("samples", "outlier"),
    [
        (GRADIENT.astype(np.uint16) + 7680, 0),
        (GRADIENT.astype(np.uint16) * 4, 65535),
        (GRADIENT.astype(np.float32) / 255, -9999),
        (GRADIENT.astype(np.float32) / 255, np.nan),
    ],
)
def test_outlier_does_not_reduce_contrast_of_high_depth_image(tmp_path, samples, outlier):
    samples = samples.copy()
    samples[8, 8] = outlier
    Image.fromarray(samples).save(tmp_path / "image.tif")
    errors = np.array(open_image(tmp_path / "image.tif"))[..., 0].astype(int) - GRADIENT
    assert np.argwhere(abs(errors) > 1).tolist() == [[8, 8]]
