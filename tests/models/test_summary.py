import mila
from mila import layers
from tests.models.zoo import Tower, deferred_stack, shared_and_nested, stack


def summary(model, **options):
    lines = []
    model.summary(print_fn=lines.append, **options)
    return lines


def test_a_stack(capsys):
    stack(mila)[0].summary(show_trainable=True)
    assert capsys.readouterr().out.splitlines() == [
        'Model: "sequential"',
        "---------------------------------------------------",
        "Layer (type)       Output Shape  Param #  Trainable",
        "---------------------------------------------------",
        "dense (Dense)      (None, 5)          25  Y",
        "dropout (Dropout)  (None, 5)           0  -",
        "dense_1 (Dense)    (None, 2)          12  N",
        "---------------------------------------------------",
        "Total params: 37 (148.00 B)",
        "Trainable params: 25 (100.00 B)",
        "Non-trainable params: 12 (48.00 B)",
    ]


def test_a_graph_says_what_feeds_what():
    lines = summary(shared_and_nested(mila)[0], layer_range=["add", "add"])
    assert [line.split()[-1] for line in lines[4:-4]] == ["inner[0][0]", "dense[2][0]"]


def test_nested_models_expand():
    lines = summary(deferred_stack(mila)[0], expand_nested=True, line_length=100)
    assert lines[7].startswith("  dense_1 (Dense)")
    assert len(lines[1]) == 100


def test_a_subclass_before_and_after_building():
    model = Tower(3)
    assert summary(model)[4].split()[2:] == ["?", "0", "(unbuilt)"]
    model.build((None, 4))
    assert summary(model)[4].split()[2:] == ["(None,", "1)", "19"]


def test_names_stay_text_in_html():
    page = mila.Sequential([mila.Input((1,)), layers.Dense(1, name="<b>&")], name="<i>")._repr_html_()
    assert "&lt;b&gt;&amp; (Dense)" in page
    assert "<b>" not in page and "<i>" not in page
