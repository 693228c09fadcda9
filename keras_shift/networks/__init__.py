"""The architectures of the C³ and Be Like Water papers.

Every function returns an uncompiled Functional model that outputs logits. With the default
normalization the model holds only stock Keras layers, so it loads without this package.
"""

from keras_shift.networks._decoders import dense_decoder, sequence_decoder
from keras_shift.networks._densenet import densenet121
from keras_shift.networks._parts import NORMALIZATIONS
from keras_shift.networks._resnet import resnet50, small_resnet
from keras_shift.networks._sensor_densenet import sensor_densenet
from keras_shift.networks._small import lenet, mlp
from keras_shift.networks._vgg import vgg19

__all__ = [
    "NORMALIZATIONS",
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
