# %% [markdown]
# # 9. Hessian-vector products
#
# **The Hessian of a million weights would fill four terabytes. How can you use it on a laptop?**
#
# The Hessian $H$ of a scalar function $f$ is the matrix of its second derivatives,
# $H_{ij} = \partial^2 f / \partial x_i \partial x_j$. It says how large a learning rate can be,
# whether a flat spot is a minimum or a saddle, and where Newton's method would jump. Nearly every
# algorithm that wants it only ever *multiplies* by it. In this lesson we get $Hv$ with no step
# size, for the price of a few gradients, without forming $H$. The same idea then gives us forward
# mode for free.
#
# You need matrix products and the gradient. From lesson 7, recall that a backward pass can be
# recorded like any other computation, and then differentiated.

# %%
import inspect
import timeit

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F
from minichain import Variable
from minichain.curvature import Hessian

# %% [markdown]
# ## What the product means
#
# Write $g(x)$ for the gradient of $f$. The Hessian is the derivative of $g$, so Taylor's theorem
# gives two readings of it. For a small step $t$ along a direction $v$,
#
# $$
# \begin{aligned}
# g(x + t v) \approx {} & g(x) + t \, Hv \\
# f(x + t v) \approx {} & f(x) + t \, g^T v \\
# & + \frac{t^2}{2} \, v^T H v
# \end{aligned}
# $$
#
# So $Hv$ is **how the gradient changes as you walk along $v$**, and the number $v^T H v$ is how
# sharply $f$ bends on that walk. Here are both, for a function of two variables. It is small enough
# that we can still ask for the whole matrix.


# %% mystnb={"image": {"alt": "Left: arrows for the gradient before and after a small step, with t Hv nearly joining their tips. Right: the function along v bends down from its tangent line, and the parabola from v'Hv follows it near t = 0."}}
def valley(x):
    return (1 - x[0]) ** 2 / 4 + (x[1] - x[0] ** 2) ** 2


point, v = np.array([0.4, 0.7]), np.array([0.8, 0.6])
g, H = minichain.vjp(valley, point).array, minichain.hessian(valley, point).array
print("H =", H.round(2).tolist(), "  Hv =", H @ v)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
grid = np.meshgrid(np.linspace(-1.2, 1, 100), np.linspace(0.3, 2.5, 100))
left.contour(*grid, valley(grid), levels=np.linspace(0.3, 2, 9) ** 2, colors="0.85", zorder=0)
t = 0.2
moved = minichain.vjp(valley, point + t * v).array
for start, arrow, color, label in [
    (point, t * v, "black", "step t v"),
    (point, g, "C0", "gradient before the step"),
    (point, moved, "C2", "gradient after the step"),
    (point + g, t * H @ v, "C3", "t Hv, the predicted change"),
]:
    left.quiver(*start, *arrow, color=color, label=label, angles="xy", scale_units="xy", scale=1)
left.set(title="Hv: the gradient turns", aspect="equal")
left.legend(loc="upper right", fontsize="small")
ts = np.linspace(-0.7, 0.7, 100)
right.plot(ts, [valley(point + t * v) for t in ts], linewidth=4, alpha=0.4, label="f(x + t v)")
right.plot(ts, valley(point) + ts * (g @ v), ":", color="black", label="from the gradient")
right.plot(ts, valley(point) + ts * (g @ v) + ts**2 / 2 * (v @ H @ v), "C3--", label="with v'Hv")
right.set(title="v'Hv: the function bends", xlabel="t")
right.legend()
plt.show()

# %% [markdown]
# On the left, the red arrow is what $Hv$ predicts, and it nearly closes the gap between the two
# gradients. On the right, $v^T H v$ is negative: along this direction the surface bends downwards.
#
# ## A gradient of a gradient
#
# Reverse mode gives the gradient of any *scalar* for the price of a few evaluations. The gradient
# $g(x)$ is a vector, but its dot product with a fixed $v$ is a scalar. Differentiate that:
#
# $$
# \begin{aligned}
# \frac{\partial}{\partial x_i} \sum_j g_j(x) \, v_j &= \sum_j H_{ij} \, v_j \\
# &= (Hv)_i
# \end{aligned}
# $$
#
# That is the whole trick. One forward pass, one backward pass that is recorded, and a second
# backward pass through both. In the picture, the second pass follows every arrow in reverse.


# %% tags=["hide-input"] mystnb={"image": {"alt": "The forward pass leads from x to f. The recorded backward pass leads from 1 to the gradient g, and uses the values that forward retained. The second pass starts from g dotted with v."}}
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


boxes = {
    "x": (0, 1.2, "x", "lightblue"),
    "h": (2, 1.2, "each layer's\nvalues", "lightblue"),
    "f": (4, 1.2, "f(x)", "lightblue"),
    "seed": (4, 0, "1", "wheat"),
    "gh": (2, 0, "each layer's\ngradients", "wheat"),
    "g": (0, 0, "g(x)", "wheat"),
    "dot": (0, -1.1, "$g^T v$: the second\npass starts here", "salmon"),
}
arrows = [("x", "h", "forward"), ("h", "f", "forward"), ("h", "gh", "retained")]
arrows += [("seed", "gh", "backward"), ("gh", "g", "backward"), ("g", "dot", "dot with v")]
diagram(plt.figure(figsize=(8, 3.6), layout="constrained").gca(), boxes, arrows)
plt.show()

# %%
x = Variable(point)
(gx,) = minichain.grad([valley(x)], [x], enable_double_backprop=True)
(product,) = minichain.grad([F.sum(gx * v)], [x])
print("Hv =", product.array)

# %% [markdown]
# Each pass costs a small multiple of the one before, whatever the number of variables. Let us see
# that on a network with about 19,000 weights, whose Hessian has 360 million entries.

# %%
images, labels = minichain.concat_examples(minichain.datasets.get_digits()[1])
rng = np.random.default_rng(0)


def network_loss(w):
    hidden = F.tanh(images.astype(w.dtype) @ w[: 64 * 256].reshape(64, 256))
    return F.softmax_cross_entropy(hidden @ w[64 * 256 :].reshape(256, 10), labels)


weights = 0.1 * rng.standard_normal(74 * 256, np.float32)
direction = 0.1 * rng.standard_normal(74 * 256, np.float32)
work = {
    "loss": lambda: network_loss(Variable(weights)),
    "gradient": lambda: minichain.vjp(network_loss, weights),
    "product": lambda: minichain.hvp(network_loss, weights, direction),
}
with minichain.no_backprop_mode():  # these results will not be differentiated again
    times = {name: min(timeit.repeat(run, number=1, repeat=20)) for name, run in work.items()}
for name, seconds in times.items():
    print(f"{name:10}{1000 * seconds:5.1f} ms")
print(f"all of H, one column at a time: {times['product'] * weights.size:.0f} s")

# %% [markdown]
# Why not simply subtract two gradients, $(g(x + hv) - g(x - hv)) / 2h$? It costs about the same and
# needs no second pass. But it has the dilemma of every finite difference: a large $h$ is not a
# derivative, and a small one drowns in rounding. Networks run in float32, where that hurts.

# %% mystnb={"image": {"alt": "Relative error of Hv in float32 against the step. The difference of gradients makes a V, whose lowest point is well above the flat line of the two-pass product."}}
exact = minichain.hvp(network_loss, np.float64(weights), np.float64(direction)).array


def error(estimate):
    return np.linalg.norm(estimate.array - exact) / np.linalg.norm(exact)


def difference(h):
    above, below = (minichain.vjp(network_loss, weights + s * direction) for s in [h, -h])
    return (above - below) / (2 * h)


steps = np.logspace(-7, 0, 29).tolist()
plt.figure(figsize=(6, 3.5), layout="constrained")
plt.loglog(steps, [error(difference(h)) for h in steps], "o-", label="difference of gradients")
plt.axhline(error(minichain.hvp(network_loss, weights, direction)), color="C1", label="two passes")
plt.gca().set(title="Hv in float32", xlabel="step h", ylabel="relative error")
plt.legend()
plt.show()

# %% [markdown]
# ## A mistake: a direction that moves
#
# A natural question in training is how the loss bends along the gradient itself. So take $v = g$,
# which we have at hand:

# %%
(product,) = minichain.grad([F.sum(gx * gx)], [x])
print("we got", product.array, "  but H g =", H @ g)

# %% [markdown]
# Exactly twice too large. Our derivation said "a *fixed* $v$", and `gx` is not fixed: it has a
# graph that leads back to $x$. The engine applied the product rule, as it should:
#
# $$\nabla (g^T v) = Hv + \left(\frac{\partial v}{\partial x}\right)^T g$$
#
# For $v = g$ the extra term is another $Hg$. For other moving directions it is not even a tidy
# factor. Writing `gx * gx.array` cures this case, but cuts $v$ out of the graph for good, and you
# may want to differentiate the product later.
#
# There is a cleaner way, and it needs a closer look at what a backward pass is. Let $y(x)$ be a
# vector, with Jacobian $J_{ij} = \partial y_i / \partial x_j$. A backward pass need not start from
# a scalar. It can start from any vector $u$ of $y$'s shape, the *seed*, and it delivers
#
# $$\operatorname{vjp}(u) = J^T u$$
#
# This is the *vector-Jacobian product*, and the gradient is the case of one output and $u = 1$. The
# seed is only carried through the graph of $y$. The pass never asks where it came from. In
# minichain, the seeds are the third argument of `grad`, `grad_outputs`, one for each output:

# %%
A = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
u = np.array([1.0, 0.0, -1.0])
y = A @ x  # its Jacobian is A
print(minichain.grad([y], [x], [u]), "and A'u =", A.T @ u)

# %% [markdown]
# Now, $g(x)$ is a vector function too. What is its Jacobian, and what is that matrix's transpose?
# Answer that, and you have the first part of the exercise.
#
# Real models have several arrays of parameters. Think of them as pieces of one long vector, so that
# $g$, $v$ and $Hv$ are lists of pieces and $H$ is a matrix of blocks. Given lists, `grad` takes a
# seed for each output, sums what they contribute, and returns a result for each input. That result
# is `None`, meaning zero, if no path leads to the input:

# %%
a, b, unused = (Variable(np.array(value)) for value in [2.0, 3.0, 4.0])
print(minichain.grad([a * b, a * a], [a, b, unused], [np.array(1.0), np.array(10.0)]))

# %% [markdown]
# At second order this is an everyday event: a piece of $Hv$ is `None` when no piece of the gradient
# depends on that input. Being linear in the input is not enough. Both functions below are linear in
# $b$, but the gradient of $ab$ is $(b, a)$, which still depends on $b$.

# %%
for name, y in {"a * a + 5 * b": a * a + 5 * b, "a * b": a * b}.items():
    gradient = minichain.grad([y], [a, b], enable_double_backprop=True)
    print(f"{name:14} H (1, 1) =", minichain.grad(gradient, [a, b]))

# %% [markdown]
# ## Forward mode from two backward passes
#
# A backward pass gives $J^T u$: how one mixture of the outputs depends on every input. The opposite
# question, how every output moves when the inputs move along $v$, is the *Jacobian-vector product*
# $Jv$. Lesson 2 built a separate engine for it. We do not need one.
#
# Hold $x$ still, and look at the backward pass as a function of its seed:
#
# $$\phi(u) = J^T u$$
#
# However curved $y(x)$ is, $\phi$ is **linear**. Each backward rule multiplies the incoming
# gradient by something, or adds two of them, and does nothing else to it. A linear map is its own
# Jacobian, so the Jacobian of $\phi$ is $J^T$, at every $u$. And a backward pass through any
# function multiplies by the transpose of its Jacobian. Through $\phi$, from the seed $v$, it gives
#
# $$(J^T)^T v = Jv$$
#
# The value of $u$ does not matter. It is a dummy, which is there only to be differentiated against.
# Let us check the claim that it rests on, by asking for the whole Jacobian of $\phi$ at two very
# different seeds:


# %%
def spiral(x):
    return F.stack([x[0] * F.cos(x[1]), x[0] * F.sin(x[1]), x[1] ** 2])


def phi(u):
    return minichain.vjp(spiral, point, u)


print("J transposed:", minichain.jacobian(spiral, point).array.T.round(3).tolist())
for u in [np.zeros(3), np.array([5.0, -7.0, 100.0])]:
    print("phi's Jacobian:", minichain.jacobian(phi, u).array.round(3).tolist())

# %% [markdown]
# So the recorded backward pass is a graph with two kinds of input, and each is worth
# differentiating against:
#
# | differentiate $J(x)^T u$ with respect to | from the seed $v$, you get |
# |---|---|
# | $x$, for a scalar $y$ and $u = 1$ | $Hv$ |
# | $u$ | $Jv$ |
#
# ## Many products at one point
#
# An eigenvalue solver asks for hundreds of products, all at the same $x$. The forward pass and the
# first backward pass do not involve $v$, and a backward pass does not use up the graph that it
# walks. So build the gradient's graph once, and repeat only the second pass.
#
# ## In minichain
#
# `minichain.curvature.Hessian` does that, and goes one step further. The second pass is one fixed
# linear map of $v$, so it records that pass once, works out ahead of time whatever does not depend
# on $v$, and keeps the rest as a flat list of array calls. You can print the list. Here it is for
# $f(x) = \sum_i \sin (Ax)_i$, whose Hessian is $-A^T \operatorname{diag}(\sin Ax) \, A$:

# %%
x = Variable(point)
operator = Hessian(lambda: F.sum(F.sin(A @ x)), [x])
print(operator @ v, "and by hand", -A.T @ (np.sin(A @ point) * (A @ v)))
print(operator.program())

# %% [markdown]
# Read it against the formula, from right to left: $v$ is multiplied by $A$, scaled element by
# element, and multiplied by $A^T$. Skip the `Reshape` lines, which only turn vectors into columns
# and back. The scaling takes two lines: one for $-\sin Ax$, and one for the gradient of the sum,
# which is all ones. No sine is computed, since that does not depend on $v$ and has become a
# constant. Every line is linear in $v$, and no line makes a Hessian.
#
# The recording is done by an observer, which is told of each node as it runs. Look for the test
# that separates what depends on $v$, and so has a *tag*, from the `constants` that can be folded
# away. `follow` then writes the step down. `minichain.jit` uses the same recorder, and
# [the tour of the source](../tour.md#one-jit-call) follows both through the code.

# %%
print(inspect.getsource(minichain.tracing.tracer.Tracer.after_forward))

# %% [markdown]
# ## Exercise
#
# Open `exercise.py` in this lesson's folder. Your only tool for derivatives is `minichain.grad`.
#
# 1. `hvp(f, xs, vs)`, for several inputs. It must survive a moving direction and a linear $f$.
# 2. `jvp(f, x, v)`, from two backward passes.
# 3. `hessian_operator(f, x)`, which runs $f$ once and then gives any number of products.
#
# The results of the first two must be differentiable in turn, so think about which passes need
# `enable_double_backprop=True`. Grade it from the folder that holds the lessons. Add `-x` to stop
# at the first hint.
#
# ```console
# pytest 09_hessian_vector_products
# ```
#
# When you pass, compare your functions with those in `minichain/derivatives.py`.
#
# ## Questions to take away
#
# - $H$ is symmetric, so $u^T (Hv) = v^T (Hu)$. That is a test of an HVP which needs no reference.
#   Which bugs would it miss?
# - $Hv$ is also the JVP of the gradient. How many backward passes is that, done your way?
# - For least squares, $J^T J v$ is a popular stand-in for $Hv$. Build it from your two products.
#   Why can $v^T J^T J v$ never be negative, and why might an optimizer like that?
# - $Hv$ is cheap. Is the diagonal of $H$? How many products does it take to read it off?
#
# ## Further reading
#
# - Pearlmutter, [Fast exact multiplication by the
#   Hessian](https://doi.org/10.1162/neco.1994.6.1.147), *Neural Computation*, 1994. The product, by
#   forward mode over a backward pass.
# - [A new trick for calculating Jacobian vector
#   products](https://j-towns.github.io/2017/06/12/A-new-trick.html), a blog post of 2017. Forward
#   mode from two backward passes.
# - Martens, [Deep learning via Hessian-free
#   optimization](https://dl.acm.org/doi/10.5555/3104322.3104416), *ICML*, 2010. Training a network
#   with nothing but such products.
