# %% [markdown]
# # 4. Reverse mode
#
# **A loss depends on a million weights. Can we get all million derivatives for the price of a few
# runs?**
#
# Finite differences and forward mode both nudge one input and watch the effect, so both need a
# run for each input. Reverse mode asks the opposite question. It fixes one *output*, and asks of
# every value in the computation: how much does the output care about you? One sweep from the
# output back to the inputs answers that for all of them. This is *backpropagation*.
#
# The mathematics is just the chain rule. What is hard is the order in which to apply it, and we
# will get that wrong twice before we get it right. You need partial derivatives, Python classes and
# recursion.

# %%
import inspect
import itertools

import matplotlib.pyplot as plt
import numpy as np

import minichain
from minichain.core import backprop

# %% [markdown]
# ## Adjoints
#
# Call the output $y$. The *adjoint* of a value $v$ is $\bar v = \partial y / \partial v$: how much
# $y$ would change if we reached into the running program and nudged $v$. The adjoints of the inputs
# are the gradient, and the output's own is $\bar y = 1$.
#
# A nudge to $v$ can reach $y$ only through the operations that use $v$. Each of them passes it on,
# scaled by its local slope, and the effects add up:
#
# $$\bar v = \sum_{u \text{ that use } v} \bar u \, \frac{\partial u}{\partial v}$$
#
# That is the whole method. Try it on $a = x^2$, $b = 3a$, $y = a b$, at $x = 2$. Going forward,
# $a = 4$, $b = 12$ and $y = 48$. Going back:
#
# | Value | Used by | Adjoint |
# |---|---|---|
# | $y$ | | $1$ |
# | $b$ | $y$ | $\bar y \cdot a = 4$ |
# | $a$ | $y$ and $b$ | $\bar y \cdot b + \bar b \cdot 3 = 24$ |
# | $x$ | $a$ | $\bar a \cdot 2x = 96$ |
#
# Indeed $y = 3x^4$, and $12 x^3 = 96$. The paths from $a$ split and then meet again at $y$. This
# shape is called a *diamond*, and it is where engines go wrong.

# %% mystnb={"image": {"alt": "The diamond from x through a and b to y, twice. Forward, the values are 2, 4, 12 and 48. Backward, along the same edges and slopes, the adjoints are 96, 24, 4 and 1."}}
PLACES = {"x": (0, 0), "a": (1.3, 0), "b": (2.5, 1), "y": (3.7, 0)}
SLOPES = {"xa": 4, "ab": 3, "by": 4, "ay": 12}
figure, panels = plt.subplots(1, 2, figsize=(9, 2.8), layout="constrained")
views = [
    ("Forward: values, and a slope on each edge", [2, 4, 12, 48], "->", "lightblue"),
    ("Backward: adjoints", [96, 24, 4, 1], "<-", "wheat"),
]
for panel, (title, numbers, arrow, color) in zip(panels, views, strict=True):
    for (start, end), slope in SLOPES.items():
        style = {"arrowstyle": arrow, "shrinkA": 19, "shrinkB": 19}
        panel.annotate("", PLACES[end], PLACES[start], arrowprops=style)
        middle = np.add(PLACES[start], PLACES[end]) / 2
        panel.text(*middle, f"×{slope}", ha="center", va="center", backgroundcolor="white")
    for (name, place), number in zip(PLACES.items(), numbers, strict=True):
        panel.plot(*place, "o", markersize=36, color=color)
        symbol = name if arrow == "->" else rf"\bar {name}"
        panel.text(*place, f"${symbol}$\n{number}", ha="center", va="center")
    panel.set(title=title, xlim=(-0.4, 4.1), ylim=(-0.4, 1.4))
    panel.axis("off")
plt.show()

# %% [markdown]
# ## Recording the graph
#
# The backward sweep needs the left-hand picture, so we build it while computing. In Python, `a * b`
# calls `a.__mul__(b)`. Our `Scalar` uses that to remember its *parents*, the operands that it came
# from, each with the local slope on that edge. For a product, the slope toward each factor is the
# other factor.


# %%
class Scalar:
    def __init__(self, value, parents=()):
        self.value, self.parents = value, parents

    def __add__(self, other):
        return Scalar(self.value + other.value, [(self, 1.0), (other, 1.0)])

    def __mul__(self, other):
        return Scalar(self.value * other.value, [(self, other.value), (other, self.value)])


x = Scalar(2.0)
a = x * x
b = Scalar(3.0) * a
y = a * b
print(y.value, [(parent.value, slope) for parent, slope in y.parents])

# %% [markdown]
# Note that `x * x` has the same parent twice. Those are two edges, and both count.
#
# The formula for $\bar v$ sums over the *users* of $v$, but a node knows only its parents. So we
# turn it around: each node *pushes* its adjoint, times the slope, to each parent, and the parent
# adds up what arrives. A value that is used only once would get by with `=` in place of `+=`, which
# is why that slip survives simple tests.
#
# ## A first mistake: follow every path
#
# Pushing to parents, who push to their parents, sounds like recursion.


# %%
def every_path(y):
    adjoints, visits = {}, itertools.count()

    def push(node, amount):
        next(visits)
        adjoints[node] = adjoints.get(node, 0.0) + amount
        for parent, slope in node.parents:
            push(parent, amount * slope)

    push(y, 1.0)
    return adjoints, next(visits)


print(every_path(y)[0][x])

# %% [markdown]
# That is the right answer. It is the chain rule multiplied out: the sum, over all paths from $x$ to
# $y$, of the product of the slopes along the path. But now stack some diamonds. In the loop below,
# each round uses `h` twice, as every layer of a residual network does.


# %% mystnb={"image": {"alt": "On a log axis, the visits made double with each diamond and pass 100,000 at 16 diamonds, while the number of nodes stays under 50."}}
def tower(x, height):
    h = x
    for _ in range(height):
        h = h + h * Scalar(0.1)
    return h


heights = np.arange(1, 17)
plt.figure(figsize=(6, 3.4), layout="constrained")
plt.semilogy(heights, [every_path(tower(x, n))[1] for n in heights], "o-", label="visits made")
plt.semilogy(heights, [len(every_path(tower(x, n))[0]) for n in heights], "o-", label="nodes")
plt.xlabel("diamonds")
plt.grid(alpha=0.3)
plt.legend()
plt.show()

# %% [markdown]
# Each diamond doubles the number of paths. At 60 diamonds the graph has 181 nodes, and at a billion
# visits a second this code would need over a century.
#
# ## A second mistake: visit each node once
#
# The usual cure for repeated visits is to remember who has been visited.


# %%
def first_arrival(y):
    adjoints, seen = {y: 1.0}, set()

    def visit(node):
        if node not in seen:
            seen.add(node)
            for parent, slope in node.parents:
                adjoints[parent] = adjoints.get(parent, 0.0) + adjoints[node] * slope
            for parent, _ in node.parents:
                visit(parent)

    visit(y)
    return adjoints


print("a * b:", first_arrival(a * b)[x])
print("b * a:", first_arrival(b * a)[x])

# %% [markdown]
# Now it is fast, and the derivative of $ab$ differs from that of $ba$. Here is the wrong one, visit
# by visit. Each circle holds the adjoint so far, and the node being visited is red.

# %% tags=["hide-input"] mystnb={"image": {"alt": "Three visits to the diamond. First y gives a 12 and b 4. Then a passes on its 12, so x gets 48. Then b raises a to 24, but x stays at 48."}}
visits = {
    "1. y pushes to a and b": ("y", [0, 12, 4, 1]),
    "2. a pushes too early": ("a", [48, 12, 4, 1]),
    "3. b pushes, too late for x": ("b", [48, 24, 4, 1]),
}
figure, panels = plt.subplots(1, 3, figsize=(9, 2.3), layout="constrained")
for panel, (title, (visited, numbers)) in zip(panels, visits.items(), strict=True):
    for start, end in SLOPES:
        color = "C3" if end == visited else "0.8"
        style = {"arrowstyle": "->", "shrinkA": 17, "shrinkB": 17, "color": color}
        panel.annotate("", PLACES[start], PLACES[end], arrowprops=style)
    for (name, place), number in zip(PLACES.items(), numbers, strict=True):
        panel.plot(*place, "o", markersize=32, color="salmon" if name == visited else "wheat")
        panel.text(*place, rf"$\bar {name}$" + f"\n{number}", ha="center", va="center")
    panel.set(title=title, xlim=(-0.6, 4.3), ylim=(-0.4, 1.4))
    panel.axis("off")
plt.show()

# %% [markdown]
# By the time $b$ delivers its half of $\bar a$, $a$ has had its one turn.
#
# Going level by level, breadth first, is no cure: $a$ and $b$ are both one edge away from $y$.
#
# ## The rule
#
# **A node may pass its adjoint on only after all of its users have passed on theirs.**
#
# A list in which every node comes after its parents is called a *topological order*. Walk such a
# list from the end, and the rule holds by itself. Here we write the list by hand:

# %%
adjoints = {y: 1.0}
for node in reversed([x, a, b, y]):
    for parent, slope in node.parents:
        adjoints[parent] = adjoints.get(parent, 0.0) + adjoints[node] * slope
print([adjoints[node] for node in (y, b, a, x)])

# %% [markdown]
# That matches the table, and it costs one multiplication and one addition for each edge. The
# forward pass also did a little work for each edge. So **the whole gradient costs a small multiple
# of the function itself, however many inputs there are.** The price is memory: the graph must be
# kept until the sweep is over.
#
# The adjoints live in a dictionary that belongs to this one sweep. Had we stored them on the nodes,
# a second sweep through the same graph would start from the leftovers of the first.
#
# ## Finding the order, at any depth
#
# The textbook way is recursive: to list a node, list its parents and then append it. But a
# recurrent network that reads a long text makes a chain many thousands of nodes deep, and Python
# allows about a thousand nested calls:

# %%
chain = x
for _ in range(5000):
    chain = chain + Scalar(1.0)
try:
    first_arrival(chain)
except RecursionError as error:
    print("RecursionError:", error)

# %% [markdown]
# Raising the limit only moves the cliff. Keep a list of nodes that are still to be looked at, and
# loop until it is empty. That finds every node behind $y$, in no useful order:

# %%
found, stack = {chain}, [chain]
while stack:
    for parent, _ in stack.pop().parents:
        if parent not in found:
            found.add(parent)
            stack.append(parent)
print(len(found), "nodes")

# %% [markdown]
# There are two good ways to get from there to an order.
#
# - **Count.** While searching, count the edges that lead to each node from its users. Then start
#   again from $y$, crossing off edges, and take up a node when its count reaches zero. This is the
#   rule, word for word, and it yields the order from last to first.
# - **Look at the clock.** A node is always made after its parents. If each one takes a number from
#   a counter when it is made, then sorting by that number is a topological order.
#
# ## In minichain
#
# minichain looks at the clock. Each function in its graph has a `serial` number:

# %%
print(inspect.getsource(backprop.reachable))

# %% [markdown]
# Here is the sweep. Find `pending`, which is our `adjoints`, then the loop over `reversed(plan)`,
# and `pending.add`, which adds to an adjoint. On a first reading, skip the rest:
# [the tour of the source](../tour.md#backward) explains the other names.

# %%
print(inspect.getsource(backprop._walk))
print(inspect.getsource(backprop._step_back))

# %% [markdown]
# Two differences from our engine matter here. It takes each adjoint *out* of `pending` when it is
# used, so that large arrays are freed as the sweep goes. And an edge holds no slope. The function's
# `backward` method is asked to do the multiplying, since between arrays a slope would be a huge
# matrix. That is the subject of lesson 5.
#
# Here it is on 10,000 diamonds, where the derivative is $1.0001^{10000}$:

# %%
start = h = minichain.Variable(np.array(1.0))
for _ in range(10_000):
    h = h + h * 0.0001
print(minichain.grad([h], [start])[0], 1.0001**10_000)

# %% [markdown]
# ## Exercise
#
# In `exercise.py` you build a scalar engine that is good enough to train a small model.
#
# 1. The operators of `Scalar`, and `tanh`, whose slope is $1 - \tanh^2 x$. An operand may be a
#    plain number. For `2 - x`, Python calls `x.__rsub__(2)`, so there `self` is on the right. Check
#    each rule with an operand of 0.
# 2. `topological_order(y)`, by either method, with no recursion.
# 3. `grad(y, xs)`.
#
# The grader tries lopsided diamonds, a tower of 60, and a chain 50,000 deep. Run it from the
# folder that holds the lessons. Add `-x` to stop at the first hint.
#
# ```console
# pytest 04_reverse_mode
# ```
#
# ## Questions to take away
#
# - A function has 3 inputs and 1,000 outputs. How many reverse sweeps does its whole matrix of
#   derivatives take? What do you get from one sweep that starts with adjoints on several outputs?
# - You want the derivative for only one input of many. Which edges could the sweep skip?
# - Our slopes and adjoints are floats, so the sweep itself leaves no graph. What would become
#   possible if they were `Scalar`s? Lesson 7 follows that thought.
#
# ## Further reading
#
# - Rumelhart, Hinton and Williams, [Learning representations by back-propagating
#   errors](https://doi.org/10.1038/323533a0), *Nature*, 1986. The paper that made the method
#   popular for networks.
# - Griewank, [Who invented the reverse mode of differentiation?](https://doi.org/10.4171/DMS/6/38),
#   *Documenta Mathematica*, 2012. It was found several times before that.
# - Kahn, [Topological sorting of large networks](https://doi.org/10.1145/368996.369025),
#   *Communications of the ACM*, 1962. Finding the order by counting.
