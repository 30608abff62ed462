"""The sharpest directions of a published ResNet-18, on eight crops of a photograph.

Run it with the pretrained extra. It downloads 47 MB of weights the first time.

To use it in your own code, load() returns the model, and batch() the arguments of model.loss.
"""

import matplotlib.cbook
import matplotlib.image
import numpy as np
from huggingface_hub import hf_hub_download

import minichain
import minichain.functions as F
import minichain.links as L
from minichain.curvature import Hessian

NAME = "timm/resnet18.a1_in1k"


def convolution(channels, size, stride=1):
    return L.Convolution2D(None, channels, size, stride, pad=size // 2, nobias=True)


def norm(channels):
    return L.BatchNormalization(channels, eps=1e-5)


class Block(minichain.Chain):
    def __init__(self, channels, stride):
        super().__init__()
        with self.init_scope():
            self.conv1, self.bn1 = convolution(channels, 3, stride), norm(channels)
            self.conv2, self.bn2 = convolution(channels, 3), norm(channels)
            shrink = minichain.Sequential(convolution(channels, 1, stride), norm(channels))
            self.downsample = shrink if stride > 1 else F.identity

    def forward(self, x):
        h = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(h)) + self.downsample(x))


class ResNet18(minichain.Chain):
    """Its links are named as in the published file."""

    def __init__(self):
        super().__init__(conv1=convolution(64, 7, 2), bn1=norm(64), fc=L.Linear(None, 1000))
        for i, channels in enumerate([64, 128, 256, 512], 1):
            blocks = Block(channels, stride=1 if i == 1 else 2), Block(channels, stride=1)
            self.add_link(f"layer{i}", minichain.Sequential(*blocks))

    def forward(self, x):
        h = F.max_pooling_2d(F.relu(self.bn1(self.conv1(x))), 3, 2, pad=1, cover_all=False)
        h = self.layer4(self.layer3(self.layer2(self.layer1(h))))
        return self.fc(F.mean(h, axis=(2, 3)))

    def loss(self, images, labels):
        with minichain.using_config("train", False):  # use the published running averages
            return F.softmax_cross_entropy(self(images), labels)


def rename(key):
    """Turn a key of the file, such as "bn1.weight", into our name for it, "bn1.gamma"."""
    link, name = key.rsplit(".", 1)
    is_norm = "bn" in link or link.endswith("downsample.1")
    names = {"weight": "gamma", "bias": "beta"} if is_norm else {"weight": "W", "bias": "b"}
    names |= {"running_mean": "avg_mean", "running_var": "avg_var", "num_batches_tracked": "N"}
    return f"{link}.{names[name]}"


def load():
    model, file = ResNet18(), hf_hub_download(NAME, "model.safetensors")
    minichain.serializers.load_safetensors(file, model, rename=rename)
    return model


def batch():
    """Eight images of 64 by 64 from Matplotlib's portrait of Grace Hopper, and their labels."""
    photo = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg", False))
    small = photo[:600, :510].reshape(100, 6, 85, 6, 3).mean((1, 3)) / 255
    small = (small - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]  # ImageNet's colours
    crops = [small[y : y + 64, x : x + 64] for y in (0, 12, 24, 36) for x in (0, 21)]
    images = np.stack(crops).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return images, np.full(8, 652)  # ImageNet's class "military uniform"


if __name__ == "__main__":
    model = load()
    H = Hessian(model.loss, model, data=[batch()])
    print(f"{H.shape[0]:,} parameters, loss {H.loss:.4f}")
    top = H.eigs(k=3, tol=1e-3)
    for value, residual in zip(top.values, top.residuals, strict=True):
        print(f"eigenvalue {value:.5g} ± {residual:.2g}")
