import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops

X = np.ones((2, 3), "float32")


class Scale(layers.Layer):
    def __init__(self, gain=2.0, **kwargs):
        super().__init__(**kwargs)
        self.gain, self.seen = gain, []

    def build(self, input_shape):
        super().build(input_shape)
        self.seen.append(input_shape)
        self.count = self.add_weight((), "zeros", trainable=False, name="count")
        self.weight = self.add_weight(input_shape[-1:], mila.initializers.Constant(self.gain), name="weight")

    def call(self, x):
        return x * self.weight


class Holder(layers.Layer):
    def __init__(self, *inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = list(inner)

    def call(self, x):
        for layer in self.inner:
            x = layer(x)
        return x


class Spy(layers.Layer):
    def call(self, x, mask=None, training=None):
        self.got = mask, training
        return x


def named(*names):
    return [Scale(name=name) for name in names]


def test_members_keep_the_order_in_which_they_came():
    a, b, c, d, e, f = named(*"abcdef")
    layer = layers.Layer()
    layer.late, layer.first, layer.second, layer.table = None, [], [], {}
    layer.second.append(a)
    layer.first += [b]
    layer.table.setdefault("key", []).append(c)
    layer.late, layer.pair = d, (a, [e])
    layer.second.insert(0, f)
    assert layer._layers == [a, b, c, d, e, f]


def test_a_member_goes_when_nothing_holds_it():
    a, b, c, d = named(*"abcd")
    layer = Holder(a, b)
    layer.also, layer.table = a, {"key": c}
    layer.inner.clear()
    layer.table["key"] = d
    assert layer._layers == [a, d]
    del layer.also
    assert layer._layers == [d]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_goes_on_tracking(duplicate):
    layer = Holder(*named("a"))
    twin = duplicate(layer)
    twin.inner.append(Scale(name="b"))
    assert ([x.name for x in twin._layers], [x.name for x in layer._layers]) == (["a", "b"], ["a"])


def test_weights_variables_and_freezing():
    shared, dropout = Scale(name="a"), layers.Dropout(0.5)
    layer = Holder(shared, dropout, shared, Scale(name="b", trainable=False), name="top")
    layer.tally = mila.metrics.Mean()
    layer(X)
    paths = ["top/a/weight", "top/a/count", "top/b/weight", "top/b/count"]
    assert [weight.path for weight in layer.weights] == paths
    assert set(layer.variables) - set(layer.weights) == {dropout.seed_generator.state}
    assert layer.metrics == [layer.tally]
    assert [weight.path for weight in layer.trainable_weights] == paths[:1]
    layer.trainable = False
    assert (layer.trainable_weights, [weight.path for weight in layer.non_trainable_weights]) == ([], paths)
    layer.trainable = True
    assert [weight.path for weight in layer.trainable_weights] == paths[::2]


def test_a_layer_made_frozen_freezes_those_within():
    outer = Holder(Holder(Scale(), trainable=False))
    outer(X)
    assert outer.trainable_weights == []


def test_build_runs_once_and_sees_unknown_axes_at_any_depth():
    inner = Scale()
    assert Holder(Holder(inner))(mila.Input((None, 96))).shape == (None, None, 96)
    inner.build((5, 96))
    assert inner.seen == [(None, None, 96)]


def test_a_failed_build_leaves_no_weights():
    layer = Scale()
    with pytest.raises(ValueError, match="unknown"):
        layer.build((None, None))
    assert (layer.built, layer.weights) == (False, [])


def test_weights_cannot_be_made_on_every_call():
    class Forgetful(layers.Layer):
        def call(self, x):
            return x * self.add_weight((3,))

    with pytest.raises(ValueError, match="makes a weight in `call`"):
        Forgetful()(X)
    with pytest.raises(ValueError, match="Lambda 'lambda' makes Holder 'holder' in `call`"):
        layers.Lambda(lambda x: Holder(Scale())(x))(mila.Input((3,)))
    assert_array_equal(layers.Lambda(lambda x: layers.Activation("relu")(x))(X), X)


def test_build_gets_each_shape_by_name():
    class Pair(layers.Layer):
        def build(self, a_shape, c_shape):
            self.shapes = a_shape, c_shape

        def call(self, a, b, c):
            return a[0]

    layer = Pair()
    layer([X, X[:1]], X, c=X.T)
    twin = Pair()
    twin.build_from_config(mila.registry.serialize(layer.get_build_config()))
    assert layer.shapes == twin.shapes == ([(2, 3), (1, 3)], (3, 2))


def test_set_weights_is_all_or_nothing():
    layer = layers.Dense(2, kernel_initializer="ones")
    layer(X)
    with pytest.raises(ValueError, match=r"\(2,\) for 'dense/bias', but got shape \(3,\)"):
        layer.set_weights([np.zeros((3, 2)), np.zeros(3)])
    with pytest.raises(ValueError, match="2 weights, but got 1"):
        layer.set_weights([np.zeros((3, 2))])
    assert_array_equal(layer.kernel, np.ones((3, 2)))


@pytest.mark.parametrize("given", [None, False, True])
def test_training_passes_through_layers_that_do_not_take_it(given):
    spy = Spy()
    Holder(Holder(spy))(X, training=given)
    assert spy.got == (None, given)


def test_masks_pass_through_layers_that_support_them(device):
    spy = Spy()
    Holder(layers.Embedding(4, 2, mask_zero=True), layers.Dense(2, dtype="float16"), layers.Dropout(0.5), spy)([[1, 0]])
    assert_array_equal(spy.got[0], [[True, False]])


def test_a_new_mask_leaves_the_input_alone():
    class Marks(layers.Identity):
        def compute_mask(self, inputs, mask=None):
            return inputs[:, 0] > 0

    x = ops.convert_to_tensor(X)
    assert_array_equal(Marks()(x)._keras_mask, [True, True])
    assert x._keras_mask is None


@pytest.mark.parametrize(
    "options, given, expected",
    [
        ({}, "float64", "float32"),
        ({}, "int64", "int32"),
        ({"dtype": "float64"}, "float64", "float64"),
        ({"dtype": "mixed_float16"}, "float32", "float16"),
        ({"dtype": "mixed_float16", "autocast": False}, "float32", "float32"),
    ],
)
def test_only_floats_are_cast(options, given, expected):
    assert layers.Identity(**options)(X.astype(given)).dtype == expected


def test_losses_are_those_of_the_last_call(device):
    dense = layers.Dense(
        1, kernel_initializer="ones", activity_regularizer=mila.regularizers.L1(1), kernel_regularizer="l2"
    )
    layer = Holder(dense)
    for _ in range(2):
        layer(X)
        assert_allclose([float(loss) for loss in layer.losses], [3, 0.03])
    mila.jit(layer.__call__)(X)
    assert_allclose([float(loss) for loss in layer.losses], [0.03])


@pytest.mark.parametrize(
    "spec, message",
    [
        (layers.InputSpec(dtype="int32"), "dtype int32"),
        (layers.InputSpec(ndim=3), "3 axes"),
        (layers.InputSpec(max_ndim=1), "at most 1"),
        (layers.InputSpec(shape=(None, 4)), r"shape \(None, 4\)"),
        (layers.InputSpec(axes={-1: 4}), "size 4 on axis -1"),
        ([layers.InputSpec()] * 2, "2 input"),
    ],
)
def test_input_spec(spec, message):
    layer = layers.Identity(name="strict")
    layer.input_spec = spec
    with pytest.raises(ValueError, match=f"'strict' expected.*{message}"):
        layer(X)


def test_named_specs_meet_a_dict_by_their_names():
    layer = layers.Identity()
    layer.input_spec = [layers.InputSpec(ndim=2, name="z"), layers.InputSpec(ndim=0, name="a")]
    assert repr(layer.input_spec[1]) == "InputSpec(ndim=0, name=a)"
    assert_array_equal(layer({"a": np.ones(()), "z": X})["z"], X)
    with pytest.raises(ValueError, match="input 'z' with 2 axes"):
        layer({"a": X, "z": np.ones(())})


def test_config_of_a_class_without_get_config():
    twin = Scale.from_config(Scale(3.0, name="mine", dtype="mixed_float16").get_config())
    assert (twin.gain, twin.name, twin.compute_dtype) == (3.0, "mine", "float16")


@pytest.mark.parametrize(
    "function, shapes, expected",
    [
        (lambda x: x[:, 1:], [(None, 4)], (None, None, 4)),
        (lambda x: ops.reshape(x, (-1, 2)), [(4,)], (None, 2)),
        (lambda x: ops.reshape(x, (ops.shape(x)[0], -1)), [(2, 4)], (None, 8)),
        (lambda x: ops.sum(x, axis=0), [(4,)], (4,)),
        (lambda x, y: x + y, [(None, 4), (7, 4)], (None, 7, 4)),
    ],
)
def test_symbolic_shapes(function, shapes, expected):
    inputs = [mila.Input(shape) for shape in shapes]
    assert layers.Lambda(lambda xs: function(*xs))(inputs).shape == expected


def test_a_short_position_table_neither_fails_nor_hides_a_later_fault():
    ids = mila.Input((None,))
    assert layers.TokenAndPositionEmbedding(5, 3, 2)(ids).shape == (None, None, 2)
    with pytest.raises(ValueError, match="axis=7"):
        Holder(layers.TokenAndPositionEmbedding(5, 3, 2), layers.LayerNormalization(axis=7))(ids)


def test_a_stated_output_shape_replaces_tracing():
    class Opaque(layers.Layer):
        def compute_output_shape(self, input_shape):
            return (input_shape[0], 7)

        def call(self, x):
            return np.resize(x.numpy(), (len(x), 7))

    assert Opaque()(mila.Input((3,))).shape == (None, 7)
    assert Holder(layers.Dense(2)).compute_output_shape((None, 5, 3)) == (None, 5, 2)


def test_symbols_have_no_value():
    with pytest.raises(TypeError, match="has no value"):
        np.asarray(mila.Input((3,)))


def test_an_activation_can_be_taken_off():
    layer = layers.Dense(1, "sigmoid", kernel_initializer="ones")
    layer.activation = None
    assert layer(np.ones((1, 3))).item() == 3


def test_a_layer_knows_its_path_and_keeps_tuples_in_its_config():
    class Fold(layers.Layer):
        def __init__(self, shape, **kwargs):
            super().__init__(**kwargs)
            self.shape = shape

        def build(self, input_shape):
            self.gain = self.add_variable((), "ones")

        def call(self, x):
            return x.reshape((-1,) + self.shape) * self.gain  # noqa: RUF005

    model = mila.Sequential([mila.Input((4,)), Fold((2, 2))], name="outer")
    assert model.layers[0].path == "outer/fold"
    assert mila.models.clone_model(model).output_shape == (None, 2, 2)


def test_layers_in_an_ordered_dict_are_tracked():
    owner, dense = layers.Layer(), [layers.Dense(1) for _ in range(3)]
    owner.heads = OrderedDict(a=dense[0])
    owner.heads["b"] = dense[1]
    owner.heads |= {"c": dense[2]}
    owner.heads.popitem(last=False)
    assert owner._flatten_layers(include_self=False) == dense[1:]
    twin = copy.deepcopy(owner)
    twin.heads["d"] = layers.Dense(1)
    assert (list(twin.heads), len(twin._flatten_layers(include_self=False))) == (["b", "c", "d"], 3)


def test_a_subclass_with_its_own_constructor_has_a_config():
    class Grouped(layers.GroupQueryAttention):
        def __init__(self, **kwargs):
            super().__init__(4, 2, 1, **kwargs)

    class Doubling(layers.Lambda):
        def __init__(self, **kwargs):
            super().__init__(lambda x: 2 * x, **kwargs)

    for cls in (Grouped, Doubling):
        assert cls.from_config(cls(name="own").get_config()).name == "own"


def test_arguments_without_names_cannot_be_saved():
    class Forwarding(layers.Dense):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)

    assert Forwarding.from_config(Forwarding(units=8).get_config()).units == 8
    with pytest.raises(TypeError, match="by keyword"):
        Forwarding(8).get_config()


def test_a_new_dropout_rate_takes_effect(device):
    dropout = layers.Dropout(0.5)
    apply = mila.jit(lambda x: dropout(x, training=True))
    assert apply(ops.ones(99)).numpy().max() == 2
    dropout.rate = 0.75
    assert apply(ops.ones(99)).numpy().max() == 4


@pytest.mark.parametrize(
    "make, setting, call",
    [
        (lambda rate: layers.Dropout(rate, seed=3), "rate", lambda x: [x]),
        (lambda rate: layers.Attention(dropout=rate, seed=3), "dropout", lambda x: [[x, x]]),
        (lambda rate: layers.MultiHeadAttention(2, 2, dropout=rate, seed=3), "dropout", lambda x: [x, x]),
        (lambda rate: layers.CausalSelfAttention(2, 2, dropout=rate, seed=3), "dropout", lambda x: [x]),
    ],
)
def test_a_seed_holds_for_dropout_that_is_switched_on_later(make, setting, call):
    arguments = call(np.random.default_rng(0).normal(size=(2, 9, 4)).astype("float32"))
    early, late = make(0.5), make(0.0)
    for layer in (early, late):
        layer(*arguments)
    late.set_weights(early.get_weights())
    setattr(late, setting, 0.5)
    assert_array_equal(late(*arguments, training=True), early(*arguments, training=True))


def test_a_constructor_gets_the_name_of_a_stored_policy():
    class Caster(mila.Layer):
        def __init__(self, dtype, **kwargs):
            super().__init__(dtype=dtype, **kwargs)
            self.given = dtype

        def get_config(self):
            return super().get_config()

    assert Caster.from_config(Caster("float16").get_config()).given == "float16"


def test_a_stated_shape_serves_where_the_call_cannot_be_traced():
    class Branching(mila.Layer):
        def __init__(self):
            super().__init__()
            self.dense = mila.layers.Dense(2)

        def call(self, x):
            return self.dense(x if x.numpy().sum() > 0 else -x)

        def compute_output_shape(self, shape):
            return (*shape[:-1], 2)

    model = mila.Model(x := mila.Input((3,)), Branching()(x))
    assert model.output_shape == (None, 2) and model(np.ones((4, 3))).shape == (4, 2) and len(model.weights) == 2


def test_a_real_error_behind_a_stated_shape_comes_with_the_first_values():
    class Stated(Holder):
        def compute_output_shape(self, shape):
            return shape

    model = mila.Model(x := mila.Input((3,)), Stated(layers.Conv1D(2, 1))(x))
    with pytest.raises(ValueError, match="Conv1D 'conv1d' expected an input with 3 axes"):
        model(X)


def test_a_subclass_may_give_its_own_helpers_plain_names():
    class Tidy(layers.Layer):
        def _prepare(self, x):
            return x + 1

        def _run(self, x):
            return 2 * x

        def call(self, x):
            return self._run(self._prepare(x))

    assert_array_equal(mila.Sequential([mila.Input((3,)), Tidy()])(X), 4 * X)
