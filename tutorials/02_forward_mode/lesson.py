# %% [markdown]
# # 2. Forward mode
#
# **Can a program compute its own derivative, with no step size to choose?**
#
# A finite difference, $(f(x + h) - f(x)) / h$, treats $f$ as a sealed box, and pays for that with
# half of its digits. But we usually have the code. However long it is, it only ever does one small
# thing at a time: an addition, a product, a sine. We know the exact derivative of each of those,
# and the chain rule says how to join them. *Automatic differentiation* is the bookkeeping that
# does so, and this lesson builds its simplest form.
#
# You need the chain rule, and Python classes. Operator methods such as `__add__` are explained
# as they come.

# %%
import inspect
import math

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F

# %% [markdown]
# ## By hand
#
# Take $y = x \sin(x^2)$ and break it into single operations. Beside each value $v$, keep its
# *tangent* $\dot v = dv/dx$. The input's tangent is $dx/dx = 1$.
#
# | Value | Tangent | Rule |
# |---|---|---|
# | $a = x \cdot x$ | $\dot a = \dot x x + x \dot x$ | product |
# | $b = \sin a$ | $\dot b = \cos(a) \, \dot a$ | chain |
# | $y = x \cdot b$ | $\dot y = \dot x b + x \dot b$ | product |

# %%
x, dx = 1.5, 1.0
a, da = x * x, dx * x + x * dx
b, db = math.sin(a), math.cos(a) * da
y, dy = x * b, dx * b + x * db
print("line by line:", dy)
print("by formula:  ", math.sin(x**2) + 2 * x**2 * math.cos(x**2))

# %% [markdown]
# We never wrote a formula for $y'$, and never chose a step. Each line turned *numbers* into
# numbers, using only the lines above it. Tangents travel in the same direction as values, which is
# why this is called *forward mode*.
#
# ## Dual numbers
#
# There is an algebra that does this bookkeeping by itself. Invent a symbol $\epsilon$ that is not
# zero, but whose square is: $\epsilon^2 = 0$. A *dual number* is $a + \dot a \epsilon$, much as a
# complex number is $a + bi$. Multiply two of them:
#
# $$
# \begin{aligned}
# & (a + \dot a \epsilon)(b + \dot b \epsilon) \\
# & \quad = ab + (\dot a b + a \dot b) \epsilon
# \end{aligned}
# $$
#
# The product rule fell out. In general, put a dual number into Taylor's series, and every term
# after the second vanishes:
#
# $$f(a + \dot a \epsilon) = f(a) + f'(a) \, \dot a \, \epsilon$$
#
# This is a finite difference made perfect. There is no truncation error, since the terms that we
# used to ignore are now zero. No two nearby values of $f$ are subtracted, since the small part is
# stored apart from the large one. And the factor $\dot a$ is the chain rule.
#
# In Python, `a * b` calls `a.__mul__(b)`. If `a` is a plain number that has never heard of our
# class, Python tries `b.__rmul__(a)` next. So a class can give arithmetic a new meaning, and
# arithmetic that was written for floats will run on it unchanged. A function such as `math.sin`
# will not, so we write our own.


# %%
class Dual:
    def __init__(self, value, tangent):
        self.value, self.tangent = value, tangent

    def __add__(self, other):
        other = lift(other)
        return Dual(self.value + other.value, self.tangent + other.tangent)

    def __mul__(self, other):
        other = lift(other)
        tangent = self.tangent * other.value + self.value * other.tangent
        return Dual(self.value * other.value, tangent)

    # Only because + and * commute. For 2 - x, Python calls x.__rsub__(2).
    __radd__, __rmul__ = __add__, __mul__


def lift(x):
    """A plain number is a constant: its tangent is 0."""
    return x if isinstance(x, Dual) else Dual(x, 0.0)


def sin(x):
    if isinstance(x, Dual):
        return Dual(math.sin(x.value), math.cos(x.value) * x.tangent)
    return math.sin(x)


def derivative(f, x):
    return lift(f(Dual(x, 1.0))).tangent


print(derivative(lambda x: x * sin(x * x), 1.5))

# %% [markdown]
# ## Differentiating a loop
#
# Nothing here needs $f$ to be a formula. The next function runs the logistic map
# $p \mapsto r p (1 - p)$ six times, and we ask how the result depends on the rate $r$. Written out,
# it is a polynomial of degree 63. The dual numbers just go round the loop.


# %% mystnb={"image": {"alt": "Left: the population after six rounds against the rate, with four tangent lines that touch the curve. Right: the distance of a central difference from the dual number's slope forms a V against the step."}}
def population(r):
    p = 0.3
    for _ in range(6):
        p = r * p * (1 + -1 * p)  # our class cannot subtract yet
    return p


figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
rates = np.linspace(2.5, 3.9, 300)
left.plot(rates, population(rates), color="gray")
for r in [2.8, 3.2, 3.5, 3.8]:
    ends = np.array([-0.08, 0.08])
    left.plot(r + ends, population(r) + ends * derivative(population, r), color="C1")
    left.plot(r, population(r), "o", color="C1")
left.set(title="Tangents from dual numbers", xlabel="r", ylabel="population(r)")

steps = np.logspace(-13, -1, 61)
chords = (population(3.5 + steps) - population(3.5 - steps)) / (2 * steps)
right.loglog(steps, abs(chords - derivative(population, 3.5)), ".-")
right.set(title="Central differences never quite get there", xlabel="step h")
right.set_ylabel("distance from the dual number's slope")
plt.show()

# %% [markdown]
# The V on the right belongs to the finite difference: truncation on one side and rounding on the
# other. The dual number's slope has only the rounding of ordinary arithmetic. That is usually a few
# units in the last place, but a rule can cancel like any other formula: the quotient rule for
# $\sin(x) / x$ loses every digit at $x = 10^{-8}$.
#
# Branches need nothing new either. Let a comparison look at the values alone, and `if x > 0` picks
# the same path as it would for a float. You get the derivative of the path that ran.
#
# ## Several inputs: the Jacobian-vector product
#
# For $f: \mathbb{R}^n \to \mathbb{R}^m$, the *Jacobian* $J$ is the $m \times n$ matrix of partial
# derivatives $J_{ij} = \partial f_i / \partial x_j$. Give input $j$ the tangent $v_j$. Then
#
# $$f(x + v \epsilon) = f(x) + (J v) \, \epsilon$$
#
# One pass gives $Jv$, the *Jacobian-vector product* or JVP: how every output changes as the input
# moves along $v$. The matrix is never formed. To get the matrix itself, take each unit vector in
# turn as $v$, and collect one column per pass.


# %%
def three_of_two(a, b):
    return [a * b, sin(a), a + 10 * b]


columns = [three_of_two(Dual(2.0, va), Dual(3.0, vb)) for va, vb in [(1.0, 0.0), (0.0, 1.0)]]
print(np.array([[y.tangent for y in column] for column in columns]).T)

# %% [markdown]
# So forward mode costs **one pass for each input**, however many outputs there are. That is ideal
# for a simulation with three knobs. It is the worst case for a neural network, which has a million
# inputs (its weights) and one output (its loss). Lesson 4 turns the cost around.
#
# ## A mistake: two derivatives, one epsilon
#
# `derivative` is ordinary code, so can we differentiate a function that calls it? Try this:
#
# $$
# \begin{aligned}
# & \frac{d}{dx} \left( x \cdot \frac{d}{dy} (x y) \right) \\
# & \quad = \frac{d}{dx} (x \cdot x) = 2x
# \end{aligned}
# $$
#
# At $x = 3$ the answer is 6.

# %%
print(derivative(lambda x: x * derivative(lambda y: x * y, 5.0), 3.0))

# %% [markdown]
# No error, and a wrong number. The outer call made $x = 3 + \epsilon$, and the inner one made
# $y = 5 + \epsilon$, with *the same* $\epsilon$. Their product is $15 + 8 \epsilon$, so the inner
# call reported 8. It could not tell the change in $y$, which it asked about, from the change in
# $x$, which is none of its business. This bug is known as *perturbation confusion*.
#
# The cure is to give each call a symbol of its own, with $\epsilon_1^2 = \epsilon_2^2 = 0$ but
# $\epsilon_1 \epsilon_2 \ne 0$. Now
#
# $$
# \begin{aligned}
# & (3 + \epsilon_1)(5 + \epsilon_2) \\
# & \quad = (15 + 5 \epsilon_1) + (3 + \epsilon_1) \, \epsilon_2
# \end{aligned}
# $$
#
# The inner call takes what multiplies $\epsilon_2$. That is $3 + \epsilon_1$: it is $x$, with its
# own tangent intact. The outer call goes on to $(3 + \epsilon_1)^2 = 9 + 6 \epsilon_1$, and gets 6.
#
# Look at the shape of that right-hand side. It is a dual number in $\epsilon_2$ whose value and
# tangent are dual numbers in $\epsilon_1$:


# %% tags=["hide-input"] mystnb={"image": {"alt": "A tree. The product is a Dual with tag 2. Its value is a Dual with tag 1 that holds 15 and 5. Its tangent, which the inner call returns, is a Dual with tag 1 that holds 3 and 1."}}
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
    "product": (1.5, 2, "x * y: a Dual with tag 2", "wheat"),
    "value": (0.5, 1, r"$15 + 5\epsilon_1$: tag 1", "lightblue"),
    "tangent": (2.5, 1, r"$3 + \epsilon_1$: tag 1" + "\nthe inner call returns this", "lightblue"),
    **{i: (i, 0, number, "white") for i, number in enumerate([15, 5, 3, 1])},
}
halves = {"product": ["value", "tangent"], "value": [0, 1], "tangent": [2, 3]}
arrows = [(dual, pair[0], "value") for dual, pair in halves.items()]
arrows += [(dual, pair[1], "tangent") for dual, pair in halves.items()]
diagram(plt.figure(figsize=(7, 3.6), layout="constrained").gca(), boxes, arrows)
plt.show()

# %% [markdown]
# To build it, give each `Dual` a *tag* that says which $\epsilon$ it carries, and follow four
# rules:
#
# 1. Each call of `derivative` takes a new tag from a counter. So an inner call has a higher tag.
# 2. An operation works at the highest tag among its operands, and its result carries that tag.
# 3. Seen from one tag, anything without that tag is a constant. Its value is *the whole thing*, be
#    it a float or a `Dual` of a lower tag, and its tangent is 0. This also goes for the result that
#    `derivative` unpacks at the end.
# 4. A value or a tangent may be a `Dual` itself. So the rule for `sin` must call *our* `sin` and
#    `cos`, and not those of `math`.
#
# Rule 4 is the central idea of this course, and it will return in lesson 7: **write each
# derivative rule with operations that can be differentiated, and higher derivatives come free.**
#
# One edge remains. The rule for $x^n$ is $n x^{n-1}$, and each further derivative lowers the power
# again. When it gets to $x^0$, the rule asks for $0 \cdot x^{-1}$, which at $x = 0$ divides by
# zero, although $x^0 = 1$ is as smooth as can be. A correct formula is not yet a correct rule.
#
# ## In minichain
#
# minichain gives arithmetic a new meaning in just this way, for a class called `Variable`. It gets
# the nested example right:

# %%
one = np.array(1.0)
print(minichain.jvp(lambda x: x * minichain.jvp(lambda y: x * y, 5 * one, one), 3 * one, one))
print(minichain.jvp(lambda x: x * F.sin(x * x), 1.5 * one, one))

# %% [markdown]
# Yet an operation needs no forward-mode rule there. It already has one for reverse mode, and two
# rules can disagree, so `jvp` reuses what is at hand.
#
# | Kind of operation | Its tangent comes from |
# |---|---|
# | linear, such as a sum | the operation itself, applied to the tangent |
# | multilinear, such as a matrix product | the product rule |
# | elementwise | the reverse rule, which also multiplies by the slope |
# | any other | a trick that you will derive in lesson 9 |

# %%
print(inspect.getsource(minichain.transforms.tangents.tangents))

# %% [markdown]
# [The tour of the source](../tour.md#forward-and-taylor-mode) says where this is called from.
# minichain still has to keep nested calls apart. Where you will take a fresh tag, it gives each
# argument a fresh place in its graph:

# %%
print(inspect.getsource(minichain.transforms.point.Point.__init__))

# %% [markdown]
# ## Exercise
#
# `exercise.py` has a `Dual` with a tag, and addition as a worked example. Write the rest in this
# order:
#
# 1. `parts`, which is rule 3, and `derivative`.
# 2. Products, differences, quotients and powers. Mind which operand is `self` in `__rsub__` and
#    `__rtruediv__`.
# 3. `exp`, `log`, `sin` and `cos`.
# 4. `jvp`, for a function of several inputs, in a single pass.
#
# If you keep to the four rules, the tests of nested and fourth derivatives pass with no more work.
# Grade it from the folder that holds the lessons. Add `-x` to stop at the first hint.
#
# ```console
# pytest 02_forward_mode
# ```
#
# ## Questions to take away
#
# - Suppose that `Dual` had a `__float__` method that returns its value. `math.sin(x)` would then
#   run. What would `derivative(math.sin, 1.0)` give? Try `float()` on a minichain `Variable`.
# - `1.0 if x == 1 else x` is the same function as `x`. Let `==` compare values alone. What does
#   forward mode say about its slope at 1? What is it that automatic differentiation differentiates?
# - How many floats are inside a `Dual` that is nested $k$ deep? How many *different* derivatives do
#   they hold, for a function of one variable?
#
# ## Further reading
#
# - Baydin, Pearlmutter, Radul and Siskind, [Automatic differentiation in machine learning: a
#   survey](https://arxiv.org/abs/1502.05767), *JMLR*, 2018. Both modes, and how they differ from
#   symbolic and numerical differentiation.
# - Siskind and Pearlmutter, "Perturbation confusion and referential transparency", *IFL*, 2005. The
#   bug in this lesson, and tags as its cure.
# - Revels, Lubin and Papamarkou, [Forward-mode automatic differentiation in
#   Julia](https://arxiv.org/abs/1607.07892), 2016. Dual numbers in a real library.
