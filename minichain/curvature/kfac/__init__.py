"""K-FAC and EKFAC. Read them in this order:

1. ``kfac``: the operator, and what each parameter's block is.
2. ``moments``: the sums over the data that make a block's two factors. Each layer's a and g come
   from ``per_example``.
3. ``kronecker``: products, eigenvalues and inverses, directly from the factors.
4. ``ekfac``: better eigenvalues for the same eigenvectors.
5. ``files``: saving the factors.
"""
