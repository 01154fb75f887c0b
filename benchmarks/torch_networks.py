"""ResNet-18 (He et al., 2016) and MobileNetV2 (Sandler et al., 2018), as their papers give them."""

import torch
from torch import nn

_MOBILENET_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)
"""Expansion, channels, blocks, and the first block's stride."""


class _Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.shortcut(x)


def _conv(c: int, k: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(c, k, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(k)]


def _head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels, 1000)]


def resnet18() -> nn.Module:
    layers, c = [*_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for k in (64, 64, 128, 128, 256, 256, 512, 512):
        body = [*_conv(c, k, 3, k // c), nn.ReLU(), *_conv(k, k, 3)]
        layers += [_Residual(body, _conv(c, k, 1, 2) if k != c else []), nn.ReLU()]
        c = k
    return nn.Sequential(*layers, *_head(c))


def mobilenet_v2() -> nn.Module:
    layers, c = [*_conv(3, 32, 3, 2), nn.ReLU6()], 32
    for expansion, k, blocks, first_stride in _MOBILENET_STAGES:
        for stride in (first_stride, *[1] * (blocks - 1)):
            wide = c * expansion
            body = [*_conv(c, wide, 1), nn.ReLU6()] if expansion > 1 else []
            body += [*_conv(wide, wide, 3, stride, wide), nn.ReLU6(), *_conv(wide, k, 1)]
            layers += [_Residual(body, [])] if stride == 1 and c == k else body
            c = k
    return nn.Sequential(*layers, *_conv(c, 1280, 1), nn.ReLU6(), *_head(1280))
