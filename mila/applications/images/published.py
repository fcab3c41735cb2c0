"""Where Keras publishes ImageNet weights, and their checksums."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from mila import checks
from mila.applications.images.network import Network
from mila.utils import archives, get_file

HOST = "https://storage.googleapis.com/"


@dataclass(frozen=True)
class File:
    path: str
    checksum: str | None

    def fetch(self) -> str:
        return get_file(origin=HOST + self.path, file_hash=self.checksum, cache_subdir="models")


@dataclass(frozen=True)
class Release:
    """The weights of a variant, if its network has these `settings`."""

    title: str
    whole: File
    topless: File
    settings: dict[str, Any]


def fetch(title: str, network: Network) -> str:
    """The path of the network's weights, downloaded unless the cache has them."""
    found = [release for release in RELEASES if release.title == title]
    for name in found[0].settings:
        choices = dict.fromkeys(release.settings[name] for release in found)
        value = checks.one_of(f"With weights='imagenet', {title}", name, getattr(network, name), choices)
        found = [release for release in found if release.settings[name] == value]
    return (found[0].whole if network.include_top else found[0].topless).fetch()


def has_md5_of_a_release(path: Path) -> bool:
    checksums = {file.checksum for release in RELEASES for file in (release.whole, release.topless)}
    return path.is_file() and archives.digest(path, "md5") in checksums


def _release(
    title: str, stem: str, checksums: tuple[str | None, ...], topless: str = "_notop", **settings: Any
) -> Release:
    return Release(title, File(f"{stem}.h5", checksums[0]), File(f"{stem}{topless}.h5", checksums[1]), settings)


# The checksums of the file with the classifier, and of the one without.
_CLASSICS = {
    ("DenseNet121", "densenet"): ("9d60b8095a5708f2dcce2bca79d332c7", "30ee3e1110167f948a6b9946edeeb738"),
    ("DenseNet169", "densenet"): ("d699b8f76981ab1b30698df4c175e90b", "b8c4d4c20dd625c148057b9ff1c1176b"),
    ("DenseNet201", "densenet"): ("1ceb130c1ea1b78c3bf6114dbdfd8807", "c13680b51ded0fb44dff2d8f86ac8bb1"),
    ("InceptionV3", "inception_v3"): ("9a0d58056eeedaa3f26cb7ebd46da564", "bcbd6486424b2319ff4ef7d526e38f63"),
    ("ResNet101", "resnet"): ("f1aeb4b969a6efcfb50fad2f0c20cfc5", "88cf7a10940856eca736dc7b7e228a21"),
    ("ResNet101V2", "resnet"): ("6343647c601c52e1368623803854d971", "c0ed64b8031c3730f411d2eb4eea35b5"),
    ("ResNet152", "resnet"): ("100835be76be38e30d865e96f2aaae62", "ee4c566cf9a93f14d82f913c2dc6dd0c"),
    ("ResNet152V2", "resnet"): ("a49b44d1979771252814e80f8ec446f9", "ed17cf2e0169df9d443503ef94b23b33"),
    ("ResNet50", "resnet"): ("2cb95161c43110f7111970584f804107", "4d473c1dd8becc155b73f8504c6f6626"),
    ("ResNet50V2", "resnet"): ("3ef43a0b657b3be2300d5770ece849e0", "fac2f116257151a9d068a22e544a4917"),
    ("VGG16", "vgg16"): ("64373286793e3c8b2b4e3219cbf3544b", "6d6bbae143d832006294945121d1f1fc"),
    ("VGG19", "vgg19"): ("cbe5617147190e668d6c5d5026f83318", "253f8cb515780f3b799900260a226db6"),
    ("Xception", "xception"): ("0a58e3b7378bc2990ea3b43d5981f1f6", "b0042744bf5b25fce3cb969f33bebb97"),
}
_CONVNEXT = {
    "Tiny": (
        "8ae6e78ce2933352b1ef4008e6dd2f17bc40771563877d156bc6426c7cf503ff",
        "d547c096cabd03329d7be5562c5e14798aa39ed24b474157cef5e85ab9e49ef1",
    ),
    "Small": (
        "ce1277d8f1ee5a0ef0e171469089c18f5233860ceaf9b168049cb9263fd7483c",
        "6fc8009faa2f00c1c1dfce59feea9b0745eb260a7dd11bee65c8e20843da6eab",
    ),
    "Base": (
        "52cbb006d3dadd03f6e095a8ca1aca47aecdd75acb4bc74bce1f5c695d0086e6",
        "40a20c5548a5e9202f69735ecc06c990e6b7c9d2de39f0361e27baeb24cb7c45",
    ),
    "Large": (
        "070c5ed9ed289581e477741d3b34beffa920db8cf590899d6d2c67fba2a198a6",
        "96f02b6f0753d4f543261bc9d09bed650f24dd6bc02ddde3066135b63d23a1cd",
    ),
    "XLarge": (
        "c1f5ccab661354fc3a79a10fa99af82f0fbf10ec65cb894a3ae0815f17a889ee",
        "de3f8a54174130e0cecdc71583354753d557fcf1f4487331558e2a16ba0cfe05",
    ),
}
_EFFICIENTNET = {
    "B0": ("902e53a9f72be733fc0bcb005b3ebbac", "50bc09e76180e00e4465e1a485ddc09d"),
    "B1": ("1d254153d4ab51201f1646940f018540", "74c4e6b3e1f6a1eea24c589628592432"),
    "B2": ("b15cce36ff4dcbd00b6dd88e7857a6ad", "111f8e2ac8aa800a7a99e3239f7bfb39"),
    "B3": ("ffd1fdc53d0ce67064dc6a9c7960ede0", "af6d107764bb5b1abb91932881670226"),
    "B4": ("18c95ad55216b8f92d7e70b3a046e2fc", "ebc24e6d6c33eaebbd558eafbeedf1ba"),
    "B5": ("ace28f2a6363774853a83a0b21b9421a", "38879255a25d3c92d5e44e04ae6cec6f"),
    "B6": ("165f6e37dce68623721b423839de8be5", "9ecce42647a20130c1f39a5d4cb75743"),
    "B7": ("8c03f828fec3ef71311cd463b6759d99", "cbcfe4450ddf6f3ad90b1b398090fe4a"),
}
_EFFICIENTNET_V2 = {
    "B0": ("21ecbf6da12460d5c40bb2f29ceb2188", "893217f2bb855e2983157299931e43ff"),
    "B1": ("069f0534ff22adf035c89e2d9547a9dc", "0e80663031ca32d657f9caa404b6ec37"),
    "B2": ("424e49f28180edbde1e94797771950a7", "1dfe2e7a5d45b6632553a8961ea609eb"),
    "B3": ("1f1fc43bd98a6e4fd8fdfd551e02c7a0", "f6abf7b5849ac99a89b50dd3fd532856"),
    "S": ("e1d88a8495beba45748fedd0cecbe016", "af0682fb74e8c54910f2d4393339c070"),
    "M": ("a3bf6aa3276309f4fc6a34aa114c95cd", "1b8dc055df72dde80d614482840fe342"),
    "L": ("27e6d408b53c7ebc868fefa357689935", "b0b66b5c863aef5b46e8608fe1711615"),
}
_MOBILENET_V3 = {
    ("Large", False, 0.75): ("765b44a33ad4005b3ac83185abf1d0eb", "40af19a13ebea4e2ee0c676887f69a2e"),
    ("Large", False, 1.0): ("59e551e166be033d707958cf9e29a6a7", "07fb09a5933dd0c8eaafa16978110389"),
    ("Large", True, 1.0): ("675e7b876c45c57e9e63e6d90a36599c", "ec5221f64a2f6d1ef965a614bdae7973"),
    ("Small", False, 0.75): ("cb65d4e5be93758266aa0a7f2c6708b7", "ebdb5cc8e0b497cd13a7c275d475c819"),
    ("Small", False, 1.0): ("8768d4c2e7dee89b9d02b2d03d65d862", "d3e8ec802a04aa4fc771ee12a9a9b836"),
    ("Small", True, 1.0): ("99cd97fb2fcdad2bf028eb838de69e37", "cde8136e733e811080d9fcd8a252f7e4"),
}
_UNCHECKED = (None, None)
"""Keras states no checksums for MobileNet and MobileNetV2."""


def _releases() -> Iterator[Release]:
    root, layout = "tensorflow/keras-applications", "weights_tf_dim_ordering_tf_kernels"
    for (title, folder), checksums in _CLASSICS.items():
        stem = folder if title == "InceptionV3" else title.lower()
        yield _release(title, f"{root}/{folder}/{stem}_{layout}", checksums)
    for kind, checksums in _CONVNEXT.items():
        yield _release(f"ConvNeXt{kind}", f"{root}/convnext/convnext_{kind.lower()}", checksums)
    for kind, checksums in _EFFICIENTNET.items():
        yield _release(f"EfficientNet{kind}", f"keras-applications/efficientnet{kind.lower()}", checksums)
    for kind, checksums in _EFFICIENTNET_V2.items():
        yield _release(f"EfficientNetV2{kind}", f"{root}/efficientnet_v2/efficientnetv2-{kind.lower()}", checksums)
    labels = {0.25: "2_5", 0.5: "5_0", 0.75: "7_5", 1.0: "1_0"}
    for alpha, size in product(labels, (128, 160, 192, 224)):
        stem = f"{root}/mobilenet/mobilenet_{labels[alpha]}_{size}_tf"
        yield _release("MobileNet", stem, _UNCHECKED, "_no_top", depth_multiplier=1, alpha=alpha, trained_size=size)
    for alpha, size in [*product((0.35, 0.5, 0.75, 1.0), (96, 128, 160, 192, 224)), (1.3, 224), (1.4, 224)]:
        stem = f"{root}/mobilenet_v2/mobilenet_v2_{layout}_{alpha}_{size}"
        yield _release("MobileNetV2", stem, _UNCHECKED, "_no_top", alpha=alpha, trained_size=size)
    for (kind, minimalistic, alpha), checksums in _MOBILENET_V3.items():
        label = f"{kind.lower()}_minimalistic" if minimalistic else kind.lower()
        stem = f"{root}/mobilenet_v3/weights_mobilenet_v3_{label}_224_{alpha}_float"
        yield _release(f"MobileNetV3{kind}", stem, checksums, "_no_top_v2", minimalistic=minimalistic, alpha=alpha)


RELEASES = list(_releases())
CLASS_NAMES = File("download.tensorflow.org/data/imagenet_class_index.json", "c2c37ea517e94d9795004a39431a14cb")
