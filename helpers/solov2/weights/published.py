"""OpenMMLab's COCO checkpoints, by name. The addresses are from the model index of MMDetection 3.3.0."""

import hashlib
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from tqdm import tqdm

from helpers.base import cache
from helpers.errors import InputError

_FOLDER = "https://download.openmmlab.com/mmdetection/v2.0/solov2"
# Each file's name ends in the first eight digits of its SHA-256.
PUBLISHED = {
    "coco-light-r18": "solov2_light_r18_fpn_3x_coco_20220511_083717-75fa355b.pth",
    "coco-light-r50": "solov2_light_r50_fpn_3x_coco_20220512_165256-c93a6074.pth",
    "coco-r50": "solov2_r50_fpn_3x_coco_20220512_125856-fed092d4.pth",
    "coco-r50-1x": "solov2_r50_fpn_1x_coco_20220512_125858-a357fa23.pth",
}
_TIMEOUT_SECONDS = 30


def fetch(name: str) -> bytes:
    """The checkpoint from the cache, downloaded first if need be."""
    return cache.load_or_make(cache.cache_key("published", PUBLISHED[name]), lambda: _download(name))


def _download(name: str) -> bytes:
    file = PUBLISHED[name]
    address = f"{_FOLDER}/{file.rsplit('_', 2)[0]}/{file}"  # The folder is the name without its date.
    advice = f"Try again, or fetch {address} another way and give the file as the weights."
    print(f"Downloading {name}")
    try:
        with (
            urlopen(Request(address, headers={"User-Agent": "trtlab"}), timeout=_TIMEOUT_SECONDS) as response,
            # JupyterLab paints standard error red, as if something had gone wrong.
            tqdm.wrapattr(response, "read", response.length, file=sys.stdout) as shown,
        ):
            content = b"".join(iter(lambda: shown.read(2**17), b""))
    except (OSError, HTTPException) as error:
        raise InputError(f"{name} could not be downloaded: {error}. {advice}") from error
    if not hashlib.sha256(content).hexdigest().startswith(Path(file).stem.rpartition("-")[2]):
        raise InputError(f"{name} arrived cut short or altered: its SHA-256 is wrong. {advice}")
    return content
