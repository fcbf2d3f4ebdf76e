"""Self-contained HTML pages. Every value is escaped, and the page's policy lets it load and run nothing else."""

import base64
import hashlib
import io
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from wmir.data.images import open_image
from wmir.errors import WmirError
from wmir.report.table import PERCENT
from wmir.runs.files import write_text
from wmir.terminal import format_count

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def write_page(path: Path, template: str, **context: Any) -> None:
    """Render one of `templates/`."""
    write_text(path, _get_environment().get_template(template).render(context))


def encode_data_url(content: bytes, image_format: str) -> str:
    """Return the URL with which a page embeds an image file."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_jpeg_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=72, subsampling=0)  # thin lines keep their colour
    return encode_data_url(buffer.getvalue(), "jpeg")


def encode_thumbnail(path: Path, side: int) -> str | None:
    """Return the URL of a reduced copy of an image, or None if it cannot be read."""
    try:
        image = open_image(path)
    except WmirError:  # the data may have moved since the run
        return None
    image.thumbnail((side, side))
    return encode_jpeg_url(image)


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (_TEMPLATE_DIRECTORY / "page.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": script, "script_hash": script_hash, "zip": zip}
    environment.filters |= {"format_count": format_count, "format_percent": PERCENT}
    return environment
