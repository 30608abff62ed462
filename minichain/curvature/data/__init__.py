"""From a loss and its batches to graphs that can be multiplied by, again and again.

- ``batches`` reads the data, and ``loss`` builds the graph of one batch. ``model_pass`` does so
  for a model and a loss that are given apart.
- ``graphs`` makes the pass through all the batches, and keeps their graphs. If those do not fit
  in memory, ``rebuilding`` repeats the pass for each product.
- ``weighing`` makes the batches' means add up to the mean of all the data, and ``additivity``
  tests that they do.
- ``changes`` notices that the weights or the data are no longer those of the graphs.
- ``accuracy`` measures how far to trust a product, at other weights that ``lending`` puts in place.
- ``vmapped`` multiplies many vectors at once.
"""
