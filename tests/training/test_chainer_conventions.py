"""MicroAverage, what a converter is handed, and errors inside error handlers."""

import copy
import math

import numpy as np
import pytest

import minichain
from minichain import functions as F
from minichain import links as L
from minichain import serializers, training
from minichain.backend import Device
from minichain.iterators import SerialIterator
from minichain.training import extensions, triggers
from minichain.training.converters import NumberedDevice

DATA = np.float32([[1], [1], [1], [1], [0]])


class Counter(minichain.Chain):
    def __init__(self):
        super().__init__(gru=L.GRU(1, 2))

    def forward(self, x):
        minichain.report({"ones": F.sum(x), "all": len(x), "none": 0}, self)
        h = self.gru(x[:1])
        self.gru.set_state(h.array)
        return F.sum(h)


def make_trainer(out, length, **options):
    minichain.seed(0)
    optimizer = minichain.optimizers.SGD().setup(Counter())
    updater = training.StandardUpdater(SerialIterator(DATA, 1, shuffle=False), optimizer, **options)
    trainer = training.Trainer(updater, (length, "iteration"), out)
    trainer.extend(extensions.MicroAverage("main/ones", "main/all", "share"))
    return trainer


def test_micro_average_counts_each_example_once(tmp_path):
    trainer = make_trainer(tmp_path, 5)
    trainer.extend(extensions.Evaluator(SerialIterator(DATA, 4, False, False), Counter()))
    trainer.extend(extensions.MicroAverage("validation/main/ones", "validation/main/all", "held"))
    trainer.extend(extensions.MicroAverage("main/ones", "main/none", "undefined"))
    trainer.run()
    assert trainer.observation["share"] == trainer.observation["held"] == 0.8
    assert math.isnan(trainer.observation["undefined"])


def test_micro_average_and_a_grus_state_resume(tmp_path):
    first, resumed, unbroken = (make_trainer(tmp_path, length) for length in (7, 10, 10))
    first.run()
    serializers.save_npz(tmp_path / "snapshot", first)
    serializers.load_npz(tmp_path / "snapshot", resumed)
    for trainer in resumed, unbroken:
        trainer.run()
        assert trainer.observation["share"] == 0.8
    states = [t.updater.get_optimizer("main").target.gru.h.array for t in (resumed, unbroken)]
    np.testing.assert_array_equal(*states)


def test_a_converter_may_take_its_device_for_a_number(tmp_path):
    seen = []

    def converter(batch, device):
        seen.append(device)
        return minichain.concat_examples(batch, device)

    for spec in None, -1:
        make_trainer(tmp_path, 1, converter=converter, device=spec).run()
    nothing, cpu = seen
    assert nothing is None and isinstance(cpu, int) and cpu < 0 and cpu == -1 and cpu != 0
    assert isinstance(cpu, Device) and Device() == cpu and {Device(): 1}[copy.deepcopy(cpu)]
    assert cpu.send(DATA) is DATA and cpu.xp is np and f"{cpu}" == "@numpy"
    assert NumberedDevice(0) and NumberedDevice(0) >= 0 and Device() != NumberedDevice(0)


def test_an_error_in_on_error_hides_nothing(tmp_path):
    trainer, told = make_trainer(tmp_path, 1), []
    for handler in lambda *_: {}["second"], lambda _, error, __: told.append(error):
        trainer.extend(training.make_extension(on_error=handler)(lambda trainer: 1 / 0))
    with pytest.raises(ZeroDivisionError) as caught:
        trainer.run()
    assert told == [caught.value] and "KeyError('second')" in caught.value.__notes__[-1]


def test_patience_has_two_names():
    assert triggers.EarlyStoppingTrigger(patients=0).patience == 0
    with pytest.raises(TypeError, match="only one"):
        triggers.EarlyStoppingTrigger(patience=1, patients=2)


def test_a_rising_shift_stays_at_its_target_however_long_the_run(tmp_path):
    optimizer = minichain.optimizers.SGD(1e-200).setup(Counter())
    updater = training.StandardUpdater(SerialIterator(DATA, 1), optimizer)
    trainer = training.Trainer(updater, (5, "iteration"), tmp_path)
    trainer.extend(extensions.ExponentialShift("lr", 1e100, target=0.1))
    trainer.run()
    assert optimizer.lr == 0.1
