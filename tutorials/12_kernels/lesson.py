# %% [markdown]
# # 12. Kernels
#
# **PReLU's forward pass is one line on a GPU. Why is the gradient of its slope so much harder?**
#
# So far, the inside of a node's `forward` was NumPy's business. On a GPU it is a *kernel*: a small
# function that many thousands of threads run at once. In this lesson we write the two kinds that an
# activation needs, meet a bug that cannot happen with one thread, let a compiler write kernels for
# us, and see what a vendor's library can do for an autodiff engine.
#
# You need no GPU. We act one out in Python, which shows what is *correct* on a GPU and nothing
# about how fast it is. PReLU is $y = W_c \, x$ where $x < 0$ and $y = x$ elsewhere, with a learned
# slope $W_c$ for each channel $c$. From lesson 7, recall that a node's `forward` computes on
# arrays, and that its `backward` may apply a *Grad node*: a second node, whose forward computes the
# gradient, and which has a backward of its own.

# %%
import inspect

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F
from minichain.backend import kernels
from minichain.native.kernels import Scheduler

# %% [markdown]
# ## One thread for each element
#
# The CPU, called the *host*, *launches* a kernel on some number of threads. Every thread runs the
# same code on the same arrays, and differs only in its index $i$. Three rules follow from the
# hardware.
#
# 1. The threads of one launch run in **no particular order**, and many at the same time.
# 2. They are started in blocks of a fixed size, so there are usually a few **more than you asked
#    for**. Nothing checks an index, so a spare thread would write over someone else's memory.
# 3. A launch sees everything that **earlier launches** wrote.
#
# Here is a GPU in four lines, with a kernel for the leaky ReLU:

# %%
rng = np.random.default_rng(0)


def launch(kernel, threads, *arguments):
    blocks = -(-threads // 32)  # rounded up
    for i in rng.permutation(32 * blocks):
        kernel(i, *arguments)


def leaky_relu_kernel(i, x, y, slope):
    if i < y.size:  # the guard, for rule 2
        y[i] = slope * x[i] if x[i] < 0 else x[i]


x = np.array([-2.0, 3.0, np.nan, -0.5, 0.0])
y = np.empty_like(x)
launch(leaky_relu_kernel, x.size, x, y, 0.1)
print(y)

# %% [markdown]
# There is no loop in the kernel: the launch is the loop. The order cannot matter, since thread $i$
# writes only element $i$, and no other thread looks at it. This is an *elementwise* kernel.
#
# ## Kernel fusion
#
# Why write a kernel, when `where(x < 0, slope * x, x)` works on GPU arrays too? Because that is
# three kernels. Each costs a launch, and each goes through memory, which takes far longer than
# arithmetic this simple. Count the bytes that move for one float32 element:


# %% tags=["hide-input"] mystnb={"image": {"alt": "Leaky ReLU as three kernels, which pass a mask and a scaled copy through memory and move 26 bytes for each element. Below it, one fused kernel reads x and writes y, and moves 8."}}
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


figure, (top, bottom) = plt.subplots(2, figsize=(8, 4.4), height_ratios=[5, 2], layout="tight")
ends = {"x": (0, 0, "x", "wheat"), "y": (5, 0, "y", "wheat")}
boxes = ends | {
    "less": (1.25, 1, "x < 0", "lightblue"),
    "mask": (2.6, 1, "mask", "wheat"),
    "times": (1.25, -1, "slope * x", "lightblue"),
    "scaled": (2.6, -1, "scaled", "wheat"),
    "where": (3.8, 0, "where", "lightblue"),
}
arrows = [("x", "less", 4), ("less", "mask", 1), ("mask", "where", 1), ("x", "where", 4)]
arrows += [("x", "times", 4), ("times", "scaled", 4), ("scaled", "where", 4), ("where", "y", 4)]
diagram(top, boxes, arrows)
top.set_title(f"three kernels (blue) move {sum(a[2] for a in arrows)} bytes", loc="left")
boxes = ends | {"fused": (2.5, 0, "slope * x if x < 0 else x", "lightblue")}
diagram(bottom, boxes, [("x", "fused", 4), ("fused", "y", 4)])
bottom.set_title("one kernel moves 8", loc="left")
plt.show()

# %% [markdown]
# Joining kernels like this is *fusion*. The values between the steps become local variables, which
# a GPU keeps in *registers*, inside the processor. Elementwise steps can be joined because thread
# $i$ needs only what thread $i$ has computed.
#
# That is so mechanical that a program can do it. `minichain.jit` records a function as a list of
# steps (lesson 13). With `fuse=True` on a GPU, it writes one kernel for each run of elementwise
# steps. We can read that kernel without a GPU:


# %%
@minichain.jit
def gate(x):
    return F.tanh(1.1 * x + 0.1) * x


gate(minichain.as_variable(np.ones((4, 3), np.float32)))
print(gate.program(), gate.program(fuse=True), sep="\n\n")

# %% [markdown]
# Four steps became four lines of C++, and only `in0` and `out0` touch memory. Unlike lesson 8's
# fused node, this needs no derivative by hand: a backward pass is a list of steps too, and is fused
# in the same way.
#
# ## Where am I?
#
# A kernel sees flat memory. In NumPy's usual row-major order, element $(n, c, p)$ of an array of
# shape (batch, channels, pixels) $= (N, C, P)$ is at
#
# $$i = (n \, C + c) \, P + p$$
#
# A thread that needs its channel must undo this, with `//` and `%`. Work out how from the table:

# %%
N, C, P = 2, 3, 2
print("i:", *(f"{i:2}" for i in range(N * C * P)))
for name, indices in zip("ncp", np.indices((N, C, P)), strict=True):
    print(f"{name}:", *(f"{index:2}" for index in indices.ravel()))

# %% [markdown]
# With that, PReLU's forward pass is elementwise. Many threads *read* the same slope, which is
# harmless. The gradient of $x$ is elementwise too. But a value that was read by many gets a
# gradient from each of them, so in the backward pass the sharing turns round:
#
# $$(g_W)_c = \sum_{n, p \,:\, x_{ncp} < 0} (g_y)_{ncp} \, x_{ncp}$$
#
# Now many threads have something to *write* to the same place.
#
# ## A mistake: `+=`
#
# The obvious kernel has each thread add its term to the total. Let every term be 1.


# %%
def sum_kernel(i, terms, total):
    if i < terms.size:
        total[0] += terms[i]


terms, total = np.ones(256), np.zeros(1)
launch(sum_kernel, terms.size, terms, total)
print(total)

# %% [markdown]
# It is right, but only because our `launch` lets each thread finish before the next one starts.
# To the hardware, `+=` is three steps: load the total, add, store it. Other threads do not wait.
#
# | thread A | thread B | total |
# |---|---|---|
# | loads 0 | | 0 |
# | | loads 0 | 0 |
# | stores 0 + 1 | | 1 |
# | | stores 0 + 1 | 1 |
#
# A's term is lost. To act this out, we write the kernel as a generator that pauses between its load
# and its store, keep several threads in flight, and let chance pick which one moves next.


# %% mystnb={"image": {"alt": "Histograms of 256 ones added with a race. One thread in flight always gives 256. The more threads are in flight, the smaller the total, down to about 20 for 32 threads."}}
def pausing_sum_kernel(i, terms, total):
    loaded = total[0]
    yield
    total[0] = loaded + terms[i]


def racing_sum(terms, in_flight):
    total = np.zeros(1)
    threads = [pausing_sum_kernel(i, terms, total) for i in range(terms.size)]
    while threads:
        chosen = rng.integers(min(in_flight, len(threads)))
        if next(threads[chosen], "finished") == "finished":
            del threads[chosen]
    return total[0]


plt.figure(figsize=(7, 3.2), layout="constrained")
for in_flight in [1, 2, 4, 32]:
    totals = [racing_sum(terms, in_flight) for _ in range(60)]
    plt.hist(totals, bins=np.arange(0, 262, 3), label=f"{in_flight} in flight")
plt.gca().set(title="256 ones, added up with +=", xlabel="result", ylabel="runs, out of 60")
plt.legend(loc="upper center", ncols=2)
plt.show()

# %% [markdown]
# This is a *data race*: two threads of one launch use the same element, and at least one writes it.
# The more parallel the machine, the more is lost. And see how well it hides. The result is finite,
# and is the sum of some of the terms, so it looks like a plausible gradient. A test on one element
# passes.
#
# GPUs offer an *atomic* add, which does the three steps as one. That loses nothing, but threads
# that want the same element must queue for it, and they arrive in a different order each time.
# Floating-point addition depends on the order, so two runs no longer agree:

# %%
values = rng.standard_normal(10_000, np.float32)
print(*(np.cumsum(rng.permutation(values))[-1] for _ in range(4)))  # cumsum adds one by one

# %% [markdown]
# ## A sum without a race
#
# Turn the question round. Do not ask where each input should go: give **each output one thread**,
# and let that thread fetch what it needs. One thread for the whole sum would be correct, and would
# leave the rest of the GPU idle. So do a little at a time. Fold the array in half, with one thread
# for each element of the half-length result, and then fold that.

# %% mystnb={"image": {"alt": "Eleven numbers are folded in half four times, into rows of six, three, two and one. In a row of odd length, the middle number passes down alone. The total is 44."}}
figure, panel = plt.subplots(figsize=(7, 4), layout="constrained")
level, depth = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5], 0
while True:
    for i, value in enumerate(level):
        box = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": "C0"}
        panel.text(i, -depth, value, ha="center", va="center", bbox=box)
    if len(level) == 1:
        break
    half = (len(level) + 1) // 2
    for i in range(len(level)):
        panel.plot([i, i % half], [-depth, -depth - 1], color="C0" if i < half else "C1", lw=1)
    level, depth = [sum(level[i::half]) for i in range(half)], depth + 1
panel.set_yticks(-np.arange(depth + 1), ["input", *(f"launch {k + 1}" for k in range(depth))])
panel.set(title="a tree reduction of 11 numbers", xticks=[], ylim=(-depth - 0.4, 0.4))
panel.spines[:].set_visible(False)
plt.show()

# %% [markdown]
# Each row is one launch, which reads the row above and writes a new array. Within a launch no two
# threads write the same element, and rule 3 makes the rows wait for each other. A million terms
# take 20 launches. The order of the additions is fixed, so every run gives the same bits. Look at
# what happens in a row of odd length: a fold that forgets it passes every test on a power of two.
#
# This is a *reduction*. A real one does most of its levels inside a single launch, since the
# threads of a block can share fast memory and wait for one another. The idea is the same.
#
# A reduction is also where simple fusion has to stop. Whatever uses a sum needs the work of *all*
# threads, so it must wait for a later launch:


# %%
@minichain.jit
def shares(x):
    squares = x * x + 1
    return squares / F.sum(squares)


shares(minichain.as_variable(np.ones(5, np.float32)))
print(shares.program(fuse=True))

# %% [markdown]
# ## What to add up in
#
# GPUs like float16, which has 11 significant bits and ends at 65,504. That will do for one
# activation, but not for a sum:

# %%
with np.errstate(over="ignore"):
    a, b = np.float16(300), np.float16(2048)
    print("5000 ones, one by one:", float(np.cumsum(np.ones(5000, np.float16))[-1]))
    print("2048 + 1:", float(b + np.float16(1)), "  300 * 300:", a * a)
    print("widened after:", np.float32(a * a), "  widened before:", np.float32(a) * a)

# %% [markdown]
# A tree helps with the first line, since it adds numbers of like size, but not with overflow. So
# a reduction keeps its terms and partial sums in at least float32, and rounds once, at the end. It
# must widen *before* it computes: storing a float16 result in a float32 array brings nothing back.
#
# ## Where cuDNN fits
#
# cuDNN is NVIDIA's library of ready-made kernels. The part that minichain calls has five of our
# activations, `relu`, `clipped_relu`, `elu`, `sigmoid` and `tanh`, each with a forward and a
# backward. It has no `leaky_relu`, `prelu` or `rrelu`, and it has no second derivatives at all.
#
# That last gap does not matter, because of how a node is built. A kernel only ever replaces a
# `forward`, the part that turns arrays into arrays. What cuDNN calls the backward of ReLU is, to
# us, the *forward of ReLU's Grad node*. That node keeps its own `backward`, on Variables, so there
# is one derivative rule for every device and every order.
#
# | | on the CPU | our kernel | cuDNN |
# |---|---|---|---|
# | $y$ | NumPy | `x < 0 ? 0 : x` | activation forward |
# | $g_x$, a Grad node's forward | NumPy | `y > 0 ? gy : 0` | activation backward |
# | that node's backward | one rule | the same | the same |
#
# So cuDNN is an option, to be decided call by call, and our own kernel is always there to fall back
# on. In its simplest form, which you will write, the decision goes like this:
#
# - It must have the activation.
# - The array must be as we describe it to cuDNN: contiguous in row-major order
#   (`x.flags.c_contiguous`), with at least one element and fewer than $2^{31}$. It is handed a bare
#   address, and would read a strided view as the wrong numbers.
# - Where both hold, the user's policy, `config.use_cudnn`, decides. `"never"` means our kernel.
#   `"auto"` means cuDNN if it is installed. `"always"` means cuDNN, and an error if it is missing,
#   for someone who would rather know than be quietly given something else.
#
# minichain goes further. It takes axes in any order if the memory has no gaps, and under `"always"`
# it copies other arrays. And since a library may have its own ideas about kinks and NaN, under
# `"auto"` it tries cuDNN once on such values before it trusts it.
#
# ## In minichain
#
# With CuPy, you write only the body of a kernel, in C. CuPy adds the guard and the index
# arithmetic of broadcasting, and compiles it for each dtype `T` on first use. These are ReLU's two.
# The first avoids CUDA's `max(x, 0)`, which would turn a NaN into 0 and hide that a run has failed.

# %%
for name in ["relu", "relu_grad"]:
    inputs, outputs, body = kernels.REGISTRY[name].arguments
    print(f"{name}: ({inputs}) -> ({outputs})\n    {body}")

# %% [markdown]
# For a reduction, you say what each term is, how two partial results combine, what to do with the
# last one, and what an empty sum is. CuPy builds the tree. `A` is the wider type to add up in.

# %%
print(inspect.getsource(kernels.summation))

# %% [markdown]
# Here cuDNN's path parts from ours. If cuDNN declines, the answer is `None`, and our kernel runs:

# %%
print(inspect.getsource(F.activation.on_gpu.Activation.forward_gpu))

# %% [markdown]
# And this is the loop that fuses. It holds each elementwise `Line` back, until a step of another
# kind, such as a sum, needs its result. Then `_compute` puts waiting lines into one kernel.

# %%
print(inspect.getsource(Scheduler.__init__))

# %% [markdown]
# ## Exercise
#
# Open `exercise.py` in this lesson's folder. Your kernels run on the pretend GPU in `device.py`.
# It is stricter than a real one: it stops at any race, however lucky the order was, at an index
# out of bounds, and at a thread that does more than its share.
#
# 1. `prelu_forward`, an elementwise kernel that finds its own channel.
# 2. `fused`, which runs any list of elementwise steps in one launch.
# 3. `column_sums`, a tree reduction of all the columns of a matrix at once.
# 4. `slope_gradient`. Let one kernel write the terms, each in such a place that `column_sums` can
#    do the rest.
# 5. `use_cudnn`, the decision between the two paths.
#
# Grade it from the folder that holds the lessons. Add `-x` to stop at the first hint.
#
# ```console
# pytest 12_kernels
# ```
#
# When you pass, compare your kernels with those in `minichain/backend/slope.py`.
#
# ## Questions to take away
#
# - The backward of `x[indices]` adds gradients into the places that were read, and indices may
#   repeat. Why is it hard to give each output one thread there? What would you use?
# - RReLU needs a random slope in every thread. What happens if they share one generator's state?
#   What if the slope is a scrambled function of a key and of $i$?
# - Memory is fastest when neighbouring threads touch neighbouring elements. Which of your kernels
#   breaks that rule, and for which shapes?
# - Could you fold in place, in one array, without a race? Could you do two levels in one launch?
# - In `shares`, the first kernel writes `squares` to memory, and the last reads it back. What could
#   the last kernel do in place of that? When would it pay?
#
# ## Further reading
#
# - Harris, [Optimizing parallel reduction in
#   CUDA](https://developer.download.nvidia.com/assets/cuda/files/reduction.pdf), NVIDIA. Slides
#   that take this lesson's tree through seven versions.
# - Williams, Waterman and Patterson, [Roofline](https://doi.org/10.1145/1498765.1498785),
#   *Communications of the ACM*, 2009. When memory limits a kernel and when arithmetic does, and so
#   when fusion pays.
# - Chetlur and others, [cuDNN: efficient primitives for deep
#   learning](https://arxiv.org/abs/1410.0759), 2014. The library's design.
# - Micikevicius and others, [Mixed precision training](https://arxiv.org/abs/1710.03740), *ICLR*,
#   2018. What may be float16, and what may not.
