# %% [markdown]
# # 11. Curvature
#
# **You can multiply by a matrix but never see it. What can you learn about it, and how sure can
# you be?**
#
# That is our position with the Hessian $H$ of a network's loss: lesson 9 gave us $Hv$ for the price
# of a few gradients, while $H$ itself is far too large to store. In this lesson we get its largest
# eigenvalues from a few dozen products, and the sum of all of them from a hundred. Both answers are
# approximate, so each must come with a statement of its error. That is half of the work.
#
# You need to know that a symmetric matrix has real eigenvalues $\lambda_i$ and orthonormal
# eigenvectors $u_i$, and what a mean and a variance are. Of lesson 9 you need only `H @ v`.

# %%
import inspect

import matplotlib.pyplot as plt
import numpy as np

import minichain
import minichain.functions as F
from minichain import Variable, curvature

# %% [markdown]
# ## A Hessian to practise on
#
# We train a classifier of handwritten digits. It is so small that, this once, we can also afford
# the whole matrix, one product for each column, and mark our estimates against the truth.

# %% mystnb={"image": {"alt": "A histogram of the Hessian's eigenvalues, with a log count. About a thousand lie near zero, and a few lone ones reach up to 1.5."}}
images, labels = minichain.concat_examples(minichain.datasets.get_digits(dtype=np.float64)[1])
rng = np.random.default_rng(0)
w = Variable(0.2 * rng.standard_normal(64 * 16 + 16 * 10))


def loss():
    hidden = F.tanh(images @ w[: 64 * 16].reshape(64, 16))
    return F.softmax_cross_entropy(hidden @ w[64 * 16 :].reshape(16, 10), labels)


for _ in range(200):
    w.array = w.array - 0.3 * minichain.grad([loss()], [w])[0].array

H, n = curvature.Hessian(loss, [w]), w.size
dense = H.dense()
truth = np.linalg.eigvalsh(dense)[::-1]
print(f"{n} weights, eigenvalues from {truth[-1]:.3f} to {truth[0]:.3f}, trace {truth.sum():.3f}")

plt.figure(figsize=(7, 3), layout="constrained")
plt.hist(truth, bins=120, log=True)
plt.gca().set(title="the Hessian's spectrum", xlabel="eigenvalue", ylabel="how many")
plt.show()

# %% [markdown]
# Each eigenvalue is the curvature of the loss along its eigenvector. Nearly all directions are
# almost flat, some bend slightly downwards, and a handful are steep. Two numbers sum it up.
#
# - **The largest eigenvalue limits the learning rate $\eta$.** Near a minimum, a step of gradient
#   descent multiplies the error along $u_i$ by $1 - \eta \lambda_i$. If $\eta > 2 / \lambda_1$,
#   with $\lambda_1$ the largest, the error along $u_1$ grows at every step.
# - **The trace, $\sum_i \lambda_i$, is the price of noise.** Add noise of variance $\sigma^2$ to
#   each weight, and the loss rises by about $\sigma^2 \operatorname{tr}(H) / 2$ on average.
#
# ## Power iteration, and what it wastes
#
# Write a random vector in the eigenvectors, $v = \sum_i c_i u_i$. Then
#
# $$H^k v = \sum_i c_i \lambda_i^k u_i$$
#
# and the eigenvalue of largest *magnitude* takes over, even if it is negative. For a unit vector
# $q$ near its eigenvector, $q^T H q$ estimates it. The runner-up fades like the $k$th power of the
# ratio of their magnitudes, which is slow when the two are close.

# %%
start = rng.standard_normal(n)
q, by_power = start / np.linalg.norm(start), []
for _ in range(30):
    product = H @ q
    by_power.append(q @ product)
    q = product / np.linalg.norm(product)
print(f"after 30 products: {by_power[-1]:.10f}   truth: {truth[0]:.10f}")

# %% [markdown]
# We paid for 30 vectors and used the last. Together they span the *Krylov space*
#
# $$\operatorname{span}(v, Hv, H^2 v, \ldots, H^{k-1} v)$$
#
# so why not take the best vector in all of that space? Let the columns of $Q$ be an orthonormal
# basis of it. Its unit vectors are $Qs$ with $\|s\| = 1$, and the curvature along one is
# $s^T (Q^T H Q) \, s$. Making that largest is an eigenvalue problem for the small $k \times k$
# matrix
#
# $$T = Q^T H Q$$
#
# whose eigenvalues are called *Ritz values*. The powers themselves make a hopeless basis, as they
# all point nearly the same way. So we build $Q$ as we go: multiply the newest vector by $H$,
# subtract its component along each earlier one, and scale what is left to length 1. The components
# that we subtract are $q_i^T H q_j$, the very entries of $T$.


# %% mystnb={"image": {"alt": "Left: after 30 products, power iteration's error is still about 0.02, while the Ritz value's has fallen by many powers of ten. Right: the entries of T are large only on three diagonals."}}
def krylov_matrix(steps, memory):
    """T, when each new vector is made orthogonal to the last `memory` vectors."""
    basis, T = [start / np.linalg.norm(start)], np.zeros((steps + 1, steps))
    for j in range(steps):
        rest = H @ basis[j]
        for i in range(j + 1)[-memory:]:
            T[i, j] = basis[i] @ rest
            rest = rest - T[i, j] * basis[i]
        T[j + 1, j] = np.linalg.norm(rest)
        basis.append(rest / T[j + 1, j])
    return T[:steps]


def ritz_values(T, k):
    """Those after k steps, largest first."""
    return np.linalg.eigvalsh(T[:k, :k])[::-1]


T = krylov_matrix(30, memory=30)
counts = range(1, 31)
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.7), layout="constrained")
left.semilogy(counts, abs(by_power - truth[0]) + 1e-16, label="power iteration")
left.semilogy(counts, [abs(ritz_values(T, k)[0] - truth[0]) + 1e-16 for k in counts], label="Ritz")
left.set(title="error in the largest eigenvalue", xlabel="products")
left.legend()
figure.colorbar(right.imshow(abs(T) + 1e-17, norm="log"))
right.set(title="the size of each entry of T")
plt.show()

# %% [markdown]
# The same number of products, and many more digits. The right panel holds a second surprise: off
# three diagonals, $T$ is zero but for rounding.
#
# ## Lanczos: three terms are enough
#
# Here is why. By construction, $H q_j$ is a combination of $q_1, \ldots, q_{j+1}$, so $T_{ij} = 0$
# for $i > j + 1$. And $T$ is symmetric because $H$ is, so the same holds on the other side. Call
# the diagonal $\alpha$ and the entries beside it $\beta$. Then column $j$ reads
#
# $$
# \begin{aligned}
# H q_j = {} & \beta_{j-1} \, q_{j-1} + \alpha_j \, q_j \\
# & + \beta_j \, q_{j+1}
# \end{aligned}
# $$
#
# This is the *Lanczos recurrence*, and it is an algorithm if you solve it for its last term. You
# know $\beta_{j-1}$ from the step before (at the first step there is no such term). You get
# $\alpha_j = q_j^T H q_j$ from the one product. What remains has length $\beta_j$ and direction
# $q_{j+1}$.
#
# If nothing remains, the space is closed under $H$. The Ritz values are then exact eigenvalues, and
# you must stop, or divide by zero. In floats, "nothing" means tiny *compared with the products*.
#
# **How good is a Ritz value?** Put the $k$ columns side by side. Only the last sticks out of the
# space:
#
# $$H Q = Q T + \beta_k \, q_{k+1} e_k^T$$
#
# Here $e_k$ is the last column of the $k \times k$ identity. As a picture, with zeros in white:

# %% tags=["hide-input"] mystnb={"image": {"alt": "The square matrix H times the tall matrix Q equals Q times the small tridiagonal matrix T, plus a matrix that is zero except in its last column."}}
full = np.ones((10, 4))
factors = {
    "$H$": np.ones((10, 10)),
    "$Q$": full,
    "$= Q$": full,
    "$T$": np.eye(4) + np.eye(4, k=1) + np.eye(4, k=-1),
    r"$+ \beta_k q_{k+1} e_k^T$": full * [0, 0, 0, 1],
}
figure, panels = plt.subplots(1, 5, figsize=(8, 3.2), width_ratios=[10, 4, 4, 4, 4])
for panel, (title, matrix) in zip(panels, factors.items(), strict=True):
    panel.pcolormesh(matrix, cmap="Blues", vmin=0, vmax=2, edgecolors="0.85", linewidth=0.5)
    panel.set(title=title, ylim=(10, 0), aspect=1)
    panel.axis("off")
plt.show()

# %% [markdown]
# Take an eigenpair of $T$, so that $T s = \theta s$, and let $y = Qs$ be our guess at an
# eigenvector of $H$. The length of $Hy - \theta y$ is called its *residual*. Expand $y$ in the
# $u_i$, and you see that
#
# $$
# \begin{aligned}
# \|Hy - \theta y\|^2 &= \sum_i (u_i^T y)^2 (\lambda_i - \theta)^2 \\
# &\ge \min_i \, (\lambda_i - \theta)^2
# \end{aligned}
# $$
#
# So **some true eigenvalue is no further from $\theta$ than the residual**. That is a guarantee,
# and it is free: multiply the equation for $HQ$ by $s$, and the residual falls out with no further
# product. We leave that line to you.
#
# ## A mistake: believing the theorem
#
# If three terms are enough, we can forget all but the last two vectors, and save the memory and
# the work. Let us run both versions for longer, and follow the nine largest Ritz values.

# %% mystnb={"image": {"alt": "The nine largest Ritz values against the number of steps. Made orthogonal to all earlier vectors, each settles on its own eigenvalue. Made orthogonal to the last two only, they keep climbing to eigenvalues that are already taken."}}
figure, panels = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
for panel, memory in zip(panels, [70, 2], strict=True):
    T = krylov_matrix(70, memory)
    panel.hlines(truth[:9], 5, 74, color="0.8", zorder=0)
    panel.plot(range(9, 71), [ritz_values(T, k)[:9] for k in range(9, 71)])
    title = "orthogonal to all" if memory > 2 else "orthogonal to the last two"
    panel.set(title=title, xlabel="steps", ylim=(0.9 * truth[8], 1.05 * truth[0]))
    print(f"{title:27}", ritz_values(T, 70)[:5].round(5))
panels[0].set_ylabel("Ritz values, and the true eigenvalues in grey")
print(f"{'truth':27}", truth[:5].round(5))
plt.show()

# %% [markdown]
# On the left, each Ritz value finds its eigenvalue and stays there. On the right they keep leaving,
# and climb to an eigenvalue that is already taken. The "top five" then holds copies, known as
# *ghosts*. Residuals do not give them away: a settled ghost's is tiny, and its promise holds, for
# it *is* near a true eigenvalue.
#
# The theorem is about exact arithmetic. Rounding leaves in each new vector a speck of $u_1$, which
# we no longer remove. And multiplying by $H$ again and again is power iteration, the very thing
# that makes such a speck grow. In time $u_1$ is discovered anew.
#
# The cure is to *reorthogonalize*: keep $Q$, and after the three terms, remove from what remains
# its components along all of $Q$. In theory that subtracts zero. It costs $k$ vectors of memory,
# and usually far less time than the product.
#
# ## The trace from random vectors
#
# The trace is also the sum of the diagonal, but reading the diagonal takes $n$ products. Instead,
# draw a vector $z$ of independent random signs, $\pm 1$, and compute a single number:
#
# $$
# \begin{aligned}
# z^T H z = {} & \sum_i H_{ii} \, z_i^2 \\
# & + \sum_{i \ne j} H_{ij} \, z_i z_j
# \end{aligned}
# $$
#
# Each $z_i^2$ is 1, so the first sum is the trace exactly. Each $z_i z_j$ is as often $+1$ as
# $-1$, so the second sum is noise with mean zero. This is *Hutchinson's estimator*, and its
# variance is $2 \sum_{i \ne j} H_{ij}^2$. Normal numbers would give the right mean too, but then
# $z_i^2$ varies, and the diagonal adds noise of its own.

# %%
signs = rng.choice([-1.0, 1.0], size=(4000, n))
draws = np.sum(signs * (signs @ dense), axis=1)  # the dense matrix, only to get many draws quickly
predicted = np.sqrt(2 * (np.sum(dense**2) - np.sum(np.diag(dense) ** 2)))
print("five draws:", draws[:5].round(2), f"  the trace: {truth.sum():.2f}")
print(f"their deviation: {draws.std():.2f} measured, {predicted:.2f} predicted")

# %% [markdown]
# One draw is poor, so we average $m$ of them. Variances of independent draws add, so the mean has
# $1 / m$ of the variance of one draw. We cannot compute that variance without $H$, but the draws
# $t_1, \ldots, t_m$ estimate it themselves:
#
# $$
# \begin{aligned}
# & s^2 = \frac{1}{m - 1} \sum_i (t_i - \bar t)^2 \\
# & \text{standard error} = \frac{s}{\sqrt{m}}
# \end{aligned}
# $$
#
# The divisor is $m - 1$ because the draws lie closer to their own mean $\bar t$ than to the true
# one. With some dozens of draws, the truth is within two standard errors of the mean about 95% of
# the time. With fewer, the interval must be wider. Student's t distribution says how much wider, if
# the draws are nearly normal. If one eigenvalue dominates, they are skewed, and even that interval
# is too narrow. Each further digit costs a hundred times the products, until rounding in the
# products sets a floor.
#
# ## A second mistake: stopping when it settles
#
# It is tempting to skip the statistics, and stop once the running mean changes by less than, say,
# 0.1%. Here are 40 runs of that rule, beside 40 runs of 100 draws with their error bars.

# %% mystnb={"image": {"alt": "Forty estimates of the trace. Those stopped at a change of 0.1% scatter up to 20% from the truth. The means of 100 draws lie close to it, and their error bars cover it."}}
runs = draws.reshape(40, 100)
means = runs.cumsum(axis=1) / np.arange(1, 101)
settled = abs(np.diff(means)) < 0.001 * abs(means[:, 1:])
stopped = means[range(40), 1 + settled.argmax(axis=1)]
bars = 2 * runs.std(axis=1, ddof=1) / 10

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
left.plot(stopped, "C3o", markersize=4)
right.errorbar(range(40), means[:, -1], bars, fmt="o", markersize=4)
for panel, title in [(left, '"converged to 0.1%"'), (right, "mean and two standard errors")]:
    panel.axhline(truth.sum(), color="black", linewidth=1)
    panel.set(title=title, xlabel="run")
left.set_ylabel("estimate of the trace")
plt.show()
print(f"the rule's worst error: {max(abs(stopped / truth.sum() - 1)):.0%}")
print(
    "bars that cover the truth:",
    sum(abs(means[:, -1] - truth.sum()) < bars),
    "of 40, where 95% is 38",
)

# %% [markdown]
# The running mean stands still whenever one draw happens to land near it, which says nothing of
# where the truth is. Even without such luck its steps shrink like $1 / m$, while its error shrinks
# only like $1 / \sqrt{m}$. An honest 6% is worth more than a pretended 0.1%.
#
# ## In minichain
#
# `minichain.curvature` gives both estimates with their accuracy:

# %%
top = H.eigs(k=3, seed=0)
print("eigenvalues:", top.values, "  residuals:", top.residuals)
print("trace:", H.trace(samples=100, seed=0))

# %% [markdown]
# For eigenvalues it uses Lanczos too. To bound its memory, it cuts a full basis down to its best
# vectors and goes on from there. This is the loop, and a Ritz pair's "leak" is its residual.
# [The tour of the source](../tour.md#one-hessian-product) shows where its products come from.

# %%
print(inspect.getsource(curvature.solvers.eigen._converge))

# %% [markdown]
# And this is where the error bars come from. It is the formula above, rearranged to take one draw
# at a time, because for `H.diagonal()` each draw is as large as the model.

# %%
print(inspect.getsource(curvature.solvers.estimates.average))

# %% [markdown]
# ## Exercise
#
# Open `exercise.py` in this lesson's folder. The matrix comes to you only as a function, `matvec`.
#
# 1. `lanczos`, with one product for each step, no ghosts, and a clean stop when nothing remains.
# 2. `top_eigenvalues`, with their residuals at no further product. Derive the formula on paper
#    first. `np.linalg.eigh` gives eigenvalues in rising order, and eigenvectors as columns.
# 3. `hutchinson`, with its standard error.
#
# Grade it from the folder that holds the lessons. Add `-x` to stop at the first hint.
#
# ```console
# pytest 11_curvature
# ```
#
# Then try your functions on this lesson's Hessian, with `lambda v: H @ v` as the `matvec`.
#
# ## Questions to take away
#
# - An eigenvalue is truly double. How many copies does Lanczos find from one start, in exact
#   arithmetic? Does a small residual promise that no larger eigenvalue was missed?
# - `H.density()` draws the whole spectrum by Lanczos, and does not reorthogonalize. Read
#   `minichain/curvature/solvers/density.py` to see why ghosts do no harm there.
# - A few large eigenvalues cause most of the trace's variance. How could Lanczos help Hutchinson?
# - What is the mean of the vector with elements $z_i (Hz)_i$? And of the number $\|Hz\|^2$?
#
# ## Further reading
#
# - Hutchinson, [A stochastic estimator of the trace of the influence matrix for Laplacian smoothing
#   splines](https://doi.org/10.1080/03610918908812806), *Communications in Statistics*, 1989. Why
#   random signs.
# - Ghorbani, Krishnan and Xiao, [An investigation into neural net optimization via Hessian
#   eigenvalue density](https://arxiv.org/abs/1901.10159), *ICML*, 2019. Lanczos on the Hessians of
#   large networks.
# - Meyer, Musco, Musco and Woodruff, [Hutch++: optimal stochastic trace
#   estimation](https://arxiv.org/abs/2010.09649), 2021. An answer to the third question.
