"""Ready-made networks for tables, images and sensor recordings.

Most are those of the two papers that this package implements: C³, on training across fragments,
and Be Like Water (Kaku et al. 2020), on adaptive normalization.

Every function returns an uncompiled Functional model that outputs logits. With the default
normalization the model holds only stock Keras layers, so it loads without this package.
"""

from .decoders import dense_decoder, sequence_decoder
from .densenet import densenet121
from .parts import NORMALIZATIONS
from .resnet import resnet50, small_resnet
from .sensor_densenet import sensor_densenet
from .small import convnet, lenet, mlp
from .vgg import vgg19

__all__ = [
    "NORMALIZATIONS",
    "convnet",
    "dense_decoder",
    "densenet121",
    "lenet",
    "mlp",
    "resnet50",
    "sensor_densenet",
    "sequence_decoder",
    "small_resnet",
    "vgg19",
]
