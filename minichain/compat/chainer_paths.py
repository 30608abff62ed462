"""Chainer's module paths, each with the minichain modules that supply its names."""

from minichain import functions

PLACES = {
    "chainer": "reporter serializers.protocol distributions compat.function compat.names "
    "compat.devices compat.static_graph",
    "chainer.backend": "compat.names compat.devices",
    "chainer.backends": "",
    "chainer.backends.cuda": "compat.cuda",
    "chainer.cuda": "compat.cuda",
    "chainer.computational_graph": "compat.computational_graph",
    "chainer.configuration": "compat.names",
    "chainer.dataset": "iterators compat.names compat.convert",
    "chainer.distribution": "distributions",
    "chainer.function": "compat.function compat.names",
    "chainer.function_hook": "explain",
    "chainer.function_hooks": "explain",
    "chainer.function_hooks.timer": "explain",
    "chainer.function_node": "compat.names",
    "chainer.functions": "",
    "chainer.gradient_check": "",
    "chainer.initializer": "initializers",
    "chainer.iterators": "compat.iterators",
    "chainer.link": "",
    "chainer.optimizer": "optimizers.optimizer optimizers.update_rule optimizer_hooks",
    "chainer.reporter": "",
    "chainer.serializer": "serializers.protocol",
    "chainer.training": "training.triggers",
    "chainer.training.extensions": "compat.training",
    "chainer.training.extensions.computational_graph": "compat.training",
    "chainer.utils": "compat.utils",
    "chainer.utils.array": "compat.utils",
    "chainer.utils.conv": "compat.utils",
    "chainer.utils.type_check": "compat.type_check",
    "chainer.variable": "compat.names",
}


def _add(package: str, modules: str, source: str = "") -> None:
    """List a package and modules of it that all hold names from one source."""
    source = source or package.partition(".")[0]
    PLACES.setdefault(f"chainer.{package}", source)
    for module in modules.split():
        PLACES[f"chainer.{package}.{module}"] = source


_add("dataset", "convert dataset_mixin download iterator", PLACES["chainer.dataset"] + " dataset")
_add("datasets", "cifar fashion_mnist mnist ptb sub_dataset transform_dataset tuple_dataset")
_add("distributions", "bernoulli independent normal")
_add("graph_optimizations", "static_graph static_graph_utilities", "compat.static_graph")
_add("initializers", "constant normal orthogonal uniform")
_add("iterators", "iterator order_samplers serial_iterator")
_add("iterators", "multiprocess_iterator multithread_iterator", "compat.iterators")
_add("links", "")
_add("links.activation", "prelu")
_add("links.connection", "convolution_2d deconvolution_2d embed_id gru linear lstm n_step_lstm")
_add("links.loss", "hierarchical_softmax negative_sampling")
_add("links.model", "classifier")
_add("links.normalization", "batch_normalization layer_normalization")
_add("links.rnn", "gru lstm n_step_lstm")
_add("optimizer_hooks", "gradient_clipping weight_decay")
_add("optimizers", "ada_grad adam momentum_sgd rmsprop rmsprop_graves sgd")
_add("serializers", "npz")
_add("training", "_updater updater", "training.updaters")
_add("training", "trigger util", "training.triggers")
_add("training.extensions", "_snapshot", "training.extensions")
_add("training.updaters", "standard_updater", "training.updaters")
_add(
    "training.triggers",
    "early_stopping_trigger interval_trigger manual_schedule_trigger minmax_value_trigger",
    "training.triggers",
)

# Chainer files a function under its own name, or under one of these.
_FILES = (
    "basic_math exponential exponential_m1 hyperbolic l2_normalization logarithm_1p "
    "max_pooling_nd minmax trigonometric vae"
)
for _group in (
    *("activation", "array", "connection", "evaluation", "loss", "math"),
    *("noise", "normalization", "pooling", "rnn", "util"),
):
    _add(f"functions.{_group}", " ".join([*functions.__all__, _FILES]))
