"""install() changes the whole process, so each test has a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

import minichain


@pytest.fixture
def run(on_minichain, tmp_path):
    def run(source, *args, **options):
        (script := tmp_path / "script.py").write_text(source)
        return on_minichain(script, *args, folder=tmp_path.parent, **options)

    return run


def test_nothing_is_aliased_until_install_and_a_real_chainer_is_not_replaced():
    source = """
import sys, types, minichain.compat
assert "chainer" not in sys.modules and not hasattr(minichain, "cuda")
sys.modules["chainer"] = types.ModuleType("chainer")
minichain.compat.install()
"""
    root = Path(minichain.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", source], cwd=root, capture_output=True, text=True)
    assert "RuntimeError: another chainer is imported already" in done.stderr


def test_every_spelling_gives_the_same_objects(run):
    run("""
import importlib, numpy as np, minichain
import chainer.functions as F, chainer.links.connection.linear, chainer.dataset.convert
import chainer.backends.cuda, chainer.computational_graph, chainer.utils.type_check
from chainer import Variable, cuda, FunctionHook, function_hooks, serializers
from chainer.functions.array import reshape, transpose
from chainer.links import *
from chainer.training.updaters import StandardUpdater
from minichain.compat.chainer_paths import PLACES

minichain.compat.install()
assert chainer is minichain and F is minichain.functions and Variable is minichain.Variable
assert Linear is chainer.links.connection.linear.Linear is minichain.links.Linear
assert chainer.dataset.convert.concat_examples is minichain.dataset.concat_examples
assert (reshape.reshape, transpose.transpose) == (F.reshape, F.transpose)
assert chainer.training.StandardUpdater is StandardUpdater
assert cuda.to_cpu is chainer.backends.cuda.to_cpu and not isinstance(np.ones(1), cuda.ndarray)
for path in PLACES:
    importlib.import_module(path)
assert all(callable(getattr(F, name)) for name in F.__all__)
for kind in chainer.iterators.MultiprocessIterator, chainer.iterators.MultithreadIterator:
    assert list(kind("abc", 2, False, False, 4)) == [["a", "b"], ["c"]]

x = Variable(np.array([1.0, 3.0]), name="x")
with function_hooks.TimerHook() as hook, chainer.using_config("use_ideep", "auto"):
    with chainer.using_device(chainer.backend.CpuDevice()), cuda.get_device_from_array(x.array):
        y = F.exp(x).mean()
assert "Exp" in hook.summary()
assert "Exp" in chainer.computational_graph.build_computational_graph([y]).dump()
x.copydata(Variable(np.zeros(2)))
x.addgrad(Variable(np.zeros(2), grad=np.ones(2)))
y.backward()
np.testing.assert_allclose(x.grad, 1 + np.exp([1, 3]) / 2)
""")


def test_what_is_missing_says_so(run):
    done = run("""
import chainer
for line in [
    "chainer.functions.roi_pooling_2d",
    "chainer.links.NStepGRU",
    "chainer.training.extensions.LinearShift",
    "chainer.cuda.fuse",
    "import chainer.testing",
    "import chainer.links.caffe",
    "from chainer.optimizers import AdaDelta",
    "chainer.training.StandardUpdater(None, None, loss_scale=8)",
]:
    try:
        exec(line)
    except (AttributeError, ImportError, NotImplementedError) as error:
        print(error)
""")
    lines = done.stdout.splitlines()
    names = [
        "roi_pooling_2d",
        "NStepGRU",
        "LinearShift",
        "fuse",
        "testing",
        "caffe",
        "AdaDelta",
        "loss_scale",
    ]
    assert len(lines) == len(names)
    assert all(
        name in line and "minichain" in line for name, line in zip(names, lines, strict=True)
    )


@pytest.mark.parametrize("line", ["backward(loss_scale=2)", "debug_print()"])
def test_a_missing_argument_or_method_says_so(run, line):
    done = run(f"import chainer; chainer.Variable().{line}", check=False)
    assert done.returncode == 1 and "minichain lacks it" in done.stderr


def test_a_script_gets_its_arguments_neighbours_environment_and_exit_code(run, tmp_path):
    (tmp_path / "neighbour.py").write_text("import chainer; DTYPE = chainer.get_dtype()")
    source = "import sys, neighbour; print(__name__, sys.argv[1:], neighbour.DTYPE); sys.exit(3)"
    done = run(source, "--help", "-x", check=False, CHAINER_DTYPE="float64")
    assert (done.returncode, done.stdout) == (3, "__main__ ['--help', '-x'] float64\n")


def test_a_missing_script(on_minichain, tmp_path):
    done = on_minichain("absent.py", folder=tmp_path, check=False)
    assert done.returncode != 0 and "absent.py" in done.stderr and "Traceback" not in done.stderr


def test_asking_a_node_for_its_array_points_to_the_retained_inputs(run):
    source = "import chainer, numpy; chainer.Variable(numpy.ones(1)).node.data"
    assert "self.get_retained_inputs()" in run(source, check=False).stderr


def test_chainerx_and_static_graphs(run):
    done = run("""
import chainer, chainerx, minichain, numpy as np, pytest
from chainer import static_code, static_graph
from chainer.backend import ChainerxDevice, CpuDevice

assert not chainerx.is_available() and not isinstance(np.ones(1), chainerx.ndarray)
for attempt in lambda: chainerx.array([1]), lambda: ChainerxDevice("native:0"):
    with pytest.raises((AttributeError, RuntimeError), match="ChainerX is not available"):
        attempt()
assert CpuDevice() == chainer.get_device(-1) == CpuDevice.from_array(np.ones(1))
assert isinstance(CpuDevice(), CpuDevice) and not isinstance(minichain.backend.Device(0), CpuDevice)
assert static_graph is minichain.jit

shift = np.zeros(1)
@static_code(func_name="advance")
def advance():
    shift[0] += 1
@static_graph
def shifted(x):
    advance()
    return x + shift
print([shifted(chainer.Variable(np.zeros(1))).item() for _ in range(4)])
""")
    assert done.stdout == "[1.0, 2.0, 3.0, 4.0]\n"
    assert done.stderr.count("calls a static_code function") == 1
