"""ResNets as timm lays them out: no biases, and the stride in the 3x3 convolution. Names follow Keras's ResNet50."""

from keras import KerasTensor, layers

from .srn import BN_EPSILON


def resnet(x: KerasTensor, depths: tuple[int, ...], bottleneck: bool = False) -> KerasTensor:
    x = layers.Activation("relu", name="conv1_relu")(_conv_bn(x, 64, 7, 2, "conv1"))
    x = layers.ZeroPadding2D(1, name="pool1_pad")(x)  # after a ReLU, zeros never win the maximum
    x = layers.MaxPooling2D(3, strides=2, name="pool1_pool")(x)
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                convolutions = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                convolutions = [(width, 3, stride), (width, 3, 1)]
            x = _block(x, convolutions, stride, f"conv{stage + 2}_block{block + 1}")
    return x


def _block(shortcut: KerasTensor, convolutions: list[tuple[int, int, int]], stride: int, name: str) -> KerasTensor:
    x = shortcut
    for index, (filters, size, step) in enumerate(convolutions, start=1):
        x = _conv_bn(x, filters, size, step, f"{name}_{index}")
        if index < len(convolutions):
            x = layers.Activation("relu", name=f"{name}_{index}_relu")(x)
    if shortcut.shape[-1] != x.shape[-1]:
        shortcut = _conv_bn(shortcut, x.shape[-1], 1, stride, f"{name}_0")
    return layers.Activation("relu", name=f"{name}_out")(layers.Add(name=f"{name}_add")([shortcut, x]))


def _conv_bn(x: KerasTensor, filters: int, size: int, stride: int, name: str) -> KerasTensor:
    if stride > 1 and size > 1:  # with a stride, "same" pads one side more than the other
        x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
    padding = "valid" if stride > 1 else "same"
    x = layers.Conv2D(
        filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=f"{name}_conv"
    )(x)
    return layers.BatchNormalization(epsilon=BN_EPSILON, name=f"{name}_bn")(x)
