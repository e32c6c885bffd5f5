"""A CPU skips the pixels that no mask covers, and must give what a GPU's steps of fixed shape give."""

import pytest
import torch

from helpers.solov2.inference.masks import Enlarger
from helpers.solov2.pipeline import overlay


@pytest.mark.parametrize("frame", [(90, 160), (7, 13), (300, 500)])
def test_enlarging_in_windows(frame):
    margins = torch.rand(3, 2, 12, 16, generator=torch.Generator().manual_seed(0)) * 0.4 - 0.5
    margins[0, 0, 3:6, 4:9] += 0.7
    margins[0, 1, 0, 0] = margins[0, 1, 7, -1] = 0.5
    margins[1, 0] += 1
    margins[1, 1, -1] = 0.5  # In the padding.
    enlarge = Enlarger((12, 16), frame, margins.device)
    assert enlarge._whole(margins)[0, 0].any()
    assert torch.equal(enlarge._in_windows(margins), enlarge._whole(margins))


@pytest.mark.parametrize(("channels", "places"), [(1, 4), (3, 4), (3, 0)])
def test_tinting_only_the_masks(channels, places):
    torch.manual_seed(0)
    frames = torch.randint(256, (2, 24, 32, channels), dtype=torch.uint8)
    owners = torch.randint(places + 1, (2, 6, 8), dtype=torch.uint8)
    owners = owners.repeat_interleave(4, 1).repeat_interleave(4, 2)
    colours = torch.randint(256, (2, places + 1, channels), dtype=torch.uint8)
    given = frames, owners, overlay._halves(owners), colours
    expected, before = overlay._all_tinted(*given), frames.clone()
    assert torch.equal(overlay._owned_tinted(*given), expected) and torch.equal(frames, before)
