import numpy as np
import pytest
import tifffile
from PIL import Image

from captum_api.vision import load_photograph

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
RGB = np.stack([GREY] * 3, axis=2)
PICTURE = Image.fromarray(RGB)

SAVED = {
    "grey.png": PICTURE.convert("L"),
    "grey-alpha.png": PICTURE.convert("LA"),
    "rgba.png": PICTURE.convert("RGBA"),
    "cmyk.tif": PICTURE.convert("CMYK"),
    "palette.png": PICTURE.quantize(),
    "palette.gif": PICTURE.quantize(),
    "16-bit.png": Image.fromarray(GREY.astype(np.uint16) * 257),
    "16-bit.pgm": Image.fromarray(GREY.astype(np.uint16) * 257),
    "big-endian.tif": Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")),
    "float.tif": Image.fromarray(GREY.astype(np.float32) / 255),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_pixel_format_gives_the_same_photograph(name, tmp_path):
    SAVED[name].save(tmp_path / name)
    np.testing.assert_array_equal(load_photograph(tmp_path / name), RGB)


@pytest.mark.parametrize(
    "array", [RGB, GREY, GREY[..., None], RGB / 255, RGB.astype(int), RGB.astype(np.uint16) * 257]
)
def test_arrays_give_the_same_photograph(array):
    np.testing.assert_array_equal(load_photograph(array), RGB)


def test_a_rotated_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(load_photograph(tmp_path / "a.png"), RGB)


def test_transparent_pixels_are_white(tmp_path):
    Image.new("P", (2, 2), 0).save(tmp_path / "a.png", transparency=0)
    for image in (tmp_path / "a.png", Image.new("RGBA", (2, 2), (9, 9, 9, 0))):
        assert (np.asarray(load_photograph(image)) == 255).all()


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("bytes.tif", GREY.astype(np.int32), "int32 runs from 0 to 230"),
        ("10-bit.png", GREY.astype(np.uint16) * 4, "runs from 0 to 920"),
        ("scan.tif", np.array([[-1000, 3000]], np.int32), "from -1000 to 3000"),
        ("heights.tif", GREY.astype(np.float32), "from 0 to 230"),
    ],
)
def test_an_unknown_scale_is_refused_with_its_range(name, pixels, message, tmp_path):
    Image.fromarray(pixels).save(tmp_path / name)
    with pytest.raises(ValueError, match=rf"{name}.*{message}.*\.npy"):
        load_photograph(tmp_path / name)


def test_colours_of_16_bits_must_use_them(tmp_path):
    for name, scale in (("whole.tif", 257), ("10-bit.tif", 4)):
        tifffile.imwrite(tmp_path / name, RGB.astype(np.uint16) * scale, photometric="rgb")
    np.testing.assert_array_equal(load_photograph(tmp_path / "whole.tif"), RGB)
    with pytest.raises(ValueError, match="from 0 to 768"):
        load_photograph(tmp_path / "10-bit.tif")


@pytest.mark.parametrize("name", ["stack.tif", "film.gif"])
def test_several_pages_are_refused(name, tmp_path):
    PICTURE.save(tmp_path / name, save_all=True, append_images=[PICTURE.rotate(180)])
    with pytest.raises(ValueError, match=r"2 pages.*\.npy"):
        load_photograph(tmp_path / name)


def test_a_camera_s_preview_is_no_page(tmp_path):
    PICTURE.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[PICTURE.resize((3, 2))])
    assert load_photograph(tmp_path / "a.jpg").size == PICTURE.size


def test_bad_files_are_named(tmp_path):
    (tmp_path / "text.jpg").write_text("no image")
    Image.effect_noise((99, 99), 50).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:2000])
    Image.new("L", (1, 5000)).save(tmp_path / "strip.png")
    causes = {"text.jpg": "not an image", "cut.jpg": "truncated", "strip.png": "1 x 5000"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            load_photograph(tmp_path / name)


@pytest.mark.parametrize("array", [RGB.astype(float), RGB.transpose(2, 0, 1), RGB * np.nan])
def test_ambiguous_arrays_are_refused(array):
    with pytest.raises(ValueError, match="image array"):
        load_photograph(array)
