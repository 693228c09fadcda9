"""The image datasets by name. A new one takes a line in `PROVIDERS`."""

from ....text import listing, quote, suggestion
from ...errors import DataError
from .corrupted import CorruptedCifar, CorruptedMnist
from .plain import Permuted, Plain
from .provider import Provider, key, numbered
from .tiny_imagenet import TinyImageNet

_MNIST = Plain("mnist", numbered(10))
_CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_CIFAR10 = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)

PROVIDERS: dict[str, Provider] = {
    "mnist": _MNIST,
    "fashion_mnist": Plain("fashion_mnist", _CLOTHES),
    "kmnist": Plain("kmnist", numbered(10)),
    "permuted_mnist": Permuted("mnist", _MNIST),
    "mnist_c": CorruptedMnist(),
    "svhn": Plain("svhn_cropped", numbered(10)),
    "stl10": Plain("stl10", numbered(10)),
    "cifar10": Plain("cifar10", _CIFAR10),
    "cifar100": Plain("cifar100", numbered(100)),
    "caltech101": Plain("caltech101", numbered(102), size=64),
    "cifar10_c": CorruptedCifar(
        "CIFAR-10-C",
        "https://zenodo.org/record/2535967/files/CIFAR-10-C.tar",
        _CIFAR10,
        tfds_name="cifar10_corrupted",
    ),
    "cifar100_c": CorruptedCifar(
        "CIFAR-100-C", "https://zenodo.org/record/3555552/files/CIFAR-100-C.tar", numbered(100)
    ),
    "tiny_imagenet": TinyImageNet(),
}

IMAGE_NAMES = tuple(PROVIDERS)
"""The names of the image datasets."""

_SPELLINGS = {key(name): name for name in PROVIDERS} | {
    "kuzushijimnist": "kmnist",
    "svhncropped": "svhn",
    "mnistcorrupted": "mnist_c",
    "cifar10corrupted": "cifar10_c",
    "cifar100corrupted": "cifar100_c",
    "tinyimagenet200": "tiny_imagenet",
}


def is_image_name(text: object) -> bool:
    """Whether `text` names an image dataset, with or without a variant, rather than a file."""
    return isinstance(text, str) and "." not in text and key(text.partition("/")[0]) in _SPELLINGS


def parse(text: str) -> tuple[str, str]:
    """The name in `PROVIDERS` and the variant that `text` means."""
    name, _, variant = str(text).partition("/")
    if key(name) not in _SPELLINGS:
        raise DataError(
            f"There is no image dataset {quote(name)}.{suggestion(name, PROVIDERS)} "
            f"The names are {listing(PROVIDERS, len(PROVIDERS))}."
        )
    return _SPELLINGS[key(name)], variant.casefold().replace("-", "_")
