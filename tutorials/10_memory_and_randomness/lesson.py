# %% [markdown]
# # 10. Memory and randomness
#
# **Your network does not fit in memory. Can you forget the forward pass and still get the
# gradient?**
#
# Reverse mode pays for its speed in memory: backward needs values from forward, in the opposite
# order to the one in which they were made. The way out, called *checkpointing*, is to throw most of
# them away and compute them again when they are needed. That is a dozen lines of code. But it rests
# on an assumption, that running the same code twice does the same thing, and in a network with
# noise in it that is false.
#
# From lesson 7, recall that a node's `forward` computes on arrays, and that its `backward` turns
# the output's gradient `gy` into the inputs' gradients by computing on Variables. If that pass is
# recorded, the gradient can be differentiated again.

# %%
import inspect
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F
from minichain import FunctionNode, Variable
from minichain.functions.forget import Forget

# %% [markdown]
# ## Where the memory goes
#
# The graph itself is small. What is large are the arrays that its nodes *retain* for their
# backward: tanh keeps its output, a product keeps its factors. An array that no node retains is
# freed as soon as your code drops it. We can watch this with `tracemalloc`, counting in units of
# one layer's output.

# %%
DEPTH = 64
x = Variable(np.random.default_rng(0).normal(size=50_000))


def layers(h, count):
    for _ in range(count):
        h = F.tanh(1.1 * h + 0.1)  # three new arrays, of which one is retained
    return h


def arrays_held(run):
    """How much memory is still in use after run(), and the most that was in use during it."""
    tracemalloc.start()
    result = run()  # noqa: F841 (a result keeps its graph alive)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return round(held / x.array.nbytes), round(peak / x.array.nbytes)


print("recorded:    ", arrays_held(lambda: layers(x, DEPTH)))
with minichain.no_backprop_mode():
    print("not recorded:", arrays_held(lambda: layers(x, DEPTH)))

# %% [markdown]
# Evaluating needs a few arrays, however deep the network is. Training needs one for each layer.
#
# ## Trading time for memory
#
# Cut the $n$ layers into segments of $k$, and keep only each segment's input, its *checkpoint*.
# When backward arrives at a segment, run it again from there, this time with recording.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Which of twelve layers' arrays are in memory. With no checkpoints, all are. After a checkpointed forward pass, only layers 1, 5 and 9. Backward then fills in one segment of four at a time, from the last to the first."}}
moments = {"no checkpoints": range(12), "after forward": []}
moments |= {f"backward, segment {s + 1}": range(4 * s, 4 * s + 4) for s in [2, 1, 0]}
panel = plt.figure(figsize=(8, 2.8), layout="constrained").gca()
for row, recorded in enumerate(moments.values()):
    checkpoints = [0, 4, 8] if row else []
    for layer in range(12):
        color = "C1" if layer in checkpoints else "C0" if layer in recorded else "white"
        panel.plot(layer + 1, -row, "s", markersize=18, color=color, markeredgecolor="0.6")
panel.set_yticks(-np.arange(5), moments)
panel.set(xticks=range(1, 13), xlabel="layer", ylim=(-4.6, 0.6))
panel.set_title("arrays in memory: checkpoints in orange, a recorded graph in blue")
panel.spines[:].set_visible(False)
plt.show()

# %% [markdown]
# At the worst moment we hold all the checkpoints and one segment's graph:
#
# $$M(k) \approx \frac{n}{k} + k$$
#
# This is least at $k = \sqrt{n}$, where it is $2 \sqrt{n}$. Ten thousand layers fit in the memory
# of two hundred. The price is the same for every $k$: each layer runs forward twice. Where a
# backward pass costs two forward passes, as for matrix products, that is about a third more time.
#
# To the outer graph, a segment is one node. Here is a first try at it, for one input.


# %%
class FirstTry(FunctionNode):
    def __init__(self, func):
        self.func = func

    def forward(self, inputs):
        self.retain_inputs((0,))
        with minichain.no_backprop_mode():
            return (self.func(Variable(inputs[0])).array,)

    def backward(self, indexes, grad_outputs):
        (checkpoint,) = self.get_retained_inputs()
        x = Variable(checkpoint.array)
        with minichain.force_backprop_mode():  # a backward pass usually has recording off
            y = self.func(x)
        (gx,) = minichain.grad([y], [x], grad_outputs)  # a pass within the pass, starting from gy
        return (Variable(gx.array),)


def first_try(func, x):
    return FirstTry(func).apply((x,))[0]


def in_segments(k):
    h = x
    for _ in range(DEPTH // k):
        h = first_try(lambda h: layers(h, k), h)
    return h


def gradient(y, x):
    return minichain.grad([y], [x])[0].array


print("same gradient:", np.array_equal(gradient(in_segments(8), x), gradient(layers(x, DEPTH), x)))

# %% tags=["hide-input"] mystnb={"image": {"alt": "Peak memory against segment length for 64 layers. The measured curve is a U, lowest at 8 layers, and runs a little above the formula n / k + k. With no checkpoints the peak is over three times as high."}}
lengths = np.array([1, 2, 4, 8, 16, 32, 64])
peaks = [arrays_held(lambda k=k: gradient(in_segments(k), x))[1] for k in lengths]
plain = arrays_held(lambda: gradient(layers(x, DEPTH), x))[1]
plt.figure(figsize=(6, 3.6), layout="constrained")
plt.axhline(plain, color="0.5", label="no checkpoints")
plt.semilogx(lengths, peaks, "o-", label="measured")
plt.semilogx(lengths, DEPTH / lengths + lengths, "--", label="n / k + k")
plt.xticks(lengths, lengths)
plt.minorticks_off()
plt.gca().set(xlabel="layers in a segment, k", ylabel="peak memory, in arrays", ylim=0)
plt.title(f"forward and backward through {DEPTH} layers")
plt.legend(loc="center")
plt.show()

# %% [markdown]
# The measured curve runs a few arrays above the formula: those are the gradients in flight and
# NumPy's temporaries. The gradient is the same to the last bit. It looks as if we are done.
#
# ## A mistake: running it again is not repeating it
#
# RReLU is a ReLU whose negative side has a random slope, drawn afresh for each element at each
# call. For a negative $x$, then, $y = r x$, and the gradient must be that same $r$. We can read the
# slope that forward used from $y / x$, and plot the gradient against it.

# %% mystnb={"image": {"alt": "The gradient against the slope that forward drew. With no checkpoint and with F.forget the points lie on the diagonal. With the first try they fill a square."}}
minichain.seed(0)
negative = Variable(-np.ones(300))
figure, panels = plt.subplots(1, 3, figsize=(9, 3.2), sharey=True, layout="constrained")
ways = {"no checkpoint": lambda f, x: f(x), "first try": first_try, "F.forget": F.forget}
for panel, (name, run) in zip(panels, ways.items(), strict=True):
    y = run(F.rrelu, negative)
    panel.plot(y.array / negative.array, gradient(y, negative), ".")
    panel.set(title=name, xlabel="slope that forward drew")
panels[0].set_ylabel("gradient")
plt.show()

# %% [markdown]
# Our second run drew new slopes. We computed the loss of one network and the gradient of another.
# Each gradient is in the right range, so training limps along. And the error need not average out,
# because `gy` comes from the first draw and the slope from the second. Take $L = y^2 / 2$, with $y$
# the dropout of $x = 1$:

# %%
one = Variable(np.ones(100_000))
for name, run in ways.items():
    print(f"{name:14} mean gradient {gradient(run(F.dropout, one) ** 2 / 2, one).mean():.1f}")

# %% [markdown]
# Dropout multiplies by an $r$ that is 0 or 2. The true gradient is $r^2$, with mean 2. Ours is $r$
# times a fresh $r'$, with mean 1.
#
# The noise is too large to keep, but a random generator gives the same numbers again from the same
# *state*. minichain's noise flows from the state of `np.random`, a few kilobytes.

# %%
ones = -np.ones(3)
before = np.random.get_state()
print("first draw: ", F.rrelu(ones).array)
print("second draw:", F.rrelu(ones).array)
np.random.set_state(before)
print("rewound:    ", F.rrelu(ones).array)
print("what's next:", F.rrelu(ones).array)

# %% [markdown]
# Rewinding works, but look at the last line: the next draw is the *second draw* again. The
# generator is shared, and we have rewound it for everyone. So a replay has four steps:
#
# 1. Note the generator's present state.
# 2. Set the state that forward started from.
# 3. Run the segment.
# 4. Put the present state back, even if the segment raised an exception.
#
# The general rule: **whatever the function reads, restore for the replay, and whatever it writes,
# do not write twice.** Dropout also reads the switch `config.train`, and batch normalization writes
# its running averages unless `config.in_recomputing` is on. The exercise gives you a helper that
# sets those two.
#
# ## A second mistake: a gradient with no past
#
# The rest is needed only for higher derivatives. Leave noise aside, and ask for a second derivative
# of $x \sin x$ with the sine in a checkpoint.

# %%
t = Variable(np.array(1.0))
for name, run in ways.items():
    (slope,) = minichain.grad([t * run(F.sin, t)], [t], enable_double_backprop=True)
    try:
        second = f"{gradient(slope, t):.4f}"
    except RuntimeError:
        second = "refused"
    print(f"{name:14} first derivative {slope.item():.4f}   second {second}")

# %% [markdown]
# minichain refuses, since the second derivative would lack the sine's own term.
# To be differentiated, a gradient needs a recorded path to $x$ and another to $g_y$.
# `FirstTry.backward` cuts them in three places:
#
# 1. `Variable(checkpoint.array)` has no past. Use a *stand-in*, `F.identity(checkpoint)`, made with
#    recording on.
# 2. The inner pass is not recorded. Record it whenever the outer pass is. Read that from
#    `config.enable_backprop`, before you force it on.
# 3. `Variable(gx.array)` drops the graph. Return `gx` itself.
#
# A recorded pass keeps each segment's new graph alive, so for that pass the saving is gone.
#
# Why a stand-in, and not the checkpoint itself? Suppose that a segment computes $ab$, and that
# outside it $b = 10a$. The segment must report only the *partial* derivatives, since the outer pass
# will deal with the way from $b$ to $a$.


# %% tags=["hide-input"] mystnb={"image": {"alt": "Left: the inner pass goes from a times b to a, both directly and through b. Right: it stops at a stand-in for each input, and leaves the edge from b to a to the outer pass."}}
def diagram(panel, boxes, arrows):
    """boxes maps a name to (x, y, text, colour). An arrow is (from, to, label)."""
    drawn = {}
    for name, (x, y, text, color) in boxes.items():
        box = {"boxstyle": "round,pad=0.5", "facecolor": color, "edgecolor": "0.5"}
        drawn[name] = panel.text(x, y, text, ha="center", va="center", bbox=box).get_bbox_patch()
    for start, end, label in arrows:
        a, b = np.array(boxes[start][:2]), np.array(boxes[end][:2])
        style = {"arrowstyle": "->", "patchA": drawn[start], "patchB": drawn[end]}
        panel.annotate("", b, a, arrowprops=style)
        panel.text(*(a + b) / 2, label, ha="center", va="center", backgroundcolor="white")
    xs, ys = np.transpose([box[:2] for box in boxes.values()])
    panel.set(xlim=(min(xs) - 0.6, max(xs) + 0.6), ylim=(min(ys) - 0.4, max(ys) + 0.4))
    panel.axis("off")


figure, panels = plt.subplots(1, 2, figsize=(9, 2.8), layout="constrained")
boxes = {"a": (0, 1.2, "a", "white"), "b": (0, 0, "b", "white")}
boxes["y"] = (2.4, 0.6, "a * b", "lightblue")
diagram(panels[0], boxes, [("y", "a", ""), ("y", "b", ""), ("b", "a", "counted twice")])
panels[0].set_title("to reach a, the inner pass also goes through b")
boxes |= {name + "'": (1.2, boxes[name][1], "stand-in", "wheat") for name in "ab"}
arrows = [("y", "a'", ""), ("y", "b'", ""), ("a'", "a", ""), ("b'", "b", "")]
diagram(panels[1], boxes, [*arrows, ("b", "a", "outer pass only")])
panels[1].set_title("with stand-ins, it stops at them")
plt.show()

# %%
a = Variable(np.array(3.0))
b = 10 * a
print("on a and b themselves:", minichain.grad([a * b], [a, b]))

a_inside, b_inside = F.identity(a), F.identity(b)
print("on stand-ins:         ", minichain.grad([a_inside * b_inside], [a_inside, b_inside]))

# %% [markdown]
# No stand-in lies behind another, so a pass that stops at them gives partial derivatives. Yet each
# is still joined to its original, so a later pass can go on through.
#
# ## In minichain
#
# The real thing is `F.forget`, which also finds the weights that a segment uses without being
# passed them. It needs no stand-ins, since it can tell the traversal to stop at functions older
# than the second run:

# %%
print(inspect.getsource(Forget.backward))
print(inspect.getsource(minichain.core.backprop.pull_back))

# %% [markdown]
# ## Exercise
#
# Open `exercise.py` in this lesson's folder, and write the `Checkpoint` that `FirstTry` should have
# been. Weights are passed as arguments, so you need not look for them. A good order of work:
#
# 1. Several inputs. `indexes` lists those whose gradients are wanted, and the others may be
#    constants, which `minichain.grad` refuses. Return one gradient for each of `indexes`: the
#    engine accepts that as well as one entry for each input.
# 2. The four steps of a replay, with the given `recomputing` around the third.
# 3. The three repairs, for second and higher derivatives.
#
# Grade it from the folder that holds the lessons. Add `-x` to stop at the first hint.
#
# ```console
# pytest 10_memory_and_randomness
# ```
#
# When you pass, compare your node with `Forget` in `minichain/functions/forget.py`.
#
# ## Questions to take away
#
# - Put checkpoints inside checkpoints, halving each time. How do memory and time grow with $n$?
# - A segment draws from its own `np.random.default_rng()`. What goes wrong? `F.forget` cannot
#   repair that, but it raises an error. What must it keep to be able to notice?
# - Suppose that each layer could be run in reverse, from its output to its input. How much memory
#   would backward need? What would rounding do to that plan for tanh?
# - An eigenvalue solver asks for many Hessian-vector products of a network with dropout. Why must
#   they all use the same noise?
#
# ## Further reading
#
# - Chen, Xu, Zhang and Guestrin, [Training deep nets with sublinear memory
#   cost](https://arxiv.org/abs/1604.06174), 2016. The square-root schedule, on real networks.
# - Griewank and Walther, "Algorithm 799: revolve", *ACM Transactions on Mathematical Software* 26,
#   2000. The best schedule for a given number of checkpoints.
# - Gomez, Ren, Urtasun and Grosse, [The reversible residual
#   network](https://arxiv.org/abs/1707.04585), 2017. Layers that can be run in reverse, as in the
#   third question.
