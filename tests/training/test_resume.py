import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import minichain
from minichain.serializers import CheckpointError, Serializer, load_npz, save_npz
from minichain.training import extensions
from tests.serializers import sample
from tests.training.experiment import make_trainer


def outcome(trainer):
    trainer.updater.serialize(serializer := Serializer())
    log = trainer.get_extension("LogReport").log
    return serializer.target, [{**entry, "elapsed_time": 0} for entry in log]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    trainer = make_trainer(tmp_path_factory.mktemp("unbroken"))
    save_npz(trainer.out / "snapshot_iter_0", trainer)
    trainer.run()
    assert trainer.updater.iteration == 12
    return trainer


def test_resuming_from_any_iteration_ends_the_same(unbroken, tmp_path):
    for iteration in range(unbroken.updater.iteration + 1):
        trainer = make_trainer(tmp_path, seed=1, condition=lambda: False)
        load_npz(unbroken.out / f"snapshot_iter_{iteration}", trainer)
        trainer.run()
        np.testing.assert_equal(outcome(trainer), outcome(unbroken), err_msg=f"from {iteration}")


def test_a_run_that_dies_during_a_snapshot_resumes_from_the_one_before(unbroken, tmp_path):
    command = sys.executable, "-m", "tests.training.experiment", tmp_path
    assert subprocess.run(command, cwd=Path(minichain.__file__).parents[1]).returncode == 9
    assert [path.name for path in tmp_path.glob("snapshot*")] == ["snapshot_iter_6"]
    trainer = make_trainer(tmp_path, seed=1, autoload=True)
    trainer.run()
    np.testing.assert_equal(outcome(trainer), outcome(unbroken))


def test_autoload_passes_over_a_truncated_file(unbroken, tmp_path):
    whole = (unbroken.out / "snapshot_iter_5").read_bytes()
    (tmp_path / "snapshot_iter_5").write_bytes(whole)
    (tmp_path / "snapshot_iter_6").write_bytes(whole[:1000])
    trainer = make_trainer(tmp_path, seed=1, autoload=True)
    with pytest.warns(UserWarning, match="snapshot_iter_6 is not a whole snapshot"):
        trainer.run()
    np.testing.assert_equal(outcome(trainer), outcome(unbroken))


def test_a_run_does_not_start_afresh_over_snapshots_that_it_cannot_read(tmp_path):
    (tmp_path / "snapshot_iter_1").write_bytes(b"another format")
    with pytest.raises(CheckpointError, match="snapshot_iter_1.*delete it"):
        make_trainer(tmp_path, seed=1, autoload=True).run()
    assert (tmp_path / "snapshot_iter_1").read_bytes() == b"another format"


def test_schedules_in_another_order_are_refused(tmp_path):
    saved, loaded = (sample.make_trainer(sample.make_model()) for _ in range(2))
    for trainer, names in (saved, ["lr", "momentum"]), (loaded, ["momentum", "lr"]):
        for name in names:
            trainer.extend(extensions.ExponentialShift(name, 0.5))
    save_npz(tmp_path / "run", saved)
    with pytest.raises(CheckpointError, match="shifts lr, but here that shifts momentum"):
        load_npz(tmp_path / "run", loaded)


def counting_run(out, length, of_model=False, **options):
    """Save after each 8 updates, and return the updates that the run made."""
    trainer, steps = sample.make_trainer(model := sample.make_model(), out), []
    trainer.stop_trigger = lambda trainer: trainer.updater.iteration >= length
    trainer.extend(lambda trainer: steps.append(trainer.updater.iteration))
    trainer.countdown = 100
    trainer.extend(lambda trainer: setattr(trainer, "countdown", 100 - trainer.updater.iteration))
    snapshot = extensions.snapshot(target=model if of_model else None, **options)
    trainer.extend(snapshot, trigger=(8, "iteration"))
    trainer.run()
    return steps


def numbers_in(folder):
    return sorted(int(path.name.rpartition("_")[2]) for path in folder.iterdir())


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize(
    "filename", ["s_{.updater.iteration}", "{0.countdown}_{0.updater.epoch}_{0.updater.iteration}"]
)
def test_a_copied_folder_resumes_from_its_last_snapshot_and_keeps_it(tmp_path, stamped, filename):
    counting_run(tmp_path / "old", 40, filename=filename)
    shutil.copytree(tmp_path / "old", copy := tmp_path / "copy")
    for path in copy.iterdir():
        if not stamped:
            with zipfile.ZipFile(path, "a") as archive:
                archive.comment = b""
        os.utime(path, (0, 1000 - int(path.name.rpartition("_")[2])))
    assert counting_run(copy, 48, filename=filename, autoload=True, n_retains=3)[0] == 41
    assert numbers_in(copy) == [32, 40, 48]


def test_autoload_prefers_the_latest_run_to_a_longer_one_before_it(tmp_path):
    counting_run(tmp_path, 40)
    counting_run(tmp_path, 16)
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    assert counting_run(tmp_path, 18, autoload=True) == [17, 18]


@pytest.mark.parametrize("of_model", [False, True])
def test_n_retains_prefers_the_latest_run_to_a_longer_one_before_it(tmp_path, of_model):
    counting_run(tmp_path, 40, of_model)
    counting_run(tmp_path, 16, of_model, n_retains=3)
    assert numbers_in(tmp_path) == [8, 16, 40]


def test_a_read_only_snapshot_is_not_replaced(tmp_path):
    (path := tmp_path / "snapshot_iter_8").write_text("precious")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only.*snapshot_iter_8"):
        counting_run(tmp_path, 8)
    assert path.read_text() == "precious"


def test_a_refused_snapshot_changes_nothing_not_even_the_random_state(unbroken, tmp_path):
    with np.load(unbroken.out / "snapshot_iter_5") as file:
        np.savez(tmp_path / "extra.npz", **file, stranger=1)
    trainer = make_trainer(tmp_path)
    with pytest.raises(CheckpointError, match="stranger"):
        load_npz(tmp_path / "extra.npz", trainer)
    trainer.run()
    np.testing.assert_equal(outcome(trainer), outcome(unbroken))


def test_a_resumed_script_can_choose_a_setting_that_no_schedule_changed(unbroken, tmp_path):
    trainer = make_trainer(tmp_path)
    optimizer = trainer.updater.get_optimizer("main")
    optimizer.eps = 0.5
    load_npz(unbroken.out / "snapshot_iter_5", trainer)
    assert (optimizer.eps, optimizer.alpha) == (0.5, pytest.approx(0.05 * 0.81))


def test_an_extension_added_on_resuming_keeps_its_schedule(unbroken, tmp_path):
    trainer, seen = make_trainer(tmp_path), []
    for trigger in (4, "iteration"), (2, "epoch"):
        trainer.extend(lambda trainer: seen.append(trainer.updater.iteration), trigger=trigger)
    load_npz(unbroken.out / "snapshot_iter_6", trainer)
    trainer.run()
    assert seen == [8, 10, 12]


def test_n_retains_deletes_only_its_own_files(tmp_path):
    trainer = make_trainer(tmp_path, filename="{.updater.iteration:03}.npz", n_retains=2)
    (tmp_path / "best.npz").write_text("")
    trainer.run()
    last = trainer.updater.iteration
    assert set(os.listdir(tmp_path)) == {"best.npz", "log", f"{last - 1:03}.npz", f"{last:03}.npz"}
    with pytest.raises(ValueError, match="only numbers vary"):
        make_trainer(tmp_path, filename=lambda trainer: "x", autoload=True).run()


def test_snapshot_object_and_snapshot_on_error(tmp_path):
    trainer = make_trainer(tmp_path, condition=lambda: False, snapshot_on_error=True)
    model = trainer.updater.get_optimizer("main").target
    trainer.extend(extensions.snapshot_object(model.predictor.out, "out_{.updater.epoch}"))
    trainer.extend(lambda trainer: 1 / 0, trigger=(4, "iteration"))
    with pytest.raises(ZeroDivisionError):
        trainer.run()
    assert set(os.listdir(tmp_path)) == {"log", "out_1", "snapshot_iter_4"}
    load_npz(tmp_path / "out_1", layer := minichain.links.Linear(2))
    assert layer.W.shape == (2, 4)
