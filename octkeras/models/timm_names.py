"""What timm calls each layer of our graphs."""

import re


def _densenet(layer: str) -> str:
    if match := re.fullmatch(r"conv(\d)_block(\d+)_(\d)_(bn|conv)", layer):
        stage, block, index, kind = match.groups()
        part = f"norm{int(index) + 1}" if kind == "bn" else f"conv{index}"
        return f"features.denseblock{int(stage) - 1}.denselayer{block}.{part}"
    if match := re.fullmatch(r"pool(\d)_(bn|conv)", layer):
        return f"features.transition{int(match[1]) - 1}.{'norm' if match[2] == 'bn' else 'conv'}"
    return {"conv1_conv": "features.conv0", "conv1_bn": "features.norm0", "bn": "features.norm5"}[layer]


def _resnet(layer: str) -> str:
    if match := re.fullmatch(r"conv(\d)_block(\d+)_(\d)_(bn|conv)", layer):
        stage, block, index, kind = match.groups()
        part = f"downsample.{int(kind == 'bn')}" if index == "0" else f"{kind}{index}"
        return f"layer{int(stage) - 1}.{int(block) - 1}.{part}"
    return {"conv1_conv": "conv1", "conv1_bn": "bn1"}[layer]


_MBCONV = {
    "expand_conv": "conv_pw",
    "expand_bn": "bn1",
    "dwconv": "conv_dw",
    "bn": "bn2",
    "se_reduce": "se.conv_reduce",
    "se_expand": "se.conv_expand",
    "project_conv": "conv_pwl",
    "project_bn": "bn3",
}
_UNEXPANDED_MBCONV = _MBCONV | {"bn": "bn1", "project_conv": "conv_pw", "project_bn": "bn2"}


def _efficientnet(layer: str) -> str:
    if match := re.fullmatch(r"block(\d)([a-z])_(.+)", layer):
        stage, letter, part = match.groups()
        parts = _UNEXPANDED_MBCONV if stage == "1" else _MBCONV
        return f"blocks.{int(stage) - 1}.{ord(letter) - ord('a')}.{parts[part]}"
    return {"stem_conv": "conv_stem", "stem_bn": "bn1", "top_conv": "conv_head", "top_bn": "bn2"}[layer]


_INCEPTION_BLOCKS = {
    "5b 5c 5d": "1x1 5x5_1 5x5_2 3x3dbl_1 3x3dbl_2 3x3dbl_3 _pool",
    "6a": "3x3 3x3dbl_1 3x3dbl_2 3x3dbl_3",
    "6b 6c 6d 6e": "1x1 7x7_1 7x7_2 7x7_3 7x7dbl_1 7x7dbl_2 7x7dbl_3 7x7dbl_4 7x7dbl_5 _pool",
    "7a": "3x3_1 3x3_2 7x7x3_1 7x7x3_2 7x7x3_3 7x7x3_4",
    "7b 7c": "1x1 3x3_1 3x3_2a 3x3_2b 3x3dbl_1 3x3dbl_2 3x3dbl_3a 3x3dbl_3b _pool",
}
# In the order in which Keras creates, and so numbers, its convolutions.
_INCEPTION_UNITS = [f"Conv2d_{unit}" for unit in ("1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3")] + [
    f"Mixed_{block}.branch{branch}"
    for blocks, branches in _INCEPTION_BLOCKS.items()
    for block in blocks.split()
    for branch in branches.split()
]


def _inception(layer: str) -> str:
    kind, _, number = layer.rpartition("_")
    return f"{_INCEPTION_UNITS[int(number)]}.{'conv' if kind == 'conv2d' else 'bn'}"


TIMM_NAMES = {
    "densenet121": _densenet,
    "densenet201": _densenet,
    "resnet18": _resnet,
    "resnet34": _resnet,
    "resnet50": _resnet,
    "inceptionv3": _inception,
    "efficientnetb0": _efficientnet,
    "efficientnetb3": _efficientnet,
}
