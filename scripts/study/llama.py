"""The port that the study mutates: a Llama by hand, in other conventions than transformers'.

Its rotary pairs lie side by side, gate and up are one matrix, and attention is spelled out.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Norm(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.gain, self.eps = nn.Parameter(torch.ones(config.hidden_size)), config.rms_norm_eps

    def forward(self, x: Tensor) -> Tensor:
        square = x.pow(2).mean(-1, keepdim=True)
        unit = x * torch.rsqrt(square + self.eps)
        return unit * self.gain


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x[..., 0::2], x[..., 1::2]
    first = even * cos - odd * sin
    second = odd * cos + even * sin
    return torch.stack([first, second], -1).flatten(-2)


class Attention(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.heads, self.groups = config.num_attention_heads, config.num_key_value_heads
        self.width = config.hidden_size // self.heads
        self.q = nn.Linear(config.hidden_size, config.hidden_size, bias=False)
        self.k = nn.Linear(config.hidden_size, self.groups * self.width, bias=False)
        self.v = nn.Linear(config.hidden_size, self.groups * self.width, bias=False)
        self.out = nn.Linear(config.hidden_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        batch, tokens, _ = x.shape
        q = self.q(x).view(batch, tokens, self.heads, self.width)
        k = self.k(x).view(batch, tokens, self.groups, self.width)
        v = self.v(x).view(batch, tokens, self.groups, self.width)
        q = rotate(q, cos, sin).transpose(1, 2)
        k = rotate(k, cos, sin).transpose(1, 2)
        k = k.repeat_interleave(self.heads // self.groups, 1)
        v = v.transpose(1, 2).repeat_interleave(self.heads // self.groups, 1)
        scores = q @ k.transpose(2, 3) / math.sqrt(self.width)
        future = torch.ones(tokens, tokens, dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, -math.inf)
        mixed = F.softmax(scores, -1) @ v
        return self.out(mixed.transpose(1, 2).reshape(batch, tokens, -1))


class Block(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.norm1, self.attention, self.norm2 = Norm(config), Attention(config), Norm(config)
        self.gate_up = nn.Linear(config.hidden_size, 2 * config.intermediate_size, bias=False)
        self.down = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        attended = x + self.attention(self.norm1(x), cos, sin)
        gate, up = self.gate_up(self.norm2(attended)).chunk(2, -1)
        hidden = F.silu(gate) * up
        return attended + self.down(hidden)


class Llama(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.embed = nn.Embedding(config.vocab_size, config.hidden_size)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.norm = Norm(config)
        self.width = config.hidden_size // config.num_attention_heads
        self.theta = config.rope_parameters["rope_theta"]

    def forward(self, input_ids: Tensor) -> Tensor:
        speeds = 1 / self.theta ** (torch.arange(0, self.width, 2) / self.width)
        angles = torch.arange(input_ids.shape[1])[:, None, None] * speeds
        cos, sin = angles.cos(), angles.sin()
        x = self.embed(input_ids)
        for block in self.blocks:
            x = block(x, cos, sin)
        return F.linear(self.norm(x), self.embed.weight)


def converted(weights: dict[str, Tensor], config: Any) -> dict[str, Tensor]:
    """This model's weights, from those of transformers' LlamaForCausalLM."""

    def interleaved(weight: Tensor) -> Tensor:
        width = config.hidden_size // config.num_attention_heads
        return weight.view(-1, 2, width // 2, weight.shape[1]).transpose(1, 2).reshape(weight.shape)

    ours = {"embed.weight": "model.embed_tokens.weight", "norm.gain": "model.norm.weight"}
    ours = {name: weights[theirs] for name, theirs in ours.items()}
    for k in range(config.num_hidden_layers):
        layer = {n.removeprefix(f"model.layers.{k}.")[:-7]: w for n, w in weights.items()}
        block = {
            "norm1.gain": layer["input_layernorm"],
            "norm2.gain": layer["post_attention_layernorm"],
            "attention.q.weight": interleaved(layer["self_attn.q_proj"]),
            "attention.k.weight": interleaved(layer["self_attn.k_proj"]),
            "attention.v.weight": layer["self_attn.v_proj"],
            "attention.out.weight": layer["self_attn.o_proj"],
            "gate_up.weight": torch.cat([layer["mlp.gate_proj"], layer["mlp.up_proj"]]),
            "down.weight": layer["mlp.down_proj"],
        }
        ours |= {f"blocks.{k}.{name}": weight for name, weight in block.items()}
    return ours
