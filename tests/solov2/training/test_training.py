import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from helpers.assets import PERSON_WEIGHTS
from helpers.solov2 import Instances, load_weights
from helpers.solov2.data.coco import read_all, read_coco
from helpers.solov2.inference.evaluation import assess
from helpers.solov2.model.backbone import ResNet
from helpers.solov2.model.config import Config
from helpers.solov2.model.head import RawOutputs
from helpers.solov2.model.network import SOLOv2
from helpers.solov2.training.augmentation import LAST_MIXING, Scenes, sample_scenes
from helpers.solov2.training.data import CROWD, load_training_set
from helpers.solov2.training.loop import Objective, Recipe, Training
from helpers.solov2.training.loss import solov2_loss
from helpers.solov2.training.targets import make_targets
from tools import mine_negatives

GRIDS = (8, 4, 3, 2, 1)


def one_square_and_a_crowd():
    owners = torch.zeros(1, 64, 64, dtype=torch.long)  # A scene of 128 pixels.
    owners[0, 8:16, 40:48], owners[0, 48:] = 2, CROWD
    return make_targets(Scenes(torch.empty(0), owners, torch.tensor([[0, 0, 1]])), GRIDS)


def test_augmented_masks_stay_on_their_objects(squares):
    dataset = read_coco(squares, squares.parent)
    torch.manual_seed(0)
    scenes = sample_scenes(
        load_training_set(dataset.examples, dataset.classes, 64, torch.device("cpu")), 16, 256
    )
    redness = (scenes.pixels[:, 0] - scenes.pixels[:, 2])[:, ::2, ::2]
    labels = scenes.labels.gather(1, scenes.owners.flatten(1)).view_as(scenes.owners)
    owned, vivid = scenes.owners > 0, redness.abs() > 80
    # Edges are blurred, so a few pixels on them may disagree.
    assert ((redness < 0) == labels)[owned].float().mean() > 0.97
    assert owned[vivid].float().mean() > 0.94


def test_a_twin_is_an_instance_of_its_own(squares):
    dataset = read_coco(squares, squares.parent)
    torch.manual_seed(0)
    data = load_training_set(dataset.examples, dataset.classes, 64, torch.device("cpu"))
    twins = 0
    for owners in sample_scenes(data, 32, 128).owners:
        places = [(owners == number).nonzero() for number in owners.unique() if number > 0]
        shapes = [str((place - place[0]).tolist()) for place in places if len(place) > 30]
        twins += len(shapes) - len(set(shapes))
    assert twins >= 5


def test_unmixed_scenes_show_one_picture_each(squares):
    dataset = read_coco(squares, squares.parent)
    torch.manual_seed(0)
    data = load_training_set(dataset.examples, dataset.classes, 64, torch.device("cpu"))
    plain, mixed = (sample_scenes(data, 32, 64, mixing).owners.amax((1, 2)) for mixing in (0, 1))
    assert plain.max() == 2  # A picture holds two squares.
    assert (mixed > 2).sum() > 16


def test_a_training_ends_on_less_mixed_scenes(squares, monkeypatch):
    dataset, mixings = read_coco(squares, squares.parent), []
    data = load_training_set(dataset.examples, dataset.classes, 64, torch.device("cpu"))

    def noting(data, batch, size, mixing):
        mixings.append(mixing.item())
        return sample_scenes(data, batch, size, mixing)

    monkeypatch.setattr("helpers.solov2.training.loop.sample_scenes", noting)
    model = SOLOv2(Config(classes=dataset.classes, grids=GRIDS))
    Training(Objective(model), data, Recipe(steps=8, size=64, batch=2)).run(lambda *_: None)
    assert mixings[:5] == [1] * 5
    assert mixings[5] > mixings[6] > mixings[7] == pytest.approx(LAST_MIXING)


def test_the_coordinates_weights_learn_faster_than_their_neighbours(squares):
    dataset = read_coco(squares, squares.parent)
    torch.manual_seed(0)
    data = load_training_set(dataset.examples, dataset.classes, 64, torch.device("cpu"))
    model = SOLOv2(Config(classes=dataset.classes, grids=GRIDS))
    head = model.mask_head
    blocks = (head.kernel_convs[0], head.mask_feature_head.convs_all_levels[3].conv0, head.cls_convs[0])
    before = [block.conv.weight.clone() for block in blocks]
    Training(Objective(model), data, Recipe(steps=1, size=64, batch=4)).run(lambda *_: None)
    # Adam's first step moves every weight equally far.
    moves = [(block.conv.weight - old).abs() for block, old in zip(blocks, before, strict=True)]
    ratios = [(move[:, -2:].max() / move[:, :-2].max()).item() for move in moves]
    assert ratios == pytest.approx([16, 16, 1], rel=0.02)


def test_a_small_instance_goes_to_its_cell_of_the_finest_grid():
    targets = one_square_and_a_crowd()
    assert (targets.instance_of[0] >= 0).nonzero().flatten().tolist() == [1 * 8 + 5]
    instance = targets.instance_of[0, 13]
    assert targets.labels[0, instance] == 1
    assert targets.masks[0, instance, 4:8, 20:24].sum() == targets.masks[0, instance].sum() == 64
    assert targets.ignored[0, :64].nonzero().flatten().tolist() == list(range(48, 64))


def test_only_the_right_answer_has_no_loss():
    targets = one_square_and_a_crowd()

    def loss(label, cell, shift):
        logits = [torch.full((1, 2, side, side), -20.0) for side in GRIDS]
        logits[0][0, label, *cell] = logits[0][0, 0, 7, 0] = 20  # The second is in the crowd.
        features = torch.full((1, 1, 32, 32), -20.0)
        features[..., 4:8, 20 + shift : 24 + shift] = 20
        return solov2_loss(
            RawOutputs(logits, [torch.ones(1, 1, side, side) for side in GRIDS], features), targets
        )

    assert loss(1, (1, 5), 0) < 0.01
    assert min(loss(0, (1, 5), 0), loss(1, (2, 5), 0), loss(1, (1, 5), 2)) > 1


@pytest.mark.parametrize(("labels", "precision"), [(["red", "blue"], 1), (["red", "red"], 0.5), ([], 0)])
def test_average_precision(squares, labels, precision):
    def by_colour(pixels):
        masks = torch.tensor(np.stack([pixels[..., 0] == 255, pixels[..., 2] == 255]))
        return Instances(labels, [0.9, 0.5][: len(labels)], masks[: len(labels)], np.zeros((len(labels), 4)))

    scores = assess(by_colour, read_coco(squares, squares.parent)).scores
    assert scores["AP"] == pytest.approx(precision)
    assert scores["AP_large"] is None


@pytest.mark.slow
@pytest.mark.parametrize("start", ["--backbone", "--weights"])
def test_train_then_evaluate_from_the_shell(trtlab, squares, tmp_path, start):
    save_file(ResNet(18).state_dict(), backbone := tmp_path / "resnet.safetensors")
    output = tmp_path / "new" / "squares.safetensors"
    options = ["-o", output, start, backbone if start == "--backbone" else PERSON_WEIGHTS]
    assert trtlab("train", squares, tmp_path, *options, "--steps", 2, "--size", 64, "--batch", 1)[0] == 0
    assert list(output.parent.iterdir()) == [output]
    origin = Config() if start == "--backbone" else load_weights().config
    assert load_weights(output).config == replace(origin, classes=("red", "blue"))
    status, printed, _ = trtlab(
        "evaluate", squares, tmp_path, "--weights", output, "--backend", "torch", "--size", 64, "--json"
    )
    assert (status, json.loads(printed)["images"]) == (0, 4)


def test_precision_recall_and_the_best_threshold(squares):
    document = json.loads(squares.read_text())
    document["annotations"][1]["iscrowd"] = 1  # The first picture's blue square.
    squares.write_text(json.dumps(document))

    def with_phantoms(pixels):
        red, blue = pixels[..., 0] == 255, pixels[..., 2] == 255
        masks = torch.tensor(np.stack([red, blue, red, ~(red | blue)]))  # A duplicate, then the background.
        return Instances(["red", "blue", "red", "red"], [0.82, 0.62, 0.42, 0.22], masks, np.zeros((4, 4)))

    assessment = assess(with_phantoms, read_coco(squares, squares.parent))
    points = {threshold: rest for threshold, *rest in assessment.points}
    assert [points[threshold] for threshold in (0.2, 0.4, 0.6, 0.8, 0.9)] == [
        [7 / 15, 1, 2],
        [7 / 11, 1, 1],
        [1, 1, 0],
        [1, 4 / 7, 0],
        [None, 0, 0],
    ]
    assert assessment.best_threshold() == 0.6


def test_mined_negatives_hold_no_object_and_can_be_trained_on(squares, small_weights, monkeypatch):
    folder = squares.parent / "negatives"
    flags = ("-o", folder, "--weights", small_weights, "--size", 64, "--hard", 2, "--random", 1)
    monkeypatch.setattr("sys.argv", ["mine", *map(str, (squares, squares.parent, *flags))])
    monkeypatch.setattr(mine_negatives, "_TRIES", 1000)
    monkeypatch.setattr(mine_negatives, "highest_scores", lambda _, crops, size: np.arange(len(crops)))
    mine_negatives.main()
    dataset = read_all([squares, squares.parent, folder / "negatives.json", folder])
    negatives = dataset.examples[4:]
    assert (dataset.classes, len(negatives)) == (("red", "blue"), 3)
    assert all((example.pixels() == 128).all() and not example.annotations for example in negatives)
    first, second, other = (int(example.path.stem) for example in negatives)
    assert first - 1 == second > other
