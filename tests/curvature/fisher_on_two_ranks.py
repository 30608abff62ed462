"""What each rank does in test_mpi.py. Run as a script, it prints a line when it passes."""

import numpy as np
import pytest
from scipy.sparse.linalg import lsqr

from minichain.curvature import EKFAC, KFAC, EmpiricalFisher, Fisher, GaussNewton, Jacobian
from minichain.curvature.kfac import kronecker
from tests.curvature.networks import close, network
from tests.curvature.problems import split


def shared_network(name):
    np.random.seed(0)
    return network(name)


def shards(data, comm):
    """Unequal shards, in the order of the data, and then an empty one for each rank."""
    return (data[1:] if comm.rank else data[:1]), data * comm.rank, data * (1 - comm.rank)


def answers(A):
    v = np.linspace(-1, 1, A.shape[0])
    found = [A.loss, A.gradient, A @ v, A.diagonal(exact=True).value, A.eigs(2).values]
    found += [A.solve(v, 0.1, tol=1e-11), A.trace(4, seed=0).value, A.check() < 1e-6]
    return [*found, A.logdet(0.1)] if isinstance(A, KFAC) else found


def every_rank_gets_the_single_process_answer(comm):
    for name in "ignored", "padded":
        net = shared_network(name)
        data = split(net.x, net.t)
        for kind in GaussNewton, EmpiricalFisher, KFAC, EKFAC:
            functions = [net.loss_of] if kind is EmpiricalFisher else [net.model, net.loss]
            expected = answers(kind(*functions, net.params, data))
            for shard, budget in zip(shards(data, comm), (2**30, 0, 2**30), strict=True):
                A = kind(
                    *functions, net.params, shard, comm=comm, memory_budget=budget, progress=False
                )
                for answer, single in zip(answers(A), expected, strict=True):
                    close(answer, single, 1e-7)


def each_rank_makes_its_own_draws(comm):
    net = shared_network("plain")
    data = [(net.x, net.t)]
    for kind in Fisher, KFAC, EKFAC:
        exact = net.build(GaussNewton if kind is Fisher else kind, data).dense()
        A = net.build(kind, data, samples=200, seed=0, comm=comm)
        dense, alone = A.dense(), net.build(kind, data, samples=200, seed=0).dense()
        assert np.linalg.norm(dense - exact) < 0.05 * np.linalg.norm(exact)
        assert not np.allclose(dense, alone)
        close(A.diagonal(exact=True).value, dense.diagonal())


def the_jacobians_rows_follow_the_ranks(comm):
    net = shared_network("plain")
    data = split(net.x, net.t)
    expected = Jacobian(net.model, net.params, data).dense()
    u = expected @ np.ones(expected.shape[1])
    for shard in shards(data, comm):
        J = Jacobian(net.model, net.params, shard, comm=comm)
        close(J.dense(), expected)
        close(J.T @ u, u @ expected)
        close(
            J.drive(lambda J=J: lsqr(J, u, damp=1, atol=0, btol=0)[0]),
            lsqr(expected, u, 1, 0, 0)[0],
            1e-6,
        )


def ranks_may_choose_other_eigenvectors(comm):
    net, eigh = shared_network("plain"), kronecker.eigh
    data = split(net.x, net.t)
    expected, G = net.build(EKFAC, data), net.build(GaussNewton, data)
    with pytest.MonkeyPatch.context() as patch:
        if comm.rank:
            patch.setattr(
                kronecker, "eigh", lambda A, **options: eigh(A + A[::-1, ::-1], **options)
            )
        K, shared = (net.build(x, data[comm.rank :: 2], comm=comm) for x in (EKFAC, GaussNewton))
        close(K @ K.gradient, expected @ K.gradient)
        x = shared.solve(K.gradient, 0.1, preconditioner=K)
        close(x, G.solve(K.gradient, 0.1), 1e-6)
        K.drive(K.refresh)
        close((K - shared).eigs().values, (expected - G).eigs().values, 1e-7)


def one_ranks_refusal_reaches_all(comm):
    net = shared_network("repeated")
    with pytest.raises((ValueError, RuntimeError), match="is tied"):
        net.build(KFAC, split(net.x, net.t) * comm.rank, comm=comm)


if __name__ == "__main__":
    from mpi4py import MPI

    for scenario in [
        every_rank_gets_the_single_process_answer,
        each_rank_makes_its_own_draws,
        the_jacobians_rows_follow_the_ranks,
        ranks_may_choose_other_eigenvectors,
        one_ranks_refusal_reaches_all,
    ]:
        scenario(MPI.COMM_WORLD)
    print("passed", flush=True)
