"""mdajax's own config fields, with their defaults, meanings and limits. Parts add theirs."""

from mdajax.augment import random_crop
from mdajax.beta import adaptive_beta
from mdajax.data.splits import GROUPINGS
from mdajax.losses import MAX_TEMPERATURE, MIN_TEMPERATURE, multi_da_loss
from mdajax.registry import FLOAT_MAX, Setting, default_of
from mdajax.training.recipe import Recipe

SETTINGS = {
    "seed": Setting(0, "Fixes the weights, the data order and the augmentations."),
    "batch_size": Setting(128, "Source images in a step, over all devices.", low=1),
    "shrink_batch": Setting(False, "Use a smaller batch where the data needs one."),
    "epochs": Setting(600.0, "The single-view budget: N heads take 1/N of its steps."),
    "view_budget": Setting(
        0, "With epochs=0: as many epochs as make this many views, but from 5 to 60."
    ),
    "steps": Setting(0, "If positive, the exact number of steps, in place of epochs."),
    "micro_batches": Setting(
        Recipe.micro_batches,
        "Parts that a batch goes through in turn, to save memory; BatchNorm sees one.",
        low=1,
    ),
    "precision": Setting(
        "auto",
        "Of training; auto is bfloat16 where the hardware has it, and else float32.",
        choices=("auto", "float32", "bfloat16"),
    ),
    "platform": Setting(
        "auto",
        "Refuse to run on anything else; auto takes what JAX finds.",
        choices=("auto", "cpu", "gpu", "tpu"),
        incidental=True,
    ),
    "data.name": Setting(
        "cifar100",
        "cifar10, cifar100, tiny_imagenet, imagenet2012, folder, fashion_mini or tfds:NAME.",
    ),
    "data.dir": Setting(
        "",
        "The data set's folder, archive or parent folder; empty downloads CIFAR.",
        incidental=True,
    ),
    "data.labels": Setting(
        "",
        "For folder: a CSV or TSV table of files and classes, and optionally groups and splits.",
        incidental=True,
    ),
    "data.image_size": Setting(
        0,
        "The side to train at; 0 is 160 for photos and their own for small images, and -1 follows"
        " the pretrained weights.",
        low=-1,
        high=2048,
    ),
    "data.eval_scale": Setting(
        1.0,
        "Evaluate and predict on photos this much larger, rounded down to the network's stride.",
        low=1,
        high=2,
    ),
    "data.extra_eval_size": Setting(0, "If positive, a second side to test at.", high=2048),
    "data.tta": Setting(
        "none",
        "Test-time augmentation, also of the saved model: mirror images, or those and two shifts.",
        choices=("none", "flip", "shifts"),
    ),
    "data.validation_share": Setting(
        0.0,
        "Share held out, unless there is validation data; 0 is none, or 0.2 without test data."
        " A probe alone is then cross-validated.",
        high=0.9,
    ),
    "data.split_seed": Setting(0, "Fixes which examples are held out."),
    "data.groups": Setting(
        GROUPINGS[0],
        "What stays on one side of a split: each subfolder of a class, near-copies, or identical"
        " files. Each includes the next.",
        choices=GROUPINGS,
    ),
    "data.balance": Setting(True, "Draw every class equally often, by repeating the rarer ones."),
    "data.workers": Setting(
        -1,
        "Processes that decode photos; 0 uses threads, and -1 lets the command choose.",
        low=-1,
        high=1024,
        incidental=True,
    ),
    "model.name": Setting(
        "wrn28_2",
        "wrnD_K for any valid depth and width, fastnetA_B_C for any widths, resnet32,"
        " densenet40, resnext29_2x32d,"
        " preact_resnet18, resnet18, resnet50, resnet_rs50, or timm's name for a plain ViT, DINOv2"
        " or ConvNeXt.",
    ),
    "model.pretrained": Setting(
        "",
        "A timm model's hub name, a safetensors file or a saved model, which sets model.name; auto"
        " is that name's usual weights, and empty is none.",
    ),
    "model.frozen_blocks": Setting(
        -1,
        "Of pretrained weights: -1 trains all, 0 keeps the stem as it is, and so on;"
        " 99 keeps every block.",
        low=-1,
    ),
    "model.cached_views": Setting(
        0, "If positive, a frozen trunk sees only this many views of each image, which are kept."
    ),
    "probe.enabled": Setting(
        False, "Fit the classifier exactly to the pretrained features, before any step."
    ),
    "probe.folds": Setting(5, "Of its cross-validation.", low=3, high=20),
    "model.batch_norm": Setting(
        "pooled", "What BatchNorm's statistics are of.", choices=("pooled", "per_view")
    ),
    "model.dropout": Setting(
        Recipe.dropout, "Before the classifier, if there is one head; several have none.", high=0.99
    ),
    "model.shared_blocks": Setting(
        1,
        "-1 shares nothing, 0 the stem, 1 the stem and one block, and so on; 99 every block.",
        low=-1,
    ),
    "method": Setting(
        "multi_da",
        "A head for each augmentation, or one head with one of the paper's two baselines.",
        choices=("multi_da", "baseline1", "baseline2"),
    ),
    "augmentations": Setting(
        "randaugment,mixup,cutmix",
        "With commas, any of none, randaugment, mixup, cutmix, trivial_augment, autoaugment,"
        " augmix, cutout, random_erasing, color_jitter and teachaugment. auto is none, or"
        " from 30 epochs randaugment.",
    ),
    "sources": Setting(
        "shared",
        "Whether a step's views are made from the same images, as in the paper.",
        choices=("shared", "distinct"),
    ),
    "crop.padding": Setting(
        default_of(random_crop, "padding"),
        "Most pixels that a small image is shifted by; -1 is one for every 6 epochs, up to 4.",
        low=-1,
        high=256,
    ),
    "crop.min_area": Setting(0.08, "Least share of a photo in a random crop.", low=0.01, high=1),
    "crop.eval_share": Setting(
        0.875, "Share of a photo's short side that evaluation sees.", low=0.5, high=1
    ),
    "crop.whole": Setting(
        False, "Stretch each whole photo to the input's shape, and cut nothing off."
    ),
    "crop.flip": Setting(True, "Mirror half of the images left to right."),
    "crop.alternate_flip": Setting(False, "Mirror each image in every other epoch, not at random."),
    "label_smoothing": Setting(
        Recipe.label_smoothing, "Share of each label spread over all classes.", high=1
    ),
    "mutual_weight": Setting(
        default_of(multi_da_loss, "mutual_weight"),
        "Factor on the mutual loss; 0 leaves only the self loss.",
    ),
    "loss.name": Setting("multi_da", "The paper's loss, or a registered one."),
    "loss.reduction": Setting(
        "sum",
        "The sum of the N x N terms, or that over N, or over N x N.",
        choices=("sum", "mean_over_views", "mean"),
    ),
    "loss.temperature": Setting(
        default_of(multi_da_loss, "temperature"),
        "Of the distilled term.",
        low=MIN_TEMPERATURE,
        high=MAX_TEMPERATURE,
    ),
    "loss.teacher": Setting(
        "own", "A view's own head, or the mean of all heads.", choices=("own", "ensemble")
    ),
    "beta.schedule": Setting(
        "adaptive", "How beta moves: adaptive, fixed, linear or a registered rule."
    ),
    "beta.value": Setting(0.6, "Beta under the fixed schedule.", high=1),
    "beta.momentum": Setting(
        default_of(adaptive_beta, "momentum"), "Momentum of the adaptive schedule.", high=1
    ),
    "optimizer.name": Setting(
        "sgd", "sgd, with Nesterov momentum, adamw, muon or a registered one."
    ),
    "optimizer.schedule": Setting("cosine", "Of the rate: cosine, linear or a registered one."),
    "optimizer.learning_rate": Setting(0.1, "The peak of the schedule.", high=FLOAT_MAX),
    "optimizer.family_rate": Setting(
        False,
        "Scale that by 0.1 for a pretrained ConvNeXt and 0.02 for a ViT, but not its classifier's.",
    ),
    "optimizer.classifier_factor": Setting(1.0, "The classifier's rate over that of the rest."),
    "optimizer.momentum": Setting(0.9, "SGD's or Muon's momentum, or AdamW's first.", high=1),
    "optimizer.weight_decay": Setting(5e-4, "Coupled L2 decay for SGD, decoupled for AdamW."),
    "optimizer.decay_batch_norm": Setting(True, "Decay BatchNorm's scales and offsets too."),
    "optimizer.clip_norm": Setting(0.0, "Limit on the gradient's norm, with L2; 0 is none."),
    "optimizer.warmup_share": Setting(0.0, "Share of the run in which the rate rises.", high=1),
    "average.decay": Setting(
        Recipe.average_decay,
        "Above 0: evaluate and export a moving average of the weights, such as 0.999.",
        high=1,
    ),
    "selection.head": Setting(0, "The head to export, unless held-out data can choose one."),
    "selection.runs": Setting(0, "Runs on an 80/20 split that choose the head first.", high=100),
    "steps_per_call": Setting(
        0,
        "Most steps that the devices take at once, if the data fits there; 0 is 50, or 1 on a CPU.",
        high=1000,
        incidental=True,
    ),
    "profile": Setting(
        False, "Write a JAX profiler trace of five steps to profile/.", incidental=True
    ),
    "log_every_steps": Setting(50, "Steps between rows of metrics.jsonl.", low=1, incidental=True),
    "eval_every_steps": Setting(
        1000, "Steps between evaluations; 0 evaluates only at the end.", incidental=True
    ),
    "checkpoint_every_steps": Setting(
        0, "Steps between checkpoints; 0 goes by time alone.", incidental=True
    ),
    "checkpoint_every_seconds": Setting(
        120.0, "Longest time between checkpoints; 0 goes by steps alone.", incidental=True
    ),
}
