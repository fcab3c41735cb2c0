"""A Keras program that opens KerasHub presets, trains them, and stores them with all that it has computed.

`presets.py TARGET` makes small ones with random weights, `presets.py TARGET SOURCE` starts from those in SOURCE.
"""

import sys
from pathlib import Path

import keras
import numpy as np
from keras_hub import models

rng = np.random.default_rng(0)
ids, images = rng.integers(1, 50, (4, 10), "int32"), rng.standard_normal((4, 32, 32, 3), "float32")
mask = np.arange(10) < np.array([[10], [7], [4], [3]])
TEXT, LABELS = {"token_ids": ids, "padding_mask": mask}, np.array([0, 1, 2, 1])
SIZES = {"vocabulary_size": 50, "num_layers": 2, "hidden_dim": 16, "intermediate_dim": 32}
CLASSIC = SIZES | {"num_heads": 2, "max_sequence_length": 16, "dropout": 0}
GROUPED = SIZES | {"num_query_heads": 4, "num_key_value_heads": 2}
VIT = {"image_shape": (32, 32, 3), "patch_size": 8, "num_layers": 2, "num_heads": 2, "hidden_dim": 16, "mlp_dim": 32}
RESNET = {
    "input_conv_filters": [64],
    "input_conv_kernel_sizes": [7],
    "stackwise_num_filters": [64, 16],
    "stackwise_num_blocks": [1, 1],
    "stackwise_num_strides": [1, 2],
    "block_type": "basic_block",
}
FAMILIES = {
    "Bert": ("TextClassifier", CLASSIC, TEXT | {"segment_ids": ids % 2}),
    "GPT2": ("CausalLM", CLASSIC, TEXT),
    "Llama": ("CausalLM", GROUPED, TEXT),
    "Gemma": ("CausalLM", GROUPED | {"head_dim": 4}, TEXT),
    "ViT": ("ImageClassifier", VIT, images),
    "ResNet": ("ImageClassifier", RESNET, images),
}


def new_task(family, kind, sizes):
    head = {} if kind == "CausalLM" else {"num_classes": 3, "dropout": 0}
    task = getattr(models, family + kind)(getattr(models, f"{family}Backbone")(**sizes), preprocessor=None, **head)
    for weight in task.trainable_weights:
        weight.assign_add(rng.normal(0, 0.1, weight.shape).astype("float32"))
    return task


def exercise(task, x, folder):
    results = {"predicted": task.predict(x, verbose=0)}
    largest = max(np.prod(weight.shape) for weight in task.weights)
    task.backbone.save_to_preset(folder / "shards", max_shard_size=float(largest) * 4.5 / 2**30)
    task.save_to_preset(folder / "task")
    task.save(folder / "task.keras")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    if isinstance(task, models.CausalLM):
        task.compile(keras.optimizers.SGD(0.1), loss, sampler="greedy")
        results["generated"] = task.generate(x, stop_token_ids=None)["token_ids"]
        history = task.fit(x, np.roll(ids, -1, 1), sample_weight=mask.astype("float32"), epochs=3, verbose=0)
    else:
        task.compile(keras.optimizers.SGD(0.1), loss)
        history = task.fit(x, LABELS, epochs=3, verbose=0)
    return results | {"losses": history.history["loss"], "trained": task.predict(x, verbose=0)}


target, *sources = map(Path, sys.argv[1:])
for family, (kind, sizes, x) in FAMILIES.items():
    (folder := target / family).mkdir(parents=True)
    if sources:
        source = sources[0] / family
        task = getattr(models, kind).from_preset(str(source / "task"), preprocessor=None)
        backbone = models.Backbone.from_preset(str(source / "shards"))
        whole = keras.saving.load_model(source / "task.keras")
    else:
        task = new_task(family, kind, sizes)
        backbone, whole = task.backbone, task
    features = keras.tree.flatten(backbone.predict(x, verbose=0))[-1]
    results = {"features": features, "whole": whole.predict(x, verbose=0)} | exercise(task, x, folder)
    np.savez(folder / "results.npz", **results)
