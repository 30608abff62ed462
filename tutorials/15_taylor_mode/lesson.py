# %% [markdown]
# # 15. Taylor mode
#
# **One derivative costs a few evaluations. Why do ten in a row cost thousands?**
#
# Lesson 7 showed that a gradient can be differentiated again, as often as you like. But each
# derivative's graph is a few times larger than the last, so the cost grows exponentially. Networks
# that solve differential equations need fourth derivatives, and some ODE solvers want twenty. In
# this lesson we get all derivatives up to order $K$ in one pass, at a cost near $K^2$.
#
# You need Taylor series. From lesson 2, recall that a dual number carries a value and a rate.

# %%
import inspect
import math

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F
from minichain import Variable
from minichain.core.observer import Observer
from minichain.transforms.taylor import Rule

# %% [markdown]
# ## The cost of asking again
#
# Let us count the operations that each way applies, for one small function.


# %% mystnb={"image": {"alt": "Operations against order, on a logarithmic scale. Nested gradients rise along a straight line; Taylor mode bends over far below it."}}
class Counter(Observer):
    n = 0

    def after_forward(self, function, inputs, outputs):
        self.n += 1


def f(x):
    return F.exp(F.sin(x)) * F.tanh(x)


x = Variable(np.array(0.5))
nested, taylor = [], []
with Counter() as counter:
    y = f(x)
    for _ in range(8):
        (y,) = minichain.grad([y], [x], enable_double_backprop=True)
        nested.append(counter.n)
for order in range(1, 17):
    with Counter() as counter:
        derivatives = minichain.taylor(f, 0.5, 1.0, order)
    taylor.append(counter.n)
print("order 8:", y.item(), "and", derivatives[8].item())

plt.figure(figsize=(6, 3.2), layout="constrained")
plt.semilogy(range(1, 9), nested, "o-", label="nested gradients")
plt.semilogy(range(1, 17), taylor, "o-", label="Taylor mode")
plt.gca().set(xlabel="order", ylabel="operations")
plt.legend()
plt.show()

# %% [markdown]
# The product rule is to blame. It turns $(ab)'$ into $a'b + ab'$, and the next round into
# $a''b + a'b' + a'b' + ab''$. Nesting never notices that two terms are equal. After $K$ rounds it
# has $2^K$ terms, of which only $K + 1$ differ.
#
# ## Carry a polynomial
#
# Move the input along a line, $x(t) = x_0 + tv$. Every value in the computation is then a function
# of $t$. A dual number keeps the first two terms of its Taylor series. Keep $K + 1$ instead:
#
# $$y(t) = y_0 + y_1 t + y_2 t^2 + \dots + y_K t^K$$
#
# The *coefficient* $y_k$ is the $k$-th derivative divided by $k!$. Now we need each operation on
# such polynomials. A sum adds the coefficients. A product multiplies out, and drops what is beyond
# degree $K$. That is the *Cauchy product*:
#
# $$(ab)_k = \sum_{j=0}^{k} a_j \, b_{k-j}$$

# %% mystnb={"image": {"alt": "A five by five grid of products a i times b j. Each anti-diagonal has one colour and makes one coefficient; the corner beyond degree 4 is dropped."}} tags=["hide-input"]
figure, ax = plt.subplots(figsize=(4.6, 3.2), layout="constrained")
for i, j in np.ndindex(5, 5):
    color = f"C{i + j}" if i + j < 5 else "0.85"
    ax.text(
        j, i, f"$a_{i} b_{j}$", ha="center", va="center", bbox={"fc": "white", "ec": color, "lw": 2}
    )
for k in range(5):
    ax.plot([0, k + 0.6], [k, -0.6], color=f"C{k}")
    ax.text(k + 0.6, -0.75, f"$(ab)_{k}$", ha="center", color=f"C{k}")
ax.set(xlim=(-0.5, 5.1), ylim=(4.5, -1.2))
ax.axis("off")
plt.show()

# %% [markdown]
# Each diagonal makes one coefficient. Equal terms are now collected, so a product costs about
# $K^2 / 2$ multiplications.
#
# ## Functions come from their slopes
#
# For $y = e^x$, the chain rule says $y' = y \, x'$, where the prime is $d/dt$. Differentiating a
# series moves each coefficient down: that of $t^{k-1}$ in $y'$ is $k y_k$. On the right we have a
# Cauchy product. Compare the two at $t^{k-1}$:
#
# $$k \, y_k = \sum_{j=1}^{k} j \, x_j \, y_{k-j}$$
#
# It looks circular, with $y$ on both sides. But the right side uses only $y_0$ to $y_{k-1}$, so
# each coefficient follows from those before it.


# %%
def exp_series(x):
    y = [math.exp(x[0])]
    for k in range(1, len(x)):
        y.append(sum(j * x[j] * y[k - j] for j in range(1, k + 1)) / k)
    return y


print("exp(t):  ", np.round(exp_series([0, 1, 0, 0, 0]), 4))
print("exp(t*t):", np.round(exp_series([0, 0, 1, 0, 0]), 4))

# %% [markdown]
# Nothing here was special to $e^x$. Any elementwise $y = f(x)$ has $y' = d \, x'$, where $d$ is its
# slope. So
#
# $$k \, y_k = \sum_{j=1}^{k} j \, x_j \, d_{k-j}$$
#
# and we need the series of $d$ only up to degree $k - 1$.
#
# | $y$ | its slope $d$ | the series of $d$ comes from |
# |---|---|---|
# | $e^x$ | $y$ | $y$ itself |
# | $\tanh x$ | $1 - y^2$ | a Cauchy product |
# | $\sin x$ | $\cos x$ | the same recurrence, whose slope is $-y$ |
#
# ## In minichain
#
# Most systems write this table by hand, with a rule for each operation. But we have the table
# already: an elementwise node's `backward`, at a gradient of 1, builds $d$ as a graph. So minichain
# has no Taylor rules. It calls `backward` once, and finds that graph's coefficients in the same
# way. [The tour of the source](../tour.md#forward-and-taylor-mode) says which files to read.

# %%
print(inspect.getsource(Rule._coefficients))

# %%
print(inspect.getsource(Rule._chain_rule))

# %% [markdown]
# That is why a node of your own needs nothing new. This one has only a `forward` and a `backward`:


# %% mystnb={"image": {"alt": "arcsinh and its Taylor polynomials of degrees 3, 7 and 19. They agree between -1 and 1 and fly apart outside."}}
class Arcsinh(minichain.FunctionNode, kind="elementwise"):
    def forward(self, inputs):
        self.retain_inputs((0,))
        return (np.arcsinh(inputs[0]),)

    def backward(self, indexes, grad_outputs):
        (x,) = self.get_retained_inputs()
        return (grad_outputs[0] * F.rsqrt(1 + x * x),)


derivatives = minichain.taylor(lambda x: Arcsinh().apply((x,))[0], 0.0, 1.0, order=19)
coefficients = [y.item() / math.factorial(k) for k, y in enumerate(derivatives)]
ts = np.linspace(-1.6, 1.6, 200)
plt.figure(figsize=(6, 3.2), layout="constrained")
plt.plot(ts, np.arcsinh(ts), color="0.8", linewidth=6, label="arcsinh")
for degree in 3, 7, 19:
    plt.plot(ts, np.polyval(coefficients[degree::-1], ts), label=f"degree {degree}")
plt.gca().set(xlabel="t", ylim=(-1.6, 1.6))
plt.legend()
plt.show()

# %% [markdown]
# The coefficients are right, and still the polynomials fail beyond $|t| = 1$. That is the series'
# radius of convergence, and no order cures it.
#
# ## A mistake: coefficients are not derivatives
#
# `minichain.taylor` returns derivatives, and the recurrences work on coefficients. Mix them up, and
# orders 0 and 1 still agree, because $0! = 1! = 1$. Here is $e^t \cdot e^t = e^{2t}$:

# %%
ones = [y.item() for y in minichain.taylor(F.exp, 0.0, 1.0, 4)]
factorials = np.array([math.factorial(k) for k in range(5)])
print("Cauchy product of derivatives: ", np.convolve(ones, ones)[:5])
print(
    "of coefficients, converted back:",
    np.convolve(ones / factorials, ones / factorials)[:5] * factorials,
)

# %% [markdown]
# The true derivatives are the powers of 2. A test that stops at first order would pass both.
#
# ## One direction at a time
#
# Taylor mode follows one line. For a function of many variables, order 2 gives the single number
# $v^T H v$, and not $H$. A Laplacian needs one line for each axis, which `vmap` from lesson 14 does
# at once:


# %%
def bump(x):
    return F.exp(-F.sum(x * x))


point = np.array([0.1, 0.2, 0.3])
along_axes = minichain.vmap(lambda v: minichain.taylor(bump, point, v, 2)[2])(np.eye(3))
print(F.sum(along_axes).item(), np.trace(minichain.hessian(bump, point).array))

# %% [markdown]
# ## Exercise
#
# Open `exercise.py` in this lesson's folder. A series there is a list of coefficients. Write:
#
# 1. `multiply` and `divide`.
# 2. `from_slope`, the one recurrence for every elementwise function, and `tanh` with it.
# 3. `sin_cos`, where each is the other's slope.
# 4. `ode_series`. If $y' = f(y)$, then each coefficient of $f(y)$ gives the next one of $y$.
#
# ```console
# pytest 15_taylor_mode
# ```
#
# ## Questions to take away
#
# - $x^3$ has the slope $3y/x$, and also $3x^2$. Which would you use, and what happens at $x = 0$?
# - How can you get the mixed derivative $u^T H v$ from second derivatives along lines?
# - What are ReLU's coefficients at $x_0 = 2$? What goes wrong at $x_0 = 0$?
# - To train on a loss that holds a fourth derivative in $x$, which mode do you use for which part?
#
# ## Further reading
#
# - M. Johnson, J. Bettencourt, D. Maclaurin and D. Duvenaud,
#   [Taylor-made higher-order automatic differentiation](https://github.com/google/jax/files/6717197/jet.pdf).
#   The notes behind JAX's `jet`.
# - F. Dangel, T. Siebert, M. Zeinhofer and A. Walther, *Collapsing Taylor Mode Automatic
#   Differentiation*, NeurIPS 2025. It speeds up sums over many directions.
