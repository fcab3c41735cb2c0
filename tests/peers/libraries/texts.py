"""A Keras program that teaches a tiny GPT-2 of KerasHub two sentences, and prints how its copies continue them."""

import json
import string
import sys
from pathlib import Path

import keras
from keras_hub import models, tokenizers

folder = Path(sys.argv[1])
keras.utils.set_random_seed(0)
vocabulary = {token: index for index, token in enumerate(["!", "<|endoftext|>", "Ġ", "th", *string.ascii_lowercase])}
preprocessor = models.GPT2CausalLMPreprocessor(tokenizers.GPT2Tokenizer(vocabulary, ["t h"]), sequence_length=16)
model = models.GPT2CausalLM(models.GPT2Backbone(len(vocabulary), 1, 2, 32, 64, 0, 16), preprocessor)
TEXTS, PROMPTS = ["the cat sat", "a dog ran"] * 8, ["the", "a"]


def continued(model, sampler="greedy"):
    model.compile(sampler=sampler)
    return model.generate(PROMPTS)


model.compile(keras.optimizers.Adam(1e-2))
model.fit(TEXTS, epochs=80, verbose=0)
results = {sampler: continued(model, sampler) for sampler in ("greedy", "beam")}
model.save_to_preset(folder / "preset")
results["preset"] = continued(copy := models.CausalLM.from_preset(str(folder / "preset")))

model.backbone.enable_lora(2)
model.compile(keras.optimizers.Adam(1e-3))
model.fit(TEXTS, verbose=0)
model.backbone.save_lora_weights(folder / "adapters.lora.h5")
copy.backbone.load_lora_weights(folder / "adapters.lora.h5")
results["adapted"] = continued(copy)
trained, loaded = ([w.numpy().tolist() for w in each.weights if "lora" in w.name] for each in (model, copy))
assert trained == loaded and len(trained) == 4

model = models.CausalLM.from_preset(str(folder / "preset"))
model.quantize("int8")
model.save(folder / "int8.keras")
results["int8"] = continued(keras.saving.load_model(folder / "int8.keras"))

if keras.backend.backend() == "mila":
    model.compile(sampler="greedy")
    model.generate_function = keras.jit(model.generate_step)
    results["compiled"] = model.generate(PROMPTS)

config = keras.saving.serialize_keras_object(preprocessor.tokenizer)
config["config"] |= {"vocabulary": str(folder / "preset/assets/tokenizer/vocabulary.json"), "merges": ["t h"]}
try:
    keras.saving.deserialize_keras_object(config)
except ValueError as error:
    results["refusal"] = str(error)
print(json.dumps(results))
