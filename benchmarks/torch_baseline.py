"""The same CircleGAN iteration in PyTorch, as a careful user would write it.

Channels-last throughout; on a GPU, bfloat16 autocast, fused Adam, and optionally `torch.compile`. Modules have the
names of ours, so that tests/peers can load the authors' weights and hold this to their values too.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Layer(nn.Module):
    """A weight-normalised conv of this size, or a dense layer for size 0."""

    u: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, normalisation: str) -> None:
        super().__init__()
        self.direction = nn.Parameter(
            torch.empty(outputs, inputs, *[size] * (2 if size else 0)).uniform_(-0.017, 0.017)
        )
        self.gain = None if normalisation == "spectral" else nn.Parameter(torch.ones(outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("u", torch.randn(outputs))

    def kernel(self) -> Tensor:
        if self.gain is not None:
            norms = torch.linalg.vector_norm(self.direction, dim=tuple(range(1, self.direction.ndim)), keepdim=True)
            return self.direction * (self.gain.view_as(norms) / norms)
        with torch.autocast(self.direction.device.type, enabled=False):
            matrix = self.direction.flatten(1)
            projected = matrix @ F.normalize(self.u @ matrix.detach(), dim=0)
            self.u = F.normalize(projected.detach(), dim=0)
            return self.direction / (self.u @ projected)

    def forward(self, x: Tensor) -> Tensor:
        return (
            F.linear(x, self.kernel(), self.bias)
            if x.ndim == 2
            else F.conv2d(x, self.kernel(), self.bias, padding="same")
        )


class Norm(nn.Module):
    def __init__(self, channels: int, epsilon: float, classes: int = 0) -> None:
        super().__init__()
        shape, self.epsilon = (classes, channels) if classes else (channels,), epsilon
        self.scale, self.shift = nn.Parameter(torch.ones(shape)), nn.Parameter(torch.zeros(shape))

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        if self.scale.ndim == 1:
            return F.batch_norm(x, None, None, self.scale, self.shift, training=True, eps=self.epsilon)
        x = F.batch_norm(x, None, None, training=True, eps=self.epsilon)
        scale, shift = (table[labels, :, None, None].to(x.dtype) for table in (self.scale, self.shift))
        return torch.addcmul(shift, x, scale)


class Attention(nn.Module):
    def __init__(self, channels: int, normalisation: str) -> None:
        super().__init__()
        self.query, self.key, self.value = (Layer(channels, channels // part, 1, normalisation) for part in (8, 8, 2))
        self.out, self.gamma = Layer(channels // 2, channels, 1, normalisation), nn.Parameter(torch.zeros(()))
        for layer in (self.query, self.key, self.value, self.out):
            layer.bias = None

    def forward(self, x: Tensor) -> Tensor:
        parts = self.query(x), F.max_pool2d(self.key(x), 2), F.max_pool2d(self.value(x), 2)
        width = parts[2].shape[1]  # Flash attention wants one width for all three.
        heads = [F.pad(part.flatten(2).transpose(1, 2), (0, width - part.shape[1]))[:, None] for part in parts]
        mixed = F.scaled_dot_product_attention(*heads, scale=1)[:, 0].transpose(1, 2).unflatten(2, x.shape[2:])
        return x + self.gamma * self.out(mixed)


class UpBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, classes: int, spec: dict[str, Any]) -> None:
        super().__init__()
        self.norm1, self.norm2 = (Norm(width, spec["norm_epsilon"], classes) for width in (inputs, outputs))
        self.conv1, self.conv2 = (Layer(width, outputs, 3, spec["kernel_norm"]) for width in (inputs, outputs))
        self.skip = Layer(inputs, outputs, 1, spec["kernel_norm"])

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        h = self.conv1(F.interpolate(self.norm1(x, labels).relu_(), scale_factor=2))
        return self.conv2(self.norm2(h, labels).relu_()) + F.interpolate(self.skip(x), scale_factor=2)


class DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, first: bool, halves: bool, spec: dict[str, Any]) -> None:
        super().__init__()
        self.first, self.pool = first, nn.AvgPool2d(2) if halves else nn.Identity()
        plain = first or spec["norm"] == "none"
        self.norm1, self.norm2 = (
            nn.Identity() if plain else Norm(width, spec["norm_epsilon"]) for width in (inputs, outputs)
        )
        self.conv1, self.conv2 = (Layer(width, outputs, 3, spec["kernel_norm"]) for width in (inputs, outputs))
        identity = spec["identity_skip"] and inputs == outputs and not halves
        self.skip = nn.Identity() if identity else Layer(inputs, outputs, 1, spec["kernel_norm"])

    def forward(self, x: Tensor) -> Tensor:
        h = self.conv1(x if self.first else self.norm1(x).relu())
        return self.pool(self.conv2(self.norm2(h).relu_())) + self.skip(self.pool(x))


class Generator(nn.Module):
    def __init__(self, spec: dict[str, Any], data: dict[str, Any]) -> None:
        super().__init__()
        widths, norm = spec["widths"], spec["kernel_norm"]
        self.size = data["image_size"] >> len(widths) - 1
        self.dense = Layer(spec["latent_size"], self.size**2 * widths[0], 0, norm)
        self.blocks, self.attention = nn.ModuleList(), nn.ModuleList()
        for index, width in enumerate(widths[1:]):
            self.blocks.append(UpBlock(widths[index], width, data["num_classes"], spec))
            self.attention.append(
                Attention(width, norm) if self.size << index + 1 in spec["attention"] else nn.Identity()
            )
        self.out_norm, self.out_conv = (
            Norm(widths[-1], spec["norm_epsilon"]),
            Layer(widths[-1], data["channels"], 3, norm),
        )

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        x = self.dense(z).unflatten(1, (self.size, self.size, -1)).permute(0, 3, 1, 2)
        for block, attention in zip(self.blocks, self.attention, strict=True):
            x = attention(block(x, labels))
        return self.out_conv(self.out_norm(x).relu_()).float().tanh()


class Trunk(nn.Module):
    def __init__(self, spec: dict[str, Any], data: dict[str, Any]) -> None:
        super().__init__()
        self.spec, self.blocks, self.attention = spec, nn.ModuleList(), nn.ModuleList()
        widths = [data["channels"], *spec["widths"]]
        for index, width in enumerate(widths[1:]):
            halves = index < len(spec["widths"]) - spec["flat_blocks"]
            self.blocks.append(DownBlock(widths[index], width, index == 0, halves, spec))
            attends = halves and data["image_size"] >> index + 1 in spec["attention"]
            self.attention.append(Attention(width, spec["kernel_norm"]) if attends else nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        rate = self.spec["dropout"]
        for block, attention in zip(self.blocks, self.attention, strict=True):
            x = attention(F.dropout(block(x), rate) * math.sqrt(1 - rate) if rate else block(x))
        return x.float().mean((2, 3)) if self.spec["pooling"] == "mean" else x.relu().float().sum((2, 3))


def rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()


def huber(values: Tensor) -> Tensor:
    return F.huber_loss(values, torch.zeros_like(values))


class Discriminator(nn.Module):
    """With CircleGAN's head and losses, or with SAGAN's."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        spec, classes, self.score = config["discriminator"], config["data"]["num_classes"], config["head"].get("score")
        self.trunk, width = Trunk(spec, config["data"]), spec["widths"][-1]
        self.classifier = Layer(width, classes, 0, spec["kernel_norm"]) if spec["classifier"] and classes else None
        if self.score:
            self.centers = nn.Parameter(torch.zeros(max(classes, 1), width))
            self.pivots = nn.Parameter(torch.randn(max(classes, 1), width))
        else:
            self.dense, self.embedding = Layer(width, 1, 0, "spectral"), Layer(width, classes, 0, "spectral")

    def forward(self, embeddings: Tensor, labels: Tensor, for_d: bool) -> tuple[Tensor, Tensor | float]:
        """L_D or L_G, and the centre loss. Reals come first."""
        if not self.score:
            scores = self.dense(embeddings)[:, 0] + (self.embedding.kernel()[labels] * embeddings).sum(1)
            real, fake = scores.chunk(2)
            return F.relu(1 - real).mean() + F.relu(1 + fake).mean() if for_d else -scores.mean(), 0
        center, pivot = self.centers[labels], F.normalize(self.pivots)[labels]
        radius = (embeddings - center.detach()).norm(dim=1)
        v = (embeddings - center.detach()) / radius[:, None]
        along = (v * pivot).sum(1)
        a, b = (length / rms(length) for length in (along.abs(), (v - along[:, None] * pivot).norm(dim=1)))
        scores = 10 * torch.atan2(b, a) if self.score == "mult" else 5 * (b - a) if self.score == "add" else -5 * a
        high, low = scores.chunk(2)[:: 1 if for_d else -1]
        loss = F.softplus(low.mean() - high).mean() + F.softplus(low - high.mean()).mean()
        if self.classifier:
            own = 0 if for_d else 1
            loss = loss + F.cross_entropy(self.classifier(embeddings.chunk(2)[own]), labels.chunk(2)[own])
        return (
            (loss + huber(radius - rms(radius)), huber((embeddings.detach() - center).norm(dim=1)))
            if for_d
            else (loss, 0)
        )


class Trainer:
    def __init__(self, config: dict[str, Any], device: str, mode: str | None = None) -> None:
        """`mode` is torch.compile's, or None to run eagerly."""
        self.config, self.device, self.steps_done = config, device, 0
        networks: tuple[Any, Any] = Generator(config["generator"], config["data"]), Discriminator(config)
        self.g, self.d = (network.to(device, memory_format=torch.channels_last) for network in networks)
        self.specs = config["generator"], config["discriminator"]
        self.optimizers = [
            torch.optim.Adam(network.parameters(), betas=(spec["beta1"], spec["beta2"]), fused=True)
            for network, spec in zip(networks, self.specs, strict=True)
        ]
        self.average = [param.detach().clone() for param in self.g.parameters()]
        self.objective: Any = torch.compile(self.losses, mode=mode) if mode else self.losses

    def losses(self, real: Tensor, real_labels: Tensor, z: Tensor, labels: Tensor, for_d: bool) -> tuple[Tensor, Any]:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cuda"):
            with torch.set_grad_enabled(not for_d):
                images = self.g(z, labels)
            if for_d or self.d.score:
                images, labels = torch.cat([real, images]), torch.cat([real_labels, labels])
            embeddings = self.d.trunk(images.contiguous(memory_format=torch.channels_last))
        return self.d(embeddings, labels, for_d)

    def update(self, for_d: bool, *inputs: Tensor) -> Tensor:
        spec, optimizer, steps = self.specs[for_d], self.optimizers[for_d], self.config["steps"]
        left = min((steps - self.steps_done) / (spec["decay_share"] * steps), 1) if spec["decay_share"] else 1
        optimizer.param_groups[0]["lr"] = spec["learning_rate"] * left
        optimizer.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        self.d.requires_grad_(for_d)
        loss, side_loss = self.objective(*inputs, for_d)
        (loss + side_loss).backward()
        optimizer.step()
        self.steps_done += not for_d
        return loss.detach()

    def iterate(self, images: Tensor, labels: Tensor) -> None:
        """From two uint8 NHWC batches on the device."""
        for for_d, batch, real_labels in zip((True, False), images, labels, strict=True):
            z = torch.randn(len(batch), self.specs[0]["latent_size"], device=self.device)
            fake_labels = torch.randint_like(real_labels, max(self.config["data"]["num_classes"], 1))
            self.update(for_d, batch.permute(0, 3, 1, 2) / 127.5 - 1, real_labels, z, fake_labels)
        with torch.no_grad():
            torch._foreach_lerp_(self.average, list(self.g.parameters()), 1e-4)
