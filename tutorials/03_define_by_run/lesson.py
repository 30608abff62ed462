# %% [markdown]
# # 3. Define-by-run
#
# **How can a library know what your function computes, when it is full of `if` and `while`?**
#
# To get a gradient cheaply, a library must go through your computation *backwards*, from the result
# to the inputs. Python cannot run backwards, so the computation must first become data: a list or
# a graph that other code can walk in any order. This lesson is about how to get that data. It has
# no derivatives in it, and it needs only Python classes.
#
# There are two ways.
#
# - **Define-and-run.** You describe the whole graph first, in the library's own small language, and
#   then feed it numbers. That language needs its own loops, its own branches and its own debugger.
# - **Define-by-run.** You just compute. The library watches, and writes down each operation as it
#   happens. The graph is a by-product of running, and every run makes a new one.
#
# minichain works the second way. Let us see how little it takes.

# %%
import inspect
import operator

import matplotlib.pyplot as plt
import numpy as np

import minichain
from minichain import explain

# %% [markdown]
# ## A first attempt: build the formula
#
# In Python, `a * b` calls `a.__mul__(b)`, so an object can notice what is done to it. Here is one
# that answers each operation with a longer piece of text. We hand it to Newton's iteration for a
# square root, $x \leftarrow (x + a / x) / 2$, which was written with only floats in mind.


# %%
class Formula(str):
    def __add__(self, other):
        return Formula(f"({self} + {other})")

    def __truediv__(self, other):
        return Formula(f"({self} / {other})")


def newton(a, rounds):
    x = a
    for _ in range(rounds):
        x = (x + a / x) / 2
    return x


print(newton(Formula("a"), 2))
for rounds in [5, 10, 15]:
    print(f"{rounds} rounds: {len(newton(Formula('a'), rounds)):,} characters")

# %% [markdown]
# It works, but the formula doubles with every round, while the program does only three more
# operations. Each round uses `x` twice, and a formula has no way to say "the same `x` again". This
# is *expression swell*. A program avoids it by giving intermediate results names, so our record
# should too.
#
# ## The tape
#
# Number the values in the order in which they appear. For each one, write down the operation and
# the numbers of its operands:
#
# $$v_i = \mathrm{op}_i(v_j, v_k), \qquad j, k < i$$
#
# This list is called a *tape*, and a place on it is a *slot*. The object that we pass to the
# function is a *tracer*. It knows its tape and its slot, and it carries the real value along.


# %%
class Tracer:
    def __init__(self, tape, op, args, value):
        self.tape, self.slot, self.value = tape, len(tape), value
        tape.append((op, args, value))

    def apply(self, op, other):
        if not isinstance(other, Tracer):
            other = Tracer(self.tape, "constant", (), other)
        value = getattr(operator, op)(self.value, other.value)
        return Tracer(self.tape, op, (self.slot, other.slot), value)

    def __add__(self, other):
        return self.apply("add", other)

    def __sub__(self, other):
        return self.apply("sub", other)

    def __mul__(self, other):
        return self.apply("mul", other)

    def __truediv__(self, other):
        return self.apply("truediv", other)

    def __gt__(self, number):
        return self.value > number  # a plain True or False, which is what `if` needs


def record(f, x):
    tape = []
    f(Tracer(tape, "input", (), x))
    return tape


for slot, (op, args, value) in enumerate(record(lambda a: newton(a, 2), 2.0)):
    print(f"v{slot} = {op:8} {' '.join(f'v{i}' for i in args):6} = {value:.4f}")

# %% [markdown]
# The tape grows only as fast as the work does. Three things about it will matter later.
#
# - **There is no loop on it.** Nor is there a function call or a variable's name. Python dealt with
#   those, and the tracer saw only the arithmetic that came out.
# - **It is in a usable order.** A step can only refer to earlier slots, because an operand must
#   exist before it is used. Read from the top, every value is ready in time. Read from the bottom,
#   every use of a value comes before the value itself, which is what lesson 4 needs.
# - **It belongs to one run.** Each call of `record` makes a new list, and tracers find it through
#   their operands. A single global tape would mix up two recordings that overlap.
#
# ## Loops and branches
#
# Because a tracer has a real value, a comparison has a real answer, and Python's own `while` can
# act on it. So the function may decide for itself how long to run. Draw each slot as a dot with an
# arc from each operand, and the tape becomes a graph:


# %% mystnb={"image": {"alt": "The tapes of root at 1.1, 2 and 5, each a row of operations with arcs from their operands. A larger input goes round the loop more often, and has a longer tape."}}
def root(a):
    x = a
    while x * x - a > 0.01:
        x = (x + a / x) / 2
    return x


SYMBOLS = {"input": "a", "constant": "c", "add": "+", "sub": "−", "mul": "×", "truediv": "/"}
figure, panels = plt.subplots(3, figsize=(9, 4.8), sharex=True, layout="constrained")
for panel, a in zip(panels, [1.1, 2.0, 5.0], strict=True):
    tape = record(root, a)
    angle = np.linspace(0, np.pi, 40)
    for slot, (op, args, _) in enumerate(tape):
        for side, source in zip([1, -1], args, strict=False):
            radius = (slot - source) / 2
            arc = source + radius * (1 - np.cos(angle)), side * radius**0.5 * np.sin(angle)
            panel.plot(*arc, color="gray", linewidth=0.8)
        panel.plot(slot, 0, "o", markersize=15, color="lightblue" if args else "wheat", zorder=3)
        panel.text(slot, 0, SYMBOLS[op], ha="center", va="center", zorder=4)
    panel.set_title(f"root({a}): {len(tape)} slots", loc="left")
    panel.set_ylim(-3.4, 3.4)
    panel.axis("off")
plt.show()

# %% [markdown]
# One function, three graphs. Time runs from left to right, with first operands above the line and
# second operands below. Each `× −` pair is the loop's test. Notice that the tape ends on such a
# pair, so **the result is not the last slot**. A full recorder must note which slot was returned.
#
# ## A mistake: record once, replay for ever
#
# Recording takes time, and a tape can be run without the function that made it. So why not record
# once, and replay the tape for each new input?


# %% mystnb={"image": {"alt": "fold(x) is a row of parabola pieces. The replay of the tape recorded at 2 is a single parabola, which follows fold only in the gray band from 1 to 2.5."}}
def replay(tape, x):
    values = []
    for op, args, recorded in tape:
        if op == "input":
            values.append(x)
        elif op == "constant":
            values.append(recorded)
        else:
            values.append(getattr(operator, op)(*[values[i] for i in args]))
    return values[-1]  # good enough for the function below


def fold(x):
    while x > 1:
        x = x - 1.5
    return x * x


xs = np.linspace(-0.5, 4, 400)
tape = record(fold, 2.0)
plt.figure(figsize=(7, 3.5), layout="constrained")
plt.axvspan(1, 2.5, color="0.92", label="inputs that take the same path as 2")
plt.plot(xs, [fold(x) for x in xs], ".", markersize=4, label="fold(x)")
plt.plot(xs, [replay(tape, x) for x in xs], label="replay of the tape recorded at 2")
plt.plot(2, fold(2.0), "ko")
plt.xlabel("x")
plt.ylim(-0.2, 3)
plt.legend(loc="upper center")
plt.show()

# %% [markdown]
# The replay is right in the gray band. Outside it, the replay is wrong (but for one point, where
# the curves happen to cross) and raises no error. At 2 the loop ran once, so the tape says
# $(x - 1.5)^2$ and nothing more. The two comparisons that *chose* this path returned plain booleans
# and left no mark.
#
# **A tape is not the function. It is the one smooth piece of the function that this input fell
# on.** For a derivative, that is all we need: unless $x$ is right on an edge, the function and the
# piece agree near $x$, and so have the same slope. For a replay somewhere else, it is not.
#
# There are two honest ways out. One is to record afresh on every run, which is define-by-run. The
# other is to put each comparison on the tape too, with its outcome, as a *guard*. A replay repeats
# the comparison, and gives up as soon as one comes out differently. In the picture, the guards
# would be "$x > 1$ is true" and "$x - 1.5 > 1$ is false", and together they describe the gray band
# exactly. The false one matters as much as the true one.
#
# ## What a recorder cannot see
#
# A tracer sees only the methods that it defines. Most others raise a `TypeError`, which is fine.
# But Python has defaults for `==` and for `if x:`, and those fail silently:

# %%
zero = Tracer([], "input", (), 0.0)
print("zero == 0:", zero == 0, "   bool(zero):", bool(zero))

# %% [markdown]
# So a recorder must define `__eq__` and `__bool__`. It also needs the *reflected* operators: for
# `2 - x`, the number 2 does not know what to do, so Python calls `x.__rsub__(2)`, and there `self`
# is the operand on the right. Comparisons need no such methods, since Python turns `2 < x` into
# `x > 2`, and it derives `!=` from `==`.
#
# Last, anyone who reaches inside and computes with `x.value` gets a plain number, which goes on the
# tape as a constant. Our recorder cannot notice that. One that must, such as `minichain.jit`
# (lesson 13), makes the attribute a property and watches who reads it.
#
# ## In minichain
#
# minichain's tracer is `Variable`, its value is `.array`, and a step is a `FunctionNode`. But there
# is no list. Each result points to the function that made it, its `creator`, and each function
# points to its `inputs`. Here is the graph of one round of `newton`:

# %% mystnb={"image": {"alt": "The graph of one Newton round: a is divided by itself, a is added to the quotient, and the sum is divided by the constant 2."}}
a = minichain.Variable(np.array(2.0), name="a")
explain.draw(newton(a, 1))

# %% [markdown]
# We can also run the very same `root`, and follow the first input of each step back from the
# result:

# %%
node = root(minichain.Variable(np.array(2.0))).node
while node.creator is not None:
    print(node.creator.serial, node.creator.label)
    node = node.creator.inputs[0]

# %% [markdown]
# The `serial` numbers do the job of slot numbers: they say in which order things happened. Some are
# missing. A few belong to second inputs, which we did not follow. The rest were the loop's tests,
# and those are *gone*: nothing points to them, so Python has already freed them. That is the
# advantage of pointers over a list. A graph lives exactly as long as its result does.
#
# Every operation goes through `FunctionNode.apply`, which computes the outputs and then, if a graph
# is wanted, calls this. [The tour of the source](../tour.md#one-gradient) shows `apply` itself.

# %%
print(inspect.getsource(minichain.FunctionNode._record))

# %% [markdown]
# Our tape kept every value. With large arrays that would waste memory, so minichain's graph is made
# of light *nodes* with no array in them, and a function keeps only the arrays that it asks for:

# %%
print(inspect.getsource(minichain.core.variable.VariableNode))

# %% [markdown]
# minichain's graph has no guards. It needs none, because your function is run and recorded again
# for each new input. And `x.array` is its `x.value`: whatever you compute from it is a constant.
#
# ## Exercise
#
# In `exercise.py` you build the other way out: a recorder whose tapes are safe to replay.
#
# 1. `apply`, the `Tracer`'s operators, and `record`, for functions of several inputs. Comparisons
#    go on the tape as guards.
# 2. `replay`, which raises `PathChanged` in place of a wrong answer.
# 3. `cached`, which keeps a function's tapes, and runs the function itself only when no tape fits.
#    That is the skeleton of a tracing just-in-time compiler.
#
# Grade it from the folder that holds the lessons. Add `-x` to stop at the first hint.
#
# ```console
# pytest 03_define_by_run
# ```
#
# ## Questions to take away
#
# - What does `cached(f)` do if `f` reads a global variable, prints, or draws a random number?
# - A function has 20 independent `if` statements. How many tapes might `cached` keep? How would a
#   recorded operation `where(condition, a, b)` help, and what would it cost?
# - Which steps can be removed from a tape without changing any replay? Be careful about guards.
#
# ## Further reading
#
# - Wengert, [A simple automatic derivative evaluation
#   program](https://dl.acm.org/doi/10.1145/355586.364791), *Communications of the ACM*, 1964. Two
#   pages, after which a tape is also called a Wengert list.
# - Tokui and others, [Chainer: a deep learning framework for accelerating the research
#   cycle](https://arxiv.org/abs/1908.00213), *KDD*, 2019. Define-by-run, in the framework that
#   minichain follows.
# - Frostig, Johnson and Leary, [Compiling machine learning programs via high-level
#   tracing](https://mlsys.org/Conferences/doc/2018/146.pdf), *SysML*, 2018. How JAX records a
#   function once and replays it.
