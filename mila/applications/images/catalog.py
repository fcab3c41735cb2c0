"""A row for each of Keras's image models."""

from mila.applications.images import mobilenet, xception
from mila.applications.images.convnext import ConvNeXt
from mila.applications.images.densenet import DenseNet
from mila.applications.images.efficientnet import V2_L, V2_M, V2_S
from mila.applications.images.efficientnet import EfficientNet as V1
from mila.applications.images.efficientnet import EfficientNetV2 as V2
from mila.applications.images.inception import Inception
from mila.applications.images.mobilenet_v3 import LARGE, SMALL, MobileNetV3
from mila.applications.images.resnet import Design, ResNet
from mila.applications.images.variant import variant
from mila.applications.images.vgg import VGG

ConvNeXtTiny = variant("ConvNeXtTiny", ConvNeXt(name="convnext_tiny", width=96, depths=(3, 3, 9, 3)))
ConvNeXtSmall = variant("ConvNeXtSmall", ConvNeXt(name="convnext_small", width=96))
ConvNeXtBase = variant("ConvNeXtBase", ConvNeXt(name="convnext_base", width=128))
ConvNeXtLarge = variant("ConvNeXtLarge", ConvNeXt(name="convnext_large", width=192))
ConvNeXtXLarge = variant("ConvNeXtXLarge", ConvNeXt(name="convnext_xlarge", width=256))

DenseNet121 = variant("DenseNet121", DenseNet(name="densenet121", depths=(6, 12, 24, 16)))
DenseNet169 = variant("DenseNet169", DenseNet(name="densenet169", depths=(6, 12, 32, 32)))
DenseNet201 = variant("DenseNet201", DenseNet(name="densenet201", depths=(6, 12, 48, 32)))

EfficientNetB0 = variant("EfficientNetB0", V1(name="efficientnetb0", size=224, wider=1.0, deeper=1.0, dropout=0.2))
EfficientNetB1 = variant("EfficientNetB1", V1(name="efficientnetb1", size=240, wider=1.0, deeper=1.1, dropout=0.2))
EfficientNetB2 = variant("EfficientNetB2", V1(name="efficientnetb2", size=260, wider=1.1, deeper=1.2, dropout=0.3))
EfficientNetB3 = variant("EfficientNetB3", V1(name="efficientnetb3", size=300, wider=1.2, deeper=1.4, dropout=0.3))
EfficientNetB4 = variant("EfficientNetB4", V1(name="efficientnetb4", size=380, wider=1.4, deeper=1.8, dropout=0.4))
EfficientNetB5 = variant("EfficientNetB5", V1(name="efficientnetb5", size=456, wider=1.6, deeper=2.2, dropout=0.4))
EfficientNetB6 = variant("EfficientNetB6", V1(name="efficientnetb6", size=528, wider=1.8, deeper=2.6, dropout=0.5))
EfficientNetB7 = variant("EfficientNetB7", V1(name="efficientnetb7", size=600, wider=2.0, deeper=3.1, dropout=0.5))

EfficientNetV2B0 = variant("EfficientNetV2B0", V2(name="efficientnetv2-b0", size=224, wider=1.0, deeper=1.0))
EfficientNetV2B1 = variant("EfficientNetV2B1", V2(name="efficientnetv2-b1", size=240, wider=1.0, deeper=1.1))
EfficientNetV2B2 = variant("EfficientNetV2B2", V2(name="efficientnetv2-b2", size=260, wider=1.1, deeper=1.2))
EfficientNetV2B3 = variant("EfficientNetV2B3", V2(name="efficientnetv2-b3", size=300, wider=1.2, deeper=1.4))
EfficientNetV2S = variant("EfficientNetV2S", V2(name="efficientnetv2-s", size=384, stages=V2_S, stem=24))
EfficientNetV2M = variant("EfficientNetV2M", V2(name="efficientnetv2-m", size=480, stages=V2_M, stem=24))
EfficientNetV2L = variant("EfficientNetV2L", V2(name="efficientnetv2-l", size=480, stages=V2_L, stem=32))

InceptionV3 = variant("InceptionV3", Inception(name="inception_v3", size=299))
Xception = variant("Xception", xception.Xception(name="xception", size=299))

MobileNet = variant("MobileNet", mobilenet.MobileNet())
MobileNetV2 = variant("MobileNetV2", mobilenet.MobileNetV2())
MobileNetV3Small = variant("MobileNetV3Small", MobileNetV3(name="MobileNetV3Small", blocks=SMALL, top_width=1024))
MobileNetV3Large = variant("MobileNetV3Large", MobileNetV3(name="MobileNetV3Large", blocks=LARGE, top_width=1280))

ResNet50 = variant("ResNet50", ResNet(name="resnet50", design=Design((3, 4, 6, 3))))
ResNet101 = variant("ResNet101", ResNet(name="resnet101", design=Design((3, 4, 23, 3))))
ResNet152 = variant("ResNet152", ResNet(name="resnet152", design=Design((3, 8, 36, 3))))
ResNet50V2 = variant("ResNet50V2", ResNet(name="resnet50v2", design=Design((3, 4, 6, 3), block="preactivated")))
ResNet101V2 = variant("ResNet101V2", ResNet(name="resnet101v2", design=Design((3, 4, 23, 3), block="preactivated")))
ResNet152V2 = variant("ResNet152V2", ResNet(name="resnet152v2", design=Design((3, 8, 36, 3), block="preactivated")))

VGG16 = variant("VGG16", VGG(name="vgg16", depths=(2, 2, 3, 3, 3)))
VGG19 = variant("VGG19", VGG(name="vgg19", depths=(2, 2, 4, 4, 4)))

__all__ = [name for name in dir() if getattr(globals()[name], "__module__", None) == __name__]
