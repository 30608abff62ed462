import io
import json

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain import links as L
from minichain import optimizers, training
from minichain.iterators import SerialIterator
from minichain.training import extensions, triggers

FOUR_RIGHT_ONE_WRONG = [(np.ones(1, np.float32), label) for label in (0, 0, 0, 0, 1)]


def classifier():
    return L.Classifier(L.Linear(1, 2, initialW=np.array([[1], [0]])))


@pytest.fixture
def make(tmp_path):
    def make(stop, batch_size=1, repeat=True, kind=training.StandardUpdater, lr=0):
        batches = SerialIterator(FOUR_RIGHT_ONE_WRONG, batch_size, repeat, shuffle=False)
        updater = kind(batches, optimizers.SGD(lr).setup(classifier()))
        return training.Trainer(updater, stop, tmp_path / "out")

    return make


class OwnUpdater(training.StandardUpdater):
    def update_core(self):
        optimizer = self.get_optimizer("main")
        optimizer.update(optimizer.target, *self.converter(self.get_iterator("main").next()))


@pytest.mark.parametrize("kind", [training.StandardUpdater, OwnUpdater])
def test_means_weigh_batches_by_size(make, kind):
    trainer = make((1, "epoch"), 4, repeat=False, kind=kind)
    batches = SerialIterator(FOUR_RIGHT_ONE_WRONG, 4, repeat=False)
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.Evaluator(batches, classifier()))
    trainer.run()
    (entry,) = json.loads((trainer.out / "log").read_text())
    assert (entry["main/accuracy"], entry["validation/main/accuracy"]) == (0.8, 0.8)


def test_the_evaluator_neither_trains_nor_records():
    seen = []

    def look(x, t):
        seen.append((minichain.config.train, minichain.config.enable_backprop))

    batches = SerialIterator(FOUR_RIGHT_ONE_WRONG, 5, repeat=False)
    evaluator = extensions.Evaluator(batches, classifier(), eval_func=look, progress_bar=True)
    assert evaluator() == evaluator() == {} and seen == [(False, False)] * 2
    with pytest.raises(ValueError, match="repeat=False"):
        extensions.Evaluator(SerialIterator(FOUR_RIGHT_ONE_WRONG, 5), classifier())()


def fired_at(trainer, trigger, values=()):
    seen = []
    for value, iteration in zip(values, range(1, 99), strict=False):
        once = triggers.ManualScheduleTrigger(iteration, "iteration")
        trainer.extend(lambda _, value=value: minichain.report({"v": value}), trigger=once)
    trainer.extend(lambda trainer: seen.append(trainer.updater.iteration), trigger=trigger)
    trainer.run()
    return seen


@pytest.mark.parametrize(
    ("trigger", "batch_size", "expected"),
    [
        ((3, "iteration"), 1, [3, 6]),
        ((1, "epoch"), 2, [3, 5]),
        ((0.2, "epoch"), 1, [1, 2, 3, 4, 5, 6, 7]),
        (triggers.ManualScheduleTrigger([0.5, 2], "epoch"), 2, [2, 5]),
        (triggers.MaxValueTrigger("v", (1, "iteration")), 1, [2, 4, 7]),
        (triggers.MinValueTrigger("v", (1, "iteration")), 1, [2, 3, 6]),
    ],
)
def test_triggers(make, trigger, batch_size, expected):
    values = [np.nan, 2, 1, 3, 3, 0, 9]
    assert fired_at(make((7, "iteration"), batch_size), trigger, values) == expected


def test_early_stopping(make):
    stop = triggers.EarlyStoppingTrigger((1, "iteration"), "v", patience=2)
    assert fired_at(make(stop), (1, "iteration"), [3, 4, 2, 2, 5, 0]) == [1, 2, 3, 4, 5]


def test_a_run_at_or_past_its_length_takes_no_step(make):
    trainer = make((3, "iteration"))
    trainer.run()
    for length in 0, 2, 3:
        training.Trainer(trainer.updater, (length, "iteration"), trainer.out).run()
    assert trainer.updater.iteration == 3
    with pytest.raises(RuntimeError, match="has finished"):
        trainer.run()


def test_the_life_of_extensions(make):
    trainer, events = make((5, "iteration")), []

    @training.make_extension(
        initializer=lambda _: events.append("initialize"),
        finalizer=lambda: events.append("finalize"),
        on_error=lambda trainer, error, traceback: events.append(type(error)),
    )
    def low(trainer):
        events.append(trainer.updater.iteration)

    trainer.extend(low, call_before_training=True)
    trainer.extend(lambda _: events.append("high"), "low", priority=training.PRIORITY_WRITER)
    trainer.extend(lambda _: 1 / 0, trigger=(2, "iteration"))
    with pytest.raises(ZeroDivisionError, match="had made 2 updates"):
        trainer.run()
    assert events == ["initialize", 0, "high", 1, "high", 2, ZeroDivisionError, "finalize"]
    assert trainer.get_extension("low") is low and trainer.get_extension("low_1") is not low


def test_shift_log_and_print(make):
    trainer, out = make((3, "epoch"), 5, lr=1.0), io.StringIO()
    trainer.extend(extensions.ExponentialShift("lr", 0.5, target=0.3))
    trainer.extend(extensions.observe_lr())
    trainer.extend(extensions.LogReport(["lr"], postprocess=lambda e: e.update(tag="a")))
    trainer.extend(extensions.PrintReport(["epoch", "main/loss", "lr", "tag"], out=out))
    trainer.run()
    rows = [line.split() for line in out.getvalue().splitlines()]
    assert rows[1:] == [["1", "1", "a"], ["2", "0.5", "a"], ["3", "0.3", "a"]]
    assert trainer.updater.get_optimizer("main").epoch == 3


@pytest.mark.parametrize(
    ("stop", "last"), [((1, "epoch"), "100%"), (lambda t: t.updater.iteration == 2, "iteration 2")]
)
def test_progress_bar(make, stop, last):
    trainer, out = make(stop, 3), io.StringIO()
    trainer.extend(extensions.ProgressBar(update_interval=1, out=out))
    trainer.run()
    assert last in out.getvalue().split("\r")[-1]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_bars_are_drawn_only_on_a_terminal(make, capsys, monkeypatch, is_terminal):
    for stream in "stdout", "stderr":
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: is_terminal)
    trainer, batches = make((1, "epoch"), 3), SerialIterator(FOUR_RIGHT_ONE_WRONG, 5, repeat=False)
    trainer.extend(extensions.ProgressBar(update_interval=1))
    trainer.extend(extensions.Evaluator(batches, classifier(), progress_bar=True))
    trainer.run()
    assert [bool(text) for text in capsys.readouterr()] == [is_terminal] * 2
    with pytest.raises(ValueError, match="'epochs'"):
        extensions.ProgressBar((1, "epochs"))


def test_plot_report_draws_the_means(make):
    pytest.importorskip("matplotlib")
    trainer, curves = make((2, "epoch")), []

    def look(figure, axes, log):
        curves.append(axes.lines[0].get_xydata().tolist())

    trainer.extend(extensions.PlotReport("main/accuracy", "epoch", postprocess=look))
    trainer.run()
    assert curves[-1] == [[1, 0.8], [2, 0.8]]
    assert (trainer.out / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_dump_graph_keeps_only_the_first_graph(make):
    trainer = make((2, "iteration"))
    trainer.extend(extensions.DumpGraph("main/loss", "graph.svg"))
    trainer.run()
    assert "Linear" in (trainer.out / "graph.svg").read_text(encoding="utf-8")
    assert trainer.observation["main/loss"].creator is None


def test_dict_examples_become_keyword_arguments(tmp_path):
    layer = L.Linear(1, 1, nobias=True, initialW=0)
    updater = training.StandardUpdater(
        SerialIterator([{"x": np.ones(1, np.float32), "scale": 3}], 1),
        optimizers.SGD(1).setup(layer),
        loss_func=lambda scale, x: F.sum(layer(x) * scale),
    )
    updater.update()
    assert layer.W.item() == -3


def test_mistakes_are_explained(make):
    with pytest.raises(TypeError, match=r"\(5, 'epoch'\)"):
        make(5)
    with pytest.raises(ValueError, match="'epochs'"):
        make((5, "epochs"))
    with pytest.raises(RuntimeError, match="repeat=True"):
        make((2, "epoch"), repeat=False).run()
    with pytest.raises(TypeError, match="instance"):
        make(None).extend(extensions.LogReport)
    with pytest.raises(KeyError, match="main/los'.*main/loss"):
        fired_at(make((1, "epoch")), triggers.MinValueTrigger("main/los"))
    with pytest.raises(TypeError, match="SerialIterator"):
        training.StandardUpdater(FOUR_RIGHT_ONE_WRONG, optimizers.SGD())
