"""Real photos at each usual scaling, and a tiny model whose statistics were taken from them."""

from functools import cache

import numpy as np
import skimage.data
from PIL import Image

from tests.support.models import parse, plain_run

MEAN, STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
SCALINGS = {
    "raw": lambda pixels: pixels,
    "unit": lambda pixels: pixels / 255,
    "signed": lambda pixels: pixels / 127.5 - 1,
    "imagenet": lambda pixels: (pixels / 255 - MEAN) / STD,
}
KERNELS = np.random.default_rng(0).normal(0, 0.3, (32, 3, 3, 3)).astype(np.float32)
CONV = "(float[N,3,H,W] x) => (float[N,32,?,?] y) { y = Conv(x, w) }"


@cache
def photos():
    """Raw pixels, as NCHW."""
    found = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "camera")]
    small = [Image.fromarray(photo).convert("RGB").resize((48, 48)) for photo in found]
    return np.ascontiguousarray(np.float32(small).transpose(0, 3, 1, 2))


def fed(scaling, which=slice(1)):
    return {"x": SCALINGS[scaling](photos()[which])}


def with_statistics(scaling):
    """A Conv and a BatchNormalization that has seen the photos, and their negatives, so scaled."""
    seen = SCALINGS[scaling](np.concatenate([photos(), 510 * MEAN - photos()]))
    made = plain_run(parse(CONV, w=KERNELS), {"x": seen})["y"]
    return parse(
        CONV.replace("y = Conv(x, w)", "c = Conv(x, w) y = BatchNormalization(c, g, b, m, v)"),
        w=KERNELS,
        g=np.ones(32, np.float32),
        b=np.zeros(32, np.float32),
        m=made.mean(axis=(0, 2, 3)),
        v=made.var(axis=(0, 2, 3)),
    )
