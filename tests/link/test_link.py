import copy
import pickle
from collections import defaultdict, deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import minichain
from minichain import Chain, ChainList, Link, Parameter, Sequential, optimizers
from minichain import functions as F
from minichain import links as L

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Net(Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.second = L.Linear(4, 2)
            self.first = L.Linear(None, 4)
            self.norm = L.BatchNormalization(4)
            self.scale = Parameter(2.0, ())
        self.outsider = L.Linear(1, 1)
        self.leave_out("outsider")

    def forward(self, x):
        return self.scale * self.second(self.norm(self.first(x)))


def paths(link, **options):
    return [path for path, _ in link.namedparams(**options)]


def test_order_is_by_name_with_own_parameters_first():
    expected = [
        "/scale",
        "/first/W",
        "/first/b",
        "/norm/beta",
        "/norm/gamma",
        "/second/W",
        "/second/b",
    ]
    assert paths(Net()) == expected
    assert "/first/W" not in paths(Net(), include_uninit=False)
    assert [path for path, _ in Net().namedlinks()] == ["/", "/first", "/norm", "/second"]


def test_chain_list_orders_by_position_past_ten():
    layers = ChainList(*[L.PReLU() for _ in range(12)])
    assert paths(layers) == [f"/{i}/W" for i in range(12)]
    del layers[0]
    layers.insert(1, Net())
    assert [link.name for link in layers] == [str(i) for i in range(12)]
    with pytest.raises(TypeError, match="must be a Link"):
        layers.append(F.relu)
    assert len(layers) == 12


@pytest.mark.parametrize("kind", [ChainList, Sequential])
def test_appending_and_popping_touch_no_other_link(kind):
    looks = []

    class Counted(kind):
        def _check_item(self, item):
            looks.append(item)

    class Named(Link):
        def __setattr__(self, name, value):
            looks.extend([self] * (name == "name"))
            super().__setattr__(name, value)

    layers = Counted()
    for _ in range(100):
        layers.append(Named())
    assert [link.name for link in layers] == [str(i) for i in range(100)]
    layers.clear()
    assert (len(layers), len(looks)) == (0, 200)


@pytest.mark.parametrize("index", [-9, -2, -1, 0, 1, 2, 9])
def test_a_sequential_changes_as_a_list_does_and_renumbers_its_links(index):
    items, new = [L.PReLU(), F.relu, L.PReLU(), L.PReLU()], L.PReLU()
    model = Sequential(*items)
    for each in items, model:
        each.insert(index, new)
        del each[index % -5]
        each.append(F.relu)
        del each[1:2]
        each.append(Link() if each is items else items[-1])
    assert list(model) == items
    assert [x.name for x in model.children()] == [p[1:] for p, _ in model.namedlinks(True)]
    with pytest.raises(IndexError):
        del model[9]


def test_a_loop_and_a_shallow_copy_keep_the_links_that_they_began_with():
    layers = ChainList(L.PReLU(), L.PReLU())
    twin = copy.copy(layers)
    for link in layers:
        assert len(layers) < 4
        layers.append(link.copy())
    assert (len(layers), len(twin)) == (4, 2)


def test_a_shared_parameter_is_listed_and_counted_once():
    layer = L.Linear(2, 3)
    assert paths(Chain(a=layer, b=layer)) == ["/a/W", "/a/b"]
    assert Chain(a=layer, b=layer).count_params() == 9


def test_replacing_and_deleting_keep_the_registry_right():
    net = Net()
    net.second = replacement = L.Linear(4, 9)
    net.first.b = None
    net.norm = F.identity
    del net.scale
    assert paths(net) == ["/first/W", "/second/W", "/second/b"]
    assert list(net.params())[1] is replacement.W
    with pytest.raises(TypeError, match=r"W\.array"):
        net.second.W = np.zeros((9, 4))
    assert isinstance(net.second.W, Parameter)


def test_forgetting_super_init_is_explained():
    class Careless(Chain):
        def __init__(self):
            with self.init_scope():
                pass

    with pytest.raises(RuntimeError, match=r"super\(\).__init__"):
        Careless()


class Holder(Chain):
    def __init__(self, layers):
        super().__init__()
        with self.init_scope():
            self.out = L.Linear(3, 1)
            self.layers = layers


def train_once(model):
    """Return how many Parameters took a step."""
    optimizers.SGD().setup(model).update()
    return sum(param.update_rule.t for param in model.params())


@pytest.mark.parametrize("make", [lambda: L.Linear(2), lambda: Parameter(1.0, (), name="w")])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: [x],
        lambda x: (F.relu, x),
        lambda x: {"a": [1, (x,)]},
        lambda x: defaultdict(list, a=[x]),
        lambda x: deque([x]),
        lambda x: [*range(1000), x],
        lambda x: SimpleNamespace(a=x),
        lambda x: partial(print, x),
        lambda x: x.to_device,
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        optimizers.SGD().setup,
        lambda model: optimizers.SGD().setup(Chain(a=L.PReLU(), b=model.copy("init"))),
        lambda model: model.serialize(minichain.serializers.Serializer()),
    ],
)
def test_what_init_scope_cannot_register_is_refused(make, wrap, use):
    with pytest.raises(ValueError, match=r"Holder\.layers holds a .*init_scope.*ChainList"):
        use(Holder(wrap(make())))


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.Linear(1, 1),
        lambda: Parameter(1.0, ()),
        lambda: [L.Linear(1, 1)],
        lambda: L.BatchNormalization(1, use_gamma=False, use_beta=False),
    ],
)
@pytest.mark.parametrize("kind", [Chain, ChainList, Link])
def test_what_is_assigned_outside_init_scope_is_refused_unless_left_out(kind, make, tmp_path):
    model = kind()
    model.add_param("w", 1, initializer=0)
    optimizer = optimizers.SGD().setup(model)
    model.head = make()
    save = partial(minichain.serializers.save_npz, tmp_path / "model.npz", model)
    uses = optimizer.update, save, model.count_params, lambda: optimizers.SGD().setup(model)
    for use in uses:
        with pytest.raises(ValueError, match=r"\.head holds .*init_scope.*leave_out\('head'\)"):
            use()
    model.leave_out("head")
    for use in uses:
        use()
    assert paths(model) == paths(model.copy()) == ["/w"]
    with pytest.raises(ValueError, match="disable_update"):
        model.leave_out("w")


@pytest.mark.parametrize("wrap", [minichain.jit, minichain.vmap, partial, lambda x: x.forward])
def test_a_wrapped_layer_is_refused(wrap):
    for model in Sequential(L.PReLU(), wrap(L.PReLU())), Holder(wrap(L.PReLU())):
        with pytest.raises(ValueError, match="holds a PReLU.*init_scope"):
            optimizers.SGD().setup(model)


def test_copyparams_erases_nothing():
    trained, lazy = L.BatchNormalization(2), L.BatchNormalization(axis=0)
    with pytest.raises(ValueError, match="no values yet"):
        trained.copyparams(lazy)
    assert trained.avg_var.tolist() == [1, 1]


def test_a_list_filled_later_and_a_link_in_a_plain_link_are_told():
    late, early, plain = Holder([]), Chain(), Link(w=1)
    late.layers.append(L.PReLU())
    early.layers = []
    with early.init_scope(), plain.init_scope():
        early.layers.append(L.PReLU())
        plain.layers = L.PReLU()
    for model in late, early, plain:
        with pytest.raises(ValueError, match=r"\.layers holds a .*a Chain .*ChainList"):
            optimizers.SGD().setup(model)


def test_a_container_of_what_is_registered_anywhere_is_not_told():
    later = Holder([L.PReLU()])
    later.add_link("first", later.layers[0])
    assert train_once(later) == 3
    for use_branch_first in False, True:
        shared = L.PReLU()
        model = Chain(holder=Holder({"link": shared, "weight": shared.W}), shared=shared)
        model.holder.layers["parent"] = model
        assert not use_branch_first or model.holder.count_params() == 4
        assert train_once(model) == 3


def test_a_container_with_nothing_to_train_is_not_told():
    model = Holder([Link(), F.relu, minichain.Variable(X), "text"])
    model.layers.append(model.layers)
    with model.init_scope():
        model.more = L.PReLU()
    assert train_once(model) == 3


def test_add_param_and_persistents():
    link = Link(w=(2, 3))
    link.add_param("v", 2, np.float64, 0.1)
    assert link.v.array.tolist() == link.copy("init").v.array.tolist() == [0.1, 0.1]
    link.count = 3
    link.register_persistent("count")
    link.count += 1
    assert (link.w.shape, link.v.dtype, link.count) == ((2, 3), np.float64, 4)
    with pytest.raises(AttributeError, match="already has"):
        link.add_persistent("w", 0)
    del link.count
    assert not hasattr(link, "count")


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.copy("copy")]
)
def test_copies_are_equal_and_independent(duplicate):
    net = Net()
    optimizer = optimizers.Adam().setup(net)
    optimizer.update(lambda: F.sum(net(X) ** 2))
    twin = duplicate(net)
    np.testing.assert_array_equal(twin(X).array, net(X).array)
    weights, mean = twin.second.W.array.copy(), twin.norm.avg_mean.copy()
    optimizer.update(lambda: F.sum(net(X) ** 2))
    np.testing.assert_array_equal(twin.second.W.array, weights)
    np.testing.assert_array_equal(twin.norm.avg_mean, mean)


def test_a_lazy_link_and_a_link_holding_a_graph_can_be_pickled():
    assert pickle.loads(pickle.dumps(Net()))(X).shape == (2, 2)
    model = L.Classifier(L.LSTM(3, 2))
    model(X, np.array([0, 1]))
    twin = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(twin.predictor(X).array, model.predictor(X).array)


def test_a_sharing_copy_follows_training_but_has_its_own_state():
    net = Chain(net=Net(), lstm=L.LSTM(2, 2))
    twin = net.copy()
    optimizers.SGD(0.1).setup(net).update(lambda: F.sum(net.lstm(net.net(X))))
    with minichain.using_config("train", False):
        np.testing.assert_array_equal(twin.net(X).array, net.net(X).array)
    assert twin.lstm.h is None and net.lstm.h is not None


def test_init_copies_draw_new_weights():
    first, second = Sequential(L.Linear(3, 3), F.relu, L.LSTM(3, 3)).repeat(2)
    assert not np.allclose(first[0].W.array, second[0].W.array)
    assert not np.allclose(first[2].lateral.W.array, second[2].lateral.W.array)
    np.testing.assert_array_equal(second[2].upward.b.array, [0, 0, 1, 0] * 3)
    assert L.Linear(3, 3).repeat(5, "share").count_params() == 12
    with pytest.raises(ValueError, match="mode"):
        first.copy("clone")


def test_copyparams_and_addgrads():
    source, target = Net(), Net()
    F.sum(source(X) ** 2).backward()
    target.copyparams(source)
    target.addgrads(source)
    target.addgrads(source)
    np.testing.assert_array_equal(target.norm.avg_mean, source.norm.avg_mean)
    for ours, theirs in zip(target.params(), source.params(), strict=True):
        np.testing.assert_array_equal(ours.array, theirs.array)
        np.testing.assert_array_equal(ours.grad, 2 * theirs.grad)
        assert not np.shares_memory(ours.array, theirs.array)
    with pytest.raises(ValueError, match=r"/W is float32 \(4, 3\).*\(1, 3\)"):
        L.Linear(3, 4).copyparams(L.Linear(3, 1))


def test_sequential():
    split = Sequential(lambda x: (x, x + 1), lambda a, b: a * b)
    assert split(2) == 6
    model = Sequential(L.Linear(3, 2), F.relu) + Sequential(Sequential(L.Linear(2, 1), F.relu))
    assert paths(model) == ["/0/W", "/0/b", "/1/0/W", "/1/0/b"]
    flat = model.flatten()
    np.testing.assert_array_equal(flat(X).array, model(X).array)
    assert flat.count_by_layer_type("relu") == 2
    flat.remove_by_layer_type("Linear")
    assert list(flat) == [F.relu, F.relu] and paths(flat) == []
    with pytest.raises(TypeError, match=r"Sequential\(\*layers\)"):
        Sequential([F.relu])
    with pytest.raises(RuntimeError, match="no layers"):
        Sequential()(X)


def test_printing_shows_the_tree():
    assert str(Chain(body=ChainList(L.Linear(2, nobias=True), L.PReLU()))).splitlines() == [
        "Chain(",
        "  (body): ChainList(",
        "    (0): Linear(in_size=None, out_size=2, nobias=True),",
        "    (1): PReLU(),",
        "  ),",
        ")",
    ]


def test_addgrads_refuses_to_double_the_gradients_of_a_sharing_copy():
    link = L.Linear(3, 1)
    twin = link.copy()
    F.sum(twin(X)).backward()
    with pytest.raises(ValueError, match="share Parameters"):
        link.addgrads(twin)
    assert link.b.grad == 2


def test_zerograds_gives_zeros_and_leaves_lazy_parameters_alone():
    net = Net()
    F.sum(net.second(np.ones((3, 4), np.float32))).backward()
    net.zerograds()
    assert net.first.W.array is None and net.first.W.grad is None
    for param in net.params(include_uninit=False):
        np.testing.assert_array_equal(param.grad, np.zeros_like(param.array), strict=True)
    F.sum(net.second(np.ones((1, 4), np.float32))).backward()
    assert net.second.b.grad.tolist() == [1, 1]


@pytest.mark.parametrize("on_rule", [False, True])
def test_a_removed_hook_no_longer_runs(on_rule):
    link, calls = L.PReLU(), []
    optimizer = optimizers.SGD().setup(link)
    owner = link.W.update_rule if on_rule else optimizer
    for name in "ab":
        owner.add_hook(lambda *_, name=name: calls.append(name), name)
    optimizer.update()
    owner.remove_hook("a")
    optimizer.update()
    assert calls == ["a", "b", "b"]
    with pytest.raises(KeyError, match="'a'"):
        owner.remove_hook("a")
