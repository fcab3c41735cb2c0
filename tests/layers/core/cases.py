"""The core layers as (class, arguments, input shapes, options of `Case`), for the generic checks and for Keras."""

import numpy as np

from mila import layers
from tests.layers.checks import BATCH, Case

_rng = np.random.default_rng(2)
SEEN = (_rng.random((BATCH, 5, 7)) < 0.6) | (np.arange(7) == 0)
HEADS = {"num_heads": 2, "key_dim": 3}

REVERSE = {"kwargs": {"reverse": True}}
ROWS = [
    ("Activation", {"activation": "tanh"}, [(5,)], {}),
    ("Identity", {}, [(5,)], {}),
    ("Dropout", {"rate": 0.3, "noise_shape": (None, 1), "seed": 1}, [(5,)], {}),
    ("Masking", {"mask_value": 1.0}, [(4, 5)], {}),
    ("Dense", {"units": 7}, [(5,)], {}),
    ("Dense", {"units": 7, "activation": "gelu", "use_bias": False, "kernel_regularizer": "l2"}, [(4, 5)], {}),
    ("Dense", {"units": 2, "activity_regularizer": "l1", "bias_constraint": "non_neg"}, [(5,)], {"ids": 4}),
    ("TernaryDense", {"units": 7, "activation": "tanh"}, [(4, 5)], {}),
    ("TernaryDense", {"units": 7, "threshold": 0.3, "use_bias": False}, [(5,)], {}),
    ("Embedding", {"input_dim": 9, "output_dim": 5}, [(4,)], {"ids": 9}),
    ("Embedding", {"input_dim": 3, "output_dim": 5, "mask_zero": True}, [(2, 4)], {"ids": 3}),
    ("LayerNormalization", {}, [(4, 5)], {}),
    ("LayerNormalization", {"axis": 1, "center": False, "epsilon": 1e-5}, [(4, 5)], {}),
    ("LayerNormalization", {"axis": [1, 3], "scale": False}, [(2, 4, 5)], {}),
    ("LayerNormalization", {"rms_scaling": True, "scale": False}, [(4, 5)], {}),
    ("LayerNormalization", {"axis": [-2, -1]}, [(4, 5)], {}),
    ("EinsumDense", {"equation": "ab,bc->ac", "output_shape": 4, "activation": "relu"}, [(5,)], {}),
    ("EinsumDense", {"equation": "abc,cde->abde", "output_shape": (None, 2, 3), "bias_axes": "de"}, [(4, 5)], {}),
    ("EinsumDense", {"equation": "abc,cde->abde", "output_shape": (4, 2, 3), "bias_axes": "d"}, [(4, 5)], {}),
    ("EinsumDense", {"equation": "...xy,xyz->...z", "output_shape": 3, "bias_axes": "z"}, [(2, 4, 5)], {}),
    ("EinsumDense", {"equation": "ab...,bc->ac...", "output_shape": 3, "bias_axes": "c"}, [(2, 4, 5)], {}),
    ("EinsumDense", {"equation": "abc,bcd->abd", "output_shape": (4, 3)}, [(4, 5)], {}),
    ("ReversibleEmbedding", {"input_dim": 9, "output_dim": 5}, [(4,)], {"ids": 9}),
    ("ReversibleEmbedding", {"input_dim": 9, "output_dim": 5, "logit_soft_cap": 2}, [(4, 5)], REVERSE),
    ("ReversibleEmbedding", {"input_dim": 9, "output_dim": 5, "tie_weights": False}, [(4, 5)], REVERSE),
    ("MultiHeadAttention", HEADS, [(5, 4), (7, 6)], {}),
    ("MultiHeadAttention", HEADS | {"use_gate": True, "sliding_window": 3}, [(5, 4), (7, 6)], {}),
    ("MultiHeadAttention", HEADS | {"use_bias": False}, [(5, 4), (7, 6), (7, 2)], {}),
    ("MultiHeadAttention", HEADS | {"value_dim": 5}, [(5, 4), (7, 6)], {"kwargs": {"return_attention_scores": True}}),
    ("MultiHeadAttention", HEADS | {"output_shape": (2, 3)}, [(5, 4), (5, 4)], {"kwargs": {"use_causal_mask": True}}),
    ("MultiHeadAttention", HEADS, [(5, 4), (7, 6)], {"kwargs": {"attention_mask": SEEN[:1]}}),
    (
        "MultiHeadAttention",
        HEADS,
        [(5, 4), (7, 6)],
        {"kwargs": {"attention_mask": SEEN[0], "use_causal_mask": True, "return_attention_scores": True}},
    ),
    ("MultiHeadAttention", HEADS, [(2, 3, 4), (3, 2, 4)], {"kwargs": {"return_attention_scores": True}}),
    ("MultiHeadAttention", HEADS | {"attention_axes": 1}, [(5, 2, 4), (7, 2, 4)], {}),
    (
        "MultiHeadAttention",
        HEADS | {"attention_axes": 2},
        [(2, 5, 4), (2, 7, 4)],
        {"kwargs": {"attention_mask": SEEN[:1]}},
    ),
]


def case(name, arguments, shapes, options):
    return Case(lambda: getattr(layers, name)(**arguments), shapes, id=name, **options)


CASES = [case(*row) for row in ROWS]
