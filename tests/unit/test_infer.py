"""The host's side of running a model: pictures, chat formats and the choice of provider."""

import contextlib
import io
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edgebuild import events
from edgebuild.errors import InputError, SmokeError
from edgebuild.inference.images import read_image
from edgebuild.inference.preflight import require_valid_prompts
from edgebuild.inference.providers import CudaFailedError, run_on_best_provider
from edgebuild.inference.trials import model_trial
from edgebuild_runtime.images import FILE_LIMIT
from tests.support.models import Heard, edit_config, failure_of, tiny_model
from tests.support.pictures import PICTURES, save_picture


def pixels(path):
    image = Image.open(io.BytesIO(read_image(path)))
    assert (image.format, image.mode) == ("PNG", "RGB")
    return image


def refusal(path):
    with pytest.raises(InputError) as raised:
        read_image(path)
    return raised.value.findings[0].code


class TestPictures:
    @pytest.mark.parametrize("name", PICTURES)
    def test_each_kind_keeps_its_colour(self, tmp_path, name):
        assert pixels(save_picture(tmp_path, name)).getpixel((1, 1)) == pytest.approx(PICTURES[name].rgb, abs=6)

    def test_exif_rotation_is_applied(self, tmp_path):
        image, exif = Image.new("RGB", (64, 32), "blue"), Image.Exif()
        image.paste("red", (0, 0, 32, 32))
        exif[0x0112] = 6  # turn clockwise, so the left half comes out on top
        image.save(tmp_path / "photo.jpg", exif=exif)
        upright = pixels(tmp_path / "photo.jpg")
        assert upright.size == (32, 64)
        assert upright.getpixel((16, 8)) == pytest.approx((255, 0, 0), abs=6)

    @pytest.mark.parametrize(("size", "expected"), [((5376, 1344), (2688, 672)), ((1600, 1), (1600, 100))])
    def test_large_pictures_shrink_and_strips_are_padded(self, tmp_path, size, expected):
        Image.new("RGB", size).save(tmp_path / "a.bmp")
        assert pixels(tmp_path / "a.bmp").size == expected

    @pytest.mark.parametrize("side", [11_400, 60_000])
    def test_too_many_pixels_are_refused_from_the_header(self, tmp_path, side):
        path = save_picture(tmp_path, "alpha.png")
        content = path.read_bytes()
        header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
        path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
        assert refusal(path) == "image-too-large"

    @pytest.mark.parametrize("size", [(9248, 6936), (16320, 12240)])
    def test_photos_from_64_and_200_megapixel_phones_are_taken(self, tmp_path, size):
        Image.new("L", size, 128).save(tmp_path / "photo.jpg")
        image = pixels(tmp_path / "photo.jpg")
        assert (image.size, image.getpixel((9, 9))) == ((2688, 2016), (128, 128, 128))

    @pytest.mark.parametrize(
        ("mode", "levels", "expected"),
        [
            ("I;16", [0, 1024, 4095], [0, 64, 255]),  # a 12-bit camera
            ("F", [float("nan"), 1.0, 4.0], [0, 64, 255]),
            ("F", [-1.0, 0.0, 0.0], [0, 0, 0]),
        ],
    )
    def test_deep_levels_on_no_usual_scale_are_stretched(self, tmp_path, mode, levels, expected):
        image = Image.new(mode, (3, 1))
        for x, level in enumerate(levels):
            image.putpixel((x, 0), level)
        image.save(tmp_path / "deep.tiff")
        assert list(pixels(tmp_path / "deep.tiff").getchannel("R").tobytes()) == expected

    def test_files_that_are_no_picture(self, tmp_path):
        cut = save_picture(tmp_path, "plain.jpg")
        cut.write_bytes(cut.read_bytes()[:-20])
        (tmp_path / "page.jpg").write_text("<html>")
        with (tmp_path / "huge.png").open("wb") as file:
            file.truncate(FILE_LIMIT + 1)
        codes = [refusal(tmp_path / name) for name in ("plain.jpg", "page.jpg", "huge.png", "absent.png")]
        assert codes == ["image-invalid", "image-invalid", "file-too-large", "file-unreadable"]

    @settings(max_examples=300)
    @given(st.sampled_from(list(PICTURES)), st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=3))
    def test_a_damaged_picture_is_read_or_refused(self, tmp_path, name, changes):
        path = save_picture(tmp_path, name)
        content = bytearray(path.read_bytes())
        for place, byte in changes.items():
            content[place % len(content)] = byte
        path.write_bytes(content)
        with contextlib.suppress(InputError):
            assert read_image(path).startswith(b"\x89PNG")


class TestPrompts:
    @pytest.mark.parametrize(
        "prompt", ["<|image_0|>", "<|image_2|>", "<|image_01|>", f"<|image_{10**30}|>", "<|image_1|> <|image_1|>"]
    )
    def test_a_tag_must_name_one_image_once(self, prompt):
        assert failure_of(require_valid_prompts, [prompt], images=1) == (2, "flag-invalid")

    def test_only_phi3_vision_is_shown_a_picture(self, tmp_path):
        model = tiny_model(tmp_path / "model")
        assert len(model_trial(model, "cpu").job.request.images) == 1
        edit_config(model, {"model.type": "gemma3"})
        assert model_trial(model, "cpu").job.request.images == []


@pytest.mark.parametrize(
    ("built", "gpu", "requested", "working", "outcome", "codes"),
    [
        (True, True, None, ["cuda"], "cuda", []),
        (True, True, "cpu", ["cpu"], "cpu", ["cuda-unproven"]),
        (True, False, None, ["cpu"], "cpu", ["cuda-unproven"]),
        (False, True, None, ["cpu"], "cpu", ["gpu-unused"]),
        (False, False, None, ["cpu"], "cpu", []),
        (True, True, None, ["cpu"], CudaFailedError, ["failed-on-cuda", "cuda-failed"]),
        (True, True, None, [], SmokeError, ["failed-on-cuda", "failed-on-cpu"]),
        (True, False, "cuda", ["cpu", "cuda"], CudaFailedError, ["cuda-no-gpu", "cuda-failed"]),
        (False, True, "cuda", ["cpu", "cuda"], CudaFailedError, ["cuda-not-built", "cuda-failed"]),
    ],
)
def test_what_a_test_on_each_machine_shows(built, gpu, requested, working, outcome, codes):
    def attempt(provider):
        if provider not in working:
            raise SmokeError(f"failed-on-{provider}", "It failed.", "")
        return provider

    heard = Heard()
    try:
        with events.listening(heard):
            result = run_on_best_provider(attempt, built_with_cuda=built, gpu_present=gpu, requested=requested)
    except SmokeError as failure:
        result, heard.findings = type(failure), failure.findings
    assert (result, heard.codes) == (outcome, codes)
