"""Each example's gradient, from backward passes through the graph of a whole batch.

The Gauss-Newton and Fisher matrices are sums of g g^T over such gradients. Their exact diagonals
need those, and K-FAC needs them layer by layer.

- ``roots``: the cotangents that give the gradients. ``rows`` arranges them by example.
- ``parameter_uses``: where a weight meets its input a, and gets its cotangent g.
- ``gradients``: sending the cotangents back to each layer, and adding up the squares.
- ``separable``: the test that a loss is made of its examples' own.
"""
