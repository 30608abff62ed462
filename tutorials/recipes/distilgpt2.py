"""The sharpest directions of a published language model, on one paragraph.

Run it with the pretrained extra. It downloads 350 MB of weights the first time.

To use it in your own code, load() returns the model, and batch() the arguments of model.loss.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import minichain
import minichain.functions as F
import minichain.links as L
from minichain.curvature import Hessian

NAME = "distilbert/distilgpt2"
WORDS, POSITIONS, SIZE, HEADS, LAYERS = 50257, 1024, 768, 12, 6
TEXT = (
    "The gradient of a loss says which way is down. The Hessian says how quickly that "
    "direction changes as we move. Its largest eigenvalue limits the learning rate, because a "
    "longer step would jump across the valley and land higher up on the other side."
)


class Block(minichain.Chain):
    def __init__(self):
        super().__init__(
            ln_1=L.LayerNormalization(SIZE, eps=1e-5),
            attn=minichain.Chain(c_attn=L.Linear(3 * SIZE), c_proj=L.Linear(SIZE)),
            ln_2=L.LayerNormalization(SIZE, eps=1e-5),
            mlp=minichain.Chain(c_fc=L.Linear(4 * SIZE), c_proj=L.Linear(SIZE)),
        )

    def forward(self, x):
        # One Linear gives the queries, keys and values of all heads.
        qkv = self.attn.c_attn(self.ln_1(x), n_batch_axes=2).reshape(*x.shape[:2], 3, HEADS, -1)
        q, k, v = F.separate(qkv.transpose(2, 0, 3, 1, 4))
        h = F.attention(q, k, v, causal=True).transpose(0, 2, 1, 3).reshape(x.shape)
        x = x + self.attn.c_proj(h, n_batch_axes=2)
        h = F.gelu(self.mlp.c_fc(self.ln_2(x), n_batch_axes=2), approximate="tanh")
        return x + self.mlp.c_proj(h, n_batch_axes=2)


class DistilGPT2(minichain.Chain):
    """Its links are named as in the published file."""

    def __init__(self):
        super().__init__(
            wte=L.EmbedID(WORDS, SIZE, initialW=0),
            wpe=L.EmbedID(POSITIONS, SIZE, initialW=0),
            h=minichain.Sequential(*[Block() for _ in range(LAYERS)]),
            ln_f=L.LayerNormalization(SIZE, eps=1e-5),
        )

    def forward(self, tokens):
        """Score each possible next token, for tokens of shape (batch, length)."""
        h = self.h(self.wte(tokens) + self.wpe.W[: tokens.shape[1]])
        return F.linear(self.ln_f(h), self.wte.W, n_batch_axes=2)  # tied to the embedding

    def loss(self, tokens):
        scores = self(tokens[:, :-1]).reshape(-1, WORDS)
        return F.softmax_cross_entropy(scores, tokens[:, 1:].reshape(-1))


def rename(key):
    """Turn a key of the file, such as "transformer.wte.weight", into our name for it, "wte.W"."""
    if key.endswith(".attn.bias"):
        return None  # a stored causal mask, which F.attention makes by itself
    link, name = key.removeprefix("transformer.").rsplit(".", 1)
    names = {"weight": "gamma", "bias": "beta"} if "ln_" in link else {"weight": "W", "bias": "b"}
    return f"{link}.{names[name]}"


def is_transposed(key):
    """GPT-2 stores the weights of its blocks as (inputs, outputs)."""
    return ".c_" in key and key.endswith(".weight")


def load():
    model, file = DistilGPT2(), hf_hub_download(NAME, "model.safetensors")
    minichain.serializers.load_safetensors(file, model, rename=rename, transpose=is_transposed)
    return model


def batch(text=TEXT):
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    return (np.array([tokenizer.encode(text).ids]),)


if __name__ == "__main__":
    model = load()
    H = Hessian(model.loss, model, data=[batch()])
    print(f"{H.shape[0]:,} parameters, loss {H.loss:.4f}")
    top = H.eigs(k=2, tol=1e-2)
    for value, residual in zip(top.values, top.residuals, strict=True):
        print(f"eigenvalue {value:.5g} ± {residual:.2g}")
